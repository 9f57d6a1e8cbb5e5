//! The steps of every call: count it, authorize it, run its handler, and write its audit line.

use std::{convert::Infallible, sync::Arc, time::SystemTime};

use http::{Request, Response, header::AUTHORIZATION};
use sandgate_proto::{Failure, REQUEST_ID_HEADER, v1::ErrorReason};
use tokio::time::timeout;
use tonic::{Status, body::Body};
use tower::{Service, ServiceExt};
use tracing::{Instrument, Span};

use super::{
    audit::AuditLine,
    authorizer::Authorizer,
    bodies::{self, RequestBody, ResponseBody},
    call::Call,
    caller::{Caller, Peer},
    limits::{
        AUDIT_RETRY_DELAY, BUSY_RETRY_DELAY, MAX_REFUSED_REQUEST_BYTES, REFUSED_REQUEST_TIMEOUT,
    },
    protocol::Protocol,
    rpc::Rpc,
    trace::TraceParent,
};
use crate::{audit_backlog, memory};

/// Passes the request to `handlers` only if its caller has the RPC's capability.
pub async fn serve<S>(
    authorizer: Arc<Authorizer>,
    peer: Arc<Peer>,
    request: Request<Body>,
    protocol: impl Protocol,
    handlers: S,
) -> Response<Body>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
{
    let rpc = Rpc::at(request.uri().path());
    let mut line = AuditLine::begin(rpc, peer.clone(), authorizer.observer.clone());
    line.trace = (request.headers().get("traceparent"))
        .and_then(|header| TraceParent::parse(header.to_str().ok()?));

    let span = span_of(&line);
    let request_id = line.request_id.parse().expect("hex is a header value");
    let mut response =
        respond(authorizer, &peer, request, protocol, handlers, line).instrument(span).await;
    response.headers_mut().insert(REQUEST_ID_HEADER, request_id);
    response
}

async fn respond<S>(
    authorizer: Arc<Authorizer>,
    peer: &Peer,
    request: Request<Body>,
    protocol: impl Protocol,
    handlers: S,
    mut line: AuditLine,
) -> Response<Body>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
{
    if let Err(failure) = check_audit_backlog(line.rpc) {
        line.suppress();
        return fail(line, failure);
    }
    let Some(rpc) = line.rpc else { return fail(line, no_such_rpc(request.uri().path())) };
    if let Err(failure) = authorizer.check_not_draining() {
        return fail(line, failure);
    }
    if memory::is_full() && !rpc.class.ends_work() {
        let failure = Failure::new(ErrorReason::Overloaded, memory::FULL_MESSAGE);
        return fail(line, failure.with("limit", "memory").retry_after(BUSY_RETRY_DELAY));
    }

    let header = request.headers().get(AUTHORIZATION).filter(|_| !rpc.standard);
    let token = header.map(|header| authorizer.token_key.verify(header.as_bytes())).transpose();
    token.iter().flatten().for_each(|token| line.note_token(token));
    // Before the limiter, so that a revoked credential cannot starve the one that replaces it.
    if let Err(failure) =
        authorizer.revocations.check_certificate(peer.identity(), peer.certificate())
    {
        return fail(line, failure);
    }
    let token = token.and_then(|token| {
        token.iter().try_for_each(|token| authorizer.revocations.check_token(token)).map(|()| token)
    });
    // A call with an invalid token counts against its certificate before it is refused.
    let valid_token = token.as_ref().ok().and_then(Option::as_ref);
    let permits = authorizer.limiter.try_acquire(peer.identity(), valid_token, rpc.class);
    let permits = match permits.and_then(|call| Ok((call, peer.try_acquire_request_stream(rpc)?))) {
        Ok(permits) => permits,
        Err(failure) => return fail(line, failure),
    };

    let authorized = token.and_then(|token| {
        let caller = Caller::new(peer, token);
        let grant = caller.authorize(rpc, &authorizer.policy.load(), SystemTime::now())?;
        let (targets, revokes_itself) = (line.targets.clone(), false.into());
        Ok(Arc::new(Call { authorizer, rpc, caller, grant, targets, revokes_itself }))
    });
    let call = match authorized {
        Ok(call) => call,
        Err(failure) => {
            let id = protocol.read_sandbox_id(request.into_body(), MAX_REFUSED_REQUEST_BYTES);
            if rpc.on_one_sandbox
                && let Ok(Some(id)) = timeout(REFUSED_REQUEST_TIMEOUT, id).await
                && !id.is_empty()
            {
                line.targets.note_sandbox(&id);
            }
            return fail(line, failure);
        }
    };

    tracing::debug!("call admitted");
    let (mut head, mut body) = request.into_parts();
    head.extensions.insert(call.clone());
    body = memory::counted(body);
    if rpc.streams_requests {
        body = Body::new(RequestBody::new(body, call.clone()));
    }
    let request = match protocol.into_grpc(body) {
        Ok(body) => Request::from_parts(head, body),
        Err(failure) => return fail(line, failure),
    };
    let mut revocation = Box::pin(call.wait_for_revocation());
    let response = tokio::select! {
        biased;
        failure = &mut revocation => return fail(line, failure),
        Ok(response) = handlers.oneshot(request) => response,
    };
    match Status::from_header_map(response.headers()) {
        Some(status) if rpc.standard => fail(line, status),
        Some(status) => fail(line, bodies::unreadable(status, rpc.max_request_bytes())),
        None => response.map(|body| Body::new(ResponseBody::new(body, revocation, line, permits))),
    }
}

/// No call runs without an audit line, so calls are refused while too many lines are unwritten.
fn check_audit_backlog(rpc: Option<&Rpc>) -> Result<(), Failure> {
    let is_full = match rpc {
        Some(rpc) if rpc.class.ends_work() => audit_backlog::is_reserve_full(),
        _ => audit_backlog::is_full(),
    };
    if is_full {
        let failure = Failure::new(ErrorReason::Overloaded, audit_backlog::FULL_MESSAGE);
        return Err(failure.retry_after(AUDIT_RETRY_DELAY));
    }
    Ok(())
}

fn span_of(line: &AuditLine) -> Span {
    tracing::info_span!(
        parent: None,
        "call",
        request_id = line.request_id,
        method = line.method(),
        identity = line.peer.identity().as_str(),
        trace_id = line.trace.as_ref().map(|trace| &trace.trace_id),
        parent_span_id = line.trace.as_ref().map(|trace| &trace.parent_id),
    )
}

/// Ends a call that has sent no response headers yet.
fn fail(mut line: AuditLine, status: impl Into<Status>) -> Response<Body> {
    let status = status.into();
    line.note_outcome(&status);
    status.into_http()
}

fn no_such_rpc(path: &str) -> Failure {
    let message = format!(
        "this controller (version {}) has no RPC {path}. Check the name, which has the form \
         /sandgate.v1.Processes/Run, or upgrade the controller.",
        env!("CARGO_PKG_VERSION")
    );
    Failure::new(ErrorReason::Unsupported, message)
}
