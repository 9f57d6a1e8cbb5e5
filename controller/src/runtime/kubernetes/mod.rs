//! One pod for each sandbox.

mod api_server;
mod architecture;
mod bridge;
mod check;
mod events;
mod limits;
mod network;
mod pod;
mod pod_state;
mod pull;
mod quantity;
mod resources;
mod revocations;
mod settings;
mod storage;
mod transport;
mod user;
mod watch;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::{
    api::{core::v1::Pod, networking::v1::NetworkPolicy},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
pub use revocations::ConfigMapRevocations;
use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason, SandboxStatus},
};
use serde_json::{Value, json};
pub use settings::Settings;
use tokio::time::{Instant, timeout, timeout_at};

use self::{
    api_server::{call, ignore_status},
    architecture::Architecture,
    limits::*,
    pod_state::{DESTROYED, ENDING_ANNOTATION, PodState, STOPPED, Startup, start_failed},
    settings::Unenforced,
    watch::PodWatch,
};
use super::{
    Container, CreatePlan, GuestStream, ID_LABEL, INSTALLATION_LABEL, NameLookup, QualifiedName,
    Runtime, Updates,
};
use crate::{
    model::{Installation, SandboxId},
    spec::NO_NETWORK,
};

/// Names the pod that owns every sandbox. A sidecar sets it to its own pod.
const OWNER_POD_VARIABLE: &str = "SANDGATE_OWNER_POD";

/// The pod is absent (404), or was replaced and so fails the precondition on its UID (409).
const GONE: [u16; 2] = [404, 409];

pub struct Kubernetes {
    settings: Settings,
    installation: Installation,
    client: Client,
    namespace: String,
    pods: Api<Pod>,
    policies: Api<NetworkPolicy>,
    owner_pod: Option<OwnerReference>,
    watch: PodWatch,
}

impl Kubernetes {
    pub async fn connect(
        mut settings: Settings,
        installation: Installation,
    ) -> Result<Self, Failure> {
        if settings.guest_image.is_empty() {
            let problem = "is required: name the controller's image as the nodes can pull it";
            return Err(Failure::invalid("sandboxes.kubernetes.guest_image", problem));
        }
        settings.own_architecture = Architecture::of_own_pod();
        let client = api_server::connect().await?;
        let namespace =
            settings.namespace.as_deref().unwrap_or(client.default_namespace()).to_owned();
        let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
        let policies = Api::namespaced(client.clone(), &namespace);
        let owner_pod = match std::env::var(OWNER_POD_VARIABLE) {
            Ok(name) if !name.is_empty() => {
                let action = format!("find {OWNER_POD_VARIABLE} in the namespace {namespace}");
                call(&action, pods.get(&name)).await?.owner_ref(&())
            }
            _ => None,
        };
        let selector = format!("{INSTALLATION_LABEL}={}", installation.id());
        let watch = PodWatch::start(pods.clone(), &selector).await?;
        tracing::info!(namespace, "connected to Kubernetes");
        Ok(Self { settings, installation, client, namespace, pods, policies, owner_pod, watch })
    }

    /// Asks the API server, which may know of a pod that this replica's watch has yet to report.
    async fn read(&self, id: &SandboxId) -> Result<Option<Arc<PodState>>, Failure> {
        // A caller's id may be no valid label value, and is then no sandbox's.
        if !id.as_str().bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let selector = format!("{INSTALLATION_LABEL}={},{ID_LABEL}={id}", self.installation.id());
        let pods =
            call("list pods", self.pods.list(&ListParams::default().labels(&selector))).await?;
        Ok(pods.iter().find_map(PodState::from_pod).map(Arc::new))
    }

    async fn observe(&self, id: &SandboxId) -> Result<Option<Arc<PodState>>, Failure> {
        match self.watch.get(id) {
            Some(pod) => Ok(Some(pod)),
            None => self.read(id).await,
        }
    }

    /// Waits until `done` holds, the pod is absent or the deadline passes. Returns the last state.
    async fn wait(
        &self,
        id: &SandboxId,
        deadline: Instant,
        done: impl Fn(&PodState) -> bool,
    ) -> Result<Option<Arc<PodState>>, Failure> {
        loop {
            let change = self.watch.next_change(id);
            let pod = self.observe(id).await?;
            let is_over = pod.as_ref().is_none_or(|pod| pod.gone || done(pod));
            if is_over || timeout_at(deadline, change).await.is_err() {
                return Ok(pod);
            }
        }
    }

