//! One call's way through the gate: authenticate, authorise, and watch it to its end.

use std::{convert::Infallible, sync::Arc, time::SystemTime};

use http::{Request, Response, header::AUTHORIZATION};
use sandgate_proto::{Failure, REQUEST_ID_HEADER, v1::ErrorReason};
use tonic::{Status, body::Body};
use tower::{Service, ServiceExt};
use tracing::{Instrument, Span};

use super::{
    audit::AuditLine,
    bodies::{self, RequestBody, ResponseBody},
    call::Call,
    caller::{Caller, Peer},
    fairness::Slot,
    gate::Gate,
    rpc::Rpc,
    trace::TraceParent,
};
use crate::model::Identity;

impl Gate {
    /// Hands the request to `handlers` only if its caller holds the RPC's capability.
    pub async fn serve<S>(self: Arc<Self>, request: Request<Body>, handlers: S) -> Response<Body>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    {
        let mut line = AuditLine::begin(Rpc::at(request.uri().path()), self.observer.clone());
        let peer = request.extensions().get::<Peer>();
        line.address = peer.map(|peer| peer.address);
        line.identity = peer.map(|peer| peer.identity.clone());
        line.trace = (request.headers().get("traceparent"))
            .and_then(|header| TraceParent::parse(header.to_str().ok()?));

        let span = span_of(&line);
        let request_id = line.request_id.parse().expect("hex is a header value");
        let mut response = self.answer(request, handlers, line).instrument(span).await;
        response.headers_mut().insert(REQUEST_ID_HEADER, request_id);
        response
    }

    async fn answer<S>(
        self: Arc<Self>,
        mut request: Request<Body>,
        handlers: S,
        mut line: AuditLine,
    ) -> Response<Body>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    {
        let (rpc, caller, slot) = match self.receive(&request, &line) {
            Ok(received) => received,
            Err(failure) => return conclude(line, failure.into()),
        };
        let call = match self.admit(&request, rpc, caller, &mut line) {
            Ok(call) => Arc::new(call),
            Err(failure) => {
                if rpc.on_one_sandbox
                    && let Some(id) = bodies::peek_sandbox_id(request.into_body()).await
                {
                    line.targets.note_sandbox(&id);
                }
                return conclude(line, failure.into());
            }
        };

        tracing::debug!("call admitted");
        request.extensions_mut().insert(call.clone());
        if rpc.streams_requests {
            request = request.map(|body| Body::new(RequestBody::new(body, call.clone())));
        }
        let mut cut = Box::pin(Gate::cut(call));
        let response = tokio::select! {
            biased;
            failure = &mut cut => return conclude(line, failure.into()),
            Ok(response) = handlers.oneshot(request) => response,
        };
        match Status::from_header_map(response.headers()) {
            Some(status) if rpc.standard => conclude(line, status),
            Some(status) => conclude(line, bodies::unreadable(status, rpc.max_request_bytes())),
            None => response.map(|body| Body::new(ResponseBody::new(body, cut, line, slot))),
        }
    }

    /// Counts the call against its certificate's identity, before any work is done for it.
    fn receive(
        &self,
        request: &Request<Body>,
        line: &AuditLine,
    ) -> Result<(&'static Rpc, Caller, Slot), Failure> {
        let Some(Peer { identity, certificate_expires_at, .. }) =
            request.extensions().get().cloned()
        else {
            let message = "the connection has no client certificate. Connect with one.";
            return Err(Failure::new(ErrorReason::Unauthenticated, message));
        };
        let rpc = line.rpc.ok_or_else(|| no_such_rpc(request.uri().path()))?;
        self.check_open()?;
        let slot = self.fairness.take(&identity, rpc.is_stream())?;
        Ok((rpc, Caller { identity, certificate_expires_at, token: None }, slot))
    }

    fn admit(
        self: Arc<Self>,
        request: &Request<Body>,
        rpc: &'static Rpc,
        mut caller: Caller,
        line: &mut AuditLine,
    ) -> Result<Call, Failure> {
        if let Some(header) = request.headers().get(AUTHORIZATION).filter(|_| !rpc.standard) {
            let token = self.token_key.verify(header.as_bytes())?;
            line.note_token(&token);
            caller.token = Some(token);
        }
        let grant = caller.authorize(rpc, &self.policy.load(), SystemTime::now())?;
        Ok(Call { gate: self, rpc, caller, grant, targets: line.targets.clone() })
    }
}

fn span_of(line: &AuditLine) -> Span {
    tracing::info_span!(
        parent: None,
        "call",
        request_id = line.request_id,
        method = line.method(),
        identity = line.identity.as_ref().map(Identity::as_str),
        trace_id = line.trace.as_ref().map(|trace| &trace.trace_id),
        parent_span_id = line.trace.as_ref().map(|trace| &trace.parent_id),
    )
}

/// Ends a call that has sent nothing yet.
fn conclude(mut line: AuditLine, status: Status) -> Response<Body> {
    line.note_outcome(&status);
    status.into_http()
}

fn no_such_rpc(path: &str) -> Failure {
    let message = format!(
        "this controller (version {}) has no RPC {path}. Check the name, or upgrade the controller.",
        env!("CARGO_PKG_VERSION")
    );
    Failure::new(ErrorReason::Unsupported, message)
}
