//! Starts a new sandbox, or a stopped one in a new pod. Several replicas may do so at once.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::{LocalObjectReference, PodSpec};
use kube::{Api, ResourceExt};
use sandgate_proto::{
    Failure,
    v1::{SandboxStatus, StopReason},
};
use tokio::time::Instant;

use super::{
    Kubernetes,
    architecture::ARCHITECTURE_LABEL,
    containers::{GUEST_CONTAINER, WORKING_DIR_CONTAINER},
    create::check_not_drifted,
    events,
    limits::PULL_RETRY_TIMEOUT,
    pod_state::{PodState, Startup, start_failed},
    record::{End, Phase, RecordObject},
    settings::{Settings, Unenforced},
    storage,
    watch::Watched,
};
use crate::{model::SandboxId, runtime::Container, spec::CREATED_BY_LABEL};

impl Kubernetes {
    pub(super) async fn start_sandbox(&self, container: &Container) -> Result<(), Failure> {
        let id = &container.record.id;
        let (record, pod) = loop {
            let observed = self.objects.reconcile(id).await?;
            let pod = observed.pod.filter(|pod| !pod.gone);
            let Some(record) = observed.record else {
                return match container.status {
                    SandboxStatus::Stopped => Err(storage::not_kept(&self.settings)),
                    _ if pod.is_some_and(|pod| pod.has_record) => Err(id.not_found()),
                    _ => self.wait_for_start((id, 0)).await,
                };
            };
            match &record.stored.phase {
                Phase::Running { .. } => return Ok(()),
                Phase::Starting { .. } => break (Arc::unwrap_or_clone(record), pod),
                // A create does not undo a stop. Its pod, or that pod's last state, has the cause.
                Phase::Ended(_) if container.is_new() => return self.wait_for_start((id, 0)).await,
                Phase::Ended(_) if !record.stored.keeps_working_dir => {
                    return Err(storage::not_kept(&self.settings));
                }
                Phase::Ended(end) => {
                    if let Some(record) = self.begin_run(&record, end).await? {
                        break (record, pod);
                    }
                }
            }
        };
        let started = self.run_pod(&record, pod.as_deref()).await;
        // A failed create is rolled back instead.
        if started.is_err() && record.stored.run > 0 {
            self.give_up(&record).await?;
        }
        started?;
        self.objects.reconcile(id).await.map(drop)
    }

    /// None if the record has changed since it was read.
    async fn begin_run(
        &self,
        record: &RecordObject,
        last: &End,
    ) -> Result<Option<RecordObject>, Failure> {
        let mut stored = record.stored.clone();
        let pids = Unenforced::PidsLimit;
        if stored.record.unenforced.iter().any(|it| it == pids.field())
            && !self.settings.accepts(pids)
        {
            return Err(pids.refusal("Kubernetes has no process limit for one pod"));
        }
        let template = &self.settings.template;
        add_operators(stored.pod.labels_mut(), &template.labels);
        add_operators(stored.pod.annotations_mut(), &template.annotations);
        self.isolate(&mut stored.record, stored.pod.labels()).await?;
        stored.run += 1;
        stored.phase = Phase::Starting { since: SystemTime::now(), last: Some(last.clone()) };
        let has_files = stored.has_files();
        if let Some(spec) = &mut stored.pod.spec {
            apply_settings(spec, &self.settings);
            if let Some(containers) = spec.init_containers.as_mut().filter(|_| has_files) {
                containers.retain(|container| !container.name.starts_with(WORKING_DIR_CONTAINER));
            }
        }
        self.objects.records.replace(record, &stored).await
    }

    /// `pod` is the sandbox's pod of any run, if it has one.
    async fn run_pod(&self, record: &RecordObject, pod: Option<&PodState>) -> Result<(), Failure> {
        let run = record.stored.run;
        let mut pod = pod.cloned();
        // A slow replica may create the pod of an earlier run at any time.
        while pod.as_ref().is_none_or(|pod| pod.run < run) {
            // That pod is never forced to go: on a lost node it may still write to the claim.
            if let Some(last) = &pod
                && !self.objects.pods.wait_for_node_to_end(last).await?
            {
                return Err(start_failed("its node has not reported the end of its last pod"));
            }
            let taken = || start_failed("another sandbox's pod has the name of its pod");
            pod = Some(self.create_pod(record).await?.ok_or_else(taken)?);
        }
        pod.as_ref().map_or(Ok(()), check_not_drifted)?;
        self.wait_for_start((record.id(), run)).await
    }

    /// Leaves the sandbox stopped, with no pod, unless this run has started after all.
    async fn give_up(&self, attempt: &RecordObject) -> Result<(), Failure> {
        while let Some(record) = self.objects.reconcile(attempt.id()).await?.record
            && record.stored.run == attempt.stored.run
            && matches!(record.stored.phase, Phase::Starting { .. })
        {
            let phase = record.stored.ended(None, StopReason::Failed);
            self.objects.records.set_phase(&record, phase).await?;
        }
        Ok(())
    }

