//! Answers a guest's request for a connection: carries it, or says why not.

use std::{future::pending, io};

use bytes::BytesMut;
use sandgate_proto::guest::{AnswerEgressRequest, AnswerEgressResponse};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::mpsc,
    time,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::Streaming;

use super::{Guest, limits::REFUSAL_TIME};

const READ_BYTES: usize = 64 << 10;

pub async fn refuse(mut guest: Guest, answer: AnswerEgressRequest) {
    // A guest that does not take it harms only its own workload.
    let _ = time::timeout(REFUSAL_TIME, async {
        guest.answer_egress(tokio_stream::once(answer)).await?.into_inner().message().await
    })
    .await;
}

/// Returns when the guest ends the call, which it does once both directions have ended.
pub async fn carry(mut guest: Guest, connection_id: u64, mut host: TcpStream) -> io::Result<()> {
    host.set_nodelay(true)?;
    let (sender, receiver) = mpsc::channel(1);
    let first = AnswerEgressRequest { connection_id, ..Default::default() };
    let answers = tokio_stream::once(first).chain(ReceiverStream::new(receiver));
    let responses = guest.answer_egress(answers).await.map_err(io::Error::other)?.into_inner();
    let (reader, writer) = host.split();
    let (host_ended, until_host_ends) = tokio::sync::oneshot::channel::<()>();
    tokio::select! {
        never = async {
            to_workload(reader, sender).await;
            drop(host_ended);
            pending().await
        } => never,
        outcome = async {
            let outcome = to_host(responses, writer).await?;
            // A host that stopped reading may have said why first.
            if outcome.is_err() {
                let _ = until_host_ends.await;
            }
            outcome
        } => outcome,
    }
}

async fn to_workload(mut host: ReadHalf<'_>, guest: mpsc::Sender<AnswerEgressRequest>) {
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(READ_BYTES);
        let Ok(1..) = host.read_buf(&mut buffer).await else { return };
        let answer = AnswerEgressRequest { data: buffer.split().freeze(), ..Default::default() };
        if guest.send(answer).await.is_err() {
            return;
        }
    }
}

/// The outer error is the guest's, and the inner one the host's.
async fn to_host(
    mut guest: Streaming<AnswerEgressResponse>,
    mut host: WriteHalf<'_>,
) -> io::Result<io::Result<()>> {
    while let Some(response) = guest.message().await.map_err(io::Error::other)? {
        if let Err(error) = host.write_all(&response.data).await {
            return Ok(Err(error));
        }
        if response.eof {
            // It fails only if the host is gone, which the other direction reports.
            let _ = host.shutdown().await;
        }
    }
    Ok(Ok(()))
}
