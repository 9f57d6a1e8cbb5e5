//! Ends a connection from outside. hyper drives it in a task of its own, which only the end of
//! its input stops.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

pub struct Closable<R> {
    reader: R,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl<R> Closable<R> {
    pub fn new(reader: R, closed: CancellationToken) -> Self {
        Self { reader, closed: Box::pin(closed.cancelled_owned()) }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Closable<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.closed.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}