    async fn wait_for_start(&self, run: (&SandboxId, u32)) -> Result<(), Failure> {
        let began = Instant::now();
        let Settings { schedule_timeout, start_timeout, .. } = self.settings;
        let is_scheduled = |pod: &PodState| !matches!(pod.startup, Startup::Unscheduled(_));
        let deadline = began + schedule_timeout.min(start_timeout);
        let mut pod = self.objects.pods.wait(run, deadline, is_scheduled).await?;
        if pod.as_deref().is_some_and(is_scheduled) {
            pod = self.wait_for_node(run, began + start_timeout).await?;
        }
        let waited = humantime::format_duration(Duration::from_secs(began.elapsed().as_secs()));
        match pod.as_deref() {
            Some(PodState { destroyed: true, .. }) => Err(run.0.not_found()),
            Some(PodState { startup: Startup::Started, .. }) => Ok(()),
            Some(PodState { startup: Startup::Failed(failure), .. }) => Err(failure.clone()),
            None | Some(PodState { gone: true, .. }) => Err(start_failed("its pod was deleted")),
            Some(PodState { startup: Startup::RetryingPull(failure), .. }) => {
                // The kubelet has retried already.
                let mut failure = failure.clone();
                failure.retry_after = None;
                Err(failure)
            }
            Some(PodState { startup: Startup::Unscheduled(reason), .. }) => {
                Err(start_failed(&format!("no node took its pod in {waited}: {reason}")))
            }
            Some(PodState { startup: Startup::Starting(activity), uid, .. }) => {
                let events = Api::namespaced(self.client.clone(), &self.namespace);
                let warning = events::last_warning(&events, uid).await;
                let warning = warning.map(|text| format!(": {text}")).unwrap_or_default();
                Err(start_failed(&format!("after {waited} {activity}{warning}")))
            }
        }
    }

    /// Waits for a scheduled pod to start or fail. A registry that fails gets a shorter time.
    async fn wait_for_node(
        &self,
        run: (&SandboxId, u32),
        deadline: Instant,
    ) -> Result<Option<Arc<PodState>>, Failure> {
        let pods = &self.objects.pods;
        // The watch may be behind the read that showed the pod as scheduled.
        let has_news =
            |pod: &PodState| !matches!(pod.startup, Startup::Starting(_) | Startup::Unscheduled(_));
        let pod = pods.wait(run, deadline, has_news).await?;
        if !matches!(pod.as_deref(), Some(PodState { startup: Startup::RetryingPull(_), .. })) {
            return Ok(pod);
        }
        let is_settled =
            |pod: &PodState| matches!(pod.startup, Startup::Started | Startup::Failed(_));
        pods.wait(run, deadline.min(Instant::now() + PULL_RETRY_TIMEOUT), is_settled).await?;
        pods.wait(run, deadline, has_news).await
    }
}

fn add_operators(keys: &mut BTreeMap<String, String>, template: &BTreeMap<String, String>) {
    let is_ours = |key: &str| key.starts_with("sandgate.") || key == CREATED_BY_LABEL;
    keys.extend(template.clone().into_iter().filter(|(key, _)| !is_ours(key)));
}

/// Since the create, the operator may have replaced the guest's image or the nodes, or may accept
/// less. All that the files depend on, such as the user and the architecture, stays.
fn apply_settings(spec: &mut PodSpec, settings: &Settings) {
    let template = &settings.template;
    let containers = spec.init_containers.iter_mut().flatten();
    for guest in containers.filter(|container| container.name == GUEST_CONTAINER) {
        guest.image = Some(settings.guest_image.clone());
        // The argument of `pod-install` that says whether a reachable network fails the start.
        let check = guest.command.as_mut().and_then(|command| command.get_mut(3));
        if let Some(check) = check.filter(|check| *check != "ignore") {
            let is_accepted = settings.accepts(Unenforced::NetworkMode);
            *check = if is_accepted { "report" } else { "require" }.to_owned();
        }
    }
    let mut nodes = spec.node_selector.take().unwrap_or_default();
    nodes.retain(|key, _| ["kubernetes.io/os", ARCHITECTURE_LABEL].contains(&key.as_str()));
    spec.node_selector = Some(template.node_selector.clone().into_iter().chain(nodes).collect());
    spec.tolerations = Some(template.tolerations.clone());
    spec.affinity.clone_from(&template.affinity);
    spec.priority_class_name.clone_from(&template.priority_class);
    let secrets = template.image_pull_secrets.iter().cloned();
    spec.image_pull_secrets = Some(secrets.map(|name| LocalObjectReference { name }).collect());
}
