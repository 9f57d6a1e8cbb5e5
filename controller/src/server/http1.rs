//! Serves one HTTP/1 connection.

use std::{
    convert::Infallible,
    io,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, header::CONNECTION};
use http_body::{Body as _, Frame, SizeHint};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tonic::body::Body;

use super::limits::{HTTP1_IDLE_TIMEOUT, HTTP1_LINGER, MAX_HEADER_BYTES, PING_INTERVAL};

/// HTTP/1 has no ping, so TCP must notice a client that is gone. TCP_USER_TIMEOUT would notice
/// sooner while data is being sent, but would also cut off a client that only pauses its reading.
pub fn detect_dead_peer(socket: &TcpStream) -> io::Result<()> {
    const PROBES: u32 = 4;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, PING_INTERVAL)?;
    sockopt::set_tcp_keepintvl(socket, PING_INTERVAL / PROBES)?;
    sockopt::set_tcp_keepcnt(socket, PROBES)?;
    Ok(())
}

/// Once `closing` resolves, the call in progress is the last.
pub async fn serve<F: Future<Output = Response<Body>>>(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    handler: impl Fn(Request<Body>) -> F,
    closing: impl Future<Output = ()>,
) -> hyper::Result<()> {
    let has_unread_body = Arc::new(AtomicBool::new(false));
    let service = service_fn(|request: Request<Incoming>| {
        has_unread_body.store(!request.body().is_end_stream(), Relaxed);
        let is_unread = has_unread_body.clone();
        let request = request.map(|body| Body::new(RequestBody { body, is_unread }));
        handler(request).map(|mut response| {
            // Otherwise the client would send its next request on a connection that is closing.
            if has_unread_body.load(Relaxed) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        })
    });
    let ended = {
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HTTP1_IDLE_TIMEOUT)
                .max_header_size(MAX_HEADER_BYTES)
                .serve_connection(TokioIo::new(&mut stream), service)
        );
        tokio::select! {
            biased;
            ended = &mut connection => ended,
            () = closing => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    // Many clients send a whole request before they read. Closing now would reset the connection,
    // and they would never see why the request was refused.
    if has_unread_body.load(Relaxed) || ended.as_ref().is_err_and(hyper::Error::is_parse) {
        let _ = timeout(HTTP1_LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    }
    ended
}

/// Clears `is_unread` at the end of the body.
struct RequestBody {
    body: Incoming,
    is_unread: Arc<AtomicBool>,
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if frame.is_none() || self.body.is_end_stream() {
            self.is_unread.store(false, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        time::{Instant, sleep},
    };

    use super::*;

    const REQUEST: &str = "POST / HTTP/1.1\r\n\r\n";
    const CALL_TIME: Duration = Duration::from_secs(1000);

    /// Sends `request` and stays connected. Returns the response, and when the server was done.
    async fn exchange(request: &str, closing: impl Future<Output = ()>) -> (String, Duration) {
        let ((mut client, server), start) = (duplex(1 << 16), Instant::now());
        client.write_all(request.as_bytes()).await.unwrap();
        let handler = |_| sleep(CALL_TIME).map(|()| Response::new(Body::empty()));
        let _ = serve(server, handler, closing).await;
        let mut response = String::new();
        client.read_to_string(&mut response).await.unwrap();
        (response, start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_without_a_whole_head_is_closed_but_a_long_call_is_not() {
        for partial in ["", "POST / HTTP/1.1\r\nHost"] {
            assert_eq!(exchange(partial, pending()).await, (String::new(), HTTP1_IDLE_TIMEOUT));
        }
        let (response, took) = exchange(REQUEST, pending()).await;
        assert!(response.starts_with("HTTP/1.1 200"));
        assert_eq!(took, CALL_TIME + HTTP1_IDLE_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn closing_lets_the_call_in_progress_finish_and_ends_an_idle_connection() {
        let soon = Duration::from_secs(1);
        assert_eq!(exchange("", sleep(soon)).await, (String::new(), soon));
        let (response, took) = exchange(REQUEST, sleep(soon)).await;
        assert!(response.starts_with("HTTP/1.1 200") && response.contains("connection: close"));
        assert_eq!(took, CALL_TIME);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_body_or_head_is_awaited_only_briefly() {
        let unsent_body = "POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n";
        let (response, took) = exchange(unsent_body, pending()).await;
        assert!(response.contains("connection: close"));
        assert_eq!(took, CALL_TIME + HTTP1_LINGER);

        let long_head = format!("POST / HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(MAX_HEADER_BYTES));
        let (response, took) = exchange(&long_head, pending()).await;
        assert!(response.starts_with("HTTP/1.1 431"));
        assert_eq!(took, HTTP1_LINGER);
    }

    #[tokio::test]
    async fn tcp_probes_a_silent_client() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        detect_dead_peer(&socket).unwrap();
        assert!(sockopt::socket_keepalive(&socket).unwrap());
        assert_eq!(sockopt::tcp_keepidle(&socket).unwrap(), PING_INTERVAL);
    }
}
