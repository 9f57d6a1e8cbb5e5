//! One record for each sandbox, and one pod for each of its runs.

mod api_server;
mod architecture;
mod bridge;
mod check;
mod containers;
mod create;
mod events;
mod image_probe;
mod limits;
mod lookup;
mod lost_node;
mod network;
mod pod;
mod pod_state;
mod pods;
mod pools;
mod pull;
mod quantity;
mod reconcile;
mod record;
mod records;
mod resources;
mod revocations;
mod services;
mod settings;
mod start;
mod stop;
mod storage;
mod store;
mod transport;
mod user;
mod watch;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::StreamExt;
use k8s_openapi::api::{
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod},
    networking::v1::NetworkPolicy,
};
use kube::{Api, Client, Resource};
pub use revocations::ConfigMapRevocations;
use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason},
};
pub use settings::Settings;
use tokio::sync::broadcast;
use tokio_stream::wrappers::BroadcastStream;
use tokio_util::task::AbortOnDropHandle;

use self::{
    api_server::{call, ignore_status},
    architecture::Architecture,
    image_probe::ProbedImages,
    limits::MAX_QUEUED_CHANGES,
    pods::Pods,
    reconcile::Objects,
    records::{Kind, Records},
    store::ConfigMapStore,
};
use super::{
    Container, CreatePlan, DiskUsage, Entrypoint, GuestStream, INSTALLATION_LABEL, NameLookup,
    QualifiedName, Runtime, SharedPools, Updates,
};
use crate::{
    model::{Installation, SandboxId},
    store::Store,
};

/// Names the pod that owns every sandbox. A sidecar sets it to its own pod.
pub const OWNER_POD_VARIABLE: &str = "SANDGATE_OWNER_POD";

pub struct Kubernetes {
    settings: Settings,
    installation: Installation,
    client: Client,
    namespace: String,
    policies: Api<NetworkPolicy>,
    claims: Api<PersistentVolumeClaim>,
    /// Its owner is the sidecar's pod, if there is one.
    record_kind: Kind,
    objects: Arc<Objects>,
    store: Arc<ConfigMapStore>,
    changes: broadcast::Sender<SandboxId>,
    probed_images: ProbedImages,
    _reconciler: AbortOnDropHandle<()>,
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
        let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
        let owner = match std::env::var(OWNER_POD_VARIABLE) {
            Ok(name) if !name.is_empty() => {
                let action = format!("find {OWNER_POD_VARIABLE} in the namespace {namespace}");
                call(&action, pods.get(&name)).await?.owner_ref(&())
            }
            _ => None,
        };
        let record_kind = Kind { name: "record", installation: installation.clone(), owner };
        let changes = broadcast::Sender::new(MAX_QUEUED_CHANGES);
        let (pods, records, store) = tokio::try_join!(
            Pods::start(
                pods,
                format!("{INSTALLATION_LABEL}={}", installation.id()),
                changes.clone()
            ),
            Records::start(config_maps.clone(), record_kind.selector(), changes.clone()),
            ConfigMapStore::open(
                config_maps,
                Kind { name: "mutable", ..record_kind.clone() },
                changes.clone()
            ),
        )?;
        let objects = Arc::new(Objects { records, pods, start_timeout: settings.start_timeout });
        let reconciler = tokio::spawn(objects.clone().follow(changes.subscribe()));
        tracing::info!(namespace, "connected to Kubernetes");
        Ok(Self {
            policies: Api::namespaced(client.clone(), &namespace),
            claims: Api::namespaced(client.clone(), &namespace),
            settings,
            installation,
            client,
            namespace,
            record_kind,
            objects,
            store: Arc::new(store),
            changes,
            probed_images: ProbedImages::default(),
            _reconciler: AbortOnDropHandle::new(reconciler),
        })
    }
}

#[async_trait]
impl Runtime for Kubernetes {
    async fn create(&self, plan: CreatePlan) -> Result<Option<Container>, Failure> {
        self.create_sandbox(plan).await
    }

