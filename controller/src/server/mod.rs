//! The running controller: its start, its ports and its drain.

mod acceptor;
mod connection;
mod connection_limiter;
mod credentials;
mod discovery;
mod http1;
mod http2;
mod limits;
mod listener;
mod monitoring;
mod process;
mod refusal;
mod reloader;
mod revocations;
mod unauthenticated;
mod watched_files;

use std::{
    error::Error,
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic_health::ServingStatus;

use self::{
    acceptor::Acceptor,
    connection_limiter::ConnectionLimiter,
    credentials::{Credentials, LocalAccess},
    discovery::Health,
    listener::Listener,
    monitoring::MonitoringServer,
    process::StopRequests,
    reloader::{PolicyFile, Reloader},
};
use crate::{
    access::{Authorizer, CurrentPolicy, Observer},
    api,
    config::{Config, Shutdown},
    history::History,
    lifecycle::Lifecycle,
    memory,
    pki::Address,
    state_dir::StateDir,
    store::SqliteStore,
    telemetry::{Gauges, Metrics},
};

/// How long a shutdown waits for the engine to remove the pools' sandboxes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Options {
    pub config: Config,
    pub state: StateDir,
    /// Where the administrator's `client.toml` goes.
    pub client_config: PathBuf,
    pub history: History,
    pub exit_with_stdin: bool,
}

/// Serves until asked to stop, then drains.
pub async fn serve(options: Options) -> Result<(), Box<dyn Error>> {
    process::raise_open_files_limit();
    memory::enforce(options.config.limits.memory)?;
    let mut stop = StopRequests::listen(options.exit_with_stdin)?;
    let server = tokio::select! {
        started = Server::start(options) => started?,
        _ = stop.any() => return Ok(()),
    };
    // Whoever started the controller may not be reading.
    let _ = writeln!(io::stdout(), "listening on {}", server.address);
    process::notify_ready();

    let request = stop.any().await;
    tracing::info!(request, "shutting down");
    tokio::select! {
        () = server.drain() => tracing::info!("stopped"),
        request = stop.signal() => tracing::warn!(request, "stopped without draining"),
    }
    Ok(())
}

struct Server {
    address: SocketAddr,
    lifecycle: Arc<Lifecycle>,
    authorizer: Arc<Authorizer>,
    health: Health,
    connections: TaskTracker,
    shutdown: Shutdown,
    /// Once cancelled, readiness probes fail, but calls are still served.
    not_ready: CancellationToken,
    /// Once cancelled, no new connection or call is accepted.
    draining: CancellationToken,
}

impl Server {
    async fn start(options: Options) -> Result<Self, Box<dyn Error>> {
        let Options { config, state, client_config, history, .. } = options;
        let hangup = signal(SignalKind::hangup())?;
        let policy_file = config.policy.map(PolicyFile::new);
        let policy = policy_file.as_ref().map(PolicyFile::parse).transpose()?.unwrap_or_default();
        let policy = CurrentPolicy::new(policy);
        let installation = state.installation(config.installation_key_file.as_deref())?;
        let installation = config.sandboxes.installation(installation);

        let listener = Listener::bind(&config.listen, "--listen").await?;
        let address = listener.address;
        let monitoring = match &config.monitoring.listen {
            Some(address) => Some(Listener::bind(address, "monitoring.listen").await?),
            None => None,
        };
        let id = installation.id().to_owned();
        let local = LocalAccess {
            listen: config.listen.host,
            endpoint: Address::local_endpoint(address),
            client_config,
        };
        let (credentials, trust) =
            Credentials::open(config.tls, config.client_folders, &state, local)?;
        let (trust_sender, trust) = watch::channel(Arc::new(trust));
        let (routes, health) = discovery::routes().await?;

        let dir = state.path().to_owned();
        // With a key from elsewhere, other replicas may have state directories of their own.
        let shares_state_dir = config.installation_key_file.is_none();
        let store = shares_state_dir.then(|| Arc::new(SqliteStore::new(&dir)) as _);
        let revocations =
            revocations::open(&config.sandboxes, &installation, &dir, shares_state_dir).await?;
        let grants = policy.egress_grants(revocations.clone());
        let lifecycle =
            Lifecycle::open(config.sandboxes, installation.clone(), dir, store, grants, history)
                .await?;
        state.record_installation_id(&id)?;
        // Written late, so that a failed start does not redirect another controller's clients.
        credentials.write_client_configs()?;
        let metrics = Arc::new(Metrics::new());
        let observer: Observer = {
            let metrics = metrics.clone();
            Arc::new(move |call| metrics.observe(call))
        };
        let authorizer = Authorizer::new(
            lifecycle.clone(),
            installation,
            policy,
            revocations.clone(),
            config.limits.calls(),
            observer,
        );
        let limiter = Arc::new(ConnectionLimiter::new(config.limits.connections_per_identity));
        let (not_ready, draining) = (CancellationToken::new(), CancellationToken::new());

        if let Some(listener) = monitoring {
            let (metrics, lifecycle) = (metrics.clone(), lifecycle.clone());
            let (limiter, trust) = (limiter.clone(), trust.clone());
            let render = move || {
                metrics.render(&Gauges {
                    census: lifecycle.counts(),
                    connections: limiter.total(),
                    certificate_expires_at: trust.borrow().expires_at(),
                })
            };
            let monitor =
                Arc::new(MonitoringServer::new(render, not_ready.clone(), revocations.clone()));
            tracing::info!(address = %listener.address, "monitoring");
            tokio::spawn(
                listener.run(TaskTracker::new(), move |socket, _| monitor.clone().serve(socket)),
            );
        }

        let service = api::service(authorizer.clone(), routes);
        let acceptor = Arc::new(Acceptor::new(
            service,
            trust,
            revocations,
            limiter,
            metrics.clone(),
            draining.clone(),
        ));
        let connections = TaskTracker::new();
        let accepting = listener.run(connections.clone(), move |socket, address| {
            acceptor.clone().serve(socket, address)
        });
        tokio::spawn(draining.clone().run_until_cancelled_owned(accepting));

        let reloader = Reloader {
            policy: policy_file,
            authorizer: authorizer.clone(),
            credentials,
            trust: trust_sender,
            metrics,
        };
        tokio::spawn(reloader.run(hangup));

        let (version, state_dir) = (env!("CARGO_PKG_VERSION"), state.path().display());
        tracing::info!(%address, version, installation = id, %state_dir, "serving");
        let shutdown = config.shutdown;
        Ok(Self {
            address,
            lifecycle,
            authorizer,
            health,
            connections,
            shutdown,
            not_ready,
            draining,
        })
    }

    async fn drain(self) {
        self.not_ready.cancel();
        self.health.report(ServingStatus::NotServing).await;
        sleep(self.shutdown.delay).await;

        self.draining.cancel();
        self.authorizer.drain();
        self.connections.close();
        if timeout(self.shutdown.timeout, self.connections.wait()).await.is_err() {
            tracing::warn!(connections = self.connections.len(), "calls cut at shutdown.timeout");
        }
        if timeout(CLOSE_TIMEOUT, self.lifecycle.close()).await.is_err() {
            tracing::warn!("the engine is slow; a later sweep removes what the pools left");
        }
    }
}
