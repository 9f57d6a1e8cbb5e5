//! Converts gRPC statuses to this crate's errors.

use std::{error::Error as _, iter};

use sandgate_proto::{Failure, REQUEST_ID_HEADER};
use tonic::{Code, Response, Status, Streaming, metadata::MetadataMap};

use crate::{ApiError, Error, Result};

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if let Some(failure) = Failure::from_status(&status) {
            let request_id = request_id(status.metadata());
            return Self::Api(Box::new(ApiError { failure, request_id }));
        }
        let causes = || iter::successors(status.source(), |&error| error.source());
        // The connector's own error is among the causes of the channel's error.
        match causes().find_map(|error| error.downcast_ref::<Self>()) {
            Some(Self::Tls { endpoint, fault }) => {
                return Self::Tls { endpoint: endpoint.clone(), fault: fault.clone() };
            }
            Some(Self::Unreachable { endpoint, cause }) => {
                return Self::Unreachable { endpoint: endpoint.clone(), cause: cause.clone() };
            }
            _ => {}
        }
        let cause =
            causes().last().map_or_else(|| status.message().to_owned(), ToString::to_string);
        match status.code() {
            Code::Unavailable | Code::Cancelled | Code::Unknown | Code::Internal => {
                Self::Disconnected(cause)
            }
            Code::Unimplemented => Self::Protocol(
                "the server does not know this call. Check `endpoint`, or upgrade the controller"
                    .to_owned(),
            ),
            code => Self::Protocol(format!("{code:?}: {cause}")),
        }
    }
}

fn request_id(metadata: &MetadataMap) -> Option<String> {
    Some(metadata.get(REQUEST_ID_HEADER)?.to_str().ok()?.to_owned())
}

/// A response stream whose errors carry the request id from its headers.
pub(crate) struct ResponseStream<T> {
    stream: Streaming<T>,
    request_id: Option<String>,
}

impl<T> From<Response<Streaming<T>>> for ResponseStream<T> {
    fn from(response: Response<Streaming<T>>) -> Self {
        Self { request_id: request_id(response.metadata()), stream: response.into_inner() }
    }
}

impl<T> ResponseStream<T> {
    pub async fn next(&mut self) -> Result<Option<T>> {
        self.stream.message().await.map_err(|status| {
            let mut error = Error::from(status);
            if let Error::Api(api) = &mut error {
                api.request_id = api.request_id.take().or_else(|| self.request_id.clone());
            }
            error
        })
    }

    /// As `next`, where the end of the stream means that the connection broke.
    pub async fn next_required(&mut self) -> Result<T> {
        self.next().await?.ok_or_else(|| Error::Disconnected("the stream ended early".to_owned()))
    }
}
