//! The connection to the controller, and the retries of calls on it.

mod at_most_once;
mod cleanup;
mod retry;
mod status;
pub(crate) mod tls;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hyper_util::rt::TokioIo;
use sandgate_proto::{
    Failure,
    limits::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES},
    v1::{
        ErrorReason, access_client::AccessClient, builds_client::BuildsClient,
        files_client::FilesClient, history_client::HistoryClient,
        processes_client::ProcessesClient, sandboxes_client::SandboxesClient,
    },
};
use tokio_util::task::TaskTracker;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

pub use self::tls::TlsFault;
use self::tls::{Connector, PemFiles};
pub(crate) use self::{
    at_most_once::{AtMostOnce, BootId, call_once},
    cleanup::CleanupGuard,
    retry::{Retry, call},
    status::ResponseStream,
};
use crate::{
    Config, Error, Result,
    limits::{MAX_TOKEN_BYTES, PING_INTERVAL, PING_TIMEOUT, RETRY_WINDOW},
};

type Service = InterceptedService<Channel, BearerToken>;

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    config: Arc<Config>,
    connection: Arc<Mutex<Connection>>,
    has_connected: Arc<AtomicBool>,
    cleanup_tasks: TaskTracker,
    token: BearerToken,
    pub retry_window: Duration,
}

/// A channel, which reconnects by itself, and the certificates that it connects with.
#[derive(Debug)]
struct Connection {
    channel: Channel,
    certificates: Arc<PemFiles>,
}

/// The value is marked sensitive, so `Debug` does not show it.
#[derive(Clone, Debug)]
pub(crate) struct BearerToken(Option<AsciiMetadataValue>);

impl Interceptor for BearerToken {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

impl Connection {
    fn new(config: &Config, certificates: PemFiles, connected: Arc<AtomicBool>) -> Result<Self> {
        let connector = Arc::new(Connector::new(config, &certificates)?);
        let origin = format!("https://{}", config.endpoint)
            .parse()
            .map_err(|error| Failure::invalid("endpoint", error))?;
        // The connector does the TLS. This placeholder address says `http`, or tonic would too.
        let endpoint = Endpoint::from_static("http://sandgate")
            .origin(origin)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let channel = endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (connector, connected) = (connector.clone(), connected.clone());
            async move {
                let stream = connector.connect().await?;
                connected.store(true, Ordering::Relaxed);
                Ok::<_, Error>(TokioIo::new(stream))
            }
        }));
        Ok(Self { channel, certificates: Arc::new(certificates) })
    }
}

impl Transport {
    /// Checks the certificate files now, and connects at the first call.
    pub fn new(config: Config) -> Result<Self> {
        let has_connected = Arc::new(AtomicBool::new(false));
        let connection = Connection::new(&config, PemFiles::read(&config)?, has_connected.clone())?;
        Ok(Self {
            config: Arc::new(config),
            connection: Arc::new(Mutex::new(connection)),
            has_connected,
            cleanup_tasks: TaskTracker::new(),
            token: BearerToken(None),
            retry_window: RETRY_WINDOW,
        })
    }

    pub fn set_token(&mut self, token: &str) -> Result<()> {
        let token = token.trim();
        let value = AsciiMetadataValue::try_from(format!("Bearer {token}")).ok();
        let is_plausible = (1..=MAX_TOKEN_BYTES).contains(&token.len()) && token.is_ascii();
        let Some(mut value) = value.filter(|_| is_plausible) else {
            let message =
                "the token is empty, too long or malformed; pass it exactly as `delegate` gave it";
            return Err(Failure::new(ErrorReason::InvalidToken, message).into());
        };
        value.set_sensitive(true);
        self.token = BearerToken(Some(value));
        Ok(())
    }

    pub fn has_token(&self) -> bool {
        self.token.0.is_some()
    }

    fn has_connected(&self) -> bool {
        self.has_connected.load(Ordering::Relaxed)
    }

    fn certificates(&self) -> Arc<PemFiles> {
        self.connection.lock().unwrap().certificates.clone()
    }

    /// If the certificate files have changed, later calls use a new connection. Files that are
    /// missing or unusable are ignored, since the loaded ones may still be valid.
    fn reload_certificates(&self) {
        let mut connection = self.connection.lock().unwrap();
        if let Ok(on_disk) = PemFiles::read(&self.config)
            && on_disk != *connection.certificates
            && let Ok(renewed) = Connection::new(&self.config, on_disk, self.has_connected.clone())
        {
            *connection = renewed;
        }
    }

    pub fn service(&self) -> Service {
        let channel = self.connection.lock().unwrap().channel.clone();
        InterceptedService::new(channel, self.token.clone())
    }

    pub fn access(&self) -> AccessClient<Service> {
        AccessClient::new(self.service())
    }

    pub fn builds(&self) -> BuildsClient<Service> {
        BuildsClient::new(self.service())
    }

    pub fn files(&self) -> FilesClient<Service> {
        FilesClient::new(self.service())
    }

    pub fn history(&self) -> HistoryClient<Service> {
        HistoryClient::new(self.service())
    }

    pub fn processes(&self) -> ProcessesClient<Service> {
        ProcessesClient::new(self.service())
    }

    pub fn sandboxes(&self) -> SandboxesClient<Service> {
        SandboxesClient::new(self.service())
    }
}

/// A process id, request id or idempotency key.
pub(crate) fn unique_id() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}

/// A duration that is too long saturates, and the controller then refuses it by its field's name.
pub(crate) fn proto_duration(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}
