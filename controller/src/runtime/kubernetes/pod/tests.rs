//! The pod that a spec becomes, and what a cluster's admission may make of it.

use sandgate_proto::v1::{SandboxSpec, Volume};
use serde_json::Value;

use super::{
    super::{
        pod_state::{PodState, Startup},
        resources,
    },
    *,
};
use crate::{
    model::SandboxId,
    runtime::{Parent, QualifiedName, Record},
    spec::Bounds,
};

fn plan(spec: SandboxSpec) -> CreatePlan {
    let spec = Spec::parse(SandboxSpec { image: "a:1".into(), ..spec }).unwrap();
    let mut record = Record::new(SandboxId::random());
    record.limits = spec.effective_limits(&Bounds::default());
    let qualified_name =
        QualifiedName::owned(&Identity::parse("me").unwrap(), Name::parse("box").unwrap());
    let (host_paths, guest) = Default::default();
    CreatePlan { qualified_name, spec, record, host_paths, guest, services: Vec::new() }
}

fn pod(plan: &CreatePlan, settings: &str) -> Value {
    let settings: Settings = toml::from_str(settings).unwrap();
    json!(build(plan, &settings, &Installation::new([0; 32])).unwrap())
}

/// The plan's pod as an API server returns it, with these limits.
fn admitted(plan: &CreatePlan, limits: &Value) -> Pod {
    let mut pod = pod(plan, "");
    pod["spec"]["containers"][0]["resources"]["limits"] = limits.clone();
    pod["metadata"]["uid"] = json!("u");
    pod["metadata"]["creationTimestamp"] = json!("2026-01-01T00:00:00Z");
    pod["status"] = json!({"phase": "Pending"});
    serde_json::from_value(pod).unwrap()
}

#[test]
fn the_node_has_the_architecture_of_the_spec_or_else_the_operators() {
    let selected = |platform: &str, settings| {
        let plan = plan(SandboxSpec { platform: platform.into(), ..Default::default() });
        pod(&plan, settings)["spec"]["nodeSelector"][ARCHITECTURE_LABEL].clone()
    };
    let both = "architectures = ['amd64', 'arm64']";
    assert_eq!([selected("", both), selected("aarch64", both)], ["amd64", "arm64"]);
    assert_eq!(selected("", "template.node_selector.'kubernetes.io/arch' = 'arm64'"), "arm64");
}

#[test]
fn autoscalers_are_told_to_keep_the_pod_unless_the_template_says_otherwise() {
    let annotations = |settings| {
        let pod = pod(&plan(SandboxSpec::default()), settings);
        NO_DISRUPTION.map(|(key, _)| pod["metadata"]["annotations"][key].clone())
    };
    assert_eq!(annotations(""), ["true", "false"]);
    let allowed = "template.annotations.'karpenter.sh/do-not-disrupt' = 'false'";
    assert_eq!(annotations(allowed), ["false", "false"]);
}

#[test]
fn a_writable_claim_is_given_to_the_group_of_a_user_other_than_root() {
    for (user, writable, settings, group) in [
        ("1234:99", true, "", Some(99)),
        ("1234", true, "", Some(1234)),
        ("", true, "template.user = '7:8'", Some(8)),
        ("", true, "template.fs_group = 5", Some(5)),
        ("1234", true, "template.fs_group = '5'", Some(5)),
        ("1234", false, "template.fs_group = 5", None),
        ("1234", true, "template.fs_group = false", None),
        ("0:99", true, "", None),
        ("", true, "", None),
    ] {
        let claim = Volume { source: "claim".into(), target: "/data".into(), writable };
        let spec = SandboxSpec { user: user.into(), volumes: vec![claim], ..Default::default() };
        let security = &pod(&plan(spec), settings)["spec"]["securityContext"];
        assert_eq!(security["fsGroup"], json!(group), "{user} {writable} {settings}");
        assert_eq!(security["fsGroupChangePolicy"], json!(group.map(|_| "OnRootMismatch")));
    }
}

#[test]
fn the_working_directorys_claim_gets_a_group_only_if_that_changes_no_other_claim() {
    for (user, has_writable_claim, template, group) in [
        ("1234:99", false, "", Some(99)),
        ("1234", false, "template.fs_group = false", Some(1234)),
        ("1234", false, "template.fs_group = 5", Some(5)),
        ("", false, "", Some(65532)),
        ("0", false, "", None),
        ("1234", true, "", Some(1234)),
        ("1234", true, "template.fs_group = false", None),
        ("", true, "", None),
    ] {
        let claim =
            Volume { source: "claim".into(), target: "/data".into(), writable: has_writable_claim };
        let spec = SandboxSpec { user: user.into(), volumes: vec![claim], ..Default::default() };
        let pod = pod(&plan(spec), &format!("storage.class = 'disks'\n{template}"));
        assert_eq!(pod["spec"]["securityContext"]["fsGroup"], json!(group), "{user} {template}");
    }
}

#[test]
fn the_templates_disk_request_is_for_a_sandbox_with_no_disk_limit() {
    let requested = |disk_limit: &str| {
        let plan = plan(SandboxSpec { disk_limit: disk_limit.into(), ..Default::default() });
        let pod = pod(&plan, "template.requests.disk = '1Gi'");
        pod["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"].clone()
    };
    assert_eq!([requested(""), requested("5g")], [json!("1073741824"), Value::Null]);
}

