//! Reads a sandbox's state from its pod.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use k8s_openapi::{
    api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use sandgate_proto::{
    Failure,
    guest::NETWORK_REACHABLE,
    v1::{ErrorReason, KeptOnStop, SandboxStatus, StopReason},
};

use super::{
    containers::{self, GUEST_CONTAINER, SANDBOX_CONTAINER, WORKING_DIR_CONTAINER},
    lost_node,
    network::NETWORK_LABEL,
    pod::{NAME_ANNOTATION, OWNER_ANNOTATION},
    pull,
    resources::PodLimits,
    services::{self, ServiceState},
    settings::Unenforced,
    storage::claim_name,
};
use crate::{
    model::{Identity, Name, SandboxId},
    runtime::{Container, Owner, QualifiedName, RECORD_LABEL, Record, stop_reason},
    spec::{NO_NETWORK, in_service},
};

/// The number of the pod's run in its record. A pod of an earlier release has neither.
pub const RUN_ANNOTATION: &str = "sandgate.run";

/// Marks a pod with no record that Sandgate itself ends, so that no replica takes the end for a
/// disruption.
pub const ENDING_ANNOTATION: &str = "sandgate.ending";
pub const STOPPED: &str = "stopped";
pub const DESTROYED: &str = "destroyed";

#[derive(Clone, Debug)]
pub struct PodState {
    pub container: Container,
    pub services: BTreeMap<SandboxId, ServiceState>,
    pub uid: String,
    pub resource_version: Option<String>,
    pub startup: Startup,
    pub run: u32,
    pub has_record: bool,
    pub destroyed: bool,
    /// Its deletion has begun.
    pub deleting: bool,
    pub node_lost: bool,
    /// The pod no longer exists, and this is its last state.
    pub gone: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Startup {
    /// With the scheduler's reason.
    Unscheduled(String),
    /// With what the node is doing.
    Starting(String),
    /// The kubelet will try again. With the failure to report if that does not help.
    RetryingPull(Failure),
    Started,
    Failed(Failure),
}

impl PodState {
    /// None if the pod is not a sandbox, or has the record of a later release.
    pub fn from_pod(pod: &Pod) -> Option<Self> {
        let annotation = |key: &str| pod.annotations().get(key).map(String::as_str);
        let record = Record::decode(annotation(RECORD_LABEL)?)?;
        let owner = match annotation(OWNER_ANNOTATION)? {
            "" => Owner::Pool,
            owner => Owner::Identity(Identity::parse(owner).ok()?),
        };
        let qualified_name =
            QualifiedName { owner, name: Name::parse(annotation(NAME_ANNOTATION)?).ok()? };
        let services = services::states(pod, &record);
        let created_at = time(&pod.metadata.creation_timestamp)?;
        let mut container = Container::summary(
            pod.name_any(),
            qualified_name,
            record,
            SandboxStatus::Creating,
            created_at,
        );
        container.kept_on_stop = KeptOnStop::Nothing;

        let status = pod.status.as_ref()?;
        let seconds = pod.spec.as_ref().and_then(|spec| spec.active_deadline_seconds);
        container.platform_deadline = (time(&status.start_time).zip(seconds))
            .map(|(at, seconds)| at + Duration::from_secs(seconds.unsigned_abs()));
        let sandbox = container_status(status, SANDBOX_CONTAINER);
        let running = sandbox.and_then(|sandbox| sandbox.state.as_ref()?.running.as_ref());
        let ended = sandbox.and_then(terminated);
        container.image_id = sandbox.map(|sandbox| digest(&sandbox.image_id)).unwrap_or_default();
        container.drifted = drifted(pod, &container.record);
        // It counts as started only once its services' guests have started too.
        let is_whole = services.values().all(|service| service.has_started);
        if let Some(running) = running.filter(|_| is_whole) {
            container.status = SandboxStatus::Running;
            container.started_at = time(&running.started_at);
        } else if let Some(ended) = ended.filter(|ended| is_whole && !never_ran(ended)) {
            container.status = SandboxStatus::Running;
            container.started_at = time(&ended.started_at);
        }
        if let Some((reason, detail)) = stop(pod, status, ended, annotation(ENDING_ANNOTATION)) {
            container.status = SandboxStatus::Stopped;
            (container.stop_reason, container.stop_detail) = (reason, detail);
            container.stopped_at = ended
                .and_then(|ended| time(&ended.finished_at))
                .or_else(|| status.conditions.iter().flatten().filter_map(changed_at).max())
                .or(Some(created_at));
        }
        let field = Unenforced::NetworkMode.field().to_owned();
        if reached_network(status) && !container.record.unenforced.contains(&field) {
            container.record.unenforced.push(field);
        }
        let run = annotation(RUN_ANNOTATION).and_then(|run| run.parse().ok());
        Some(Self {
            startup: startup(status, &container, run.unwrap_or(0)),
            run: run.unwrap_or(0),
            has_record: run.is_some(),
            node_lost: lost_node::is_lost(status),
            deleting: pod.metadata.deletion_timestamp.is_some(),
            container,
            services,
            uid: pod.uid()?,
            resource_version: pod.resource_version(),
            destroyed: annotation(ENDING_ANNOTATION) == Some(DESTROYED),
            gone: false,
        })
    }