    /// Returns the pod as admission has changed it, or None if its name is taken.
    async fn post(&self, pod: &Pod, dry_run: bool) -> Result<Option<Pod>, Failure> {
        let posted = async {
            match self.pods.create(&PostParams { dry_run, ..Default::default() }, pod).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    // A request that got a 504 and was sent again may have made this very pod.
                    let holder = self.pods.get_opt(&pod.name_any()).await?;
                    let id = pod.labels().get(ID_LABEL);
                    Ok(holder.filter(|holder| holder.labels().get(ID_LABEL) == id))
                }
                result => result.map(Some),
            }
        };
        call("create the pod", posted).await
    }

    /// Waits for a scheduled pod to start or fail. A registry that fails gets a shorter time.
    async fn wait_for_node(
        &self,
        id: &SandboxId,
        deadline: Instant,
    ) -> Result<Option<Arc<PodState>>, Failure> {
        let has_news = |pod: &PodState| !matches!(pod.startup, Startup::Starting(_));
        let pod = self.wait(id, deadline, has_news).await?;
        if !matches!(pod.as_deref(), Some(PodState { startup: Startup::RetryingPull(_), .. })) {
            return Ok(pod);
        }
        let is_settled =
            |pod: &PodState| matches!(pod.startup, Startup::Started | Startup::Failed(_));
        self.wait(id, deadline.min(Instant::now() + PULL_RETRY_TIMEOUT), is_settled).await?;
        self.wait(id, deadline, has_news).await
    }

    async fn mark_ending(&self, pod: &PodState, ending: &str, spec: Value) -> Result<(), Failure> {
        let metadata = json!({"uid": pod.uid, "annotations": {ENDING_ANNOTATION: ending}});
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": spec}));
        let options = PatchParams::default();
        let patched = self.pods.patch_metadata(&pod.container.container_id, &options, &patch);
        // If the pod was replaced, its UID differs and the API returns 422.
        call("mark the pod", ignore_status(&[404, 409, 422], patched)).await.map(drop)
    }

    /// Returns whether the pod was gone before the timeout.
    async fn delete(&self, pod: &PodState, grace_seconds: u32) -> Result<bool, Failure> {
        let only_this = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        let options = DeleteParams::default().grace_period(grace_seconds).preconditions(only_this);
        let deleted = self.pods.delete(&pod.container.container_id, &options);
        call("delete the pod", ignore_status(&GONE, deleted)).await?;
        let left = self.wait(&pod.container.record.id, Instant::now() + STOP_TIMEOUT, |_| false);
        Ok(left.await?.is_none_or(|pod| pod.gone))
    }
}

#[async_trait]
impl Runtime for Kubernetes {
    async fn create(&self, mut plan: CreatePlan) -> Result<Option<Container>, Failure> {
        pod::fit(&mut plan, &self.settings)?;
        if plan.spec.network_mode == NO_NETWORK {
            let labels = pod::labels(&plan, &self.settings, &self.installation);
            if let Some(cause) = network::deny_all(&self.policies, &labels).await? {
                if !self.settings.accepts(Unenforced::NetworkMode) {
                    return Err(Unenforced::NetworkMode.refusal(&cause));
                }
                plan.record.unenforced.push(Unenforced::NetworkMode.field().to_owned());
            }
        }
        let requested = resources::requested(&plan.record.limits, &self.settings.template.requests);
        let build = |plan: &CreatePlan| {
            pod::build(
                plan,
                &requested,
                &self.settings,
                &self.installation,
                self.owner_pod.as_ref(),
            )
        };
        // The record is written with the pod, so a dry run must find the limits that it will get.
        let Some(admitted) = self.post(&build(&plan)?, true).await? else { return Ok(None) };
        resources::fit_to_admitted(&mut plan, &admitted)?;
        let seen = self.watch.next_change(&plan.record.id);
        let Some(created) = self.post(&build(&plan)?, false).await? else { return Ok(None) };
        // Quotas count what `list` gives, so the watch must see this pod before the next create.
        let _ = timeout(WATCH_LAG, seen).await;
        let stripped = || start_failed("an admission webhook removed the pod's annotations");
        let container = PodState::from_pod(&created).ok_or_else(stripped)?.container;
        if let Some(field) = container.drifted.first() {
            let message = format!(
                "{field} would not be enforced: an admission webhook changed it in the pod. Have \
                 the operator exempt the sandboxes' namespace"
            );
            return Err(Failure::new(ErrorReason::NotEnforced, message).with("field", field));
        }
        Ok(Some(container))
    }

