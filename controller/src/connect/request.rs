//! Turns a Connect request's body into a gRPC one, a message at a time.

use async_stream::try_stream;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::sync::Semaphore;
use tonic::{Status, body::Body};

use super::{
    envelope::{self, Reader},
    head::{Head, Refusal},
    json,
    limits::{JSON_SIZE_FACTOR, MAX_INLINE_JSON_BYTES, MAX_PARSING_THREADS},
};
use crate::access::{Protocol, sandbox_id_in};

pub struct Translator(pub Result<Head, Refusal>);

impl Protocol for Translator {
    fn into_grpc(self, body: Body) -> Result<Body, Failure> {
        let head = self.0.map_err(|refusal| refusal.failure)?;
        let frame = |message: Bytes| Frame::data(envelope::wrap(envelope::MESSAGE, &message));
        Ok(Body::new(StreamBody::new(messages(head, body).map_ok(frame))))
    }

    async fn read_sandbox_id(self, body: Body, max_bytes: usize) -> Option<String> {
        let format = self.0.ok()?.format;
        let mut reader = Reader::new(body, max_bytes);
        let message = if format.is_stream {
            reader.next_message().await.ok()??
        } else {
            reader.bare_message().await.ok()?
        };
        if format.is_json { json::sandbox_id(&message) } else { sandbox_id_in(message) }
    }
}

/// The request's messages, in protobuf.
fn messages(head: Head, body: Body) -> impl Stream<Item = Result<Bytes, Status>> {
    let factor = if head.format.is_json { JSON_SIZE_FACTOR } else { 1 };
    let mut reader = Reader::new(body, factor * head.rpc.max_request_bytes());
    try_stream! {
        if head.format.is_stream {
            while let Some(message) = reader.next_message().await? {
                yield to_protobuf(&head, message).await?;
            }
        } else {
            let message = reader.bare_message().await?;
            yield to_protobuf(&head, message).await?;
        }
    }
}

async fn to_protobuf(head: &Head, message: Bytes) -> Result<Bytes, Failure> {
    if !head.format.is_json {
        return Ok(message);
    }
    let (input, is_small) = (head.method.input(), message.len() <= MAX_INLINE_JSON_BYTES);
    let parse = move || json::to_protobuf(&input, &message);
    if is_small {
        return parse();
    }
    static THREADS: Semaphore = Semaphore::const_new(MAX_PARSING_THREADS);
    let permit = THREADS.acquire().await;
    // The thread holds the permit, since it runs on if the call is cancelled.
    let parsed = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        parse()
    });
    let parsed = parsed.await;
    parsed.map_err(|_| Failure::new(ErrorReason::Internal, "the request could not be parsed"))?
}
