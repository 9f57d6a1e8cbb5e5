//! Keeps each record in step with its pod. Every replica does so, at each change and each sweep,
//! so any replica finishes what another has begun.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::StreamExt;
use sandgate_proto::{
    Failure,
    v1::{SandboxStatus, StopReason},
};
use tokio::sync::broadcast;
use tokio_stream::wrappers::{BroadcastStream, errors::BroadcastStreamRecvError};

use super::{
    limits::*,
    pod_state::PodState,
    pods::Pods,
    record::{Phase, RecordObject},
    records::Records,
};
use crate::{model::SandboxId, runtime::Container};

/// What is known of one sandbox.
pub struct Observed {
    pub record: Option<Arc<RecordObject>>,
    /// It may be gone, or of another run than the record's.
    pub pod: Option<Arc<PodState>>,
}

#[derive(Debug, PartialEq)]
enum Step {
    Write(Phase),
    DeletePod,
    DeleteRecord,
}

impl Observed {
    pub fn current_pod(&self) -> Option<&PodState> {
        let run = self.record.as_ref().map_or(0, |record| record.stored.run);
        self.pod.as_deref().filter(|pod| pod.run == run)
    }

    pub fn live_pod(&self) -> Option<&PodState> {
        self.pod.as_deref().filter(|pod| !pod.gone)
    }

    pub fn container(&self) -> Option<Container> {
        match (&self.record, &self.pod) {
            (Some(record), _) => Some(record.container(self.current_pod())),
            // An earlier release made no records. Any other pod is about to follow its record.
            (None, Some(pod)) if !pod.has_record => Some(pod.container.clone()),
            (None, _) => None,
        }
    }

    /// Someone else has deleted the pod, and no files are kept. The sandbox is then not listed and
    /// its name is free. For a while its id still gives the reason.
    pub fn is_released(&self) -> bool {
        let keeps_nothing = |record: &RecordObject| {
            !record.stored.keeps_working_dir
                && matches!(&record.stored.phase, Phase::Ended(end) if end.pod_deleted)
        };
        self.live_pod().is_none() && self.record.as_deref().is_none_or(keeps_nothing)
    }

    /// Holds only if the record was read before the pod.
    fn next_step(&self, now: SystemTime, start_timeout: Duration) -> Option<Step> {
        let stored = &self.record.as_ref()?.stored;
        let first_wanted_run = stored.run + u32::from(matches!(stored.phase, Phase::Ended(_)));
        if self.live_pod().is_some_and(|pod| pod.run < first_wanted_run && !pod.deleting) {
            return Some(Step::DeletePod);
        }
        let pod = self.current_pod();
        let end = || Some(Step::Write(stored.ended(pod, StopReason::Deleted)));
        match (&stored.phase, pod.map(|pod| &pod.container)) {
            // A replica of an earlier release destroys only the pod. Its sweep would take a later
            // run's pending pod for an abandoned create, which must not cost the files.
            (Phase::Running { .. } | Phase::Starting { last: None, .. }, _)
                if pod.is_some_and(|pod| pod.destroyed) =>
            {
                Some(Step::DeleteRecord)
            }
            (Phase::Ended(end), _) => {
                let is_due = self.is_released() && end.stopped_at + DELETED_RETENTION < now;
                is_due.then_some(Step::DeleteRecord)
            }
            (Phase::Running { .. }, None) => end(),
            (_, Some(container)) if container.status == SandboxStatus::Stopped => end(),
            (Phase::Starting { .. }, Some(Container { started_at: Some(at), .. })) => {
                Some(Step::Write(Phase::Running { started_at: *at }))
            }
            // The replica that began this start has died. The sweep removes a first run instead.
            (Phase::Starting { since, last: Some(_) }, _)
                if *since + start_timeout + STOP_TIMEOUT < now =>
            {
                end()
            }
            _ => None,
        }
    }
}

pub struct Objects {
    pub records: Records,
    pub pods: Pods,
    pub start_timeout: Duration,
}

impl Objects {
    pub fn cached(&self, id: &SandboxId) -> Observed {
        Observed { record: self.records.get(id), pod: self.pods.get(id) }
    }

    pub async fn read(&self, id: &SandboxId) -> Result<Observed, Failure> {
        // Taken first, so that what the API server then lacks has been deleted.
        let cached = self.cached(id);
        let (record, pod) = (self.records.read(id).await?, self.pods.read(id).await?);
        if let Some(deleted) = cached.record.filter(|_| record.is_none()) {
            self.records.forget(id, &deleted.reference.name);
        }
        let last = cached.pod.filter(|_| record.is_some());
        let pod = pod.or_else(|| last.map(|pod| Arc::new(Arc::unwrap_or_clone(pod).into_gone())));
        Ok(Observed { record, pod })
    }

    /// Like [`Objects::read`], after the steps that are due. It waits for no node.
    pub async fn reconcile(&self, id: &SandboxId) -> Result<Observed, Failure> {
        loop {
            let observed = self.read(id).await?;
            let step = observed.next_step(SystemTime::now(), self.start_timeout);
            match (step, &observed.record, &observed.pod) {
                (Some(Step::Write(phase)), Some(record), _) => {
                    self.records.set_phase(record, phase).await?;
                }
                (Some(Step::DeletePod), _, Some(pod)) => self.pods.delete(pod, None).await?,
                (Some(Step::DeleteRecord), Some(record), _) => {
                    self.records.delete(record, true).await?;
                }
                _ => return Ok(observed),
            }
        }
    }

    /// After a failure, the next change or sweep tries again.
    async fn reconcile_if_due(&self, id: SandboxId) {
        if self.cached(&id).next_step(SystemTime::now(), self.start_timeout).is_some()
            && let Err(error) = self.reconcile(&id).await
        {
            tracing::warn!(sandbox = %id, %error, "record not brought up to date");
        }
    }

    pub async fn reconcile_all(&self) {
        let ids = futures_util::stream::iter(self.records.ids());
        ids.for_each_concurrent(MAX_RECONCILES, |id| self.reconcile_if_due(id)).await;
    }

    pub async fn follow(self: Arc<Self>, changes: broadcast::Receiver<SandboxId>) {
        let this = &*self;
        let reconcile = |change: Result<SandboxId, _>| async move {
            match change {
                Ok(id) => this.reconcile_if_due(id).await,
                Err(BroadcastStreamRecvError::Lagged(_)) => this.reconcile_all().await,
            }
        };
        BroadcastStream::new(changes).for_each_concurrent(MAX_RECONCILES, reconcile).await;
    }
}

#[cfg(test)]
mod tests;
