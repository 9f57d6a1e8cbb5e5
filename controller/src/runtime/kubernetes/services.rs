//! A sandbox's services, which are more containers of its pod.
//!
//! Kubernetes cannot stop one container, or start it again. So a stop has the service's guest kill
//! all other processes and start over, and an annotation of the pod says that the service is stopped.

use std::{collections::BTreeMap, time::SystemTime};

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, KeptOnStop, SandboxStatus, StopReason},
};
use serde_json::json;
use tokio::{io::AsyncReadExt, time::timeout};

use super::{
    Kubernetes,
    api_server::{call, ignore_status, unavailable},
    bridge, containers,
    limits::STOP_TIMEOUT,
    pod_state::{PodState, container_status, digest, never_ran, terminated, time},
    reconcile::Observed,
    resources::PodLimits,
    watch::Watched,
};
use crate::{
    model::{Name, SandboxId},
    runtime::{Container, QualifiedName, Record, stop_reason},
};

/// Each is followed by a service's id, and has the time of the call for that service alone.
const STOPPED_ANNOTATION: &str = "sandgate.stopped.";
const STARTED_ANNOTATION: &str = "sandgate.started.";

/// What the pod says of one service.
#[derive(Clone, Debug)]
pub struct ServiceState {
    /// The node has started its container.
    pub has_started: bool,
    image_id: String,
    limits: PodLimits,
    restarted_at: Option<SystemTime>,
    stopped_at: Option<SystemTime>,
    /// Its container has ended, for good.
    end: Option<(StopReason, String)>,
}

pub fn states(pod: &Pod, parent: &Record) -> BTreeMap<SandboxId, ServiceState> {
    let state = |(name, id): (String, SandboxId)| {
        let container = containers::service_name(&name, &id);
        let status = pod.status.as_ref().and_then(|status| container_status(status, &container));
        let ended = status.and_then(terminated);
        let runs = |status: &ContainerStatus| {
            status.state.as_ref().is_some_and(|state| state.running.is_some())
        };
        let marked = |prefix: &str| {
            humantime::parse_rfc3339(pod.annotations().get(&format!("{prefix}{id}"))?).ok()
        };
        let state = ServiceState {
            has_started: status.is_some_and(runs) || ended.is_some_and(|ended| !never_ran(ended)),
            image_id: status.map(|status| digest(&status.image_id)).unwrap_or_default(),
            limits: PodLimits::of(pod, &container),
            restarted_at: marked(STARTED_ANNOTATION),
            stopped_at: ended
                .and_then(|ended| time(&ended.finished_at))
                .or_else(|| marked(STOPPED_ANNOTATION)),
            end: ended.map(|ended| {
                let reason =
                    stop_reason(ended.exit_code, ended.reason.as_deref() == Some("OOMKilled"));
                let message = ended.message.as_deref().filter(|_| reason == StopReason::Failed);
                (reason, message.unwrap_or_default().trim().to_owned())
            }),
        };
        (id, state)
    };
    parent.services().into_iter().map(state).collect()
}

impl Observed {
    pub fn services(&self) -> Vec<Container> {
        let records = self.record.as_ref().map_or(&[][..], |record| &record.stored.services);
        if records.is_empty() {
            return Vec::new();
        }
        let Some(parent) = self.container() else { return Vec::new() };
        let service = |(name, record): &(String, Record)| {
            let owner = parent.qualified_name.owner.clone();
            let name = QualifiedName { owner, name: Name::parse(name).ok()? };
            let state = self.current_pod().and_then(|pod| pod.services.get(&record.id));
            Some(container(&parent, name, record, state))
        };
        records.iter().filter_map(service).collect()
    }
}

fn container(
    parent: &Container,
    name: QualifiedName,
    record: &Record,
    state: Option<&ServiceState>,
) -> Container {
    let pod = parent.container_id.clone();
    let mut service = Container {
        started_at: parent.started_at,
        kept_on_stop: match record.own_volumes.is_empty() {
            true => KeptOnStop::Nothing,
            false => KeptOnStop::WorkingDir,
        },
        ..Container::summary(pod, name, record.clone(), parent.status, parent.created_at)
    };
    service.record.unenforced.clone_from(&parent.record.unenforced);
    if parent.status == SandboxStatus::Stopped {
        (service.stop_reason, service.stopped_at) = (StopReason::ParentStopped, parent.stopped_at);
    } else if let Some(state) = state {
        service.started_at = service.started_at.max(state.restarted_at);
        service.image_id.clone_from(&state.image_id);
        service.drifted = state.limits.drifted(&record.limits);
        if parent.is_running() && (state.stopped_at.is_some() || state.end.is_some()) {
            (service.status, service.stopped_at) = (SandboxStatus::Stopped, state.stopped_at);
            (service.stop_reason, service.stop_detail) =
                state.end.clone().unwrap_or((StopReason::Requested, String::new()));
        }
    }
    service
}

