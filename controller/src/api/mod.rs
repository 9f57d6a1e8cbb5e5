//! The gRPC handlers. They hold no state: all that they can do comes with a call's permit.

mod access;
mod files;
mod limits;
mod network;
mod processes;
mod relay;
mod sandboxes;

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture, stream::BoxStream};
use sandgate_proto::{
    limits::MAX_REQUEST_BYTES,
    v1::{
        access_server::AccessServer, files_server::FilesServer, network_server::NetworkServer,
        processes_server::ProcessesServer, sandboxes_server::SandboxesServer,
    },
};
use tonic::{Response, Status, body::Body, service::Routes};

use crate::access::{Gate, MAX_CONTROL_REQUEST_BYTES};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

struct Handlers;

/// The whole API behind its gate.
#[derive(Clone)]
pub struct Service {
    gate: Arc<Gate>,
    routes: Routes,
}

/// `standard` holds health and reflection, which need only an accepted certificate.
pub fn service(gate: Arc<Gate>, standard: Routes) -> Service {
    let (control, data) = (MAX_CONTROL_REQUEST_BYTES, MAX_REQUEST_BYTES);
    let routes = standard
        .add_service(AccessServer::new(Handlers).max_decoding_message_size(control))
        .add_service(SandboxesServer::new(Handlers).max_decoding_message_size(control))
        .add_service(ProcessesServer::new(Handlers).max_decoding_message_size(data))
        .add_service(FilesServer::new(Handlers).max_decoding_message_size(data))
        .add_service(NetworkServer::new(Handlers).max_decoding_message_size(data));
    Service { gate, routes: routes.prepare() }
}

impl<B> tower::Service<http::Request<B>> for Service
where
    B: http_body::Body<Data = Bytes> + Send + 'static,
    B::Error: Into<tower::BoxError>,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        self.gate.clone().serve(request.map(Body::new), self.routes.clone()).map(Ok).boxed()
    }
}
