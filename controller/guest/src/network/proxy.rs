//! The HTTP and CONNECT proxy on loopback. It decides nothing: the controller does.

use std::{
    io,
    net::{self, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tonic::Status;

use super::{
    egress::{Answer, Egress},
    request::{ProxyError, ProxyRequest},
    tunnel,
};
use crate::limits::{MAX_PROXY_CONNECTIONS, PROXY_HEAD_TIMEOUT};

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_secs(2);

/// Returns the proxy's address. Its port is a free one, so that it takes none of the workload's.
pub fn start(egress: Arc<Egress>) -> io::Result<SocketAddr> {
    let listener = net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        let places = Arc::new(Semaphore::new(MAX_PROXY_CONNECTIONS));
        while let Ok(permit) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(serve(client, egress.clone(), permit))),
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
        }
    });
    Ok(address)
}

async fn serve(mut client: TcpStream, egress: Arc<Egress>, permit: OwnedSemaphorePermit) {
    let (request, answer) = match negotiate(&mut client, &egress).await {
        Ok(allowed) => allowed,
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

async fn negotiate(
    client: &mut TcpStream,
    egress: &Egress,
) -> Result<(ProxyRequest, Answer), ProxyError> {
    let request = timeout(PROXY_HEAD_TIMEOUT, read_request(client))
        .await
        .map_err(|_| ProxyError::new(408, "the request did not arrive in time"))??;
    let (host, port) = (&request.host, request.port);
    let answer = egress.ask(host, port).await.ok_or_else(|| {
        ProxyError::new(
            503,
            format!("no Sandgate controller answered for {host}:{port}; try again"),
        )
    })?;
    match (answer.first.unreachable, answer.first.refusal.as_str()) {
        (false, "") => Ok((request, answer)),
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
