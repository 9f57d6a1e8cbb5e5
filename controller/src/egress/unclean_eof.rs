//! Many peers close TCP without ending TLS first, and most programs accept that.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A reset stays an error, and hyper still notices a body that is shorter than it was declared.
pub fn allow_unclean_eof(tls: impl AsyncRead + AsyncWrite) -> impl AsyncRead + AsyncWrite + Unpin {
    let (reader, writer) = tokio::io::split(tls);
    tokio::io::join(AllowUncleanEof(reader), writer)
}

struct AllowUncleanEof<T>(T);

impl<T: AsyncRead + Unpin> AsyncRead for AllowUncleanEof<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer).map(|read| match read {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read,
        })
    }
}
