//! What a request's method, path and headers ask for.

use std::time::Duration;

use http::{
    HeaderMap, Method, Request, StatusCode, Version,
    header::{CONTENT_TYPE, ORIGIN},
};
use prost_reflect::MethodDescriptor;
use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::Instant;

use super::{descriptors, limits::MAX_TIMEOUT_MS};
use crate::access::Rpc;

/// How a call's messages are written, in both directions.
#[derive(Clone, Copy, PartialEq)]
pub struct Format {
    /// Otherwise protobuf.
    pub is_json: bool,
    /// Each message is in an envelope. Otherwise a body is one bare message.
    pub is_stream: bool,
}

const CONTENT_TYPES: [(&str, Format); 4] = [
    ("application/json", Format { is_json: true, is_stream: false }),
    ("application/proto", Format { is_json: false, is_stream: false }),
    ("application/connect+json", Format { is_json: true, is_stream: true }),
    ("application/connect+proto", Format { is_json: false, is_stream: true }),
];

impl Format {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let named = media_type(headers)?;
        CONTENT_TYPES.iter().find(|(name, _)| name.eq_ignore_ascii_case(named)).map(|found| found.1)
    }

    pub fn content_type(self) -> &'static str {
        CONTENT_TYPES.iter().find(|(_, format)| *format == self).expect("all four are listed").0
    }
}

/// The content type without parameters, such as `charset`.
fn media_type(headers: &HeaderMap) -> Option<&str> {
    headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').next().map(str::trim)
}

fn has_grpc_content_type(headers: &HeaderMap) -> bool {
    let suffix = media_type(headers).and_then(|named| named.strip_prefix("application/grpc"));
    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('+'))
}

pub fn is_grpc<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_2
        && request.method() == Method::POST
        && has_grpc_content_type(request.headers())
}

#[derive(Clone)]
pub struct Head {
    pub rpc: &'static Rpc,
    pub method: MethodDescriptor,
    pub format: Format,
    pub deadline: Option<Instant>,
}

/// Why a request is not one that can be served.
#[derive(Clone)]
pub struct Refusal {
    pub failure: Failure,
    /// HTTP's own status for the mistake, if it has one.
    pub http_status: Option<StatusCode>,
    /// Set once the client is known to speak the protocol, and so to expect errors in its format.
    pub format: Option<Format>,
}

impl Head {
    pub fn parse<B>(request: &Request<B>) -> Result<Self, Refusal> {
        let (path, headers) = (request.uri().path(), request.headers());
        let unsupported = |http_status, message: &str| Refusal {
            failure: Failure::new(ErrorReason::Unsupported, message),
            http_status: Some(http_status),
            format: None,
        };
        let Some((rpc, method)) = Rpc::at(path).zip(descriptors::method(path)) else {
            return Err(unsupported(StatusCode::NOT_FOUND, "there is no such RPC"));
        };
        // A browser presents an installed client certificate for any page that sends a request.
        if headers.contains_key(ORIGIN) {
            let message = "a request with an Origin header comes from a web page, and a web page \
                           may not call the controller. Call it from a server, without Origin.";
            let failure = Failure::new(ErrorReason::PolicyDenied, message).with("field", "Origin");
            return Err(Refusal { failure, http_status: None, format: None });
        }

        let is_stream = rpc.streams_requests || rpc.streams_responses;
        let remedy = || what_to_send(method.name(), is_stream);
        if request.method() != Method::POST {
            let message = format!("the HTTP method must be POST. {}", remedy());
            return Err(unsupported(StatusCode::METHOD_NOT_ALLOWED, &message));
        }
        if request.version() < Version::HTTP_2
            && (rpc.streams_requests || has_grpc_content_type(headers))
        {
            let what = if rpc.streams_requests { "a stream of requests" } else { "gRPC" };
            let message = format!("{what} needs HTTP/2. Connect with that, as by `curl --http2`.");
            return Err(unsupported(StatusCode::HTTP_VERSION_NOT_SUPPORTED, &message));
        }
        let Some(format) = Format::of(headers).filter(|format| format.is_stream == is_stream)
        else {
            let sent = media_type(headers).unwrap_or("missing");
            let message = format!("the request's Content-Type is {sent}. {}", remedy());
            return Err(unsupported(StatusCode::UNSUPPORTED_MEDIA_TYPE, &message));
        };

        match check_options(headers).and_then(|()| timeout(headers)) {
            Ok(timeout) => {
                let deadline = timeout.map(|timeout| Instant::now() + timeout);
                Ok(Self { rpc, method, format, deadline })
            }
            Err(failure) => Err(Refusal { failure, http_status: None, format: Some(format) }),
        }
    }
}

