//! Serves a tunnel to a secret's host: ends the workload's TLS, and sends each request on over TLS
//! of the controller's own. The two connections begin and end together, and no other workload's
//! request ever shares them.

use std::{future::pending, io, mem, pin::pin, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONNECTION, CONTENT_TYPE},
};
use http_body::Body as _;
use http_body_util::{Either, Full};
use hyper::{
    body::Incoming,
    client::conn::http1::{self as client, SendRequest},
    ext::ReasonPhrase,
    server::conn::http1 as server,
    service::service_fn,
    upgrade::{self, OnUpgrade},
};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    io::{BufReader, DuplexStream},
    sync::Mutex,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{
    dial::HostStream,
    inject::inject,
    limits::{HANDSHAKE_TIMEOUT, MAX_HTTP_BUFFER_BYTES},
    request::{Target, may_be_unread, normalize},
    session::Session,
    unclean_eof::allow_unclean_eof,
};

type Body = Either<Incoming, Full<Bytes>>;

/// rustls alone would read from the socket 4 KiB at a time.
const SOCKET_READ_BYTES: usize = 64 << 10;

struct Forwarder {
    session: Arc<Session>,
    target: Target,
    /// Locked from a request's arrival until its response's head.
    host: Mutex<Host>,
}

struct Host {
    /// The error says why there is no verified connection.
    sender: Result<SendRequest<Incoming>, String>,
    /// No further request may be sent. Only a response that allows one clears this.
    is_closing: bool,
    /// Both connections, once the host has switched protocols.
    upgrades: Option<(OnUpgrade, OnUpgrade)>,
}

pub async fn serve(
    session: Arc<Session>,
    host: &str,
    port: u16,
    workload: DuplexStream,
    stream: HostStream,
) -> Result<(), BoxError> {
    let target = Target::new(host, port);
    let acceptor = session.egress.secrets.authority.acceptor(&target.host)?;
    let (workload, connected) = tokio::join!(
        timeout(HANDSHAKE_TIMEOUT, acceptor.accept(workload)),
        timeout(HANDSHAKE_TIMEOUT, connect(&session, &target, stream)),
    );
    let workload = TokioIo::new(workload??);
    // The workload hears of a failure in answer to its request, where its program will show it.
    let (sender, mut host_task) = match connected.unwrap_or_else(|late| Err(late.into())) {
        Ok((sender, task)) => (Ok(sender), Some(task)),
        Err(error) => {
            session.audit("Secret", &target.text).allowed("TLS_FAILED");
            let text = format!("Sandgate sent nothing to {}, as TLS failed: {error}", target.text);
            (Err(text), None)
        }
    };
    let host = Mutex::new(Host { sender, is_closing: false, upgrades: None });
    let forwarder = Arc::new(Forwarder { session, target, host });
    let service = service_fn({
        let forwarder = forwarder.clone();
        move |request| forwarder.clone().forward(request)
    });
    let connection = server::Builder::new()
        .preserve_header_case(true)
        .auto_date_header(false)
        .max_buf_size(MAX_HTTP_BUFFER_BYTES)
        .max_header_size(MAX_HTTP_BUFFER_BYTES)
        .serve_connection(workload, service);
    let mut connection = pin!(connection.with_upgrades());
    let host_closed = async {
        match &mut host_task {
            Some(task) => drop(task.await),
            None => pending().await,
        }
        forwarder.host.lock().await.upgrades.is_none()
    };
    tokio::select! {
        served = &mut connection => served?,
        true = host_closed => {
            connection.as_mut().graceful_shutdown();
            connection.await?;
        }
    }
    let upgrades = forwarder.host.lock().await.upgrades.take();
    if let Some((workload, host)) = upgrades {
        let mut workload = allow_unclean_eof(TokioIo::new(workload.await?));
        tokio::io::copy_bidirectional(&mut workload, &mut TokioIo::new(host.await?)).await?;
    }
    Ok(())
}

async fn connect(
    session: &Session,
    target: &Target,
    stream: HostStream,
) -> Result<(SendRequest<Incoming>, AbortOnDropHandle<hyper::Result<()>>), BoxError> {
    stream.socket.set_nodelay(true)?;
    let socket = BufReader::with_capacity(SOCKET_READ_BYTES, stream.socket);
    let connector = &session.egress.secrets.roots().await.connector;
    let tls = connector.connect(ServerName::try_from(target.host.clone())?, socket).await?;
    let (sender, connection) = client::Builder::new()
        .preserve_header_case(true)
        .max_buf_size(MAX_HTTP_BUFFER_BYTES)
        .handshake(TokioIo::new(allow_unclean_eof(tls)))
        .await?;
    Ok((sender, AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()))))
}

impl Forwarder {
    /// An error breaks the workload's connection, as the host's has broken.
    async fn forward(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> io::Result<Response<Body>> {
        let host = &mut *self.host.lock().await;
        if mem::replace(&mut host.is_closing, true) {
            return Err(io::Error::other("a request came after the connection's last response"));
        }
        let sender = match &mut host.sender {
            Ok(sender) => sender,
            Err(text) => return Ok(refusal(StatusCode::BAD_GATEWAY, text)),
        };
        sender.ready().await.map_err(io::Error::other)?;
        let workload_upgrade = upgrade::on(&mut request);
        let request = match self.prepare(request).await {
            Ok(request) => request,
            Err(why) => {
                let text = format!("Sandgate refused this request to {}: {why}", self.target.text);
                return Ok(refusal(StatusCode::FORBIDDEN, &text));
            }
        };
        let (method, has_body) = (request.method().clone(), !request.body().is_end_stream());
        let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            host.upgrades = Some((workload_upgrade, upgrade::on(&mut response)));
        } else if has_body && may_be_unread(&method, response.status()) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        } else {
            host.is_closing = false;
        }
        Ok(response.map(Either::Left))
    }

    async fn prepare(&self, mut request: Request<Incoming>) -> Result<Request<Incoming>, String> {
        normalize(&mut request, &self.target).inspect_err(|_| {
            self.session.audit("Secret", &self.target.text).denied("REQUEST_NOT_ALLOWED");
        })?;
        let (mut head, body) = request.into_parts();
        inject(&self.session, &self.target, &mut head).await?;
        Ok(Request::from_parts(head, body))
    }
}

/// It ends the connection, so the limit on new connections bounds the refusals' audit lines too.
fn refusal(status: StatusCode, text: &str) -> Response<Body> {
    let mut response = Response::new(Either::Right(Full::from(format!("{text}\n"))));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    // Many programs show only the reason phrase.
    if let Ok(reason) = ReasonPhrase::try_from(text.as_bytes()) {
        response.extensions_mut().insert(reason);
    }
    response
}
