//! Keeps a workload from steering a request, and the secret in it, past the tunnel's host.

use std::net::Ipv6Addr;

use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING},
};
use http_body::Body;

use super::limits::MAX_HOST_BYTES;

/// The host and port that the tunnel was opened to.
pub struct Target {
    /// In lower case, with no final dot and no brackets.
    pub host: String,
    pub port: u16,
    /// `host:port`.
    pub text: String,
}

impl Target {
    pub fn new(host: &str, port: u16) -> Self {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        Self { text: format_target(&host, port.into()), host, port }
    }

    /// As the Host header gives it.
    fn authority(&self) -> &str {
        self.text.strip_suffix(":443").unwrap_or(&self.text)
    }

    fn is_named_by(&self, header: &HeaderValue) -> bool {
        let written = header.to_str().unwrap_or_default().to_ascii_lowercase().replace(".:", ":");
        written == self.text || written.strip_suffix('.').unwrap_or(&written) == self.authority()
    }
}

/// `host:port`, in printable ASCII and of bounded length whatever the guest sent.
pub fn format_target(host: &str, port: u32) -> String {
    if host.parse::<Ipv6Addr>().is_ok() {
        return format!("[{host}]:{port}");
    }
    let host: String = host.escape_default().take(MAX_HOST_BYTES).collect();
    format!("{host}:{port}")
}

/// Leaves the request with one Host and one statement of its body's length, so that the host reads
/// it as the controller did. The error says why the request is refused.
pub fn normalize(request: &mut Request<impl Body>, target: &Target) -> Result<(), String> {
    let hosts: Vec<_> = request.headers().get_all(HOST).iter().collect();
    if !matches!(hosts[..], [host] if target.is_named_by(host)) {
        return Err(format!("its Host header must be {}, the tunnel's host", target.authority()));
    }
    if request.uri().authority().is_some() || request.method() == Method::CONNECT {
        return Err("inside a tunnel, a request must name only a path".to_owned());
    }
    let length = request.body().size_hint().exact();
    let headers = request.headers_mut();
    let is_chunked = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    if !headers.get_all(TRANSFER_ENCODING).iter().all(is_chunked) {
        return Err("its Transfer-Encoding may only be `chunked`".to_owned());
    }
    headers.insert(HOST, target.authority().try_into().expect("an allowed host is plain text"));
    // hyper answers this itself.
    headers.remove(EXPECT);
    match length {
        None => {
            headers.remove(CONTENT_LENGTH);
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        Some(length) if headers.contains_key(CONTENT_LENGTH) => {
            headers.insert(CONTENT_LENGTH, length.into());
        }
        Some(_) => {}
    }
    Ok(())
}

/// Whether the host may have left a request's body unread. It would take that body for the start
/// of another request, whose own body could then swallow the next request's secret.
pub fn may_be_unread(method: &Method, status: StatusCode) -> bool {
    !(status.is_success() && [Method::POST, Method::PUT, Method::PATCH].contains(method))
}

#[cfg(test)]
mod tests {
    use http_body_util::Empty;
    use proptest::prelude::*;

    use super::*;

    fn sent_host(target: &Target, uri: &str, hosts: &[&str]) -> Option<String> {
        let request =
            hosts.iter().fold(Request::get(uri), |request, host| request.header(HOST, *host));
        let mut request = request.body(Empty::<bytes::Bytes>::new()).ok()?;
        normalize(&mut request, target).ok()?;
        Some(request.headers()[HOST].to_str().unwrap().to_owned())
    }

    #[test]
    fn a_host_is_shown_as_one_short_line() {
        assert_eq!(format_target("a\r\n\x1b", 80), "a\\r\\n\\u{1b}:80");
        assert_eq!(format_target("::1", 80), "[::1]:80");
        assert_eq!(format_target(&"a".repeat(9999), 1).len(), MAX_HOST_BYTES + 2);
    }

    #[test]
    fn only_the_tunnels_host_and_port_pass() {
        let (usual, other_port) = (Target::new("API.test.", 443), Target::new("::1", 8443));
        for host in ["api.test", "Api.Test:443", "api.test.", "api.test.:443"] {
            assert_eq!(sent_host(&usual, "/", &[host]).as_deref(), Some("api.test"), "{host}");
        }
        assert_eq!(sent_host(&other_port, "/", &["[::1]:8443"]).as_deref(), Some("[::1]:8443"));
        assert_eq!(sent_host(&other_port, "/", &["[::1]"]), None);
        for hosts in [&[][..], &["api.test", "b.test"], &["api.test:80"], &["b.test@api.test"]] {
            assert_eq!(sent_host(&usual, "/", hosts), None, "{hosts:?}");
        }
        assert_eq!(sent_host(&usual, "https://b.test/", &["api.test"]), None);
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_the_host_sees_only_its_own_name(host in "(a\\.test|A|b|\\.|:|443|@| ){1,4}") {
            let sent = sent_host(&Target::new("a.test", 443), "/", &[&host]);
            prop_assert!(sent.is_none_or(|sent| sent == "a.test" && host.starts_with("a.test")));
        }
    }
}
