//! The server's one sandbox: created at its first use, and brought back if it stops.

use std::{
    mem,
    sync::{self, Arc},
    time::{Duration, SystemTime},
};

use tokio::{sync::Mutex, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    connection::Connection,
    limits::{CLOSE_TIMEOUT, DEFAULT_TIMEOUT, MAX_OUTPUT_BYTES},
    reply::ToolError,
};
use crate::{
    Backend, Client, ErrorReason, Sandbox, SandboxSpec,
    cli::output,
    v1::{self, SandboxStatus, StopReason},
};

pub struct LazySandbox {
    spec: v1::SandboxSpec,
    /// Held during a create or a start, so that concurrent calls share it.
    state: Mutex<State>,
    /// What the model has yet to be told.
    notices: sync::Mutex<Vec<String>>,
    closing: CancellationToken,
}

struct State {
    connection: Connection,
    id: Option<String>,
    /// Why the sandbox was last seen stopped, until it runs again.
    stop_reason: Option<StopReason>,
}

impl LazySandbox {
    pub fn new(spec: SandboxSpec, connection: Connection, closing: CancellationToken) -> Self {
        let state = Mutex::new(State { connection, id: None, stop_reason: None });
        Self { spec: spec.into(), state, notices: sync::Mutex::default(), closing }
    }

    /// Returns the tools of the running sandbox. The work goes on if this future is dropped, so a
    /// pull that outlasts the host's timeout is not begun again by each call.
    pub async fn backend(self: &Arc<Self>) -> Result<Backend, ToolError> {
        let this = self.clone();
        let task = tokio::spawn(async move {
            let work = async {
                let mut state = this.state.lock().await;
                match this.ensure_running(&mut state).await {
                    Err(_) if state.connection.controller_has_died() => {
                        this.ensure_running(&mut state).await
                    }
                    outcome => outcome,
                }
            };
            this.closing.run_until_cancelled(work).await
        });
        match task.await {
            Ok(Some(Ok(sandbox))) => Ok(backend(sandbox)),
            Ok(Some(Err(ToolError(cause)))) => Err(ToolError(format!(
                "The sandbox is not available, so nothing was done: {cause}\nThe next call tries \
                 again. Only the user can change the sandbox's settings, so if this repeats, show \
                 the user this message. A `sandgate` verb needs a running `sandgate-controller serve`."
            ))),
            _ => Err(ToolError::closing()),
        }
    }

    pub fn take_notices(&self) -> Vec<String> {
        mem::take(&mut self.notices.lock().unwrap())
    }

    fn tell(&self, notice: String) {
        self.notices.lock().unwrap().push(format!("[{notice}]"));
    }

    fn is_named(&self) -> bool {
        !self.spec.name.is_empty()
    }

    async fn ensure_running(&self, state: &mut State) -> Result<Sandbox, ToolError> {
        let client = state.connection.client().await?;
        if let Some(id) = &state.id {
            let fate = match client.get(id).await {
                Ok(mut sandbox) => {
                    if self.revive(&mut sandbox, state).await? {
                        self.renew_lifetime(&mut sandbox).await;
                        return Ok(sandbox);
                    }
                    sandbox.destroy().await?;
                    format!("stopped ({}) for good", sandbox.state().stop_reason().name())
                }
                Err(error) if error.reason() == Some(ErrorReason::SandboxNotFound) => {
                    "was removed".to_owned()
                }
                Err(error) => return Err(error.into()),
            };
            (state.id, state.stop_reason) = (None, None);
            self.tell(format!(
                "The sandbox {fate}, and a new one takes its place. Its files, background commands \
                 and Python variables are gone."
            ));
        }
        let sandbox = self.create(&client).await?;
        state.id = Some(sandbox.id().to_owned());
        output::message(&format!("using the sandbox {}", sandbox.state().name));
        self.tell(format!("About this sandbox: {}", backend(sandbox.clone()).describe()));
        Ok(sandbox)
    }

