//! A gRPC status as a Connect error.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use http_body_util::Full;
use prost::Message;
use prost_reflect::DynamicMessage;
use prost_types::Any;
use sandgate_proto::Failure;
use serde_json::{Value, json};
use tonic::{Code, Status, body::Body};

use super::{descriptors, envelope, head::Format};

/// The answer on a connection that may make no call. None if the request is not in Connect.
pub fn refuse_connection(failure: Failure, request: &HeaderMap) -> Option<Response<Body>> {
    Format::of(request).map(|format| response(&failure.into(), Some(format)))
}

/// The whole response of a call that failed before its first message.
pub fn response(status: &Status, format: Option<Format>) -> Response<Body> {
    let response = Response::builder();
    let (response, body) = match format {
        Some(format) if format.is_stream => {
            (response.header(CONTENT_TYPE, format.content_type()), end_of_stream(status))
        }
        _ => {
            let http_status = StatusCode::from_u16(names(status.code()).1).expect("it is in range");
            let mut response =
                response.status(http_status).header(CONTENT_TYPE, "application/json");
            if let Some(delay) = Failure::from_status(status).and_then(|found| found.retry_after) {
                response = response.header(RETRY_AFTER, delay.as_secs_f64().ceil() as u64);
            }
            // HTTP demands this header, and some libraries hide the body of a 401 that lacks it.
            if http_status == StatusCode::UNAUTHORIZED {
                response = response.header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            (response, format!("{}\n", to_json(status)).into())
        }
    };
    response.body(Body::new(Full::new(body))).expect("the headers are valid")
}

/// The last envelope of a stream, after a success too.
pub fn end_of_stream(status: &Status) -> Bytes {
    let end = match status.code() {
        Code::Ok => json!({}),
        _ => json!({ "error": to_json(status) }),
    };
    envelope::wrap(envelope::END_OF_STREAM, end.to_string().as_bytes())
}

fn to_json(status: &Status) -> Value {
    let mut error = json!({ "code": names(status.code()).0, "message": status.message() });
    let details = tonic_types::Status::decode(status.details()).unwrap_or_default().details;
    if !details.is_empty() {
        error["details"] = details.iter().map(detail_to_json).collect();
    }
    error
}

/// `debug` repeats `value` as JSON, for a client that has no protobuf library.
fn detail_to_json(detail: &Any) -> Value {
    let name = detail.type_url.rsplit('/').next().unwrap_or_default();
    let debug = descriptors::message(name)
        .and_then(|descriptor| DynamicMessage::decode(descriptor, &detail.value[..]).ok())
        .and_then(|message| serde_json::to_value(message).ok());
    json!({ "type": name, "value": BASE64_STANDARD_NO_PAD.encode(&detail.value), "debug": debug })
}

/// The protocol's name for a code, and its HTTP status.
fn names(code: Code) -> (&'static str, u16) {
    match code {
        Code::Cancelled => ("canceled", 499),
        Code::Ok | Code::Unknown => ("unknown", 500),
        Code::InvalidArgument => ("invalid_argument", 400),
        Code::DeadlineExceeded => ("deadline_exceeded", 504),
        Code::NotFound => ("not_found", 404),
        Code::AlreadyExists => ("already_exists", 409),
        Code::PermissionDenied => ("permission_denied", 403),
        Code::ResourceExhausted => ("resource_exhausted", 429),
        Code::FailedPrecondition => ("failed_precondition", 400),
        Code::Aborted => ("aborted", 409),
        Code::OutOfRange => ("out_of_range", 400),
        Code::Unimplemented => ("unimplemented", 501),
        Code::Internal => ("internal", 500),
        Code::Unavailable => ("unavailable", 503),
        Code::DataLoss => ("data_loss", 500),
        Code::Unauthenticated => ("unauthenticated", 401),
    }
}
