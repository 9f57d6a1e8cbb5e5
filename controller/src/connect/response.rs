//! Turns a gRPC response into a Connect one, a message at a time.

use std::{convert::Infallible, future::pending};

use async_stream::{stream, try_stream};
use bytes::Bytes;
use futures_util::StreamExt;
use http::{
    HeaderValue, Response, StatusCode,
    header::{ALLOW, CONTENT_TYPE},
};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use sandgate_proto::{REQUEST_ID_HEADER, limits::CHUNK_BYTES};
use tokio::time::sleep_until;
use tonic::{Code, Status, body::Body};

use super::{
    envelope::{self, Reader},
    error,
    head::{Head, Refusal},
    json,
};

pub async fn translate(head: Head, call: impl Future<Output = Response<Body>>) -> Response<Body> {
    let format = head.format;
    // Dropping the call cancels it, as a gRPC client does at its deadline.
    let (grpc, body) = tokio::select! {
        biased;
        response = call => response.into_parts(),
        status = deadline_passed(&head) => return error::response(&status, Some(format)),
    };
    let responses = Responses { head, reader: Reader::new(body, u32::MAX as usize) };
    let translated = match Status::from_header_map(&grpc.headers) {
        Some(status) => Err(status),
        None if format.is_stream => Ok(responses.into_stream()),
        None => responses.into_unary().await,
    };
    let mut response = match translated {
        Ok(body) => {
            let response = Response::builder().header(CONTENT_TYPE, format.content_type());
            response.body(body).expect("the header is valid")
        }
        Err(status) => error::response(&status, Some(format)),
    };
    copy_request_id(&grpc.headers, &mut response);
    response
}

/// `grpc` is the refusal itself, unless an earlier check, such as that of the capability, failed.
pub fn refuse(refusal: &Refusal, grpc: Response<Body>) -> Response<Body> {
    let status = Status::from_header_map(grpc.headers()).unwrap_or_else(no_status);
    let mut response = error::response(&status, refusal.format);
    if let Some(http_status) = refusal.http_status
        && status.code() == refusal.failure.reason.code()
    {
        *response.status_mut() = http_status;
        if http_status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        }
    }
    copy_request_id(grpc.headers(), &mut response);
    response
}

struct Responses {
    head: Head,
    reader: Reader,
}

impl Responses {
    /// The next message in the call's format, or else the status that ended the call.
    async fn next(&mut self) -> Result<Bytes, Status> {
        let message = tokio::select! {
            biased;
            status = deadline_passed(&self.head) => return Err(status),
            message = self.reader.next_message() => message?,
        };
        match message {
            Some(message) if self.head.format.is_json => {
                Ok(json::from_protobuf(self.head.method.output(), message)?)
            }
            Some(message) => Ok(message),
            None => Err(Status::from_header_map(self.reader.trailers()).unwrap_or_else(no_status)),
        }
    }

    fn into_stream(mut self) -> Body {
        let wrap = |message: Bytes| envelope::wrap(envelope::MESSAGE, &message);
        let envelopes = stream! {
            let status = loop {
                match self.next().await.map(wrap) {
                    Ok(envelope) => yield envelope,
                    Err(status) => break status,
                }
            };
            // The call ends now, even if the client is slow to take the last envelope.
            drop(self);
            yield error::end_of_stream(&status);
        };
        Body::new(StreamBody::new(envelopes.map(|data| Ok::<_, Infallible>(Frame::data(data)))))
    }

    async fn into_unary(mut self) -> Result<Body, Status> {
        let mut message = self.next().await?;
        // The work is done, and a deadline that passes now must not hide that.
        self.head.deadline = None;
        if message.len() <= CHUNK_BYTES {
            return self.finish().await.map(|()| Body::new(Full::new(message)));
        }
        // The call counts against its caller's limits until the client has taken all but the end.
        let chunks = try_stream! {
            while message.len() > CHUNK_BYTES {
                yield message.split_to(CHUNK_BYTES);
            }
            self.finish().await?;
            yield Bytes::copy_from_slice(&message);
        };
        let frames = chunks.map(|chunk: Result<_, Status>| chunk.map(Frame::data));
        Ok(Body::new(StreamBody::new(frames)))
    }

    async fn finish(mut self) -> Result<(), Status> {
        match self.next().await {
            Err(status) if status.code() != Code::Ok => Err(status),
            _ => Ok(()),
        }
    }
}

async fn deadline_passed(head: &Head) -> Status {
    match head.deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
    Status::deadline_exceeded("the call took longer than its Connect-Timeout-Ms, and was cancelled")
}

fn copy_request_id(grpc: &http::HeaderMap, response: &mut Response<Body>) {
    if let Some(id) = grpc.get(REQUEST_ID_HEADER) {
        response.headers_mut().insert(REQUEST_ID_HEADER, id.clone());
    }
}

fn no_status() -> Status {
    Status::internal("the response ended too early")
}
