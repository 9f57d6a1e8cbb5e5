use std::{collections::BTreeMap, time::Duration};

use sandgate_proto::v1::{self, ErrorReason};

use crate::{
    Config, Result, Sandbox, SandboxSpec,
    error::required,
    limits::RETRY_WINDOW,
    transport::{ResponseStream, Retry, Transport, call, unique_id},
};

/// A client of one controller. Clones are cheap and share a connection.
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

    /// How long a call is retried without progress. Default: 60 s. Zero turns retries off.
    #[must_use]
    pub fn with_retry_window(mut self, window: Duration) -> Self {
        self.transport.retry_window = window;
        self
    }

    /// Creates and starts a sandbox. A retry never makes a second sandbox. If this future is
    /// dropped, or gives up without an answer, a background task removes what it created.
    pub async fn create(&self, spec: SandboxSpec) -> Result<Sandbox> {
        let (spec, key) = (v1::SandboxSpec::from(spec), unique_id());
        let undo = v1::DestroyRequest {
            idempotency_key: key.clone(),
            name: spec.name.clone(),
            ..Default::default()
        };
        // The outage that ended the create may outlast a short retry window.
        let window = self.transport.retry_window.max(RETRY_WINDOW);
        let transport = self.clone().with_retry_window(window).transport;
        let destroy = async move { call!(transport, sandboxes.destroy, undo).map(drop) };
        let mut guard = self.transport.on_drop(destroy);

        let mut retry = self.transport.retry();
        let created = self.send_create(spec.into(), false, key, &mut retry).await;
        if created.is_ok() || !retry.may_have_acted {
            guard.disarm();
        }
        created
    }

    /// Calls with one key and one spec give one sandbox, even from different processes.
    pub async fn create_with_key(
        &self,
        spec: SandboxSpec,
        idempotency_key: impl Into<String>,
    ) -> Result<Sandbox> {
        self.send_create(spec, false, idempotency_key.into(), &mut self.transport.retry()).await
    }

    /// Returns the running sandbox with the spec's name, or creates it if there is none. Fails, and
    /// changes nothing, if that sandbox is stopped or was made from another spec. With
    /// [`resume_on_use`](SandboxSpec::resume_on_use), a stopped sandbox is started if the caller may.
    pub async fn get_or_create(&self, spec: SandboxSpec) -> Result<Sandbox> {
        self.send_create(spec, true, unique_id(), &mut self.transport.retry()).await
    }

    async fn send_create(
        &self,
        spec: SandboxSpec,
        get_or_create: bool,
        idempotency_key: String,
        retry: &mut Retry,
    ) -> Result<Sandbox> {
        let request =
            v1::CreateSandboxRequest { spec: Some(spec.into()), get_or_create, idempotency_key };
        self.handle(call!(self.transport, sandboxes.create_sandbox, request, retry)?.sandbox)
    }

    /// Creates a sandbox, runs `work` in it, and destroys it. If both the work and the destroy
    /// fail, the work's error is returned. After a drop or a panic, a background task destroys it.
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
        let handle = sandbox.clone();
        let mut guard = self.transport.on_drop(async move { handle.destroy().await });
        let outcome = work(sandbox.clone()).await;
        let destroyed = sandbox.destroy().await;
        guard.disarm();
        outcome.and_then(|value| Ok(destroyed.map(|()| value)?))
    }

    /// Waits for the background tasks that cancel the commands, and destroy the sandboxes, of
    /// dropped handles and futures. Those tasks end with the runtime, so call this before exiting.
    pub async fn wait_for_cleanup(&self) {
        self.transport.wait_for_cleanup().await;
    }

    /// Pulls an image if it is missing. An empty `platform` means the engine's own.
    pub async fn pull(
        &self,
        image: &str,
        platform: &str,
        on_progress: impl Fn(v1::PullImageResponse),
    ) -> Result<()> {
        let request = v1::PullImageRequest { image: image.into(), platform: platform.into() };
        let pull = || async {
            let response = self.transport.sandboxes().pull_image(request.clone()).await?;
            let mut messages = ResponseStream::from(response);
            while let Some(progress) = messages.next().await? {
                on_progress(progress);
            }
            Ok(())
        };
        self.transport.retry().run(pull).await
    }

    /// Returns a sandbox by its id. A token's own sandbox needs no `inspect` capability.
    pub async fn get(&self, id: &str) -> Result<Sandbox> {
        if let Some(own) = self.token_sandbox().await?.filter(|own| own.id() == id) {
            return Ok(own);
        }
        self.fetch(v1::GetSandboxRequest { sandbox_id: id.into(), name: String::new() }).await
    }

    /// Returns the caller's sandbox of exactly this name, if there is one.
    pub async fn find(&self, name: &str) -> Result<Option<Sandbox>> {
        let request = v1::GetSandboxRequest { sandbox_id: String::new(), name: name.into() };
        match self.fetch(request).await {
            Err(error) if error.reason() == Some(ErrorReason::SandboxNotFound) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn fetch(&self, request: v1::GetSandboxRequest) -> Result<Sandbox> {
        self.handle(call!(self.transport, sandboxes.get_sandbox, request)?.sandbox)
    }

    /// The sandbox that this client's token is for. None if there is no token or sandbox.
    pub async fn token_sandbox(&self) -> Result<Option<Sandbox>> {
        if !self.transport.has_token() {
            return Ok(None);
        }
        let state = self.who_am_i().await?.token.and_then(|token| token.sandbox);
        Ok(state.map(|state| Sandbox::new(self.clone(), state)))
    }

    /// A handle made without a call, for a caller that lacks `inspect`. Its state has only the id.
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
            let page = call!(self.transport, sandboxes.list_sandboxes, request)?;
            found.extend(page.sandboxes.into_iter().map(|state| Sandbox::new(self.clone(), state)));
            if page.next_page_token.is_empty() {
                return Ok(found);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// What these sandboxes use, by id. Those that do not run, or are slow to answer, are left out.
    pub async fn stats(
        &self,
        ids: &[String],
    ) -> Result<BTreeMap<String, v1::GetSandboxStatsResponse>> {
        let mut stats = BTreeMap::new();
        for batch in ids.chunks(1000) {
            let request = v1::BatchGetSandboxStatsRequest { sandbox_ids: batch.to_vec() };
            stats.extend(call!(self.transport, sandboxes.batch_get_sandbox_stats, request)?.stats);
        }
        Ok(stats)
    }

    /// Works in a running container that Sandgate did not create. It is not hardened.
    pub async fn adopt(&self, container: &str) -> Result<Sandbox> {
        let request = v1::AdoptSandboxRequest { container: container.into() };
        self.handle(call!(self.transport, sandboxes.adopt_sandbox, request)?.sandbox)
    }

    pub async fn snapshots(&self) -> Result<Vec<v1::Snapshot>> {
        let request = v1::ListSnapshotsRequest {};
        Ok(call!(self.transport, sandboxes.list_snapshots, request)?.snapshots)
    }

    /// Succeeds if there is no such snapshot.
    pub async fn delete_snapshot(&self, name: &str) -> Result<()> {
        self.delete_snapshot_of("", name).await
    }

    /// For an administrator: deletes another owner's snapshot. An empty owner is the caller.
    pub async fn delete_snapshot_of(&self, owner: &str, name: &str) -> Result<()> {
        let request = v1::DeleteSnapshotRequest { name: name.into(), owner: owner.into() };
        call!(self.transport, sandboxes.delete_snapshot, request).map(drop)
    }

    /// One page of what happened in sandboxes. For the next, pass its `next_page_token`.
    pub async fn history(
        &self,
        request: v1::ListHistoryRequest,
    ) -> Result<v1::ListHistoryResponse> {
        call!(self.transport, history.list_history, request)
    }

    pub async fn who_am_i(&self) -> Result<v1::WhoAmIResponse> {
        call!(self.transport, access.who_am_i, v1::WhoAmIRequest {})
    }

    /// Checks the engine, and says which limits its host enforces.
    pub async fn check_host(&self) -> Result<Vec<v1::HostCheck>> {
        Ok(call!(self.transport, sandboxes.check_host, v1::CheckHostRequest {})?.checks)
    }

    fn handle(&self, state: Option<v1::Sandbox>) -> Result<Sandbox> {
        Ok(Sandbox::new(self.clone(), required(state, "sandbox")?))
    }
}

pub(crate) fn label_map(labels: &[(&str, &str)]) -> BTreeMap<String, String> {
    labels.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}
