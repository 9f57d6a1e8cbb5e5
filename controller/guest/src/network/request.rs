//! What a client asks of the proxy, and how it is refused.

use http::Uri;
use sandgate_proto::secret;

use crate::limits::{MAX_PROXY_HEAD_BYTES, MAX_PROXY_HEADERS};

/// Clients bound the length of a status line.
const MAX_REASON_CHARS: usize = 512;

#[derive(Debug)]
pub struct ProxyRequest {
    pub host: String,
    pub port: u16,
    /// It is a CONNECT.
    pub is_tunnel: bool,
    /// It is a plain request, with a secret's placeholder in its path or a header.
    pub has_placeholder: bool,
    /// What the host is sent first.
    pub first_bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct ProxyError {
    status: u16,
    text: String,
}

impl ProxyRequest {
    /// None until the whole head has been received.
    pub fn parse(received: &[u8]) -> Result<Option<Self>, ProxyError> {
        let too_large = || ProxyError::new(431, "the request's headers are too many or too long");
        let mut headers = [httparse::EMPTY_HEADER; MAX_PROXY_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let head_bytes = match head.parse(&received[..received.len().min(MAX_PROXY_HEAD_BYTES)]) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(_) if received.len() < MAX_PROXY_HEAD_BYTES => return Ok(None),
            Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
            Err(_) => return Err(ProxyError::new(400, "this proxy speaks plain HTTP/1.1")),
        };
        let is_tunnel = head.method == Some("CONNECT");
        let target = Target::parse(head.path.unwrap_or_default(), is_tunnel).ok_or_else(|| {
            ProxyError::new(400, "this is a proxy: ask for http://HOST/PATH, or CONNECT HOST:PORT")
        })?;
        let mut first_bytes = if is_tunnel { Vec::new() } else { head_for_host(&head, &target) };
        first_bytes.extend_from_slice(&received[head_bytes..]);
        let mut texts =
            head.headers.iter().map(|header| header.value).chain([target.path.as_bytes()]);
        let has_placeholder = !is_tunnel && texts.any(secret::has_placeholder);
        let Target { host, port, .. } = target;
        Ok(Some(Self { host, port, is_tunnel, has_placeholder, first_bytes }))
    }
}

struct Target<'a> {
    host: String,
    port: u16,
    /// Host and port as the client wrote them.
    authority: &'a str,
    path: &'a str,
}

impl<'a> Target<'a> {
    /// The path is taken as written: clients send characters that `Uri` would refuse.
    fn parse(text: &'a str, is_tunnel: bool) -> Option<Self> {
        let (authority, path) = if is_tunnel {
            (text, "")
        } else {
            let (_, rest) =
                text.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http"))?;
            rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()))
        };
        let authority = authority.rsplit('@').next()?;
        let uri = Uri::builder().authority(authority).build().ok()?;
        let host = uri.host()?;
        let port = match authority.strip_prefix(host)? {
            "" if !is_tunnel => 80,
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        (!host.is_empty() && port != 0).then_some(Self { host, port, authority, path })
    }
}

