//! Answers a guest's request for a connection: relays the connection's bytes, or sends a refusal.

use std::{
    future::pending,
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use rustix::net::sockopt::set_socket_linger;
use sandgate_proto::guest::{AnswerEgressRequest, AnswerEgressResponse, guest_client};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    sync::{mpsc, oneshot},
    time,
};
use tonic::Streaming;
use tower::BoxError;

use super::{dial::HostStream, limits::REFUSAL_TIMEOUT};
use crate::memory;

pub type GuestClient = guest_client::GuestClient<crate::link::Channel>;

/// Takes the host's bytes, and then an empty chunk for a clean end. Dropping it without that chunk
/// resets the workload's connection.
type ToGuest = mpsc::Sender<Bytes>;

const READ_BYTES: usize = 64 << 10;

pub async fn refuse(mut guest: GuestClient, answer: AnswerEgressRequest) {
    // A guest that does not accept the refusal harms only its own workload.
    let _ = time::timeout(REFUSAL_TIMEOUT, async {
        guest.answer_egress(tokio_stream::once(answer)).await?.into_inner().message().await
    })
    .await;
}

/// Returns when the guest ends the call, which it does once both directions have ended.
pub async fn relay(guest: GuestClient, connection_id: u64, host: HostStream) -> io::Result<()> {
    let HostStream { mut socket, already_read } = host;
    socket.set_nodelay(true)?;
    // Until the guest ends the call cleanly, closing the socket resets the connection. So the host
    // cannot mistake a broken upload for a complete one.
    set_socket_linger(&socket, Some(Duration::ZERO))?;

    let (sender, mut responses) = accept(guest, connection_id, already_read).await?;
    let (reader, writer) = socket.split();
    let (reading_ended, wait_for_reading) = oneshot::channel::<()>();
    let was_reset = AtomicBool::new(false);
    tokio::select! {
        never = async {
            copy_to_guest(reader, sender, &was_reset).await;
            drop(reading_ended);
            pending().await
        } => never,
        outcome = async {
            let Err(error) = copy_to_host(&mut responses, writer).await? else { return Ok(()) };
            // The kernel reports a reset only once, so the next read would look like a clean end.
            was_reset.store(error.kind() != io::ErrorKind::BrokenPipe, Relaxed);
            // A host that stopped reading may have sent an explanation first.
            let _ = wait_for_reading.await;
            Err(error)
        } => outcome?,
    }
    Ok(set_socket_linger(&socket, None)?)
}

/// Like [`relay`], with `serve` in the host's place. Its error resets the workload's connection.
pub async fn relay_to_server<F: Future<Output = Result<(), BoxError>>>(
    guest: GuestClient,
    connection_id: u64,
    serve: impl FnOnce(DuplexStream) -> F,
) -> io::Result<()> {
    let (sender, mut responses) = accept(guest, connection_id, Bytes::new()).await?;
    let (servers_end, own_end) = tokio::io::duplex(READ_BYTES);
    let (reader, writer) = tokio::io::split(own_end);
    let has_failed = AtomicBool::new(false);
    // In the copy's own task, so that the flag is set before the copy can see the stream's end.
    let serving = async {
        if let Err(error) = serve(servers_end).await {
            has_failed.store(true, Relaxed);
            tracing::debug!(%error, "a connection to a secret's host broke");
        }
    };
    tokio::select! {
        never = async {
            tokio::join!(serving, copy_to_guest(reader, sender, &has_failed));
            pending().await
        } => never,
        outcome = async {
            if copy_to_host(&mut responses, writer).await?.is_err() {
                // Ending the call now could lose the last response, such as a refusal of an upload.
                copy_to_host(&mut responses, tokio::io::sink()).await??;
            }
            Ok(())
        } => outcome,
    }
}

/// Tells the guest that the connection is open.
async fn accept(
    mut guest: GuestClient,
    connection_id: u64,
    data: Bytes,
) -> io::Result<(ToGuest, Streaming<AnswerEgressResponse>)> {
    let (sender, mut receiver) = mpsc::channel::<Bytes>(1);
    let answers = async_stream::stream! {
        yield AnswerEgressRequest { connection_id, data, ..Default::default() };
        while let Some(data) = receiver.recv().await {
            if data.is_empty() {
                return;
            }
            yield AnswerEgressRequest { data, ..Default::default() };
        }
        yield AnswerEgressRequest { reset: true, ..Default::default() };
    };
    Ok((sender, guest.answer_egress(answers).await.map_err(io::Error::other)?.into_inner()))
}

async fn copy_to_guest(mut host: impl AsyncRead + Unpin, guest: ToGuest, was_reset: &AtomicBool) {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(READ_BYTES);
        let Ok(length) = host.read_buf(&mut buffer).await else { return };
        memory::count(length);
        if length == 0 && was_reset.load(Relaxed) {
            return;
        }
        if guest.send(buffer.split().freeze()).await.is_err() || length == 0 {
            return;
        }
        memory::drained();
    }
}

/// The outer error is from the guest's stream, and the inner error from the host's socket.
async fn copy_to_host(
    guest: &mut Streaming<AnswerEgressResponse>,
    mut host: impl AsyncWrite + Unpin,
) -> io::Result<io::Result<()>> {
    while let Some(response) = guest.message().await.map_err(io::Error::other)? {
        if let Err(error) = host.write_all(&response.data).await {
            return Ok(Err(error));
        }
        memory::drained();
        if response.eof {
            // This fails only if the host is gone, which the other direction reports.
            let _ = host.shutdown().await;
        }
    }
    Ok(Ok(()))
}