/// The limits are those that GKE Autopilot is documented to give a pod that cannot burst.
#[test]
fn limits_that_the_cluster_adds_or_lowers_are_recorded_and_are_no_drift() {
    let given = json!({"cpu": "250m", "memory": "512Mi", "ephemeral-storage": "1Gi"});
    let mut plan = plan(SandboxSpec::default());
    let dry_run = admitted(&plan, &given);
    resources::fit_to_admitted(&mut plan, &dry_run).unwrap();
    let container = PodState::from_pod(&admitted(&plan, &given)).unwrap().container;
    let limits = container.to_proto().limits.unwrap();
    assert_eq!((limits.cpus, plan.guest.cpus), (Some(0.25), 0.25));
    assert_eq!((limits.memory_bytes, limits.disk_bytes), (Some(512 << 20), Some(1 << 30)));
    assert_eq!(container.drifted, [""; 0]);
}

#[test]
fn a_limit_that_the_cluster_loosens_or_that_the_spec_states_is_not_changed() {
    let default = SandboxSpec::default;
    let stated = SandboxSpec { mem_limit: "1g".into(), ..default() };
    let disk = SandboxSpec { disk_limit: "5g".into(), ..default() };
    for (spec, given, field, change) in [
        (stated, json!({"cpu": "2", "memory": "512Mi"}), "mem_limit", "1 GiB to 512 MiB"),
        (default(), json!({"cpu": "4", "memory": "2Gi"}), "cpus", "2 to 4"),
        (default(), json!({"cpu": "2"}), "mem_limit", "2 GiB to no limit"),
        (
            disk,
            json!({"cpu": "2", "memory": "2Gi", "ephemeral-storage": "1Gi"}),
            "disk_limit",
            "5 GiB to 1 GiB",
        ),
    ] {
        let mut plan = plan(spec);
        let dry_run = admitted(&plan, &given);
        let refusal = resources::fit_to_admitted(&mut plan, &dry_run).unwrap_err();
        assert_eq!(
            (refusal.reason, &*refusal.metadata["field"]),
            (ErrorReason::NotEnforced, field)
        );
        assert!(refusal.message.contains(change), "{}", refusal.message);
    }
}

/// Its record lacks the limits that the cluster added, and it has none of the newer fields.
#[test]
fn a_pod_of_the_first_release_has_not_drifted() {
    let given = json!({"cpu": "2", "memory": "2Gi", "ephemeral-storage": "1Gi"});
    let mut pod = admitted(&plan(SandboxSpec::default()), &given);
    pod.metadata.annotations.as_mut().unwrap().retain(|key, _| key.starts_with("sandgate."));
    assert_eq!(PodState::from_pod(&pod).unwrap().container.drifted, [""; 0]);
}

fn with_service(parent: SandboxSpec, service: SandboxSpec) -> CreatePlan {
    let listed = sandgate_proto::v1::Service { image: "b:1".into(), ..Default::default() };
    let mut parent = plan(SandboxSpec { services: [("db".into(), listed)].into(), ..parent });
    let mut service = plan(SandboxSpec { image: "b:1".into(), ..service });
    parent.record.requested_spec = parent.spec.stored();
    service.record.id = parent.record.id.of_service("db");
    let id = parent.record.id.clone();
    service.record.parent = Some(Parent { id, service_name: "db".into(), one_shot: false });
    parent.services.push(service);
    parent
}

#[test]
fn a_claim_that_a_service_mounts_too_is_one_volume() {
    let mounting = |writable| {
        let volume = Volume { source: "shared".into(), target: "/data".into(), writable };
        SandboxSpec { volumes: vec![volume], ..Default::default() }
    };
    let plan = with_service(mounting(true), mounting(false));
    let spec = &pod(&plan, "storage.class = 'a'")["spec"];
    let volumes = spec["volumes"].as_array().unwrap();
    assert_eq!(volumes.len(), 5, "the guest, that claim, the working directories', each /dev/shm");
    assert_eq!(volumes[1]["persistentVolumeClaim"]["readOnly"], false);
    let [service, sandbox] = [0, 1].map(|index| &spec["containers"][index]["volumeMounts"]);
    for index in 0..3 {
        assert_eq!(
            [&service[index]["name"], &sandbox[index]["name"]],
            [&volumes[index]["name"]; 2]
        );
    }
    assert_eq!([&service[1]["readOnly"], &sandbox[1]["readOnly"]], [true, false]);
    assert_ne!(service[2]["subPath"], sandbox[2]["subPath"]);
}

#[test]
fn a_sandbox_whose_service_cannot_start_has_not_started() {
    let plan = with_service(SandboxSpec::default(), SandboxSpec::default());
    let mut pod = json!(admitted(&plan, &json!({})));
    let waiting = json!({"waiting": {"reason": "InvalidImageName"}});
    pod["status"]["containerStatuses"] = json!([
        {"name": containers::name(&plan.services[0].record), "state": waiting},
        {"name": "sandbox", "state": {"running": {"startedAt": "2026-01-01T00:00:01Z"}}},
    ]);
    let state = PodState::from_pod(&serde_json::from_value(pod).unwrap()).unwrap();
    let Startup::Failed(failure) = state.startup else { panic!("{:?}", state.startup) };
    assert!(failure.message.starts_with("service db: could not pull image b:1"), "{failure}");
    assert!(state.container.is_new());
}
