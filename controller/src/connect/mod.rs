//! The [Connect protocol](https://connectrpc.com/docs/protocol): every RPC as plain HTTP, in JSON
//! or protobuf.
//!
//! A call is translated to gRPC and back with the API's descriptors alone, so no handler knows of
//! this module, and a new RPC needs nothing here. `access` decides when a request is translated.

mod descriptors;
mod envelope;
mod error;
mod head;
mod json;
mod json_error;
mod limits;
mod request;
mod response;
mod unread;

use std::sync::Arc;

use http::{Request, Response, Version};
use tonic::body::Body;

pub use self::{error::refuse_connection, head::is_grpc};
use self::{head::Head, unread::SharedBody};
use crate::{access::Peer, api};

/// Serves any request that is not gRPC.
pub fn serve(
    service: &api::Service,
    peer: Arc<Peer>,
    request: Request<Body>,
) -> impl Future<Output = Response<Body>> + Send + use<> {
    let head = Head::parse(&request);
    // A stream of requests may wait for its answer, and an HTTP/1 connection discards by itself.
    let discards = request.version() == Version::HTTP_2
        && !head.as_ref().is_ok_and(|head| head.rpc.streams_requests);
    let request = request.map(SharedBody::new);
    let unread = discards.then(|| request.body().clone());
    let call = service.call(peer, request.map(Body::new), request::Translator(head.clone()));
    async move {
        let response = match head {
            Ok(head) => response::translate(head, call).await,
            // The call is made all the same, so that it is counted, authorized and audited.
            Err(refusal) => response::refuse(&refusal, call.await),
        };
        if let Some(unread) = unread {
            unread.discard().await;
        }
        response
    }
}
