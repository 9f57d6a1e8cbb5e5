//! HTTP/2 to one guest, over whatever byte stream its runtime gave. A link is disposable: when
//! it breaks, the next call opens another.

mod channel;
mod closable;
mod compat;
mod errors;

use std::{
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

pub use channel::Channel;
use closable::Closable;
pub use compat::OldGuest;
pub use errors::{GuestError, entry_failure, protocol_error, validate_error};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use sandgate_proto::{
    Failure,
    guest::{
        GREETING, HelloRequest, HelloResponse, PROTOCOL_VERSION, SECRET_BYTES,
        guest_client::GuestClient,
    },
    limits::{CHUNK_BYTES, CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES},
    v1::ErrorReason,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_util::sync::CancellationToken;

use crate::runtime::GuestStream;

/// Often enough for a proxy that drops what is idle for 30 s.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// For the calls that a guest answers at once.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_HELLO_TEXT_BYTES: usize = 4096;
const MAX_BOOT_ID_BYTES: usize = 64;
/// Fewer than the link's window covers, so that unread streams cannot block a signal's answer.
const MAX_LONG_CALLS: usize = 2000;
/// An old guest takes only 1,024 calls on a link.
const MAX_LONG_CALLS_TO_OLD_GUEST: usize = 1000;

#[derive(Clone)]
pub struct Link {
    channel: Channel,
    closed: CancellationToken,
    /// Set by the first Hello.
    version: Arc<OnceLock<GuestVersion>>,
    long_calls: Arc<Semaphore>,
}

enum GuestVersion {
    Current { boot_id: Mutex<String> },
    Old(OldGuest),
}

impl Link {
    pub async fn open(
        connection: GuestStream,
        secret: &[u8; SECRET_BYTES],
    ) -> Result<Self, Failure> {
        let GuestStream { mut reader, mut writer, dialled } = connection;
        if !dialled {
            writer.write_all(secret).await.map_err(unreachable)?;
            writer.flush().await.map_err(unreachable)?;
        }
        let mut greeting = [0; GREETING.len()];
        reader.read_exact(&mut greeting).await.map_err(unreachable)?;
        if greeting != *GREETING {
            // An engine that cannot start the bridge says why on its stdout.
            let mut rest = [0; 256];
            let length = reader.read(&mut rest).await.unwrap_or_default();
            let said = [&greeting, &rest[..length]].concat();
            return Err(unreachable(format!("{:?}", String::from_utf8_lossy(&said).trim())));
        }
        let closed = CancellationToken::new();
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(2 * CHUNK_BYTES as u32)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(tokio::io::join(Closable::new(reader, closed.clone()), writer)))
            .await
            .map_err(unreachable)?;
        let on_end = closed.clone().drop_guard();
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "link ended");
            }
            drop(on_end);
        });
        Ok(Self {
            channel: Channel::new(sender),
            closed,
            version: Arc::default(),
            long_calls: Semaphore::new(MAX_LONG_CALLS).into(),
        })
    }

    pub async fn hello(&self, request: HelloRequest) -> Result<HelloResponse, Failure> {
        let mut client = self.client();
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, client.hello(request));
        let answer = answer.await.map_err(unreachable)?;
        let hello =
            answer.map_err(|status| unreachable(format!("{:?}", status.code())))?.into_inner();
        if hello.protocol_version > PROTOCOL_VERSION
            || hello.working_dir.len() > MAX_HELLO_TEXT_BYTES
            || hello.user.len() > MAX_HELLO_TEXT_BYTES
            || hello.boot_id.len() > MAX_BOOT_ID_BYTES
        {
            let message = "this controller does not understand the sandbox's guest: upgrade it";
            return Err(Failure::new(ErrorReason::GuestProtocol, message));
        }
        self.version.get_or_init(|| match hello.boot_id.as_str() {
            "" => {
                self.long_calls.forget_permits(MAX_LONG_CALLS - MAX_LONG_CALLS_TO_OLD_GUEST);
                GuestVersion::Old(OldGuest::default())
            }
            boot_id => GuestVersion::Current { boot_id: Mutex::new(boot_id.to_owned()) },
        });
        Ok(hello)
    }

    /// The answer to a call of the controller's own on this link, or the guest's error.
    pub async fn answer<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
    ) -> Result<T, Failure> {
        let answer = tokio::time::timeout(timeout, call).await.map_err(unreachable)?;
        answer.map(tonic::Response::into_inner).map_err(|status| match validate_error(&status) {
            GuestError::Answered(failure) if self.is_open() => failure,
            _ => unreachable("the link broke"),
        })
    }

    /// Waits for room for a call that may stay open. Short calls, such as a signal, need none.
    pub async fn long_call_permit(&self) -> OwnedSemaphorePermit {
        self.long_calls.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub fn old_guest(&self) -> Option<&OldGuest> {
        match self.version.get()? {
            GuestVersion::Old(guest) => Some(guest),
            GuestVersion::Current { .. } => None,
        }
    }

    pub fn boot_id(&self) -> String {
        match self.version.get() {
            Some(GuestVersion::Current { boot_id }) => {
                boot_id.lock().unwrap_or_else(PoisonError::into_inner).clone()
            }
            Some(GuestVersion::Old(guest)) => guest.boot_id(),
            None => String::new(),
        }
    }

    /// A guest that has taken a new boot id names it in its refusal.
    pub fn update_boot_id(&self, refusal: &Failure) {
        let new = refusal.metadata.get("boot_id").filter(|new| new.len() <= MAX_BOOT_ID_BYTES);
        if let (Some(GuestVersion::Current { boot_id }), Some(new)) = (self.version.get(), new) {
            boot_id.lock().unwrap_or_else(PoisonError::into_inner).clone_from(new);
        }
    }

    pub fn client(&self) -> GuestClient<Channel> {
        GuestClient::new(self.channel())
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled() && !self.channel.is_closed()
    }

    /// Fails every call on it.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Waiting for this does not keep the link open.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.closed.clone().cancelled_owned()
    }
}

pub fn unreachable(cause: impl std::fmt::Display) -> Failure {
    let message = format!(
        "the sandbox runs, but its guest cannot be reached: {cause}. Try again; if that fails \
         too, its processes or memory may be used up: stop and start it, or destroy it"
    );
    Failure::new(ErrorReason::GuestUnreachable, message)
}
