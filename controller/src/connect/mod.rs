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

use std::sync::Arc;

use http::{Request, Response};
use tonic::body::Body;

use self::head::Head;
pub use self::{error::refuse_connection, head::is_grpc};
use crate::{access::Peer, api};

/// Serves any request that is not gRPC.
pub fn serve(
    service: &api::Service,
    peer: Arc<Peer>,
    request: Request<Body>,
) -> impl Future<Output = Response<Body>> + Send + use<> {
    let head = Head::parse(&request);
    let call = service.call(peer, request, request::Translator(head.clone()));
    async move {
        match head {
            Ok(head) => response::translate(head, call).await,
            // The call is made all the same, so that it is counted, authorized and audited.
            Err(refusal) => response::refuse(&refusal, call.await),
        }
    }
}
