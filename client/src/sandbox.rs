use std::{sync::Arc, time::Duration};

use sandgate_proto::v1::{self, Capability};

use crate::{
    Client, Result,
    error::required,
    transport::{Transport, call, wire_duration},
};

/// A handle on one sandbox. Clones are cheap, and dropping one does nothing to the sandbox.
#[derive(Clone, Debug)]
pub struct Sandbox {
    client: Client,
    state: Arc<v1::Sandbox>,
}

impl Sandbox {
    pub(crate) fn new(client: Client, state: v1::Sandbox) -> Self {
        Self { client, state: Arc::new(state) }
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.client.transport
    }

    pub fn id(&self) -> &str {
        &self.state.id
    }

    /// As this handle last saw it.
    pub fn state(&self) -> &v1::Sandbox {
        &self.state
    }

    pub async fn refresh(&mut self) -> Result<&v1::Sandbox> {
        self.state = self.client.get(self.id()).await?.state;
        Ok(&self.state)
    }

    /// Starts a stopped sandbox, with its files and a whole new lifetime.
    pub async fn start(&mut self) -> Result<()> {
        let request = v1::StartSandboxRequest { sandbox_id: self.id().into() };
        let response = call!(self.transport(), sandboxes.start_sandbox, Freely, request)?;
        self.state = Arc::new(required(response.sandbox, "sandbox")?);
        Ok(())
    }

    /// Ends all its processes and keeps its files.
    pub async fn stop(&mut self) -> Result<()> {
        let request = v1::StopSandboxRequest { sandbox_id: self.id().into() };
        let response = call!(self.transport(), sandboxes.stop_sandbox, Freely, request)?;
        self.state = Arc::new(required(response.sandbox, "sandbox")?);
        Ok(())
    }

    /// Removes it with its files. Succeeds if it is gone. An adopted container is only released.
    pub async fn destroy(&self) -> Result<()> {
        let request = v1::DestroyRequest { sandbox_id: self.id().into(), ..Default::default() };
        call!(self.transport(), sandboxes.destroy, Freely, request).map(drop)
    }

    pub async fn stats(&self) -> Result<v1::GetSandboxStatsResponse> {
        let request = v1::GetSandboxStatsRequest { sandbox_id: self.id().into() };
        call!(self.transport(), sandboxes.get_sandbox_stats, Freely, request)
    }

    /// Saves its files as an image to create sandboxes from. Without a name one is generated.
    pub async fn snapshot(&self, name: Option<&str>) -> Result<v1::Snapshot> {
        let name = name.unwrap_or_default().into();
        let request =
            v1::SnapshotSandboxRequest { sandbox_id: self.id().into(), name, ..Default::default() };
        let response = call!(self.transport(), sandboxes.snapshot_sandbox, IfUntouched, request)?;
        required(response.snapshot, "snapshot")
    }

    /// Gives a token for this sandbox alone, for [`Client::with_token`].
    pub async fn delegate(
        &self,
        capabilities: &[Capability],
        ttl: Duration,
    ) -> Result<v1::DelegateResponse> {
        let request = v1::DelegateRequest {
            sandbox_id: self.id().into(),
            capabilities: capabilities.iter().map(|&capability| capability.into()).collect(),
            ttl: Some(wire_duration(ttl)),
        };
        call!(self.transport(), access.delegate, Freely, request)
    }
}