    async fn start(&self, container: &Container) -> Result<(), Failure> {
        if container.status == SandboxStatus::Stopped {
            let message = "a stopped pod has lost its files, so it cannot be started again: destroy \
                           the sandbox and create a new one";
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        let (id, began) = (&container.record.id, Instant::now());
        let Settings { schedule_timeout, start_timeout, .. } = self.settings;
        let is_scheduled = |pod: &PodState| !matches!(pod.startup, Startup::Unscheduled(_));
        let mut pod =
            self.wait(id, began + schedule_timeout.min(start_timeout), is_scheduled).await?;
        if pod.as_deref().is_some_and(is_scheduled) {
            pod = self.wait_for_node(id, began + start_timeout).await?;
        }
        let waited = humantime::format_duration(Duration::from_secs(began.elapsed().as_secs()));
        match pod.as_deref() {
            Some(PodState { destroyed: true, .. }) => Err(id.not_found()),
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

    /// A deadline in the past makes the kubelet end the pod and keep its record.
    async fn stop(&self, container: &Container, _: v1::StopReason) -> Result<(), Failure> {
        let id = &container.record.id;
        let is_stopped = |pod: &PodState| pod.container.status == SandboxStatus::Stopped;
        let Some(pod) = self.observe(id).await?.filter(|pod| !is_stopped(pod)) else {
            return Ok(());
        };
        self.mark_ending(&pod, STOPPED, json!({"activeDeadlineSeconds": 1})).await?;
        match self.wait(id, Instant::now() + STOP_TIMEOUT, is_stopped).await? {
            Some(pod) if !is_stopped(&pod) => {
                Err(api_server::unavailable("stop the pod", "its node has not reported its end"))
            }
            _ => Ok(()),
        }
    }

    async fn remove(&self, container: &Container) -> Result<(), Failure> {
        let id = &container.record.id;
        if let Some(pod) = self.observe(id).await?.filter(|pod| !pod.gone) {
            self.mark_ending(&pod, DESTROYED, json!({})).await?;
            // A lost node never confirms, so the second delete does not wait for the node. The
            // guest there still exits at the end of its lifetime.
            if !self.delete(&pod, 1).await? && !self.delete(&pod, 0).await? {
                return Err(api_server::unavailable("delete the pod", "a finalizer holds it"));
            }
        }
        self.watch.forget(id);
        Ok(())
    }

    /// The patch names the version that was read, so it fails if the pod has started since.
    async fn remove_if_not_running(&self, container: &Container) -> Result<bool, Failure> {
        let Some(pod) = self.read(&container.record.id).await? else { return Ok(true) };
        if pod.container.is_running() {
            return Ok(false);
        }
        let annotations = json!({ENDING_ANNOTATION: DESTROYED});
        let metadata = json!({"resourceVersion": pod.resource_version, "annotations": annotations});
        let (options, patch) =
            (PatchParams::default(), Patch::Merge(json!({"metadata": metadata})));
        let patched = self.pods.patch_metadata(&pod.container.container_id, &options, &patch);
        if call("mark the pod", ignore_status(&GONE, patched)).await?.is_none() {
            return Ok(false);
        }
        self.remove(container).await.map(|()| true)
    }

    async fn list(&self) -> Result<Vec<Container>, Failure> {
        Ok(self.watch.list())
    }

    async fn get(&self, id: &SandboxId) -> Result<Option<Container>, Failure> {
        // The watch may lag behind another replica, which has already seen the pod start.
        let pod = match self.watch.get(id) {
            Some(pod) if !pod.container.is_new() => Some(pod),
            _ => self.read(id).await?,
        };
        Ok(pod.map(|pod| pod.container.clone()))
    }

    async fn find(&self, qualified_name: &QualifiedName) -> Result<Option<NameLookup>, Failure> {
        let Some(owner) = qualified_name.identity() else { return Ok(None) };
        let name = pod::name(&self.installation, owner, &qualified_name.name);
        let found = call("read the pod", self.pods.get_opt(&name)).await?;
        if let Some(leaving) =
            found.as_ref().and_then(PodState::from_pod).filter(|pod| pod.destroyed)
        {
            // The name is about to be free, as when another replica has rolled back a create.
            self.wait(&leaving.container.record.id, Instant::now() + STOP_TIMEOUT, |_| false)
                .await?;
            return Ok(None);
        }
        Ok(found.map(|pod| {
            let installation = pod.labels().get(INSTALLATION_LABEL);
            let ours = installation.is_some_and(|id| id == self.installation.id());
            match PodState::from_pod(&pod)
                .filter(|pod| ours && pod.container.qualified_name == *qualified_name)
            {
                Some(pod) => NameLookup::Sandbox(Box::new(pod.container)),
                None => NameLookup::Foreign,
            }
        }))
    }

    async fn changes(&self) -> Result<Updates<SandboxId>, Failure> {
        Ok(self.watch.changes())
    }

    async fn connect(
        &self,
        container: &Container,
        socket_name: &str,
    ) -> Result<GuestStream, Failure> {
        let opened = bridge::open(&self.pods, &container.container_id, socket_name);
        // These statuses mean that the pod is gone or has ended. The caller then reads its state.
        let opened = call("reach the sandbox", ignore_status(&[400, 404], opened)).await?;
        opened.ok_or_else(|| {
            Failure::new(ErrorReason::GuestUnreachable, "the sandbox's pod does not run any more")
        })
    }

    fn longest_start(&self) -> Duration {
        self.settings.start_timeout
    }

    fn has_fixed_deadlines(&self) -> bool {
        true
    }

    async fn check(&self) -> Vec<v1::HostCheck> {
        check::run(&self.client, &self.namespace, &self.settings).await
    }
}
