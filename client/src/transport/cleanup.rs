//! Undoes the work of a dropped future or handle, in a background task.

use futures_util::{FutureExt, future::BoxFuture};

use super::Transport;
use crate::Result;

/// Starts its clean-up when it is dropped, unless it was disarmed.
pub(crate) struct CleanupGuard {
    transport: Transport,
    cleanup: Option<BoxFuture<'static, Result<()>>>,
}

impl Transport {
    pub fn on_drop(
        &self,
        cleanup: impl Future<Output = Result<()>> + Send + 'static,
    ) -> CleanupGuard {
        CleanupGuard { transport: self.clone(), cleanup: Some(cleanup.boxed()) }
    }

    pub async fn wait_for_cleanup(&self) {
        // `wait` needs a closed tracker, which still accepts new tasks.
        self.cleanup_tasks.close();
        self.cleanup_tasks.wait().await;
    }
}

impl CleanupGuard {
    pub fn disarm(&mut self) {
        self.cleanup = None;
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        // If the clean-up cannot run or fails, a command still ends after its disconnect grace,
        // and a sandbox after its lifetime.
        if let Some(cleanup) = self.cleanup.take()
            && self.transport.has_connected()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            self.transport.cleanup_tasks.spawn_on(cleanup, &runtime);
        }
    }
}