    /// A pod can vanish without having been seen to stop, for example while the watch was down.
    pub fn into_gone(mut self) -> Self {
        if self.container.status != SandboxStatus::Stopped {
            self.container.status = SandboxStatus::Stopped;
            self.container.stop_reason = StopReason::Deleted;
            self.container.stopped_at = Some(SystemTime::now());
        }
        Self { gone: true, ..self }
    }
}

/// Why the pod stopped. None while it runs, and until Kubernetes has reported the cause.
fn stop(
    pod: &Pod,
    status: &PodStatus,
    ended: Option<&ContainerStateTerminated>,
    ending: Option<&str>,
) -> Option<(StopReason, String)> {
    let by_exit = ended
        .map(|ended| stop_reason(ended.exit_code, ended.reason.as_deref() == Some("OOMKilled")));
    if let Some(reason @ (StopReason::Expired | StopReason::Idle)) = by_exit {
        return Some((reason, String::new()));
    }
    let deleted = pod.metadata.deletion_timestamp.is_some();
    if !deleted && !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let message = status.message.clone().unwrap_or_default();
    let disruption = condition(status, "DisruptionTarget", "True");
    Some(match (status.reason.as_deref(), disruption, by_exit) {
        _ if ending.is_some() => (StopReason::Requested, String::new()),
        (Some("Evicted"), ..) if passed_its_disk_limit(&message) => {
            (StopReason::DiskLimit, message)
        }
        (Some("Evicted"), ..) => (StopReason::Evicted, message),
        (Some("DeadlineExceeded"), ..) => (StopReason::Expired, message),
        (_, Some(disruption), _) => (StopReason::Evicted, condition_text(disruption)),
        (.., Some(StopReason::OutOfMemory)) => (StopReason::OutOfMemory, String::new()),
        _ if deleted => (StopReason::Deleted, String::new()),
        // The guest got a TERM that Sandgate did not send, so the node sent it.
        (.., Some(StopReason::Requested)) => {
            (StopReason::Evicted, "its node ended it: see the pod's events".to_owned())
        }
        (.., Some(StopReason::Failed)) => {
            let last_message = ended.and_then(|ended| ended.message.as_deref());
            (StopReason::Failed, last_message.unwrap_or(&message).trim().to_owned())
        }
        (.., Some(reason)) => (reason, message),
        (.., None) => (StopReason::Failed, message),
    })
}

/// The kubelet's two wordings for a pod's own limit, as opposed to a node that ran out of disk.
fn passed_its_disk_limit(message: &str) -> bool {
    message.contains("ephemeral local storage usage exceeds")
        || message.contains("exceeded its local ephemeral storage limit")
}

fn startup(status: &PodStatus, container: &Container, run: u32) -> Startup {
    if container.started_at.is_some() {
        return Startup::Started;
    }
    match statuses(status).find_map(|each| start_failure(each, container)) {
        Some(Startup::RetryingPull(_)) if container.status == SandboxStatus::Stopped => {}
        Some(startup) => return startup,
        None => {}
    }
    if container.status == SandboxStatus::Stopped {
        let (reason, detail) = (container.stop_reason.name(), &container.stop_detail);
        return Startup::Failed(start_failed(&format!("its pod ended ({reason}) {detail}")));
    }
    if condition(status, "PodScheduled", "True").is_none() {
        let reason = condition(status, "PodScheduled", "False").map(condition_text);
        let reason = reason.unwrap_or_else(|| "no scheduler has looked at it".to_owned());
        // Waiting would not help, unless the claim is so new that the scheduler has yet to see it.
        let is_new = run == 0 && reason.contains(&claim_name(&container.record.id));
        if reason.contains("persistentvolumeclaim") && reason.contains("not found") && !is_new {
            return Startup::Failed(start_failed(&reason));
        }
        return Startup::Unscheduled(reason);
    }
    Startup::Starting(match condition(status, "PodReadyToStartContainers", "True") {
        Some(_) => "the node is still pulling its images or starting its containers".to_owned(),
        None => "the node has not set up its volumes, its network or its runtime".to_owned(),
    })
}

fn start_failure(status: &ContainerStatus, container: &Container) -> Option<Startup> {
    let spec = &container.record.requested_spec;
    let mut services = container.record.services().into_iter();
    let Some((name, _)) = services.find(|(_, id)| status.name.ends_with(&containers::suffix(id)))
    else {
        return container_failure(status, &spec.image);
    };
    Some(match container_failure(status, &spec.services[&name].image)? {
        Startup::Failed(failure) => Startup::Failed(in_service(&name, failure)),
        Startup::RetryingPull(failure) => Startup::RetryingPull(in_service(&name, failure)),
        other => other,
    })
}

fn container_failure(status: &ContainerStatus, image: &str) -> Option<Startup> {
    let is_guest = status.name == GUEST_CONTAINER;
    if let Some(ended) = terminated(status).filter(|ended| ended.exit_code != 0) {
        let message = ended.message.as_deref().unwrap_or_default().trim();
        return Some(Startup::Failed(if is_guest && message == NETWORK_REACHABLE {
            let cause = "the pod reached the cluster's network in spite of a deny-all \
                         NetworkPolicy, so the network plugin does not enforce policies";
            Unenforced::NetworkMode.refusal(cause)
        } else if is_guest && message.to_ascii_lowercase().contains("exec format error") {
            pull::guest_lacks_architecture(message)
        } else if status.name.starts_with(WORKING_DIR_CONTAINER)
            && message.contains("Permission denied")
        {
            start_failed(&format!(
                "{message}. Its user may not write the working directory's volume, unless the \
                 operator sets `template.fs_group`"
            ))
        } else {
            let (name, code) = (&status.name, ended.exit_code);
            let reason = ended.reason.as_deref().unwrap_or_default();
            let message = if message.is_empty() { "it printed nothing" } else { message };
            start_failed(&format!(
                "container {name} ended with {reason} (exit code {code}): {message}"
            ))
        }));
    }
    let waiting = status.state.as_ref()?.waiting.as_ref()?;
    let (reason, message) =
        (waiting.reason.as_deref()?, waiting.message.as_deref().unwrap_or_default());
    if matches!(reason, "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError")
    {
        return Some(Startup::Failed(start_failed(&format!("{reason}: {message}"))));
    }
    pull::startup((!is_guest).then_some(image), reason, message)
}

pub fn start_failed(cause: &str) -> Failure {
    let cause = cause.trim().trim_end_matches('.');
    let message =
        format!("the sandbox did not start: {cause}. Check the spec, or ask the operator");
    Failure::new(ErrorReason::StartFailed, message)
}

/// What a resize or a relabelling has changed.
fn drifted(pod: &Pod, record: &Record) -> Vec<&'static str> {
    let mut drifted = PodLimits::of(pod, SANDBOX_CONTAINER).drifted(&record.limits);
    let isolated = pod.labels().get(NETWORK_LABEL).is_some_and(|value| value == NO_NETWORK);
    drifted
        .extend((isolated != (record.limits.network_mode == NO_NETWORK)).then_some("network_mode"));
    drifted
}

