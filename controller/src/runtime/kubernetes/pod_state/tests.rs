//! The states that the test cluster cannot be brought into.

use serde_json::{Value, json};

use super::*;

const AT: &str = "2026-01-01T00:00:00Z";

fn observe(status: Value) -> PodState {
    let record = Record::new(SandboxId::random()).encode();
    let annotations = json!({RECORD_LABEL: record, OWNER_ANNOTATION: "me", NAME_ANNOTATION: "box"});
    let metadata =
        json!({"name": "p", "uid": "u", "creationTimestamp": AT, "annotations": annotations});
    let pod = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
    PodState::from_pod(&pod).unwrap()
}

fn ended(phase: &str, code: i32, reason: &str) -> Value {
    let state = json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": AT}});
    json!({"phase": phase, "containerStatuses": [{"name": SANDBOX_CONTAINER, "state": state}]})
}

#[test]
fn a_container_killed_for_memory_stops_with_that_reason() {
    let pod = observe(ended("Failed", 137, "OOMKilled"));
    assert_eq!(pod.container.stop_reason, StopReason::OutOfMemory);
}

#[test]
fn a_node_that_ran_short_evicts_and_the_clean_exit_does_not_hide_it() {
    assert!(observe(ended("Running", 0, "Completed")).container.is_running());
    let mut status = ended("Failed", 0, "Completed");
    status["reason"] = json!("Evicted");
    status["message"] = json!("The node was low on resource: ephemeral-storage.");
    let container = observe(status).container;
    assert_eq!(container.stop_reason, StopReason::Evicted);
    assert!(container.stop_detail.contains("low on resource"));
}

#[test]
fn an_end_that_nobody_explains_is_not_called_requested() {
    assert_eq!(observe(ended("Failed", 143, "Error")).container.stop_reason, StopReason::Evicted);
}

#[test]
fn only_a_pod_that_the_control_plane_made_unready_has_lost_its_node() {
    for (ready, reason, containers_ready, is_lost) in [
        ("False", None, "True", true),
        ("True", None, "True", false),
        ("False", Some("ContainersNotReady"), "False", false),
        ("False", Some("ReadinessGatesNotReady"), "True", false),
    ] {
        let conditions = json!([
            {"type": "Ready", "status": ready, "reason": reason},
            {"type": "ContainersReady", "status": containers_ready},
        ]);
        assert_eq!(observe(json!({"conditions": conditions})).node_lost, is_lost, "{reason:?}");
    }
}

#[test]
fn the_deadline_behind_the_guest_is_an_expiry() {
    let mut status = ended("Failed", 137, "Error");
    status["reason"] = json!("DeadlineExceeded");
    assert_eq!(observe(status).container.stop_reason, StopReason::Expired);
}

#[test]
fn a_pull_that_the_kubelet_only_put_off_is_waited_for() {
    let pulling = |message: &str| {
        let state = json!({"waiting": {"reason": "ErrImagePull", "message": message}});
        let scheduled = json!({"type": "PodScheduled", "status": "True"});
        let containers = json!([{"name": SANDBOX_CONTAINER, "state": state}]);
        observe(json!({"conditions": [scheduled], "containerStatuses": containers})).startup
    };
    assert!(matches!(pulling("pull QPS exceeded"), Startup::Starting(_)));
    assert!(matches!(pulling("503 Service Unavailable"), Startup::RetryingPull(_)));
    assert!(matches!(pulling("not found"), Startup::Failed(_)));
}

#[test]
fn a_guest_that_cannot_be_installed_gives_the_cause() {
    for (printed, said) in [
        ("exec /usr/local/bin/sandgate-guest: exec format error\n", "the node's architecture"),
        ("cannot install: no space", "(exit code 255): cannot install: no space"),
        ("", "(exit code 255): it printed nothing"),
    ] {
        let state = json!({"terminated": {"exitCode": 255, "reason": "Error", "message": printed}});
        let containers = json!([{"name": GUEST_CONTAINER, "state": state}]);
        let pod = observe(json!({"phase": "Failed", "initContainerStatuses": containers}));
        let Startup::Failed(failure) = pod.startup else { panic!("{printed}") };
        assert!(failure.message.contains(said), "{}", failure.message);
    }
}

#[test]
fn no_caller_is_told_to_start_a_stopped_pod() {
    let message = observe(ended("Failed", 137, "OOMKilled")).container.not_running().message;
    assert!(message.ends_with("destroy it, and create a new one"), "{message}");
}
