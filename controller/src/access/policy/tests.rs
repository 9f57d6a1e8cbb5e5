use std::{fs, os::unix::fs::symlink, path::Path};

use ipnet::IpNet;
use proptest::prelude::*;
use sandgate_proto::{
    Failure,
    v1::{self, Capability, ErrorReason, SandboxSpec, Volume},
};

use super::*;
use crate::spec::{Bounds, Spec};

fn identity(name: &str) -> Identity {
    Identity::parse(name).unwrap()
}

fn grant(policy: &str, name: &str) -> Arc<Grant> {
    Policy::parse(policy).unwrap().grant(&identity(name)).clone()
}

fn error(policy: &str) -> String {
    Policy::parse(policy).unwrap_err().to_string()
}

fn plain() -> SandboxSpec {
    SandboxSpec { image: "python".into(), ..Default::default() }
}

fn mounting(source: impl AsRef<Path>, writable: bool) -> SandboxSpec {
    let source = source.as_ref().display().to_string();
    SandboxSpec { volumes: vec![Volume { source, target: "/mnt".into(), writable }], ..plain() }
}

/// `lines` are those of the identity `ci`.
async fn allow(lines: &str, spec: &SandboxSpec) -> Result<Bounds, Failure> {
    let grant = grant(&format!("[identities.ci]\n{lines}"), "ci");
    grant.allow(&identity("ci"), &Spec::parse(spec.clone()).unwrap(), true).await
}

#[test]
fn only_an_administrator_or_a_named_grant_has_update() {
    for policy in [Policy::default(), Policy::parse("[identities.ci]").unwrap()] {
        let has_update =
            |name| policy.grant(&identity(name)).capabilities.contains(&Capability::Update);
        assert_eq!((has_update("admin"), has_update("ci")), (true, false));
        assert_eq!(policy.grant(&identity("ci")).capabilities.len(), 10);
    }
}

#[test]
fn a_name_that_needs_quotes_is_shown_with_them() {
    for name in ["ci.example.org", "spiffe://example.org/ci", "me@example.org", "build bot", "é"] {
        let error = error(&format!("version = 1\r\n [identities.{name}] # CI\r\nmax_cpus = 1"));
        assert_eq!(error, format!("line 2: this name needs quotes: write [identities.\"{name}\"]"));
    }
    assert!(error("[secrets.api.key]\nfile = 'a'").ends_with("[secrets.\"api.key\"]"));
    assert!(error("[identities]\nci.example.org.max_cpus = 1").ends_with("that name in quotes"));
}

#[test]
fn the_line_that_allows_a_create_also_allows_its_destroy() {
    for before in ["version = 1", "[default]\ncapabilities = ['Files.Read']"] {
        let refusal = grant(before, "ci").require(&identity("ci"), Capability::Create, "It");
        let line = &refusal.unwrap_err().metadata["policy_line"];
        let after = grant(&format!("[identities.ci]\n{line}"), "ci").capabilities.clone();
        use Capability::*;
        assert!(after.is_superset(&[Create, Inspect, Exec, Destroy, FilesRead].into()), "{line}");
    }
}

