//! The channel to the controller, and calls that are retried on it.

mod reset;
mod retry;
mod status;
pub(crate) mod tls;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hyper_util::rt::TokioIo;
use sandgate_proto::{
    Failure,
    limits::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES},
    v1::{
        ErrorReason, access_client::AccessClient, files_client::FilesClient,
        network_client::NetworkClient, processes_client::ProcessesClient,
        sandboxes_client::SandboxesClient,
    },
};
use tonic::{
    Request, Response, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

pub use self::tls::TlsFault;
pub(crate) use self::{
    reset::{Reset, Resetting},
    retry::{Repeat, Retry},
    status::Replies,
};
use crate::{
    Config, Error, Result,
    limits::{PING_INTERVAL, PING_TIMEOUT, RETRY_WINDOW},
};

type Service = InterceptedService<Channel, Bearer>;

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    channel: Channel,
    bearer: Bearer,
    has_connected: Arc<AtomicBool>,
    pub retry_window: Duration,
}

/// The value is marked sensitive, so `Debug` does not show it.
#[derive(Clone, Debug)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

impl Transport {
    /// Checks the files now, and connects at the first call.
    pub fn new(config: Config) -> Result<Self> {
        tls::client_config(&config)?;
        let origin = format!("https://{}", config.endpoint)
            .parse()
            .map_err(|error| Failure::invalid("endpoint", error))?;
        // The connector dials and encrypts. The channel's own address is never used, and must
        // not say `https`, or tonic would want to do so too.
        let endpoint = Endpoint::from_static("http://sandgate")
            .origin(origin)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let has_connected = Arc::new(AtomicBool::new(false));
        let shared = (Arc::new(config), has_connected.clone());
        let channel = endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (config, has_connected) = shared.clone();
            async move {
                let stream = tls::connect(&config).await?;
                has_connected.store(true, Ordering::Relaxed);
                Ok::<_, Error>(TokioIo::new(stream))
            }
        }));
        Ok(Self { channel, bearer: Bearer(None), has_connected, retry_window: RETRY_WINDOW })
    }

    pub fn set_token(&mut self, token: &str) -> Result<()> {
        let token = token.trim();
        let value = AsciiMetadataValue::try_from(format!("Bearer {token}")).ok();
        let mut value =
            value.filter(|_| !token.is_empty() && token.is_ascii()).ok_or_else(|| {
                Failure::new(
                    ErrorReason::InvalidToken,
                    "the token is empty or malformed; pass it exactly as `delegate` gave it",
                )
            })?;
        value.set_sensitive(true);
        self.bearer = Bearer(Some(value));
        Ok(())
    }

    pub fn has_token(&self) -> bool {
        self.bearer.0.is_some()
    }

    fn service(&self) -> Service {
        InterceptedService::new(self.channel.clone(), self.bearer.clone())
    }

    pub fn access(&self) -> AccessClient<Service> {
        AccessClient::new(self.service())
    }

    pub fn files(&self) -> FilesClient<Service> {
        FilesClient::new(self.service())
    }

    pub fn network(&self, reset: Reset) -> NetworkClient<Resetting> {
        NetworkClient::new(Resetting(self.service(), reset))
    }

    pub fn processes(&self) -> ProcessesClient<Service> {
        ProcessesClient::new(self.service())
    }

    pub fn sandboxes(&self) -> SandboxesClient<Service> {
        SandboxesClient::new(self.service())
    }

    pub fn retry(&self, repeat: Repeat) -> Retry {
        Retry::new(repeat, self.retry_window)
    }

    /// Waits for the next attempt, or gives the error back. A controller that has never
    /// answered is more likely absent than restarting, so that is reported at once.
    pub async fn recover(&self, retry: &mut Retry, error: Error) -> Result<()> {
        if !self.has_connected.load(Ordering::Relaxed) {
            return Err(error);
        }
        retry.after(error).await
    }

    pub async fn attempt<T, F>(&self, repeat: Repeat, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut retry = self.retry(repeat);
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => self.recover(&mut retry, error).await?,
            }
        }
    }

    pub async fn unary<Q: Clone, A, F>(
        &self,
        repeat: Repeat,
        request: Q,
        call: impl Fn(Q) -> F,
    ) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        self.attempt(repeat, move || {
            let response = call(request.clone());
            async { Ok(response.await?.into_inner()) }
        })
        .await
    }
}

/// One unary RPC with its retries: `call!(transport, files.stat, Freely, request)`.
macro_rules! call {
    ($transport:expr, $service:ident . $method:ident, $repeat:ident, $request:expr) => {{
        let transport = &$transport;
        transport
            .unary($crate::transport::Repeat::$repeat, $request, |request| async move {
                transport.$service().$method(request).await
            })
            .await
    }};
}
pub(crate) use call;

/// A key that makes a retry safe: a process's id, or a create's idempotency key.
pub(crate) fn unique_id() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}

/// Saturates, since the controller refuses what is too long by the field's name.
pub(crate) fn wire_duration(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}