impl Kubernetes {
    /// A create takes far longer than the watch does to report its record.
    pub(super) fn parent_of(&self, id: &SandboxId) -> Option<SandboxId> {
        let mut records = self.objects.records.all().into_iter();
        let parent = records.find(|each| each.stored.services.iter().any(|(_, own)| own.id == *id));
        parent.map(|parent| parent.id().clone())
    }

    /// Asks the API server, since another replica may have just stopped or started the service.
    pub(super) async fn get_service(
        &self,
        parent: &SandboxId,
        id: &SandboxId,
    ) -> Result<Option<Container>, Failure> {
        let services = self.objects.reconcile(parent).await?.services();
        Ok(services.into_iter().find(|service| service.record.id == *id))
    }

    pub(super) async fn start_service(
        &self,
        parent: &SandboxId,
        id: &SandboxId,
    ) -> Result<(), Failure> {
        let observed = self.objects.reconcile(parent).await?;
        let sandbox = observed.container().ok_or_else(|| id.not_found())?;
        let Some(pod) = observed.current_pod().filter(|_| sandbox.is_running()) else {
            return Err(sandbox.not_running());
        };
        if let Some((reason, detail)) = pod.services.get(id).and_then(|state| state.end.as_ref()) {
            let remedy = match sandbox.kept_on_stop {
                KeptOnStop::Nothing => "copy out what you need, and create a new sandbox",
                _ => "stop the sandbox and start it again, which keeps only working directories",
            };
            let message = format!(
                "its container has ended ({}), and a pod starts none twice: {remedy}. {detail}",
                reason.name()
            );
            return Err(Failure::new(ErrorReason::StartFailed, message.trim_end()));
        }
        let marks = [(STOPPED_ANNOTATION, None), (STARTED_ANNOTATION, Some(SystemTime::now()))];
        self.annotate(pod, id, &marks).await
    }

    pub(super) async fn stop_service(
        &self,
        parent: &SandboxId,
        id: &SandboxId,
    ) -> Result<(), Failure> {
        let observed = self.objects.reconcile(parent).await?;
        let service = observed.services().into_iter().find(|each| each.record.id == *id);
        let (Some(service), Some(pod)) =
            (service.filter(Container::is_running), observed.current_pod())
        else {
            return Ok(());
        };
        // Marked first, so that no replica opens a link to the guest that has started over.
        self.annotate(pod, id, &[(STOPPED_ANNOTATION, Some(SystemTime::now()))]).await?;
        let restarted =
            self.objects.pods.unless_node_lost(parent, self.restart_guest(&service)).await;
        if restarted.is_err() {
            self.annotate(pod, id, &[(STOPPED_ANNOTATION, None)]).await?;
        }
        restarted
    }

    async fn restart_guest(&self, service: &Container) -> Result<(), Failure> {
        const ACTION: &str = "stop the service";
        let opened = bridge::run(&self.objects.pods.api, service, &["pod-restart"]);
        // These statuses mean that the pod is gone or has ended.
        let Some(mut stream) = call(ACTION, ignore_status(&[400, 404], opened)).await? else {
            return Ok(());
        };
        match timeout(STOP_TIMEOUT, stream.reader.read_to_end(&mut Vec::new())).await {
            // The guest has killed the command, along with all other processes.
            Ok(Err(error)) if error.to_string().ends_with(" 137") => Ok(()),
            Ok(Err(error)) => Err(unavailable(ACTION, &error.to_string())),
            _ => Err(unavailable(ACTION, "its node has not reported its end")),
        }
    }

    async fn annotate(
        &self,
        pod: &PodState,
        id: &SandboxId,
        marks: &[(&str, Option<SystemTime>)],
    ) -> Result<(), Failure> {
        let mut metadata = json!({"uid": pod.uid});
        for (prefix, at) in marks {
            let at = at.map(|at| humantime::format_rfc3339_millis(at).to_string());
            metadata["annotations"][format!("{prefix}{id}")] = json!(at);
        }
        let (options, patch) =
            (PatchParams::default(), Patch::Merge(json!({"metadata": metadata})));
        let patched =
            self.objects.pods.api.patch_metadata(&pod.container.container_id, &options, &patch);
        // If the pod was replaced, its UID differs and the API returns 422.
        call("mark the pod", ignore_status(&[404, 409, 422], patched)).await.map(drop)
    }
}
