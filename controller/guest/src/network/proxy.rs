//! The HTTP and CONNECT proxy on loopback. The controller decides what may leave the sandbox.

use std::{
    collections::BTreeMap,
    io,
    net::{self, Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sandgate_proto::{
    Failure,
    guest::{GuestConfig, SetProxyRequest, SharedProxy},
    v1::ErrorReason,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{OnceCell, OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};
use tonic::Status;

use super::{
    egress::{Answer, Egress},
    forward,
    request::{ProxyError, ProxyRequest},
    settings::Settings,
    trust_bundle, tunnel,
};
use crate::{
    limits::{MAX_PROXY_CONNECTIONS, PROXY_HEAD_TIMEOUT},
    users::Users,
    workers,
};

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Proxy {
    pub egress: Egress,
    settings: Mutex<Settings>,
    /// The bundle's path, once it is written.
    trust_bundle: OnceCell<&'static str>,
    has_services: bool,
    shared: watch::Sender<SharedProxy>,
}

impl Proxy {
    pub fn new(config: &GuestConfig) -> io::Result<Arc<Self>> {
        let has_services = !config.service_secret_sha256.is_empty();
        let proxy = Arc::new(Self { has_services, ..Self::default() });
        if config.proxy {
            proxy.settings.lock().unwrap().address = Some(proxy.listen()?);
        }
        Ok(proxy)
    }

    /// What a command that starts now must be given. Empty if the proxy does not run.
    pub fn variables(&self) -> BTreeMap<String, String> {
        self.settings.lock().unwrap().variables()
    }

    pub async fn set(
        self: &Arc<Self>,
        request: SetProxyRequest,
        users: Arc<Users>,
    ) -> Result<(), Failure> {
        let new = self.settings_for(request.clone(), users).await?;
        let mut settings = self.settings.lock().unwrap();
        let address = settings.address.map_or_else(|| self.listen(), Ok).map_err(|error| {
            let message = format!("the sandbox's proxy cannot listen: {error}. Try again");
            Failure::new(ErrorReason::Overloaded, message)
        })?;
        *settings = Settings { address: Some(address), ..new };
        if self.has_services {
            let (port, settings) = (address.port().into(), Some(request));
            self.shared.send_replace(SharedProxy { port, settings });
        }
        Ok(())
    }

    /// What this sandbox's services need in order to use its proxy.
    pub fn shared(&self) -> watch::Receiver<SharedProxy> {
        self.shared.subscribe()
    }

    /// For a service: gives commands its parent's proxy.
    pub async fn use_shared(&self, shared: SharedProxy, users: Arc<Users>) -> Result<(), Failure> {
        let (Ok(port @ 1..), Some(request)) = (u16::try_from(shared.port), shared.settings) else {
            return Ok(());
        };
        let address = Some((Ipv4Addr::LOCALHOST, port).into());
        let new = Settings { address, ..self.settings_for(request, users).await? };
        *self.settings.lock().unwrap() = new;
        Ok(())
    }

    async fn settings_for(
        &self,
        request: SetProxyRequest,
        users: Arc<Users>,
    ) -> Result<Settings, Failure> {
        let SetProxyRequest { placeholders, ca, fallback_roots, .. } = request;
        let write = || workers::run(move || trust_bundle::write(&ca, &fallback_roots, &users));
        let trust_bundle = match placeholders.is_empty() {
            true => None,
            false => Some(*self.trust_bundle.get_or_try_init(write).await?),
        };
        Ok(Settings {
            address: None,
            placeholders,
            trust_bundle,
            loopback_hosts: request.loopback_hosts,
            member_hosts: request.member_hosts,
            direct_hosts: request.direct_hosts,
        })
    }

    /// The port is a free one, so that the proxy takes none of the workload's.
    fn listen(self: &Arc<Self>) -> io::Result<SocketAddr> {
        let listener = net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let (address, proxy) = (listener.local_addr()?, self.clone());
        tokio::spawn(async move {
            let places = Arc::new(Semaphore::new(MAX_PROXY_CONNECTIONS));
            while let Ok(permit) = places.clone().acquire_owned().await {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(serve(client, proxy.clone(), permit))),
                    Err(_) => sleep(ACCEPT_RETRY).await,
                }
            }
        });
        Ok(address)
    }
}

async fn serve(mut client: TcpStream, proxy: Arc<Proxy>, permit: OwnedSemaphorePermit) {
    let late = |_| Err(ProxyError::new(408, "the request did not arrive in time"));
    let request = timeout(PROXY_HEAD_TIMEOUT, read_request(&mut client)).await;
    let request = match request.unwrap_or_else(late) {
        Ok(request) => request,
        Err(refusal) => return refuse(client, &refusal).await,
    };
    if proxy.settings.lock().unwrap().is_own_server(&request.host, request.port) {
        return connect_to_own_server(client, request).await;
    }
    let answer = match ask(&request, &proxy.egress).await {
        Ok(answer) => answer,
        Err(refusal) => return refuse(client, &refusal).await,
    };
    if request.is_tunnel && client.write_all(ESTABLISHED).await.is_err() {
        return;
    }
    let incoming = stream::iter([Ok(answer.first)]).chain(answer.rest).map(|chunk| match chunk? {
        chunk if chunk.reset => Err(Status::aborted("the host reset the connection")),
        chunk => Ok(chunk.data),
    });
    let first = Some(Bytes::from(request.first_bytes)).filter(|bytes| !bytes.is_empty());
    let chunks = stream::iter(first.map(Ok)).chain(tunnel::carry(client, incoming));
    let chunks = chunks.inspect(move |_| {
        let _ = &permit;
    });
    let _ = answer.respond.send(chunks.boxed());
}

async fn connect_to_own_server(mut client: TcpStream, request: ProxyRequest) {
    let ProxyRequest { host, port, is_tunnel, first_bytes, .. } = request;
    let mut server = match forward::connect(port).await {
        Ok(server) => server,
        Err(error) => {
            let text = format!(
                "{host}:{port} is not in this sandbox's allow_hosts, and nothing in the sandbox \
                 accepts connections on that port: {error}"
            );
            return refuse(client, &ProxyError::new(403, text)).await;
        }
    };
    let relay = async {
        client.write_all(if is_tunnel { ESTABLISHED } else { b"" }).await?;
        server.write_all(&first_bytes).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    };
    if relay.await.is_err() {
        // A stream that was cut must not look like one that ended.
        for socket in [client, server] {
            let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
        }
    }
}

async fn ask(request: &ProxyRequest, egress: &Egress) -> Result<Answer, ProxyError> {
    let (host, port) = (&request.host, request.port);
    // This only explains. The controller never looks into a plain request, and so adds no secret.
    if request.has_placeholder {
        let text = format!(
            "Sandgate refused this request to {host}:{port}: a secret is never sent over plain \
             HTTP. Use https://"
        );
        return Err(ProxyError::new(403, text));
    }
    let answer = egress.ask(request).await.ok_or_else(|| {
        ProxyError::new(
            503,
            format!("no Sandgate controller answered for {host}:{port}; try again"),
        )
    })?;
    match (answer.first.unreachable, answer.first.refusal.as_str()) {
        (false, "") => Ok(answer),
        (false, text) => Err(ProxyError::new(403, text)),
        (true, "") => Err(ProxyError::new(502, format!("{host}:{port} did not answer"))),
        (true, text) => Err(ProxyError::new(502, text)),
    }
}

async fn read_request(client: &mut TcpStream) -> Result<ProxyRequest, ProxyError> {
    let mut received = Vec::with_capacity(1024);
    loop {
        if !matches!(client.read_buf(&mut received).await, Ok(1..)) {
            return Err(ProxyError::new(400, "the request ended early"));
        }
        if let Some(request) = ProxyRequest::parse(&received)? {
            return Ok(request);
        }
    }
}

async fn refuse(mut client: TcpStream, refusal: &ProxyError) {
    let _ = timeout(LINGER, async {
        client.write_all(refusal.response().as_bytes()).await?;
        client.shutdown().await?;
        // Closing with a body unread would reset the connection, and lose the text.
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    })
    .await;
}
