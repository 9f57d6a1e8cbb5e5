//! The requests about pods, and the waits for their nodes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use sandgate_proto::Failure;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    api_server::{GONE, call, ignore_status},
    limits::STOP_TIMEOUT,
    pod_state::{ENDING_ANNOTATION, PodState},
    watch::{Watch, Watched},
};
use crate::model::SandboxId;

pub type Pods = Watch<PodState>;

impl Watched for PodState {
    type Object = Pod;

    fn parse(pod: &Pod) -> Option<Self> {
        Self::from_pod(pod)
    }

    fn id(&self) -> &SandboxId {
        &self.container.record.id
    }

    fn last_state(self) -> Option<Self> {
        (!self.destroyed).then(|| self.into_gone())
    }
}

impl Pods {
    /// Waits until `done` holds for the pod of this run, that pod is absent or the deadline passes.
    /// Returns the last state.
    pub async fn wait(
        &self,
        (id, run): (&SandboxId, u32),
        deadline: Instant,
        done: impl Fn(&PodState) -> bool,
    ) -> Result<Option<Arc<PodState>>, Failure> {
        loop {
            let change = self.next_change(id);
            let pod = match self.get(id).filter(|pod| pod.run == run) {
                Some(pod) => Some(pod),
                None => self.read(id).await?.filter(|pod| pod.run == run),
            };
            let is_over = pod.as_ref().is_none_or(|pod| pod.gone || done(pod));
            if is_over || timeout_at(deadline, change).await.is_err() {
                return Ok(pod);
            }
        }
    }

    /// Returns whether the pod was gone before the timeout.
    pub async fn wait_until_gone(&self, pod: &PodState) -> Result<bool, Failure> {
        let left = self.wait((pod.id(), pod.run), Instant::now() + STOP_TIMEOUT, |_| false);
        Ok(left.await?.is_none_or(|pod| pod.gone))
    }

    /// With None, the pod has its own grace period.
    pub async fn delete(&self, pod: &PodState, grace_seconds: Option<u32>) -> Result<(), Failure> {
        let only_this = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        let options = DeleteParams { grace_period_seconds: grace_seconds, ..Default::default() };
        let options = options.preconditions(only_this);
        let deleted = self.api.delete(&pod.container.container_id, &options);
        call("delete the pod", ignore_status(&GONE, deleted)).await.map(drop)
    }

    /// Says why a pod with no record ends. False if the pod does not have `precondition`, which is
    /// a part of its metadata.
    pub async fn mark_ending(
        &self,
        pod: &PodState,
        ending: &str,
        mut precondition: Value,
        spec: Value,
    ) -> Result<bool, Failure> {
        precondition["annotations"] = json!({ENDING_ANNOTATION: ending});
        let patch = Patch::Merge(json!({"metadata": precondition, "spec": spec}));
        let options = PatchParams::default();
        let patched = self.api.patch_metadata(&pod.container.container_id, &options, &patch);
        // If the pod was replaced, its UID differs and the API returns 422.
        Ok(call("mark the pod", ignore_status(&[404, 409, 422], patched)).await?.is_some())
    }
}
