//! What a client asks of the proxy, and how it is refused.

use http::Uri;

use crate::limits::{MAX_PROXY_HEAD_BYTES, MAX_PROXY_HEADERS};

/// Clients bound the length of a status line.
const MAX_REASON_CHARS: usize = 512;

#[derive(Debug)]
pub struct ProxyRequest {
    pub host: String,
    pub port: u16,
    /// It is a CONNECT.
    pub is_tunnel: bool,
    /// What the host is sent first.
    pub first_bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct Refusal {
    status: u16,
    text: String,
}

impl ProxyRequest {
    /// None until the whole head has been received.
    pub fn parse(received: &[u8]) -> Result<Option<Self>, Refusal> {
        let too_large = || Refusal::new(431, "the request's headers are too many or too long");
        let mut headers = [httparse::EMPTY_HEADER; MAX_PROXY_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let head_bytes = match head.parse(&received[..received.len().min(MAX_PROXY_HEAD_BYTES)]) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(_) if received.len() < MAX_PROXY_HEAD_BYTES => return Ok(None),
            Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
            Err(_) => return Err(Refusal::new(400, "this proxy speaks plain HTTP/1.1")),
        };
        let is_tunnel = head.method == Some("CONNECT");
        let target = Target::parse(head.path.unwrap_or_default(), is_tunnel).ok_or_else(|| {
            Refusal::new(400, "this is a proxy: ask for http://HOST/PATH, or CONNECT HOST:PORT")
        })?;
        let mut first_bytes = if is_tunnel { Vec::new() } else { head_for_host(&head, &target) };
        first_bytes.extend_from_slice(&received[head_bytes..]);
        Ok(Some(Self { host: target.host, port: target.port, is_tunnel, first_bytes }))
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

impl Refusal {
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
