//! Finds sandboxes.

use kube::ResourceExt;
use sandgate_proto::Failure;

use super::{
    Kubernetes,
    api_server::call,
    pod,
    pod_state::PodState,
    record::{Phase, RecordObject},
    watch::Watched,
};
use crate::{
    model::SandboxId,
    runtime::{Container, INSTALLATION_LABEL, NameLookup, QualifiedName},
};

impl Kubernetes {
    pub(super) fn list_sandboxes(&self) -> Vec<Container> {
        let mut ids = self.objects.records.ids();
        ids.extend(self.objects.pods.ids());
        let all = ids.iter().map(|id| self.objects.cached(id));
        let all = all.filter(|each| !each.is_released());
        all.flat_map(|each| each.container().into_iter().chain(each.services())).collect()
    }

    pub(super) async fn get_sandbox(&self, id: &SandboxId) -> Result<Option<Container>, Failure> {
        let cached = self.objects.cached(id);
        if cached.record.is_none()
            && cached.pod.is_none()
            && let Some(parent) = self.parent_of(id)
        {
            return self.get_service(&parent, id).await;
        }
        let of_pod = cached.current_pod().map(|pod| &pod.container);
        // In any other state, another replica may already have told a caller of the next.
        let is_steady = match cached.record.as_ref().map(|record| &record.stored.phase) {
            Some(Phase::Starting { .. }) => false,
            Some(Phase::Running { .. }) => of_pod.is_some_and(Container::is_running),
            Some(Phase::Ended(_)) => true,
            None => of_pod.is_some_and(|container| !container.is_new()),
        };
        match cached
            .container()
            .filter(|each| is_steady && each.qualified_name.identity().is_some())
        {
            Some(container) => Ok(Some(container)),
            None => Ok(self.objects.reconcile(id).await?.container()),
        }
    }

    pub(super) async fn find_sandbox(
        &self,
        qualified_name: &QualifiedName,
    ) -> Result<Option<NameLookup>, Failure> {
        let Some(owner) = qualified_name.identity() else { return Ok(None) };
        let name = pod::name(&self.installation, owner, &qualified_name.name);
        let found = call("read the sandbox's record", self.objects.records.api.get_opt(&name));
        let Some(object) = found.await? else { return self.find_pod(&name, qualified_name).await };
        let record = RecordObject::parse(&object)
            .filter(|record| self.is_ours(&object) && record.qualified_name == *qualified_name);
        let Some(record) = record else { return Ok(Some(NameLookup::Foreign)) };
        let observed = self.objects.reconcile(record.id()).await?;
        let container = observed.container().filter(|_| !observed.is_released());
        Ok(container.map(|container| NameLookup::Sandbox(Box::new(container))))
    }

    /// A pod of an earlier release holds its sandbox's name by itself.
    async fn find_pod(
        &self,
        name: &str,
        qualified_name: &QualifiedName,
    ) -> Result<Option<NameLookup>, Failure> {
        let found = call("read the pod", self.objects.pods.api.get_opt(name)).await?;
        let Some(object) = found else { return Ok(None) };
        let pod = PodState::from_pod(&object)
            .filter(|pod| self.is_ours(&object) && pod.container.qualified_name == *qualified_name);
        match pod {
            None => Ok(Some(NameLookup::Foreign)),
            // The name is about to be free, as when another replica has rolled back a create.
            Some(pod) if pod.destroyed || (pod.has_record && pod.deleting) => {
                // The replica that began to delete it may have died.
                if !self.objects.pods.wait_until_gone(&pod).await? {
                    self.remove_sandbox(pod.id()).await?;
                }
                Ok(None)
            }
            // Its record has just been created or deleted.
            Some(pod) if pod.has_record => Ok(None),
            Some(pod) => Ok(Some(NameLookup::Sandbox(Box::new(pod.container)))),
        }
    }

    fn is_ours(&self, object: &impl ResourceExt) -> bool {
        object.labels().get(INSTALLATION_LABEL).is_some_and(|id| id == self.installation.id())
    }
}