    async fn start(&self, container: &Container) -> Result<(), Failure> {
        match &container.record.parent {
            Some(parent) => self.start_service(&parent.id, &container.record.id).await,
            None => self.start_sandbox(container).await,
        }
    }

    async fn stop(&self, container: &Container, reason: v1::StopReason) -> Result<(), Failure> {
        match &container.record.parent {
            Some(parent) => self.stop_service(&parent.id, &container.record.id).await,
            None => self.stop_sandbox(&container.record.id, reason).await,
        }
    }

    async fn cancel_start(&self, container: &Container) -> Result<(), Failure> {
        self.stop(container, v1::StopReason::Requested).await
    }

    async fn remove(&self, container: &Container) -> Result<(), Failure> {
        match container.qualified_name.identity() {
            Some(_) => self.remove_sandbox(&container.record.id).await,
            None => self.remove_unclaimed(container).await,
        }
    }

    async fn remove_if_not_running(&self, container: &Container) -> Result<bool, Failure> {
        self.remove_unless_running(&container.record.id).await
    }

    async fn list(&self) -> Result<Vec<Container>, Failure> {
        Ok(self.list_sandboxes())
    }

    async fn get(&self, id: &SandboxId) -> Result<Option<Container>, Failure> {
        self.get_sandbox(id).await
    }

    async fn find(&self, name: &QualifiedName) -> Result<Option<NameLookup>, Failure> {
        self.find_sandbox(name).await
    }

    async fn changes(&self) -> Result<Updates<SandboxId>, Failure> {
        let lagged = |_| {
            let message = "the watch fell behind the cluster's changes: watch again";
            Failure::new(ErrorReason::EngineUnavailable, message)
        };
        let changes = BroadcastStream::new(self.changes.subscribe());
        Ok(changes.map(move |change| change.map_err(lagged)).boxed())
    }

    async fn connect(
        &self,
        container: &Container,
        socket_name: &str,
    ) -> Result<GuestStream, Failure> {
        let opened = bridge::open(&self.objects.pods.api, container, socket_name);
        // These statuses mean that the pod is gone or has ended. The caller then reads its state.
        let opened = call("reach the sandbox", ignore_status(&[400, 404], opened)).await?;
        opened.ok_or_else(|| {
            Failure::new(ErrorReason::GuestUnreachable, "the sandbox's pod does not run any more")
        })
    }

    async fn wait_until_lost(&self, Container { record, .. }: &Container) -> Failure {
        let id_of_pod = record.parent.as_ref().map_or(&record.id, |parent| &parent.id);
        self.objects.pods.wait_until_node_lost(id_of_pod).await
    }

    async fn read_env(&self, container: &Container) -> Result<BTreeMap<String, String>, Failure> {
        let record = self.objects.records.read(&container.record.id).await?;
        record.and_then(|record| pod::env(&record.stored.pod)).ok_or_else(|| {
            let message = "a sandbox of an earlier release cannot be forked: create a new one";
            Failure::new(ErrorReason::Unsupported, message)
        })
    }

    fn creates_services(&self) -> bool {
        true
    }

    async fn entrypoint(&self, container: &Container) -> Result<Option<Entrypoint>, Failure> {
        self.find_entrypoint(container).await.map(Some)
    }

    fn shared_pools(&self) -> Option<&dyn SharedPools> {
        Some(self)
    }

    fn longest_start(&self) -> Duration {
        self.settings.start_timeout
    }

    async fn sweep(&self) -> Result<(), Failure> {
        self.objects.reconcile_all().await;
        self.finish_claims().await;
        Ok(())
    }

    fn store(&self) -> Option<Arc<dyn Store>> {
        Some(self.store.clone())
    }

    fn disk_usage(&self) -> Option<&dyn DiskUsage> {
        Some(&storage::ClaimUsage)
    }

    async fn check(&self) -> Vec<v1::HostCheck> {
        check::run(&self.client, &self.namespace, &self.settings).await
    }
}
