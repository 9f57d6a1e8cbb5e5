//! Discards the rest of a refused HTTP/2 request. Dropping it would reset the stream, and curl
//! would then report that instead of the refusal.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::timeout;
use tonic::{Status, body::Body};

use super::limits::DISCARD_TIMEOUT;

/// The call reads one clone, and the other outlives it.
#[derive(Clone)]
pub struct SharedBody(Arc<Mutex<Body>>);

impl SharedBody {
    pub fn new(body: Body) -> Self {
        Self(Arc::new(body.into()))
    }

    pub async fn discard(mut self) {
        let to_end = async { while let Some(Ok(_)) = self.frame().await {} };
        let _ = timeout(DISCARD_TIMEOUT, to_end).await;
    }

    fn body(&self) -> MutexGuard<'_, Body> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl http_body::Body for SharedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut *self.body()).poll_frame(context)
    }

    fn size_hint(&self) -> SizeHint {
        self.body().size_hint()
    }
}
