//! Hands each call to its service, and counts it as activity until its response has ended.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use sandgate_proto::{
    guest::guest_server::{self, GuestServer},
    limits::MAX_REQUEST_BYTES,
    v1::{
        files_server::{self, FilesServer},
        network_server::{self, NetworkServer},
        processes_server::{self, ProcessesServer},
    },
};
use tonic::{Status, body::Body, codegen::Service};

use crate::{activity::Activity, control, files, network, process};

/// The controller may add a few fields to a request.
const MAX_MESSAGE_BYTES: usize = MAX_REQUEST_BYTES + (4 << 10);

pub struct Router {
    control: GuestServer<control::Service>,
    processes: ProcessesServer<process::Service>,
    files: FilesServer<files::Service>,
    network: NetworkServer<network::Service>,
    activity: Activity,
}

impl Router {
    pub fn new(
        control: control::Service,
        processes: process::Service,
        files: files::Service,
        activity: Activity,
    ) -> Self {
        Self {
            control: GuestServer::new(control),
            processes: ProcessesServer::new(processes).max_decoding_message_size(MAX_MESSAGE_BYTES),
            files: FilesServer::new(files).max_decoding_message_size(MAX_MESSAGE_BYTES),
            network: NetworkServer::new(network::Service)
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            activity,
        }
    }

    pub async fn call(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let uri = request.uri().clone();
        let (service, method) = uri.path().trim_matches('/').split_once('/').unwrap_or_default();
        let is_housekeeping = service == guest_server::SERVICE_NAME
            && !matches!(method, "AnswerEgress" | "ReadWorkingDir" | "ReplaceWorkingDir");
        // These may be passive, which only their handlers can tell.
        let counts_itself = matches!(method, "Attach" | "ListProcesses");
        let busy = (!is_housekeeping && !counts_itself).then(|| self.activity.begin());

        // tonic takes a request stream that was cancelled for one that ended well.
        let request = request
            .map(|body| Body::new(body.map_err(|_| Status::aborted("the request was cut short"))));
        let response = match service {
            guest_server::SERVICE_NAME => self.control.clone().call(request).await?,
            processes_server::SERVICE_NAME => self.processes.clone().call(request).await?,
            files_server::SERVICE_NAME => self.files.clone().call(request).await?,
            network_server::SERVICE_NAME => self.network.clone().call(request).await?,
            _ => Status::unimplemented("this guest has no such service").into_http(),
        };
        Ok(response.map(|body| holding(body, busy)))
    }
}

fn holding(body: Body, held: impl Send + 'static) -> Body {
    // A bare status must stay an empty body, which ends the stream with the headers.
    if hyper::body::Body::is_end_stream(&body) {
        return body;
    }
    Body::new(body.map_frame(move |frame| {
        let _ = &held;
        frame
    }))
}