/// The connection then belongs to one host, so it is closed after this request: the
/// client's next may be for another.
fn head_for_host(head: &httparse::Request<'_, '_>, target: &Target<'_>) -> Vec<u8> {
    const NOT_PASSED_ON: [&str; 5] =
        ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];
    let is_upgrade = head.headers.iter().any(|header| header.name.eq_ignore_ascii_case("upgrade"));
    let mut bytes = format!(
        "{} {}{} HTTP/1.{}\r\nHost: {}\r\nConnection: {}\r\n",
        head.method.unwrap_or_default(),
        if target.path.starts_with('/') { "" } else { "/" },
        target.path,
        head.version.unwrap_or(1),
        target.authority,
        if is_upgrade { "close, Upgrade" } else { "close" },
    )
    .into_bytes();
    for header in head.headers.iter() {
        if !NOT_PASSED_ON.iter().any(|name| header.name.eq_ignore_ascii_case(name)) {
            bytes.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    bytes.extend(b"\r\n");
    bytes
}

impl ProxyError {
    pub fn new(status: u16, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    /// The text is the reason phrase too: of a refused CONNECT, clients show no more.
    pub fn response(&self) -> String {
        let printable = |char: char| if char.is_ascii_graphic() { char } else { ' ' };
        let reason: String = self.text.chars().take(MAX_REASON_CHARS).map(printable).collect();
        format!(
            "HTTP/1.1 {} {reason}\r\nContent-Type: text/plain; charset=utf-8\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n{}\n",
            self.status,
            self.text.len() + 1,
            self.text,
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::seeded::seeded;

    fn parse(text: &str) -> Result<(String, u16, String), u16> {
        let request = ProxyRequest::parse(text.as_bytes()).map_err(|refusal| refusal.status)?;
        let ProxyRequest { host, port, first_bytes, .. } = request.unwrap();
        Ok((host, port, String::from_utf8(first_bytes).unwrap()))
    }

    #[test]
    fn a_tunnel_passes_on_only_what_follows_its_head() {
        let parsed = parse("CONNECT [2001:db8::1]:443 HTTP/1.1\r\nHost: x\r\n\r\nhello");
        assert_eq!(parsed, Ok(("2001:db8::1".into(), 443, "hello".into())));
    }

    #[test]
    fn a_plain_request_is_rewritten_for_the_host_that_was_checked() {
        let parsed = parse(
            "POST http://me:pw@a.test?q={x} HTTP/1.1\r\nhost: b.test\r\nConnection: keep-alive\r\n\
             Proxy-Authorization: secret\r\nContent-Length: 2\r\n\r\nhi",
        );
        let sent = "POST /?q={x} HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\
                    Content-Length: 2\r\n\r\nhi";
        assert_eq!(parsed, Ok(("a.test".into(), 80, sent.into())));
    }

    #[test]
    fn a_target_without_a_clear_host_and_port_is_refused() {
        for line in [
            "GET /path",
            "GET https://a.test/",
            "GET http:///path",
            "GET http://a.test:99999/",
            "CONNECT a.test",
            "CONNECT a.test:0",
            "CONNECT a.test:443/path",
        ] {
            assert_eq!(parse(&format!("{line} HTTP/1.1\r\n\r\n")), Err(400), "{line}");
        }
    }

    #[test]
    fn an_endless_head_is_refused() {
        let start = "GET http://a.test/ HTTP/1.1\r\n";
        assert_eq!(parse(&format!("{start}A: {}", "x".repeat(MAX_PROXY_HEAD_BYTES))), Err(431));
        assert_eq!(parse(&format!("{start}{}", "A: b\r\n".repeat(200))), Err(431));
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn prop_a_head_is_awaited_until_it_is_whole(
            host in "[a-z0-9.-]{1,20}",
            port in 1_u16..,
            path in "/[!-~]{0,20}",
            cut in any::<prop::sample::Index>(),
        ) {
            let head = format!("GET http://{host}:{port}{path} HTTP/1.1\r\nA: b\r\n\r\n");
            let start = &head.as_bytes()[..cut.index(head.len())];
            prop_assert!(matches!(ProxyRequest::parse(start), Ok(None)));
            let (found_host, found_port, sent) = parse(&head).unwrap();
            prop_assert_eq!((found_host, found_port), (host, port));
            prop_assert_eq!(sent.split(' ').nth(1), Some(&*path));
        }

        #[test]
        fn prop_any_target_is_refused_or_names_a_host(
            start in "CONNECT |GET http://",
            target in vec(prop_oneof![any::<u8>(), prop::sample::select(&b"a1:@[]/"[..])], 0..12),
        ) {
            let head = [start.as_bytes(), &target, b" HTTP/1.1\r\n\r\n"].concat();
            if let Ok(Some(ProxyRequest { host, port, .. })) = ProxyRequest::parse(&head) {
                prop_assert!(port > 0 && !host.is_empty());
                prop_assert!(host.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/'));
            }
        }

        #[test]
        fn prop_a_refusals_text_stays_text(text in "(?s).{0,40}|x\r\nSet-Cookie: a") {
            let response = ProxyError::new(403, &text).response();
            let mut headers = [httparse::EMPTY_HEADER; 3];
            let mut head = httparse::Response::new(&mut headers);
            let length = head.parse(response.as_bytes()).unwrap().unwrap();
            prop_assert_eq!(head.code, Some(403));
            prop_assert_eq!(&response[length..], text + "\n");
        }
    }
}