fn reached_network(status: &PodStatus) -> bool {
    let report = container_status(status, GUEST_CONTAINER).and_then(terminated);
    report.is_some_and(|report| report.message.as_deref() == Some(NETWORK_REACHABLE))
}

pub fn statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

pub fn container_status<'a>(status: &'a PodStatus, name: &str) -> Option<&'a ContainerStatus> {
    statuses(status).find(|container| container.name == name)
}

pub fn terminated(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.as_ref()?.terminated.as_ref()
}

/// A container that the runtime could not start is given 1970 as its start.
pub fn never_ran(ended: &ContainerStateTerminated) -> bool {
    time(&ended.started_at).is_none_or(|start| start == SystemTime::UNIX_EPOCH)
}

pub fn condition<'a>(status: &'a PodStatus, kind: &str, value: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|each| each.type_ == kind && each.status == value)
}

fn condition_text(condition: &PodCondition) -> String {
    condition.message.clone().or_else(|| condition.reason.clone()).unwrap_or_default()
}

fn changed_at(condition: &PodCondition) -> Option<SystemTime> {
    time(&condition.last_transition_time)
}

pub fn time(time: &Option<Time>) -> Option<SystemTime> {
    time.as_ref().map(|time| time.0.into())
}

pub fn digest(image_id: &str) -> String {
    image_id.rsplit('@').next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests;
