//! Pods whose node Kubernetes no longer hears from.
//!
//! Such a node may return, so its sandboxes are left as they are until Kubernetes evicts them.

use k8s_openapi::api::core::v1::PodStatus;
use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::sleep;

use super::{
    limits::LOST_NODE_WAIT,
    pod_state::{PodState, condition},
    pods::Pods,
    watch::Watched,
};
use crate::model::SandboxId;

/// The Role cannot read nodes. But a kubelet gives a reason when it marks a pod as not ready, and
/// the control plane, which does so for a silent node, leaves the containers marked as ready.
pub fn is_lost(status: &PodStatus) -> bool {
    let not_ready = condition(status, "Ready", "False");
    not_ready.is_some_and(|ready| ready.reason.as_deref() != Some("ReadinessGatesNotReady"))
        && condition(status, "ContainersReady", "True").is_some()
}

pub fn failure() -> Failure {
    let message = "Kubernetes has lost contact with the sandbox's node. Wait for the node to \
                   return, or destroy the sandbox and create a new one";
    Failure::new(ErrorReason::NodeLost, message)
}

impl Pods {
    /// Like [`Pods::wait_until_gone`], for a caller who needs the pod's processes to have ended.
    pub async fn wait_for_node_to_end(&self, pod: &PodState) -> Result<bool, Failure> {
        self.unless_node_lost(pod.id(), self.wait_until_gone(pod)).await
    }

    /// Gives up on `work`, which needs the node of this sandbox's pod, once that node is lost.
    pub async fn unless_node_lost<T>(
        &self,
        id: &SandboxId,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            result = work => result,
            failure = self.wait_until_node_lost(id) => Err(failure),
        }
    }

    pub async fn wait_until_node_lost(&self, id: &SandboxId) -> Failure {
        loop {
            let change = self.next_change(id);
            if self.get(id).is_some_and(|pod| pod.node_lost && !pod.gone) {
                sleep(LOST_NODE_WAIT).await;
                return failure();
            }
            change.await;
        }
    }
}
