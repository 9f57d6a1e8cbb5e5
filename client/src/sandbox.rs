use std::{sync::Arc, time::Duration};

use sandgate_proto::v1::{self, Capability};

use crate::{
    Client, Result, Update,
    error::required,
    transport::{AtMostOnce, BootId, Retry, Transport, call, proto_duration, unique_id},
};

/// A handle on one sandbox. Clones are cheap, and dropping one does nothing to the sandbox.
#[derive(Clone, Debug)]
pub struct Sandbox {
    client: Client,
    state: Arc<v1::Sandbox>,
    boot_id: BootId,
    /// Empty for the sandbox's default user.
    user: Arc<str>,
}

impl Sandbox {
    pub(crate) fn new(client: Client, state: v1::Sandbox) -> Self {
        let boot_id = BootId::default();
        boot_id.set(&state.boot_id);
        Self { client, state: Arc::new(state), boot_id, user: Arc::default() }
    }

    /// A handle on the same sandbox whose commands, file calls and transfers act as this user:
    /// `user`, `uid`, `user:group` or `uid:gid`. An empty string means the sandbox's default user.
    /// Any other user needs the profile `dev`.
    #[must_use]
    pub fn as_user(&self, user: impl Into<String>) -> Self {
        Self { user: user.into().into(), ..self.clone() }
    }

    pub(crate) fn user(&self) -> &str {
        &self.user
    }

    fn set_state(&mut self, state: Arc<v1::Sandbox>) {
        self.boot_id.set(&state.boot_id);
        self.state = state;
    }

    pub(crate) fn at_most_once(&self, retry: Retry) -> AtMostOnce {
        AtMostOnce::new(retry, self.boot_id.clone())
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.client.transport
    }

    pub fn id(&self) -> &str {
        &self.state.id
    }

    /// The sandbox's state when this handle last fetched it.
    pub fn state(&self) -> &v1::Sandbox {
        &self.state
    }

    pub async fn refresh(&mut self) -> Result<&v1::Sandbox> {
        self.set_state(self.client.get(self.id()).await?.state);
        Ok(&self.state)
    }

    /// Starts a stopped sandbox, with its files and a whole new lifetime.
    pub async fn start(&mut self) -> Result<()> {
        let request = v1::StartSandboxRequest { sandbox_id: self.id().into() };
        let response = call!(self.transport(), sandboxes.start_sandbox, request)?;
        self.set_state(Arc::new(required(response.sandbox, "sandbox")?));
        Ok(())
    }

    /// Ends all the sandbox's processes and keeps its files.
    pub async fn stop(&mut self) -> Result<()> {
        let request = v1::StopSandboxRequest { sandbox_id: self.id().into() };
        let response = call!(self.transport(), sandboxes.stop_sandbox, request)?;
        self.set_state(Arc::new(required(response.sandbox, "sandbox")?));
        Ok(())
    }

    /// Ends all the sandbox's processes, while it and its services go on running.
    pub async fn end_processes(&self) -> Result<()> {
        let request = v1::EndProcessesRequest { sandbox_id: self.id().into() };
        call!(self.transport(), sandboxes.end_processes, request).map(drop)
    }

    /// Moves a running sandbox's deadline to `duration` from now, which may be sooner than it was.
    pub async fn extend(&mut self, duration: Duration) -> Result<()> {
        let request = v1::ExtendSandboxRequest {
            sandbox_id: self.id().into(),
            duration: Some(proto_duration(duration)),
        };
        let response = call!(self.transport(), sandboxes.extend_sandbox, request)?;
        self.set_state(Arc::new(required(response.sandbox, "sandbox")?));
        Ok(())
    }

    /// Changes a running sandbox's secrets and allowed hosts.
    pub async fn update(&mut self, update: Update) -> Result<()> {
        let request = v1::UpdateSandboxRequest { id: self.id().into(), ..update.0 };
        let response = call!(self.transport(), sandboxes.update_sandbox, request)?;
        self.set_state(Arc::new(required(response.sandbox, "sandbox")?));
        Ok(())
    }

    /// Removes the sandbox with its files, and succeeds if it is already gone. An adopted
    /// container is only released.
    pub async fn destroy(&self) -> Result<()> {
        let request = v1::DestroyRequest { sandbox_id: self.id().into(), ..Default::default() };
        call!(self.transport(), sandboxes.destroy, request).map(drop)
    }

    pub async fn stats(&self) -> Result<v1::GetSandboxStatsResponse> {
        let request = v1::GetSandboxStatsRequest { sandbox_id: self.id().into() };
        call!(self.transport(), sandboxes.get_sandbox_stats, request)
    }

    /// Saves the sandbox's files as an image to create sandboxes from. The default name is random.
    pub async fn snapshot(&self, name: Option<&str>) -> Result<v1::Snapshot> {
        let request = v1::SnapshotSandboxRequest {
            sandbox_id: self.id().into(),
            name: name.unwrap_or_default().into(),
            request_id: unique_id(),
        };
        let response = call!(self.transport(), sandboxes.snapshot_sandbox, request)?;
        required(response.snapshot, "snapshot")
    }

    /// Creates `count` running copies of the sandbox's files, with its spec: all of them, or none.
    /// Processes are not copied.
    pub async fn fork(&self, count: u32) -> Result<Vec<Self>> {
        let request =
            v1::ForkSandboxRequest { id: self.id().into(), count, request_id: unique_id() };
        let response = call!(self.transport(), sandboxes.fork_sandbox, request)?;
        Ok(response
            .sandboxes
            .into_iter()
            .map(|fork| Self::new(self.client.clone(), fork))
            .collect())
    }

    /// Returns a token for this sandbox alone, for [`Client::with_token`]. The token acts only as
    /// the sandbox's default user.
    pub async fn delegate(
        &self,
        capabilities: &[Capability],
        ttl: Duration,
    ) -> Result<v1::DelegateResponse> {
        self.delegate_with_users(capabilities, ttl, &[]).await
    }

    /// As [`delegate`](Self::delegate), and the token's holder may also act as these users.
    pub async fn delegate_with_users(
        &self,
        capabilities: &[Capability],
        ttl: Duration,
        users: &[&str],
    ) -> Result<v1::DelegateResponse> {
        let request = v1::DelegateRequest {
            sandbox_id: self.id().into(),
            capabilities: capabilities.iter().map(|&capability| capability.into()).collect(),
            ttl: Some(proto_duration(ttl)),
            users: users.iter().map(|&user| user.into()).collect(),
        };
        call!(self.transport(), access.delegate, request)
    }
}
