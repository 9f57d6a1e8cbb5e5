//! TCP connections into a sandbox, which needs no network for them.

use std::{
    convert::Infallible,
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use sandgate_proto::{
    limits::CHUNK_BYTES,
    v1::{self, network_client::NetworkClient},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf, copy_bidirectional_with_sizes},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{io::StreamReader, sync::PollSender};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::{Result, Sandbox, transport::ResponseStream};

const RELAY_BUFFER_BYTES: usize = 64 << 10;

/// One connection to a port on a sandbox's loopback. `shutdown` half-closes it, and dropping it
/// closes it.
pub struct PortStream {
    incoming: StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>,
    outgoing: PollSender<v1::ForwardPortRequest>,
    /// While this is set, dropping the stream resets the connection instead of closing it.
    reset_on_drop: Arc<AtomicBool>,
}

impl Sandbox {
    pub async fn connect(&self, port: u16) -> Result<PortStream> {
        let reset_on_drop = Arc::new(AtomicBool::new(false));
        let open = || async {
            let first = v1::ForwardPortRequest {
                sandbox_id: self.id().into(),
                port: port.into(),
                data: Bytes::new(),
            };
            let (sender, receiver) = mpsc::channel(1);
            let requests = tokio_stream::once(first).chain(ReceiverStream::new(receiver));
            let reset = reset_on_drop.clone();
            let service = self.transport().service();
            let service =
                service.map_request(move |request| reset_at_end_if(request, reset.clone()));
            let response = NetworkClient::new(service).forward_port(requests).await?;
            let mut messages = ResponseStream::from(response);
            messages.next_required().await?;
            Ok((sender, messages))
        };
        let (sender, messages) = self.transport().retry().run(open).await?;

        let incoming = futures_util::stream::try_unfold(Some(messages), |messages| async {
            let Some(mut messages) = messages else { return Ok(None) };
            let Some(message) = messages.next().await.map_err(io::Error::other)? else {
                return Ok(None);
            };
            if message.eof {
                // The server may still be reading, so keep the call open until it ends.
                tokio::spawn(async move { while let Ok(Some(_)) = messages.next().await {} });
                return Ok(Some((message.data, None)));
            }
            Ok(Some((message.data, Some(messages))))
        });
        Ok(PortStream {
            incoming: StreamReader::new(incoming.fuse().boxed()),
            outgoing: PollSender::new(sender),
            reset_on_drop,
        })
    }

    /// Forwards each connection that the listener accepts to a port in the sandbox, until this
    /// future is dropped or the listener fails. A connection that fails is reset, and its error is
    /// passed to `on_error`.
    pub async fn forward_port(
        &self,
        listener: TcpListener,
        port: u16,
        mut on_error: impl FnMut(io::Error),
    ) -> io::Result<Infallible> {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((local, _)) => drop(connections.spawn(self.clone().relay(local, port))),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    // Most likely no file descriptor is left, so wait until a connection ends.
                    Err(error) if !connections.is_empty() => {
                        on_error(error);
                        connections.join_next().await;
                    }
                    Err(error) => return Err(error),
                },
                Some(ended) = connections.join_next() => {
                    if let Ok(Err(error)) = ended {
                        on_error(error);
                    }
                }
            }
        }
    }

    async fn relay(self, mut local: TcpStream, port: u16) -> io::Result<()> {
        let outcome = async {
            local.set_nodelay(true)?;
            let mut remote = self.connect(port).await.map_err(io::Error::other)?;
            // Unless the local program closes its side normally, the server must see a reset.
            remote.reset_on_drop.store(true, Ordering::Release);
            let size = RELAY_BUFFER_BYTES;
            copy_bidirectional_with_sizes(&mut local, &mut remote, size, size).await.map(drop)
        }
        .await;
        if outcome.is_err() {
            // A reset tells the local program that the data it received is incomplete.
            let _ = local.set_zero_linger();
        }
        outcome
    }
}

/// tonic's clients can only end a request stream normally. An error from the body resets it.
fn reset_at_end_if(request: http::Request<Body>, reset: Arc<AtomicBool>) -> http::Request<Body> {
    let end = async move {
        reset.load(Ordering::Acquire).then(|| Err(Status::aborted("the connection was reset")))
    };
    request.map(|body| Body::new(body.with_trailers(end)))
}

impl AsyncRead for PortStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.incoming).poll_read(context, buffer)
    }
}

impl AsyncWrite for PortStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let closed = |_| io::Error::from(io::ErrorKind::BrokenPipe);
        ready!(self.outgoing.poll_reserve(context)).map_err(closed)?;
        let length = data.len().min(CHUNK_BYTES);
        let data = Bytes::copy_from_slice(&data[..length]);
        let request = v1::ForwardPortRequest { data, ..Default::default() };
        Poll::Ready(self.outgoing.send_item(request).map(|()| length).map_err(closed))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.reset_on_drop.store(false, Ordering::Release);
        self.outgoing.abort_send();
        self.outgoing.close();
        Poll::Ready(Ok(()))
    }
}

impl std::fmt::Debug for PortStream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PortStream").finish_non_exhaustive()
    }
}