#[test]
fn a_secrets_table_is_checked_as_it_is_read() {
    for (keys, words) in [
        ("file = 'a'", "hosts"),
        ("file = 'a', hosts = []", "`hosts` is empty"),
        ("file = 'a', hosts = ['*']", "anywhere"),
        ("file = 'a', hosts = ['a.test'], headers = ['Host']", "cannot carry"),
        ("value = 'hunter2', hosts = ['a.test']", "unknown field `value`"),
    ] {
        let error = error(&format!("version = 1\nsecrets.forge = {{ {keys} }}"));
        assert!(error.starts_with("line 2") && error.contains(words), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

/// One spec for each way to ask for more than the default grant, by its field.
fn violations() -> Vec<(&'static str, SandboxSpec)> {
    vec![
        ("mem_limit", SandboxSpec { mem_limit: "8193m".into(), ..plain() }),
        ("mem_limit", SandboxSpec { mem_limit: "unlimited".into(), ..plain() }),
        ("cpus", SandboxSpec { cpus: Some(8.1), ..plain() }),
        ("cpus", SandboxSpec { cpus: Some(9.0), ..plain() }),
        ("cpus", SandboxSpec { unlimited_cpus: true, ..plain() }),
        ("pids_limit", SandboxSpec { pids_limit: Some(4097), ..plain() }),
        ("pids_limit", SandboxSpec { unlimited_pids: true, ..plain() }),
        ("max_lifetime_seconds", SandboxSpec { max_lifetime_seconds: Some(31_622_399), ..plain() }),
        ("shm_size", SandboxSpec { shm_size: "3g".into(), ..plain() }),
        ("network_mode", SandboxSpec { network_mode: "host".into(), ..plain() }),
        ("network_mode", SandboxSpec { network_mode: "default".into(), ..plain() }),
        ("allow_hosts", SandboxSpec { allow_hosts: vec!["*.example.org:22".into()], ..plain() }),
        ("cap_add", SandboxSpec { cap_add: vec!["cap_chown".into(), "KILL".into()], ..plain() }),
        ("cap_drop_all", SandboxSpec { cap_drop_all: Some(false), ..plain() }),
        ("no_new_privileges", SandboxSpec { no_new_privileges: Some(false), ..plain() }),
        ("platform", SandboxSpec { platform: "linux/arm64".into(), ..plain() }),
        ("runtime", SandboxSpec { runtime: "runsc".into(), ..plain() }),
        ("volumes", mounting("cache", false)),
        ("volumes", mounting("cache", true)),
        ("volumes", mounting("/usr", false)),
        ("volumes", mounting("/usr", true)),
    ]
}

#[tokio::test]
async fn with_no_policy_only_the_administrator_loosens_a_sandbox() {
    let (policy, ci, admin) = (Policy::default(), identity("ci"), identity(ADMINISTRATOR));
    assert!(!policy.grant(&ci).capabilities.contains(&Capability::Adopt));
    for (field, spec) in violations() {
        let spec = Spec::parse(spec).unwrap();
        let refusal = policy.grant(&ci).allow(&ci, &spec, true).await.unwrap_err();
        assert_eq!(
            (refusal.reason, &*refusal.metadata["field"]),
            (ErrorReason::PolicyDenied, field)
        );
        assert!(policy.grant(&admin).allow(&admin, &spec, false).await.is_ok());
    }
}

#[tokio::test]
async fn the_line_of_a_refusal_allows_the_spec() {
    let narrowed = [
        ("images = ['debian']", plain()),
        ("max_disk = '1g'", SandboxSpec { disk_limit: "1025m".into(), ..plain() }),
        ("max_idle_timeout = '1m'", SandboxSpec { idle_timeout_seconds: Some(61), ..plain() }),
        ("required_runtime = 'runsc'", SandboxSpec { runtime: "runc".into(), ..plain() }),
        ("volumes = ['cache']", mounting("cache", true)),
        ("allow_hosts = ['a.test']", SandboxSpec { allow_hosts: vec!["*.test".into()], ..plain() }),
    ];
    for (default, spec) in violations().into_iter().map(|(_, spec)| ("", spec)).chain(narrowed) {
        let (odd, spec) = (identity(r#"spiffe://a.test/"b\"#), Spec::parse(spec).unwrap());
        let before = format!("[default]\n{default}");
        let refusal = grant(&before, odd.as_str()).allow(&odd, &spec, true).await.unwrap_err();
        let (table, line) = (&refusal.metadata["policy_table"], &refusal.metadata["policy_line"]);
        assert!(refusal.message.ends_with(&format!("{table}: {line}")));

        let after = grant(&format!("{before}\n{table}\n{line}"), odd.as_str());
        assert_eq!(after.allow(&odd, &spec, true).await.err(), None, "{line}");
    }
}

#[tokio::test]
async fn what_a_spec_leaves_out_shrinks_to_the_ceiling() {
    let lines = "max_memory = '256M'\nmax_cpus = 0.5\nmax_pids = 64\nmax_lifetime = '10m'\n\
                 max_idle_timeout = '1m'\nmax_disk = '1 GiB'\nrequired_runtime = 'runsc'";
    let bounds = allow(lines, &plain()).await.unwrap();
    let limits = Spec::parse(plain()).unwrap().effective_limits(&bounds);
    assert_eq!((limits.memory_bytes, limits.disk_bytes), (Some(256 << 20), Some(1 << 30)));
    assert_eq!((limits.cpus, limits.pids), (Some(0.5), Some(64)));
    assert_eq!((limits.lifetime_seconds, limits.idle_timeout_seconds), (Some(600), Some(60)));
    assert_eq!(limits.runtime.as_deref(), Some("runsc"));
    assert!(allow(lines, &SandboxSpec { mem_limit: "256m".into(), ..plain() }).await.is_ok());
}

#[tokio::test]
async fn a_restart_is_checked_against_the_limits_that_the_sandbox_has() {
    let limits =
        Spec::parse(plain()).unwrap().effective_limits(&Bounds::default()).to_proto(&plain());
    let sandbox = v1::Sandbox { spec: Some(plain()), limits: Some(limits), ..Default::default() };
    let restart = async |line: &str| {
        let grant = grant(&format!("[identities.ci]\n{line}"), "ci");
        grant.allow_restart(&identity("ci"), sandbox.clone(), true).await
    };
    for line in ["max_memory = '1g'", "max_disk = '1g'", "required_runtime = 'a'", "images = []"] {
        let refusal = restart(line).await.unwrap_err();
        assert_eq!(restart(&refusal.metadata["policy_line"]).await, Ok(()));
    }
}

#[tokio::test]
async fn a_host_path_is_checked_after_its_links_are_resolved() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path().canonicalize().unwrap();
    for name in ["data/job/deep", "data-two", "secret"] {
        fs::create_dir_all(root.join(name)).unwrap();
    }
    symlink(root.join("secret"), root.join("data/out")).unwrap();
    symlink(root.join("data"), root.join("alias")).unwrap();
    let try_mount = async |key: &str, rule: &str, path: &str, writable| {
        let line = format!("{key} = ['{}']", root.join(rule).display());
        allow(&line, &mounting(root.join(path), writable)).await
    };

    let bounds = try_mount("host_paths", "data", "alias/job", false).await.unwrap();
    assert_eq!(Path::new(bounds.host_paths.values().next().unwrap()), root.join("data/job"));
    for (key, rule, path, writable, allowed) in [
        ("host_paths", "alias", "data/job/deep", false, true),
        ("host_paths", "data", "data", true, false),
        ("host_paths", "data", "data/out", false, false),
        ("host_paths", "data", "data-two", false, false),
        ("writable_host_paths", "data", "data", false, true),
        ("writable_host_paths", "data/*", "data/job", true, true),
        ("writable_host_paths", "data/*", "data", true, false),
        ("writable_host_paths", "data/*", "data/job/deep", true, false),
    ] {
        assert_eq!(try_mount(key, rule, path, writable).await.is_ok(), allowed, "{rule} {path}");
    }

    let reason =
        async |path| try_mount("host_paths", "data", path, false).await.unwrap_err().reason;
    assert_eq!(reason("data/absent").await, ErrorReason::InvalidArgument);
    assert_eq!(reason("secret/absent").await, ErrorReason::PolicyDenied);
}

#[tokio::test]
async fn no_host_path_is_mounted_whose_links_cannot_be_seen() {
    let grant = grant("identities.ci.host_paths = ['/']", "ci");
    let spec = Spec::parse(mounting("/usr", false)).unwrap();
    assert!(grant.allow(&identity("ci"), &spec, true).await.is_ok());
    assert!(grant.allow(&identity("ci"), &spec, false).await.is_err());
}

#[test]
fn only_the_policys_own_quotas_get_a_line() {
    let line = |reason, key: &str, value: u64| {
        let failure = Failure::new(reason, "full").with(key, value);
        over_quota(failure, &identity("ci"), "max_snapshots").metadata.remove("policy_line")
    };
    assert_eq!(line(ErrorReason::QuotaExceeded, "count", 3).unwrap(), "max_snapshots = 4");
    assert_eq!(
        line(ErrorReason::PolicyDenied, "size_bytes", (5 << 20) + 1).unwrap(),
        "max_snapshot_size = \"6m\""
    );
    assert_eq!(line(ErrorReason::QuotaExceeded, "namespace", 1), None);
}

#[test]
fn the_default_table_admits_the_unlisted_only_with_capabilities() {
    let shared = "[default]\nmax_pids = 99\n[identities.ci]\nmax_cpus = 1";
    assert!(grant(shared, "stranger").capabilities.is_empty());
    assert_eq!(grant(shared, "ci").capabilities, Grant::default().capabilities);
    assert_eq!(grant(shared, "ci").max_pids, Some(99));

    let open = "default.capabilities = ['exec']";
    assert_eq!(grant(open, "stranger").capabilities, [Capability::Exec].into());
}

#[test]
fn administrators_can_be_added_and_removed() {
    assert!(grant("version = 1", ADMINISTRATOR).administrator);
    let policy =
        "[identities.ops]\nadministrator = true\n[identities.admin]\nadministrator = false";
    assert!(grant(policy, "ops").administrator && !grant(policy, ADMINISTRATOR).administrator);
}

#[test]
fn private_ranges_follow_a_reload() {
    let current = CurrentPolicy::new(Policy::default());
    let ranges = |owner: &Identity| current.load().egress_grant(owner).private_addresses;
    assert_eq!(ranges(&identity(ADMINISTRATOR)), []);
    let policy = "identities.admin.private_addresses = ['10.1.0.0/16', '::1']";
    current.replace(Policy::parse(policy).unwrap());
    let expected: [IpNet; 2] = ["10.1.0.0/16".parse().unwrap(), "::1/128".parse().unwrap()];
    assert_eq!(ranges(&identity(ADMINISTRATOR)), expected);
    assert_eq!(ranges(&identity("ci")), []);
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let text = "\u{feff}version = 1\r\n\r\n[identities.ci]\r\nmax_memory = \"2G\"\r\n";
    assert_eq!(grant(text, "ci").max_memory, Some(2 << 30));
    assert!(error(&format!("{text}oops = 1\r\n")).starts_with("line 5: unknown field `oops`"));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (line, expected) in [
        ("max_memroy = '1g'", "unknown field `max_memroy`"),
        ("max_memory = 4", "at least \"16m\""),
        ("max_pids = 0", "from 16"),
        ("max_cpus = 0", "from 0.01"),
        ("max_cpus = nan", "from 0.01"),
        ("max_sandboxes = -1", "from 0"),
        ("max_lifetime = 3600", "such as \"90m\""),
        ("max_lifetime = '5ms'", "from \"1s\""),
        ("capabilities = ['files']", "files.read"),
        ("capabilities = ['authenticated']", "not a capability"),
        ("cap_add = ['ROOT']", "not a Linux capability"),
        ("images = ['a b']", "not an image pattern"),
        ("networks = ['*']", "not a name"),
        ("allow_hosts = ['https://example.org']", "not a host"),
        ("private_addresses = ['10.0.0.0/33']", "not an address"),
        ("host_paths = ['data']", "absolute"),
        ("host_paths = ['/data/../etc']", "`..`"),
        ("images = 'python'", "expected a sequence"),
    ] {
        let error = error(&format!("version = 1\n[identities.ci]\n{line}\n"));
        assert!(error.starts_with("line 3: ") && error.contains(expected), "{line}: {error}");
    }
    assert!(error("\n[identities.admin]\nmax_pids = 99").starts_with("line 2: `max_pids` would"));
    assert!(error("[default]\nadministrator = true").starts_with("line 2: `administrator`"));
    assert!(error("new_key = 1\nversion = 2").starts_with("line 2: this release reads only"));
    assert!(error("# nothing yet\n").starts_with("it is empty"));
    assert!(error(&" ".repeat(2 << 20)).starts_with("it is larger"));
    assert!(error(&format!("a = {}", "[".repeat(100_000))).starts_with("line 1"));
}

proptest! {
    #![proptest_config(crate::model::proptest_config())]

    #[test]
    fn prop_no_value_gives_a_ceiling_of_zero(
        key in "max_(memory|cpus|pids|lifetime|idle_timeout|disk)",
        value in r#"-?[0-9]{1,21}(\.[0-9])?|'[0-9.]{1,21} ?(|m|ms|G|h|y|€)'|\PC{0,9}"#,
    ) {
        match Policy::parse(&format!("[identities.ci]\n{key} = {value}")) {
            Ok(policy) => {
                let grant = policy.grant(&identity("ci"));
                let counts = [grant.max_pids, grant.max_lifetime, grant.max_idle_timeout];
                prop_assert!(!counts.contains(&Some(0)) && grant.max_cpus != Some(0.0));
                prop_assert!(![grant.max_memory, grant.max_disk].contains(&Some(0)));
            }
            Err(error) => prop_assert!(error.to_string().starts_with("line 2: "), "{error}"),
        }
    }

    #[test]
    fn prop_any_identity_can_paste_its_refusal(name in r"\PC{1,40}") {
        let (caller, nothing) = (identity(&name), grant("version = 1", "stranger"));
        prop_assume!(name != ADMINISTRATOR);
        let refusal = nothing.require(&caller, Capability::Exec, "Exec").unwrap_err().metadata;
        let pasted = format!("{}\n{}", refusal["policy_table"], refusal["policy_line"]);
        prop_assert_eq!(&grant(&pasted, &name).capabilities, &Grant::default().capabilities);
    }
}
