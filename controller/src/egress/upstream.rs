//! The operator's own proxy, through which the controller reaches the hosts.

use std::{env, io, net::IpAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::limits::MAX_UPSTREAM_HEAD_BYTES;

pub const PROXY_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];
pub const NO_PROXY_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];

pub fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.trim().is_empty())
}

pub struct Upstream {
    /// `host:port`.
    address: String,
    /// A whole header line, or empty.
    authorization: String,
}

impl Upstream {
    /// The error never quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        const FORM: &str = "write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT";
        let uri: Uri = url.trim().parse().map_err(|_| FORM)?;
        let authority = uri.authority().ok_or(FORM)?;
        if uri.scheme_str().is_some_and(|scheme| scheme != "http") {
            return Err("only an http:// proxy is supported");
        }
        let (credentials, address) = match authority.as_str().rsplit_once('@') {
            Some((credentials, address)) => (Some(credentials), address),
            None => (None, authority.as_str()),
        };
        let has_bad_port = authority.port().is_none() && address != authority.host();
        if authority.host().is_empty() || has_bad_port || !matches!(uri.path(), "" | "/") {
            return Err(FORM);
        }
        let authorization = credentials.map(|credentials| {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            let pair: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
            format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair))
        });
        Ok(Self {
            address: format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80)),
            authorization: authorization.unwrap_or_default(),
        })
    }

    /// `target` is a `host:port` that has been checked, and so cannot break out of its line.
    pub async fn tunnel(&self, target: String) -> io::Result<TcpStream> {
        self.try_tunnel(&target)
            .await
            .map_err(|error| io::Error::new(error.kind(), format!("upstream proxy: {error}")))
    }

    async fn try_tunnel(&self, target: &str) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect(&self.address).await?;
        let request =
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", self.authorization);
        stream.write_all(request.as_bytes()).await?;
        // Byte by byte, since what follows the head is the host's.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_UPSTREAM_HEAD_BYTES {
                return Err(io::Error::other("its answer is too long"));
            }
            head.push(stream.read_u8().await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&head).map_err(io::Error::other)?;
        match response.code.unwrap_or_default() {
            200..300 => Ok(stream),
            code => Err(io::Error::other(format!("it answered CONNECT with status {code}"))),
        }
    }
}

/// Whether an entry of `no_proxy` covers the host, by curl's rules.
pub fn is_exempt(entry: &str, host: &str) -> bool {
    let entry = entry.trim().trim_matches(['[', ']']);
    if entry == "*" {
        return true;
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        return entry.parse() == Ok(address)
            || entry.parse::<IpNet>().is_ok_and(|range| range.contains(&address));
    }
    let domain = entry.trim_start_matches('*').trim_matches('.').to_ascii_lowercase();
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    host.strip_suffix(&domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_url_gives_address_and_credentials() {
        for (url, address) in [
            ("http://proxy.test:3128/", "proxy.test:3128"),
            (" proxy.test:3128\n", "proxy.test:3128"),
            ("HTTP://[::1]", "[::1]:80"),
        ] {
            let upstream = Upstream::parse(url).unwrap();
            assert_eq!((upstream.address.as_str(), upstream.authorization.as_str()), (address, ""));
        }
        let upstream = Upstream::parse("http://me:p%40ss@proxy.test:1").unwrap();
        assert_eq!(upstream.authorization, "Proxy-Authorization: Basic bWU6cEBzcw==\r\n");
    }

    #[test]
    fn what_is_no_http_proxy_is_refused() {
        for url in
            ["socks5://a:1", "https://a", "http://a:x", "http://a:70000", "http://a/b", "a b"]
        {
            assert!(Upstream::parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn no_proxy_covers_domains_and_ranges() {
        for (entry, covered, other) in [
            ("corp.test", "Git.Corp.Test.", "notcorp.test"),
            (" .corp.test", "corp.test", "corp.test.evil.test"),
            ("10.0.0.0/8", "10.1.1.1", "11.1.1.1"),
            ("[::1]", "0::1", "::2"),
        ] {
            assert!(is_exempt(entry, covered) && !is_exempt(entry, other), "{entry}");
        }
        assert!(is_exempt("*", "a.test") && !is_exempt("", "a.test."));
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_no_url_breaks_out_of_its_header_or_its_address(
            url in r"(http://)?((a|:|@|%0d%0a|%|\r\n){0,5}@)?(a|\[::1\]|[a.:/\[\]é]{0,5})(:[0-9]{0,6})?/?",
        ) {
            if let Ok(Upstream { address, authorization }) = Upstream::parse(&url) {
                let (host, port) = address.rsplit_once(':').unwrap();
                prop_assert!(!host.is_empty() && !host.contains(['@', '/']));
                prop_assert!(port.parse::<u16>().is_ok());
                let line = authorization.strip_suffix("\r\n").unwrap_or(&authorization);
                prop_assert!(!line.contains(char::is_control));
            }
        }
    }
}
