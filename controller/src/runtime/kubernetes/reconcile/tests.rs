//! What a replica does about each pair of record and pod, such as those that a killed replica leaves.

use serde_json::{Value, json};

use super::{
    super::{
        record::{DATA_KEY, End},
        watch::Watched,
    },
    *,
};

const AT: &str = "2026-01-01T00:00:00Z";
const START_TIMEOUT: Duration = Duration::from_secs(60);

const VERSION_1: &str = r#"{"version":1,"owner":"me","name":"box",
    "record":{"version":1,"id":"0123456789abcdef01234567","asked":"CgNhOjE=",
        "canonical":{"image":"a:1"},"limits":{"network_mode":"none"},"working_dir":"/workspace"},
    "pod":{"apiVersion":"v1","kind":"Pod","metadata":{"name":"box-1",
        "annotations":{"sandgate.owner":"me","sandgate.name":"box"}}},
    "claim":{"apiVersion":"v1","kind":"PersistentVolumeClaim","metadata":{"name":"c"}},
    "keeps_working_dir":true,"run":1,
    "phase":{"starting":{"since":{"secs_since_epoch":9,"nanos_since_epoch":0},
        "last":{"reason":3,"detail":"","image_id":"sha256:a","pod_deleted":false,
            "started_at":{"secs_since_epoch":2,"nanos_since_epoch":0},
            "stopped_at":{"secs_since_epoch":5,"nanos_since_epoch":0}}}}}"#;

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn parse(text: &str) -> Option<RecordObject> {
    let metadata = json!({"name": "box-1", "uid": "r", "creationTimestamp": AT});
    let object = json!({"metadata": metadata, "data": {DATA_KEY: text}});
    RecordObject::parse(&serde_json::from_value(object).unwrap())
}

fn record(phase: Phase) -> RecordObject {
    let mut record = parse(VERSION_1).unwrap();
    record.stored.phase = phase;
    record
}

fn idle() -> End {
    End {
        reason: StopReason::Idle.into(),
        detail: String::new(),
        started_at: Some(at(2)),
        stopped_at: at(5),
        image_id: "sha256:a".into(),
        pod_deleted: false,
    }
}

fn restarting() -> Phase {
    Phase::Starting { since: at(9), last: Some(idle()) }
}

fn running() -> Phase {
    Phase::Running { started_at: at(10) }
}

fn pod(run: u32, phase: &str, state: Value) -> PodState {
    let mut pod = json!(record(running()).pod());
    pod["metadata"]["uid"] = json!("p");
    pod["metadata"]["creationTimestamp"] = json!(AT);
    pod["status"] =
        json!({"phase": phase, "containerStatuses": [{"name": "sandbox", "state": state}]});
    PodState { run, ..PodState::from_pod(&serde_json::from_value(pod).unwrap()).unwrap() }
}

fn running_pod(run: u32) -> PodState {
    pod(run, "Running", json!({"running": {"startedAt": "1970-01-01T00:00:10Z"}}))
}

fn observed(record: RecordObject, pod: Option<PodState>) -> Observed {
    Observed { record: Some(record.into()), pod: pod.map(Arc::new) }
}

fn step(phase: Phase, pod: Option<PodState>, now: u64) -> Option<Step> {
    observed(record(phase), pod).next_step(at(now), START_TIMEOUT)
}

#[test]
fn a_record_of_version_1_opens_whole_and_a_later_one_is_left_alone() {
    let record = parse(VERSION_1).unwrap();
    assert_eq!((record.stored.run, &record.stored.phase), (1, &restarting()));
    assert!(record.stored.claim.is_some() && record.stored.has_files());
    assert_eq!(parse(&record.stored.encode()).unwrap().stored, record.stored);
    assert!(parse(&VERSION_1.replacen(r#""version":1"#, r#""version":2"#, 1)).is_none());
}

#[test]
fn a_sandbox_that_starts_again_is_stopped_until_its_record_says_that_it_runs() {
    for pod in [None, Some(pod(1, "Pending", json!({}))), Some(running_pod(1))] {
        let container = observed(record(restarting()), pod).container().unwrap();
        assert_eq!(container.status, SandboxStatus::Stopped);
        assert_eq!(container.stop_reason, StopReason::Idle);
    }
    assert_eq!(step(restarting(), Some(running_pod(1)), 11), Some(Step::Write(running())));
    assert_eq!(step(running(), Some(running_pod(1)), 11), None);
}

#[test]
fn a_start_that_fails_or_is_abandoned_leaves_the_sandbox_as_it_was() {
    let as_it_was = Some(Step::Write(Phase::Ended(idle())));
    assert_eq!(step(restarting(), Some(pod(1, "Failed", json!({}))), 11), as_it_was);
    for pod in [None, Some(pod(1, "Pending", json!({})))] {
        assert_eq!(step(restarting(), pod.clone(), 60), None);
        assert_eq!(step(restarting(), pod, 600), as_it_was);
    }
}

#[test]
fn only_the_pod_of_a_run_that_is_over_is_deleted() {
    assert_eq!(step(Phase::Ended(idle()), Some(running_pod(1)), 11), Some(Step::DeletePod));
    assert_eq!(step(restarting(), Some(running_pod(0)), 11), Some(Step::DeletePod));
    // The record was read before another replica began this run.
    assert_eq!(step(Phase::Ended(idle()), Some(running_pod(2)), 11), None);
}

#[test]
fn a_pod_that_vanished_unseen_has_been_deleted() {
    let Some(Step::Write(Phase::Ended(end))) = step(running(), None, 11) else { panic!() };
    assert_eq!((end.reason, end.started_at), (StopReason::Deleted.into(), Some(at(10))));
    assert!(end.pod_deleted);
}

#[test]
fn a_deleted_pods_record_expires_only_if_it_keeps_no_files() {
    for (keeps_working_dir, pod_deleted, now, expires) in [
        (false, true, 9999, true),
        (false, true, 60, false),
        (false, false, 9999, false),
        (true, true, 9999, false),
    ] {
        let mut record = record(Phase::Ended(End { pod_deleted, ..idle() }));
        record.stored.keeps_working_dir = keeps_working_dir;
        let step = observed(record, None).next_step(at(now), START_TIMEOUT);
        assert_eq!(step, expires.then_some(Step::DeleteRecord));
    }
}

#[test]
fn a_write_keeps_the_fields_of_a_later_release() {
    let later = VERSION_1.replace(r#""version":1,"#, r#""version":1,"later":true,"#);
    let record = parse(&later).unwrap();
    let mut changed = record.stored.clone();
    changed.phase = running();
    changed.record.unenforced.push("network_mode".into());
    let written = record.encode_changed(&changed);
    assert_eq!(written.matches(r#""later":true"#).count(), 2);
    assert_eq!(parse(&written).unwrap().stored, changed);
}

#[test]
fn an_earlier_release_destroys_a_sandbox_but_not_one_that_is_starting_again() {
    let destroyed = |pod| Some(PodState { destroyed: true, deleting: true, ..pod });
    assert_eq!(step(running(), destroyed(running_pod(1)), 11), Some(Step::DeleteRecord));
    for phase in [restarting(), Phase::Ended(idle())] {
        assert_eq!(step(phase, destroyed(pod(1, "Pending", json!({}))), 11), None);
    }
}
