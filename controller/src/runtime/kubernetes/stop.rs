//! Stops and removes sandboxes. The record changes first, so any replica can do the rest.

use sandgate_proto::{
    Failure,
    v1::{SandboxStatus, StopReason},
};
use serde_json::json;
use tokio::time::Instant;

use super::{
    Kubernetes, api_server,
    limits::STOP_TIMEOUT,
    pod_state::{DESTROYED, PodState, STOPPED},
    record::Phase,
    watch::Watched,
};
use crate::model::SandboxId;

impl Kubernetes {
    /// Also ends a start that is under way. Returns once the pod is gone.
    pub(super) async fn stop_sandbox(
        &self,
        id: &SandboxId,
        reason: StopReason,
    ) -> Result<(), Failure> {
        let observed = loop {
            let observed = self.objects.reconcile(id).await?;
            let Some(record) = &observed.record else {
                return match observed.live_pod().filter(|pod| !pod.has_record) {
                    Some(pod) => self.stop_pod_without_record(pod).await,
                    None => Ok(()),
                };
            };
            let phase = record.stored.ended(observed.current_pod(), reason);
            if phase == record.stored.phase || self.objects.records.set_phase(record, phase).await?
            {
                break observed;
            }
        };
        let run = observed.record.as_ref().map_or(0, |record| record.stored.run);
        let Some(pod) = observed.live_pod().filter(|pod| pod.run <= run) else { return Ok(()) };
        self.objects.pods.delete(pod, None).await?;
        if self.objects.pods.wait_for_node_to_end(pod).await? { Ok(()) } else { Err(not_stopped()) }
    }

    /// A deadline in the past makes the kubelet end the pod and keep it.
    async fn stop_pod_without_record(&self, pod: &PodState) -> Result<(), Failure> {
        let is_stopped = |pod: &PodState| pod.container.status == SandboxStatus::Stopped;
        if is_stopped(pod) {
            return Ok(());
        }
        let (pods, spec) = (&self.objects.pods, json!({"activeDeadlineSeconds": 1}));
        pods.mark_ending(pod, STOPPED, json!({"uid": pod.uid}), spec).await?;
        let stopped = pods.wait((pod.id(), pod.run), Instant::now() + STOP_TIMEOUT, is_stopped);
        match pods.unless_node_lost(pod.id(), stopped).await? {
            Some(pod) if !is_stopped(&pod) => Err(not_stopped()),
            _ => Ok(()),
        }
    }

    pub(super) async fn remove_sandbox(&self, id: &SandboxId) -> Result<(), Failure> {
        let (observed, pods) = (self.objects.read(id).await?, &self.objects.pods);
        if let Some(record) = &observed.record {
            self.objects.records.delete(record, false).await?;
        }
        if let Some(pod) = observed.live_pod() {
            if !pod.has_record {
                pods.mark_ending(pod, DESTROYED, json!({"uid": pod.uid}), json!({})).await?;
            }
            // A lost node never confirms, so the second delete does not wait for the node. The
            // guest there still exits at the end of its lifetime.
            let is_gone = !pod.node_lost && self.delete_pod(pod, 1).await?;
            if !is_gone && !self.delete_pod(pod, 0).await? {
                return Err(api_server::unavailable("delete the pod", "a finalizer holds it"));
            }
        }
        if let Some(last) = pods.get(id) {
            pods.forget(id, &last.container.container_id);
        }
        Ok(())
    }

    /// Returns whether the pod was gone before the timeout.
    async fn delete_pod(&self, pod: &PodState, grace_seconds: u32) -> Result<bool, Failure> {
        self.objects.pods.delete(pod, Some(grace_seconds)).await?;
        self.objects.pods.wait_until_gone(pod).await
    }

    /// The first request names the version that was read, so it fails after a start.
    pub(super) async fn remove_unless_running(&self, id: &SandboxId) -> Result<bool, Failure> {
        let observed = self.objects.reconcile(id).await?;
        let is_removed = match (&observed.record, observed.live_pod()) {
            (Some(record), _) => match record.stored.phase {
                Phase::Running { .. } | Phase::Starting { last: Some(_), .. } => false,
                _ => self.objects.records.delete(record, true).await?,
            },
            (None, Some(pod)) if !pod.has_record => {
                let unchanged = json!({"resourceVersion": pod.resource_version});
                !pod.container.is_running()
                    && self.objects.pods.mark_ending(pod, DESTROYED, unchanged, json!({})).await?
            }
            (None, _) => true,
        };
        if is_removed {
            self.remove_sandbox(id).await?;
        }
        Ok(is_removed)
    }
}

fn not_stopped() -> Failure {
    api_server::unavailable("stop the pod", "its node has not reported its end")
}