fn what_to_send(rpc: &str, is_stream: bool) -> String {
    if is_stream {
        format!(
            "{rpc} is a streaming RPC: POST with `Content-Type: application/connect+json`, and \
             put a zero byte and a 4-byte big-endian length before each JSON message."
        )
    } else {
        format!("For {rpc}, POST one JSON object with `Content-Type: application/json`.")
    }
}

fn check_options(headers: &HeaderMap) -> Result<(), Failure> {
    if headers.get("connect-protocol-version").is_some_and(|version| version != "1") {
        return Err(Failure::invalid("Connect-Protocol-Version", "must be 1, or left out"));
    }
    for name in ["Content-Encoding", "Connect-Content-Encoding"] {
        let mut encodings = headers.get_all(name).iter();
        if encodings.any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity")) {
            let message =
                format!("the only {name} is `identity`. Send the request without compression.");
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
    }
    Ok(())
}

fn timeout(headers: &HeaderMap) -> Result<Option<Duration>, Failure> {
    const NAME: &str = "Connect-Timeout-Ms";
    let Some(header) = headers.get(NAME) else { return Ok(None) };
    match header.to_str().ok().and_then(|digits| digits.parse().ok()) {
        Some(millis @ 1..=MAX_TIMEOUT_MS) => Ok(Some(Duration::from_millis(millis))),
        _ => Err(Failure::invalid(
            NAME,
            format!("must be a whole number of milliseconds, from 1 to {MAX_TIMEOUT_MS}"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(name: &str, value: &str) -> Result<Head, Refusal> {
        let request = Request::post("/sandgate.v1.Access/WhoAmI");
        let mut request = request.header(CONTENT_TYPE, "application/json").body(()).unwrap();
        let name = http::HeaderName::try_from(name).unwrap();
        request.headers_mut().insert(name, value.parse().unwrap());
        Head::parse(&request)
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_timeout_is_taken_exactly_if_it_is_a_number_in_range(
            text in "[0-9]{0,11}|[-. 0-9a-z]{0,4}",
        ) {
            let is_valid = text.parse::<u64>().is_ok_and(|ms| (1..=MAX_TIMEOUT_MS).contains(&ms));
            let deadline = parse("connect-timeout-ms", &text).map(|head| head.deadline.is_some());
            let expected = if is_valid { Ok(true) } else { Err(ErrorReason::InvalidArgument) };
            prop_assert_eq!(deadline.map_err(|refusal| refusal.failure.reason), expected);
        }

        #[test]
        fn prop_only_the_media_type_decides_the_format(
            kind in "[aA]pplication/(json|JSON|proto|connect\\+json|grpc|jso|jsonl)|[a-z/]{0,8}",
            parameters in "( ?;[ -~]{0,12})?",
        ) {
            let expected = match kind.to_ascii_lowercase().as_str() {
                "application/json" => Ok(true),
                "application/proto" => Ok(false),
                _ => Err(ErrorReason::Unsupported),
            };
            let head = parse("content-type", &[kind, parameters].concat());
            let is_json = head.map(|head| head.format.is_json);
            prop_assert_eq!(is_json.map_err(|refusal| refusal.failure.reason), expected);
        }
    }
}
