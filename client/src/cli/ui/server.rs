//! The console's HTTP: the page's files by GET, and its calls by POST.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Semaphore, time::sleep};

use super::{
    api::{self, Answer, Api},
    assets,
    guard::{Guard, Refusal},
};

const MAX_CONNECTIONS: usize = 256;
const MAX_BODY_BYTES: usize = 4096;
/// The wait for a request's head, which includes idle time.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// After a failed accept, as when no descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The policy allows only the page's own files. With no trusted types, the browser also refuses
/// every way of turning text into markup or code, such as `innerHTML`.
const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

const NOT_FOUND: Refusal = (StatusCode::NOT_FOUND, "the console has no such address");

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub async fn serve(listener: TcpListener, guard: Arc<Guard>, api: Arc<Api>) -> Infallible {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = connections.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let (guard, api) = (guard.clone(), api.clone());
        let service = service_fn(move |request| respond(guard.clone(), api.clone(), request));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (connection.await, permit).0 });
    }
}

async fn respond(
    guard: Arc<Guard>,
    api: Arc<Api>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let mut response = route(&guard, &api, request).await.unwrap_or_else(|(status, message)| {
        json_response(status, &json!({ "error": { "reason": null, "message": message } }))
    });
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

async fn route(
    guard: &Guard,
    api: &Api,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let (head, body) = request.into_parts();
    guard.check_address(&head.headers)?;
    if head.method == Method::GET {
        let (content_type, text) = assets::find(head.uri.path()).ok_or(NOT_FOUND)?;
        return Ok(response(StatusCode::OK, content_type, Full::from(text).boxed_unsync()));
    }
    if head.method != Method::POST || head.uri.path() != "/api" {
        return Err(NOT_FOUND);
    }
    guard.check_call(&head.headers)?;
    let body = (Limited::new(body, MAX_BODY_BYTES).collect().await)
        .map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, "a call has at most 4 KiB"))?;
    let call = serde_json::from_slice(&body.to_bytes())
        .map_err(|_| (StatusCode::BAD_REQUEST, "the console has no such call"))?;
    Ok(match api.answer(call).await {
        Ok(Answer::One(value)) => json_response(StatusCode::OK, &value),
        Ok(Answer::Stream(values)) => {
            let lines = values.map(|value| Ok(Frame::data(Bytes::from(format!("{value}\n")))));
            let body = BodyExt::boxed_unsync(StreamBody::new(lines));
            response(StatusCode::OK, "application/x-ndjson", body)
        }
        Err(error) => json_response(StatusCode::BAD_GATEWAY, &api::error_json(&error)),
    })
}

fn json_response(status: StatusCode, value: &Value) -> Response<Body> {
    response(status, "application/json", Full::from(value.to_string()).boxed_unsync())
}

fn response(status: StatusCode, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