    async fn create(&self, client: &Client) -> crate::Result<Sandbox> {
        let spec = self.spec.clone().into();
        if !self.is_named() {
            return client.create(spec).await;
        }
        let outcome = client.get_or_create(spec).await;
        if let Err(error) = &outcome
            && error.reason() == Some(ErrorReason::SandboxNotRunning)
            && let Some(id) = error.metadata("sandbox_id")
        {
            let mut stopped = client.sandbox(id);
            return stopped.start().await.map(|()| stopped);
        }
        outcome
    }

    /// Starts the sandbox if it has stopped by itself. Returns false if it must be replaced.
    async fn revive(&self, sandbox: &mut Sandbox, state: &mut State) -> Result<bool, ToolError> {
        let (status, reason) = (sandbox.state().status(), sandbox.state().stop_reason());
        let name = sandbox.state().name.clone();
        if status == SandboxStatus::Stopped {
            state.stop_reason = Some(reason);
        }
        match (status, reason) {
            (SandboxStatus::Running, _) => {}
            // A model's call must not undo what a person did.
            (SandboxStatus::Paused, _) | (_, StopReason::Requested) => {
                return Err(ToolError(format!(
                    "it was {} from outside. To go on, the user runs `sandgate start {name}`",
                    status.name()
                )));
            }
            (_, StopReason::Expired) if self.spec.max_lifetime_seconds.is_some() => {
                return Err(ToolError(format!(
                    "it has reached its --max-lifetime. To go on, the user runs `sandgate start \
                     {name}`"
                )));
            }
            // It would stop again at once.
            (_, StopReason::DiskLimit) if self.is_named() => {
                return Err(ToolError(format!(
                    "it wrote more than its disk limit. The user can save its files with `sandgate \
                     snapshot create {name}`, and remove it with `sandgate rm {name}`"
                )));
            }
            (_, StopReason::DiskLimit) => return Ok(false),
            _ => match sandbox.start().await {
                Err(error) if error.reason() == Some(ErrorReason::Unsupported) => {
                    return if self.is_named() { Err(error.into()) } else { Ok(false) };
                }
                started => started?,
            },
        }
        if let Some(reason) = state.stop_reason.take() {
            let files = match sandbox.state().kept_on_stop() {
                crate::v1::KeptOnStop::WorkingDir => "Only its working directory was kept",
                _ => "Its files are still there",
            };
            self.tell(format!(
                "The sandbox stopped ({}), and was started again. {files}. Its background commands \
                 and Python variables are gone.",
                reason.name()
            ));
        }
        Ok(true)
    }

    /// The default lifetime is there to end an abandoned sandbox, not one that is in use.
    async fn renew_lifetime(&self, sandbox: &mut Sandbox) {
        let state = sandbox.state();
        let seconds = state.limits.as_ref().and_then(|limits| limits.max_lifetime_seconds);
        let lifetime = Duration::from_secs(seconds.unwrap_or_default().into());
        let ends_soon = output::system_time(state.expires_at)
            .is_some_and(|end| end < SystemTime::now() + lifetime / 2);
        if ends_soon && self.spec.max_lifetime_seconds.is_none() {
            // If the policy or the platform refuses, the sandbox expires, and is then revived.
            let _ = sandbox.extend(lifetime).await;
        }
    }

    /// Removes an unnamed sandbox, and stops a private controller. `closing` must be cancelled.
    pub async fn close(&self) {
        let mut state = self.state.lock().await;
        let clean_up = async {
            if let Some(id) = state.id.take().filter(|_| !self.is_named()) {
                state.connection.client().await?.sandbox(id).destroy().await?;
            }
            state.connection.wait_for_cleanup().await;
            Ok(())
        };
        let timed_out = |_| Err(ToolError("the controller does not answer".to_owned()));
        if let Err(ToolError(cause)) =
            timeout(CLOSE_TIMEOUT, clean_up).await.unwrap_or_else(timed_out)
        {
            output::message(&format!("the sandbox may be left; see `sandgate ls`: {cause}"));
        }
        state.connection.close().await;
    }
}

fn backend(sandbox: Sandbox) -> Backend {
    Backend::new(sandbox)
        .with_command_timeout(DEFAULT_TIMEOUT)
        .with_max_output_bytes(MAX_OUTPUT_BYTES as u64)
}
