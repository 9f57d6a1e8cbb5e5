use proptest::prelude::*;
use sandgate_proto::v1::{self, SandboxSpec};

use super::*;
use crate::model::Installation;

fn with(change: impl FnOnce(&mut SandboxSpec)) -> SandboxSpec {
    let mut spec = SandboxSpec { image: "python:3.13-slim".into(), ..Default::default() };
    change(&mut spec);
    spec
}

fn canonical(spec: SandboxSpec) -> CanonicalSpec {
    Spec::parse(spec).unwrap().canonical(&Installation::new([7; 32]))
}

fn volume(source: &str, target: &str) -> v1::Volume {
    v1::Volume { source: source.into(), target: target.into(), writable: false }
}

/// Every field away from its default.
fn full() -> SandboxSpec {
    SandboxSpec {
        image: "example.org:5000/tools:1".into(),
        name: "box".into(),
        working_dir: "/srv//app/".into(),
        max_lifetime_seconds: Some(60),
        mem_limit: "512M".into(),
        cpus: Some(0.5),
        unlimited_pids: true,
        no_new_privileges: Some(false),
        cap_drop_all: Some(false),
        cap_add: vec!["setuid".into(), "CAP_CHOWN".into()],
        volumes: vec![volume("cache", "/cache")],
        labels: [("run".into(), "7".into())].into(),
        env: [("TOKEN".into(), "hunter2".into())].into(),
        user: "1234".into(),
        shell: vec!["bash".into(), "-c".into()],
        platform: "linux/amd64".into(),
        shm_size: "1m".into(),
        read_only_root: true,
        runtime: "runsc".into(),
        idle_timeout_seconds: Some(5),
        disk_limit: "1g".into(),
        allow_hosts: vec!["*.Example.org".into()],
        ..Default::default()
    }
}

#[test]
fn a_spec_with_only_an_image_is_hardened() {
    let spec = Spec::parse(with(|_| ())).unwrap();
    assert!(spec.no_new_privileges && spec.cap_drop_all);
    let expected = EffectiveLimits {
        memory_bytes: Some(2 << 30),
        cpus: Some(2.0),
        pids: Some(512),
        lifetime_seconds: Some(3600),
        shm_bytes: Some(2 << 30),
        network_mode: "none".into(),
        ..Default::default()
    };
    assert_eq!(spec.effective_limits(&Bounds::default()), expected);
}

#[test]
fn a_default_shrinks_to_its_ceiling_and_never_grows_to_it() {
    let bounds = Bounds { memory_bytes: Some(1 << 30), pids: Some(4096), ..Default::default() };
    let limits = Spec::parse(with(|_| ())).unwrap().effective_limits(&bounds);
    assert_eq!((limits.memory_bytes, limits.pids), (Some(1 << 30), Some(512)));
}

#[test]
fn a_bad_value_is_refused_by_its_fields_name() {
    let cases = [
        ("image", with(|s| s.image.clear())),
        ("image", with(|s| s.image = "../containers/x".into())),
        ("name", with(|s| s.name = "sandbox-0123456789abcdef".into())),
        ("working_dir", with(|s| s.working_dir = "/a/../.sandgate".into())),
        ("working_dir", with(|s| s.working_dir = "//.sandgate/bin".into())),
        ("max_lifetime_seconds", with(|s| s.max_lifetime_seconds = Some(0))),
        ("mem_limit", with(|s| s.mem_limit = "512".into())),
        ("cpus", with(|s| s.cpus = Some(f64::NAN))),
        ("cpus", with(|s| (s.cpus, s.unlimited_cpus) = (Some(1.0), true))),
        ("pids_limit", with(|s| s.pids_limit = Some(0))),
        ("network_mode", with(|s| s.network_mode = "container:other".into())),
        ("cap_add", with(|s| s.cap_add = vec!["FLY".into()])),
        ("volumes", with(|s| s.volumes = vec![volume("./here", "/a")])),
        ("volumes", with(|s| s.volumes = vec![volume("sandgate.a.guest.b", "/a")])),
        ("volumes", with(|s| s.volumes = vec![volume("a", "/a"), volume("b", "/a/")])),
        ("labels", with(|s| s.labels = [("created-by".into(), "me".into())].into())),
        ("env", with(|s| s.env = [("A=secret".into(), String::new())].into())),
        ("user", with(|s| s.user = ":0".into())),
        ("shell", with(|s| s.shell = vec![String::new()])),
        ("shm_size", with(|s| s.shm_size = "lots".into())),
        ("idle_timeout_seconds", with(|s| s.idle_timeout_seconds = Some(0))),
        ("allow_hosts", SandboxSpec { network_mode: "bridge".into(), ..full() }),
    ];
    for (field, spec) in cases {
        let failure = Spec::parse(spec).err().unwrap_or_else(|| panic!("{field} was accepted"));
        assert_eq!(failure.metadata["field"], field, "{failure}");
        assert!(!failure.message.contains("secret"), "{failure}");
    }
}

