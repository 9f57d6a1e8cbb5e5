//! The lifecycle's tasks, which a controller waits for before it exits.

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    closing: CancellationToken,
}

impl Tasks {
    /// [`Tasks::close`] waits for `work` to finish.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(work.in_current_span());
    }

    /// [`Tasks::close`] drops `work`.
    pub fn spawn_until_closed(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    /// Runs `work` to its end even if the caller stops waiting, so that nothing is left half done.
    pub async fn run_detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        self.tracker.spawn(work.in_current_span()).await.map_err(task_failed)?
    }

    /// Cancelled once the controller begins to shut down.
    pub fn closing(&self) -> &CancellationToken {
        &self.closing
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

pub fn task_failed(cause: impl std::fmt::Display) -> Failure {
    let message = format!("the controller's task for this call failed ({cause}): see its log");
    Failure::new(ErrorReason::Internal, message)
}
