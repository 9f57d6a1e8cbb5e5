//! The gRPC handlers. They hold no state: they reach a sandbox only through a call's permit.

mod access;
mod builds;
mod files;
mod history;
mod limits;
mod network;
mod processes;
mod relay;
mod sandboxes;

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture, stream::BoxStream};
use sandgate_proto::{
    limits::MAX_REQUEST_BYTES,
    v1::{
        access_server::AccessServer, builds_server::BuildsServer, files_server::FilesServer,
        history_server::HistoryServer, network_server::NetworkServer,
        processes_server::ProcessesServer, sandboxes_server::SandboxesServer,
    },
};
use tonic::{Response, Status, body::Body, service::Routes};

use crate::access::{Authorizer, MAX_CONTROL_REQUEST_BYTES, Peer, Protocol};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

struct Handlers;

/// The whole API, behind its access checks.
pub struct Service {
    authorizer: Arc<Authorizer>,
    routes: Routes,
}

/// `standard` holds health and reflection, which need only an accepted certificate.
pub fn service(authorizer: Arc<Authorizer>, standard: Routes) -> Service {
    let (control, data) = (MAX_CONTROL_REQUEST_BYTES, MAX_REQUEST_BYTES);
    let routes = standard
        .add_service(AccessServer::new(Handlers).max_decoding_message_size(control))
        .add_service(BuildsServer::new(Handlers).max_decoding_message_size(control))
        .add_service(HistoryServer::new(Handlers).max_decoding_message_size(control))
        .add_service(SandboxesServer::new(Handlers).max_decoding_message_size(control))
        .add_service(ProcessesServer::new(Handlers).max_decoding_message_size(data))
        .add_service(FilesServer::new(Handlers).max_decoding_message_size(data))
        .add_service(NetworkServer::new(Handlers).max_decoding_message_size(data));
    Service { authorizer, routes: routes.prepare() }
}

impl Service {
    /// The most calls that one identity can have in progress.
    pub fn max_calls_per_identity(&self) -> u32 {
        self.authorizer.max_calls_per_identity()
    }

    pub fn call(
        &self,
        peer: Arc<Peer>,
        request: http::Request<Body>,
        protocol: impl Protocol,
    ) -> BoxFuture<'static, http::Response<Body>> {
        let (authorizer, routes) = (self.authorizer.clone(), self.routes.clone());
        crate::access::serve(authorizer, peer, request, protocol, routes).boxed()
    }
}
