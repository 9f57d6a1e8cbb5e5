//! Answers a guest's request for a connection: relays the connection's bytes, or sends a refusal.

use std::{
    future::pending,
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::BytesMut;
use rustix::net::sockopt::set_socket_linger;
use sandgate_proto::guest::{AnswerEgressRequest, AnswerEgressResponse, guest_client};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::tcp::{ReadHalf, WriteHalf},
    sync::{mpsc, oneshot},
    time,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::Streaming;

use super::{dial::HostStream, limits::REFUSAL_TIMEOUT};

pub type GuestClient = guest_client::GuestClient<crate::link::Channel>;

const READ_BYTES: usize = 64 << 10;

pub async fn refuse(mut guest: GuestClient, answer: AnswerEgressRequest) {
    // A guest that does not accept the refusal harms only its own workload.
    let _ = time::timeout(REFUSAL_TIMEOUT, async {
        guest.answer_egress(tokio_stream::once(answer)).await?.into_inner().message().await
    })
    .await;
}

/// Returns when the guest ends the call, which it does once both directions have ended.
pub async fn relay(mut guest: GuestClient, connection_id: u64, host: HostStream) -> io::Result<()> {
    let HostStream { mut socket, already_read } = host;
    socket.set_nodelay(true)?;
    // Until the guest ends the call cleanly, closing the socket resets the connection. So the host
    // cannot mistake a broken upload for a complete one.
    set_socket_linger(&socket, Some(Duration::ZERO))?;

    let (sender, receiver) = mpsc::channel(1);
    let first = AnswerEgressRequest { connection_id, data: already_read, ..Default::default() };
    let answers = tokio_stream::once(first).chain(ReceiverStream::new(receiver));
    let responses = guest.answer_egress(answers).await.map_err(io::Error::other)?.into_inner();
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
            let Err(error) = copy_to_host(responses, writer).await? else { return Ok(()) };
            // The kernel reports a reset only once, so the next read would look like a clean end.
            was_reset.store(error.kind() != io::ErrorKind::BrokenPipe, Relaxed);
            // A host that stopped reading may have sent an explanation first.
            let _ = wait_for_reading.await;
            Err(error)
        } => outcome?,
    }
    Ok(set_socket_linger(&socket, None)?)
}

async fn copy_to_guest(
    mut host: ReadHalf<'_>,
    guest: mpsc::Sender<AnswerEgressRequest>,
    was_reset: &AtomicBool,
) {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(READ_BYTES);
        match host.read_buf(&mut buffer).await {
            Ok(1..) => {
                let data = buffer.split().freeze();
                if guest.send(AnswerEgressRequest { data, ..Default::default() }).await.is_err() {
                    return;
                }
            }
            Ok(0) if !was_reset.load(Relaxed) => return,
            _ => {
                let _ = guest.send(AnswerEgressRequest { reset: true, ..Default::default() }).await;
                return;
            }
        }
    }
}

/// The outer error is from the guest's stream, and the inner error from the host's socket.
async fn copy_to_host(
    mut guest: Streaming<AnswerEgressResponse>,
    mut host: WriteHalf<'_>,
) -> io::Result<io::Result<()>> {
    while let Some(response) = guest.message().await.map_err(io::Error::other)? {
        if let Err(error) = host.write_all(&response.data).await {
            return Ok(Err(error));
        }
        if response.eof {
            // This fails only if the host is gone, which the other direction reports.
            let _ = host.shutdown().await;
        }
    }
    Ok(Ok(()))
}
