//! Retries of a request that must not take effect twice.
//!
//! A sandbox recognises a repeated request by its id, but forgets all ids when it restarts. So
//! the request also carries the sandbox's boot id, and the sandbox refuses an outdated one.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use super::Retry;
use crate::{Error, Result};

/// The sandbox refuses a request with this boot id, and answers with the current one.
const UNKNOWN: &str = "unknown";

/// A sandbox's latest known boot id, shared by the clones of its handle. Empty if none is known.
#[derive(Clone, Debug, Default)]
pub(crate) struct BootId(Arc<Mutex<String>>);

impl BootId {
    pub fn set(&self, id: &str) {
        id.clone_into(&mut self.0.lock().unwrap());
    }
}

pub(crate) struct AtMostOnce {
    retry: Retry,
    latest_boot_id: BootId,
    /// What each attempt sends. It changes only while no attempt can have taken effect.
    boot_id: String,
    is_accepted: bool,
}

impl AtMostOnce {
    pub fn new(retry: Retry, latest_boot_id: BootId) -> Self {
        let known = latest_boot_id.0.lock().unwrap().clone();
        let boot_id = if known.is_empty() { UNKNOWN.to_owned() } else { known };
        Self { retry, latest_boot_id, boot_id, is_accepted: false }
    }

    pub fn boot_id(&self) -> String {
        self.boot_id.clone()
    }

    pub fn may_have_run(&self) -> bool {
        self.is_accepted || (self.retry.may_have_acted && self.boot_id != UNKNOWN)
    }

    /// Notes that the sandbox has accepted the request, and starts the retry window again.
    pub fn note_progress(&mut self) {
        self.is_accepted = true;
        self.retry.reset();
    }

    /// Calls `attempt` with the boot id to send, until it succeeds or fails for good.
    pub async fn run<T, F>(&mut self, mut attempt: impl FnMut(String) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match attempt(self.boot_id()).await {
                Ok(value) => return Ok(value),
                Err(error) => self.wait(error).await?,
            }
        }
    }

    /// Waits until the next attempt is due, or returns the error if there is to be none.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        let Some(current) = error.metadata("boot_id") else { return self.retry.wait(error).await };
        self.latest_boot_id.set(current);
        if self.may_have_run() || current == self.boot_id {
            return Err(error);
        }
        self.boot_id = current.to_owned();
        self.retry.may_have_acted = false;
        self.retry.pause(Duration::ZERO, error).await
    }
}

/// As `call!`, for a request with a `request_id` and a `boot_id`, which this fills in.
macro_rules! call_once {
    ($sandbox:expr, $service:ident . $method:ident, $request:expr) => {{
        let (transport, mut request) = ($sandbox.transport(), $request);
        request.request_id = $crate::transport::unique_id();
        let attempt = |boot_id| {
            let mut request = request.clone();
            request.boot_id = boot_id;
            async move { Ok(transport.$service().$method(request).await?.into_inner()) }
        };
        $sandbox.at_most_once(transport.retry()).run(attempt).await
    }};
}
pub(crate) use call_once;
