//! Carries one TCP connection over a pair of gRPC streams. Each direction ends on its own.

use std::{io, pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, Shared},
    stream::{self, BoxStream},
};
use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::{
    io::AsyncWriteExt,
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Result, Status};

/// Allocated only when there is something to read, so an idle connection holds none.
const READ_BYTES: usize = 128 << 10;

/// What the connection reads, then one empty chunk for its end.
pub type Chunks = BoxStream<'static, Result<Bytes>>;

/// The task that writes to the connection. Its result can be awaited more than once.
type Writing = Shared<BoxFuture<'static, Result<()>>>;

enum State {
    Reading(OwnedReadHalf, Writing),
    OnlyWriting(Writing),
}

/// Writes `incoming` to the connection. Dropping the result closes it.
pub fn carry(
    connection: TcpStream,
    incoming: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> Chunks {
    let _ = connection.set_nodelay(true);
    let (reader, writer) = connection.into_split();
    let writing = AbortOnDropHandle::new(tokio::spawn(write_all(incoming, writer)));
    let writing = writing.map(|joined| joined.unwrap_or(Ok(()))).boxed().shared();
    stream::try_unfold(State::Reading(reader, writing), |state| async {
        match state {
            State::Reading(reader, writing) => {
                let data = tokio::select! {
                    data = read(&reader) => data.map_err(broken)?,
                    // The reset is sent only once the read half is dropped too.
                    Err(status) = writing.clone() => return Err(status),
                };
                let next = match data.is_empty() {
                    true => State::OnlyWriting(writing),
                    false => State::Reading(reader, writing),
                };
                Ok(Some((data, next)))
            }
            State::OnlyWriting(writing) => writing.await.map(|()| None),
        }
    })
    .boxed()
}

async fn read(reader: &OwnedReadHalf) -> io::Result<Bytes> {
    loop {
        reader.readable().await?;
        let mut data = Vec::with_capacity(READ_BYTES);
        match reader.try_read_buf(&mut data) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return outcome.map(|_| data.into()),
        }
    }
}

async fn write_all(
    incoming: impl Stream<Item = Result<Bytes>>,
    writer: OwnedWriteHalf,
) -> Result<()> {
    let mut incoming = pin!(incoming);
    let mut writer = ResetOnDrop(Some(writer));
    while let (Some(data), Some(writer)) = (incoming.next().await, &mut writer.0) {
        if writer.write_all(&data?).await.is_err() {
            // The peer reads no more. What it wrote before is still to be delivered.
            break;
        }
    }
    drop(writer.0.take());
    Ok(())
}

/// A stream that was cut must not look to the peer like one that ended.
struct ResetOnDrop(Option<OwnedWriteHalf>);

impl Drop for ResetOnDrop {
    fn drop(&mut self) {
        if let Some(writer) = self.0.take() {
            let _ = rustix::net::sockopt::set_socket_linger(writer.as_ref(), Some(Duration::ZERO));
            writer.forget();
        }
    }
}

fn broken(error: io::Error) -> Status {
    let message = format!("the connection in the sandbox broke: {error}");
    Failure::new(ErrorReason::PortUnreachable, message).into()
}
