//! The streams that a runtime returns.

use std::pin::Pin;

use futures_util::stream::BoxStream;
use sandgate_proto::Failure;
use tokio::io::{AsyncRead, AsyncWrite};

/// A byte stream to a guest, on which nothing has been read or written yet.
pub struct GuestStream {
    pub reader: Pin<Box<dyn AsyncRead + Send>>,
    pub writer: Pin<Box<dyn AsyncWrite + Send>>,
    /// The guest opened this stream itself, and so expects no secret.
    pub dialled: bool,
}

pub type Updates<T> = BoxStream<'static, Result<T, Failure>>;
