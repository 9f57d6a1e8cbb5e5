use std::{collections::BTreeMap, time::Duration};

use sandgate_proto::v1::{self, ErrorReason};

use crate::{
    Config, Result, Sandbox, SandboxSpec,
    error::required,
    transport::{Repeat, Replies, Transport, call, unique_id},
};

/// The way to one controller. Clones are cheap and share a connection.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) transport: Transport,
}

impl Client {
    /// Reads the file at [`Config::default_path`].
    pub fn from_env() -> Result<Self> {
        Self::new(Config::load(Config::default_path())?)
    }

    /// Checks the certificate files, and connects at the first call.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self { transport: Transport::new(config)? })
    }

    /// Calls then have the rights of this token from [`Sandbox::delegate`], and no others.
    pub fn with_token(mut self, token: &str) -> Result<Self> {
        self.transport.set_token(token)?;
        Ok(self)
    }

    /// How long a call is retried, from its first failure. Default: 60 s. Zero turns retries off.
    #[must_use]
    pub fn with_retry_window(mut self, window: Duration) -> Self {
        self.transport.retry_window = window;
        self
    }

    /// Creates and starts a sandbox. A retry never makes a second one.
    pub async fn create(&self, spec: SandboxSpec) -> Result<Sandbox> {
        self.create_with_key(spec, unique_id()).await
    }

    /// Calls with one key and one spec give one sandbox, even from different processes.
    pub async fn create_with_key(
        &self,
        spec: SandboxSpec,
        idempotency_key: impl Into<String>,
    ) -> Result<Sandbox> {
        self.send_create(spec, false, idempotency_key.into()).await
    }

    /// Gives the running sandbox of the spec's name if it was made from the same spec, and
    /// creates it if there is none. Otherwise fails and touches nothing.
    pub async fn get_or_create(&self, spec: SandboxSpec) -> Result<Sandbox> {
        self.send_create(spec, true, unique_id()).await
    }

    async fn send_create(
        &self,
        spec: SandboxSpec,
        get_or_create: bool,
        idempotency_key: String,
    ) -> Result<Sandbox> {
        let request =
            v1::CreateSandboxRequest { spec: Some(spec.into()), get_or_create, idempotency_key };
        self.handle(call!(self.transport, sandboxes.create_sandbox, Freely, request)?.sandbox)
    }

    /// Creates a sandbox, runs `work` in it, and destroys it. The work's error wins over a
    /// failed clean-up. If the future is dropped or panics, a background task destroys it.
    pub async fn managed<T, E, F>(
        &self,
        spec: SandboxSpec,
        work: impl FnOnce(Sandbox) -> F,
    ) -> Result<T, E>
    where
        E: From<crate::Error>,
        F: Future<Output = Result<T, E>>,
    {
        let sandbox = self.create(spec).await?;
        let mut guard = DestroyOnDrop(Some(sandbox.clone()));
        let outcome = work(sandbox.clone()).await;
        let destroyed = sandbox.destroy().await;
        guard.0 = None;
        outcome.and_then(|value| Ok(destroyed.map(|()| value)?))
    }

    /// Pulls an image if it is missing. An empty `platform` is the engine's.
    pub async fn pull(
        &self,
        image: &str,
        platform: &str,
        on_progress: impl Fn(v1::PullImageResponse),
    ) -> Result<()> {
        let request = v1::PullImageRequest { image: image.into(), platform: platform.into() };
        let pull = || async {
            let response = self.transport.sandboxes().pull_image(request.clone()).await?;
            let mut replies = Replies::from(response);
            while let Some(progress) = replies.next().await? {
                on_progress(progress);
            }
            Ok(())
        };
        self.transport.attempt(Repeat::Freely, pull).await
    }

    /// Gives a sandbox by its id. A token's own sandbox needs no `inspect`.
    pub async fn get(&self, id: &str) -> Result<Sandbox> {
        if let Some(own) = self.token_sandbox().await?.filter(|own| own.id() == id) {
            return Ok(own);
        }
        self.fetch(v1::GetSandboxRequest { sandbox_id: id.into(), name: String::new() }).await
    }

    /// Gives the caller's sandbox of exactly this name, if there is one.
    pub async fn find(&self, name: &str) -> Result<Option<Sandbox>> {
        let request = v1::GetSandboxRequest { sandbox_id: String::new(), name: name.into() };
        match self.fetch(request).await {
            Err(error) if error.reason() == Some(ErrorReason::SandboxNotFound) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn fetch(&self, request: v1::GetSandboxRequest) -> Result<Sandbox> {
        self.handle(call!(self.transport, sandboxes.get_sandbox, Freely, request)?.sandbox)
    }

    /// The sandbox that this client's token is for. None without a token, or if it is gone.
    pub async fn token_sandbox(&self) -> Result<Option<Sandbox>> {
        if !self.transport.has_token() {
            return Ok(None);
        }
        let state = self.who_am_i().await?.token.and_then(|token| token.sandbox);
        Ok(state.map(|state| Sandbox::new(self.clone(), state)))
    }

    /// A handle made without a call, for a caller that lacks `inspect`. Its state holds only the id.
    pub fn sandbox(&self, id: impl Into<String>) -> Sandbox {
        Sandbox::new(self.clone(), v1::Sandbox { id: id.into(), ..Default::default() })
    }

    /// Every sandbox, stopped ones too, that has all these labels. An empty value matches any.
    pub async fn list(&self, labels: &[(&str, &str)]) -> Result<Vec<Sandbox>> {
        let mut request = v1::ListSandboxesRequest {
            labels: label_map(labels),
            page_size: 1000,
            page_token: String::new(),
        };
        let mut found = Vec::new();
        loop {
            let page = call!(self.transport, sandboxes.list_sandboxes, Freely, request.clone())?;
            found.extend(page.sandboxes.into_iter().map(|state| Sandbox::new(self.clone(), state)));
            if page.next_page_token.is_empty() {
                return Ok(found);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Works in a running container that Sandgate did not create. It is not hardened.
    pub async fn adopt(&self, container: &str) -> Result<Sandbox> {
        let request = v1::AdoptSandboxRequest { container: container.into() };
        self.handle(call!(self.transport, sandboxes.adopt_sandbox, Freely, request)?.sandbox)
    }

    pub async fn snapshots(&self) -> Result<Vec<v1::Snapshot>> {
        let request = v1::ListSnapshotsRequest {};
        Ok(call!(self.transport, sandboxes.list_snapshots, Freely, request)?.snapshots)
    }

    /// Succeeds if it is absent.
    pub async fn delete_snapshot(&self, name: &str) -> Result<()> {
        self.delete_snapshot_of("", name).await
    }

    /// For an administrator: deletes another owner's snapshot. An empty owner is the caller.
    pub async fn delete_snapshot_of(&self, owner: &str, name: &str) -> Result<()> {
        let request = v1::DeleteSnapshotRequest { name: name.into(), owner: owner.into() };
        call!(self.transport, sandboxes.delete_snapshot, Freely, request).map(drop)
    }

    pub async fn who_am_i(&self) -> Result<v1::WhoAmIResponse> {
        call!(self.transport, access.who_am_i, Freely, v1::WhoAmIRequest {})
    }

    /// Checks the engine, and says which limits its host enforces.
    pub async fn check_host(&self) -> Result<Vec<v1::HostCheck>> {
        Ok(call!(self.transport, sandboxes.check_host, Freely, v1::CheckHostRequest {})?.checks)
    }

    fn handle(&self, state: Option<v1::Sandbox>) -> Result<Sandbox> {
        Ok(Sandbox::new(self.clone(), required(state, "sandbox")?))
    }
}

pub(crate) fn label_map(labels: &[(&str, &str)]) -> BTreeMap<String, String> {
    labels.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

struct DestroyOnDrop(Option<Sandbox>);

impl Drop for DestroyOnDrop {
    fn drop(&mut self) {
        // If this cannot run or fails, the sandbox's lifetime still ends it.
        if let (Some(sandbox), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { sandbox.destroy().await });
        }
    }
}