#[test]
fn a_secrets_hosts_are_in_the_fingerprint_and_its_value_is_not() {
    let with_secret = |value: &str, host: &str| {
        let secret =
            v1::Secret { value: value.into(), hosts: vec![host.into()], ..Default::default() };
        canonical(with(|spec| spec.secrets = [("TOKEN".into(), secret)].into()))
    };
    assert_eq!(with_secret("old", "a.test"), with_secret("new", "A.test"));
    assert_eq!(
        with_secret("old", "a.test").differing_fields(&with_secret("old", "b.test")),
        ["secrets"]
    );
}

#[test]
fn released_fingerprints_never_change() {
    // The SHA-256 of {"image":"python:3.13-slim"}.
    assert_eq!(
        canonical(with(|_| ())).fingerprint(),
        "b39f27973df6f9835d94d79d5e6e84d92d143f878b1ad48dd123700908367aed"
    );
    let expected = serde_json::json!({
        "allow_hosts": ["*.example.org"],
        "cap_add": ["CHOWN", "SETUID"],
        "cap_drop_all": false,
        "cpus": "0.5",
        "disk_limit": 1 << 30,
        "env": "df854caacddd0b81ca296508b8dbeee4b0a573e32639b7a5ce3226ff910cc77d",
        "idle_timeout_seconds": 5,
        "image": "example.org:5000/tools:1",
        "labels": [["run", "7"]],
        "max_lifetime_seconds": 60,
        "mem_limit": 512 << 20,
        "no_new_privileges": false,
        "pids_limit": "unlimited",
        "platform": "linux/amd64",
        "read_only_root": true,
        "runtime": "runsc",
        "shell": ["bash", "-c"],
        "shm_size": 1 << 20,
        "user": "1234",
        "volumes": [["cache", "/cache", false]],
        "working_dir": "/srv/app",
    });
    assert_eq!(serde_json::to_value(canonical(full())).unwrap(), expected);
}

#[test]
fn a_name_and_a_stated_default_leave_the_fingerprint_alone() {
    let stated = with(|s| {
        (s.name, s.mem_limit, s.working_dir) = ("a".into(), "2048M".into(), "/workspace/".into());
        (s.cpus, s.cap_drop_all) = (Some(2.0), Some(true));
    });
    assert_eq!(canonical(stated), canonical(with(|_| ())));
}

#[test]
fn a_difference_is_named_even_in_a_secret() {
    let env = [("TOKEN".into(), "other".into())].into();
    let other = canonical(SandboxSpec { env, user: String::new(), ..full() });
    assert_eq!(canonical(full()).differing_fields(&other), ["env", "user"]);
    assert_eq!(Spec::parse(full()).unwrap().redacted.env["TOKEN"], "");
}

#[test]
fn a_reference_splits_as_docker_splits_it() {
    for (reference, name, registry, path, version) in [
        ("python", "python", "docker.io", "python", None),
        ("team/app:1", "team/app", "docker.io", "team/app", Some("1")),
        ("index.docker.io/a", "index.docker.io/a", "docker.io", "a", None),
        ("Host/a", "Host/a", "Host", "a", None),
        ("localhost:5000/a", "localhost:5000/a", "localhost:5000", "a", None),
        ("a.org/b:1@sha256:ab", "a.org/b", "a.org", "b", Some("sha256:ab")),
    ] {
        let expected = ImageReference { name, registry, path, version };
        assert_eq!(ImageReference::parse(reference), expected);
    }
}

proptest! {
    #![proptest_config(crate::model::proptest_config())]

    #[test]
    fn prop_an_accepted_path_is_normal_and_not_reserved(
        path in "(/|\\.|\\.\\.|a|é|\\.sandgate){0,8}",
    ) {
        if let Ok(spec) = Spec::parse(with(|s| s.working_dir = path)) {
            let path = spec.working_dir.unwrap();
            let names: Vec<_> = path.strip_prefix('/').unwrap().split_terminator('/').collect();
            prop_assert!(names.iter().all(|name| !matches!(*name, "" | "." | "..")));
            prop_assert_ne!(names.first(), Some(&".sandgate"));
        }
    }

    #[test]
    fn prop_an_accepted_image_stays_inside_its_url_path(image in "[a./:@?#%_ -]{1,10}") {
        if check_image(&image).is_ok() {
            prop_assert!(!image.contains(['?', '#', '%', ' ']));
            prop_assert!(image.split('/').all(|name| !matches!(name, "" | "." | "..")));
            prop_assert!(!ImageReference::parse(&image).version_or_latest().is_empty());
        }
    }
}

#[test]
fn a_stated_default_is_not_met_by_one_that_shrank() {
    let left_out = Spec::parse(with(|_| ())).unwrap();
    let shrunk =
        left_out.effective_limits(&Bounds { memory_bytes: Some(64 << 20), ..Default::default() });
    let stated = Spec::parse(with(|s| s.mem_limit = "2g".into())).unwrap();
    assert_eq!(stated.unmet_limits(&shrunk), ["mem_limit"]);
    assert!(left_out.unmet_limits(&shrunk).is_empty());
}
