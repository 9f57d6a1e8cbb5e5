//! The operator's own proxy, through which the controller reaches the hosts.

use std::io;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    Request, Uri,
    header::{HOST, PROXY_AUTHORIZATION},
};
use http_body_util::Empty;
use hyper::{client::conn::http1, upgrade};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{dial::HostStream, limits::MAX_PROXY_HEAD_BYTES};

pub struct UpstreamProxy {
    /// `host:port`.
    address: String,
    /// The value of the Proxy-Authorization header.
    authorization: Option<String>,
}

impl UpstreamProxy {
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
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        });
        Ok(Self {
            address: format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80)),
            authorization,
        })
    }

    /// Opens a tunnel to `target`, which is `host:port`.
    pub async fn connect(&self, target: String) -> io::Result<HostStream> {
        let tunnel = self.send_connect(&target).await;
        tunnel.map_err(|error| io::Error::other(format!("upstream proxy: {error}")))
    }

    /// Not hyper-util's `Tunnel`, which hides the status of a refusal, and discards the bytes that
    /// arrive together with the proxy's response, such as an SSH server's greeting.
    async fn send_connect(&self, target: &str) -> Result<HostStream, BoxError> {
        let socket = TokioIo::new(TcpStream::connect(&self.address).await?);
        let (mut sender, connection) = http1::Builder::new()
            .title_case_headers(true)
            .max_buf_size(MAX_PROXY_HEAD_BYTES)
            .handshake(socket)
            .await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));

        let mut request = Request::connect(target).header(HOST, target);
        if let Some(authorization) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        if !response.status().is_success() {
            let status = response.status().as_u16();
            return Err(format!("it answered CONNECT with status {status}").into());
        }
        let tunnel = upgrade::on(response).await?.downcast::<TokioIo<TcpStream>>();
        let tunnel = tunnel.expect("the connection was made on this type");
        Ok(HostStream { socket: tunnel.io.into_inner(), already_read: tunnel.read_buf })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::{
        io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;

    #[test]
    fn a_url_gives_address_and_credentials() {
        for (url, address) in [
            ("http://proxy.test:3128/", "proxy.test:3128"),
            (" proxy.test:3128\n", "proxy.test:3128"),
            ("HTTP://[::1]", "[::1]:80"),
        ] {
            let upstream = UpstreamProxy::parse(url).unwrap();
            assert_eq!((upstream.address.as_str(), upstream.authorization), (address, None));
        }
        let upstream = UpstreamProxy::parse("http://me:p%40ss@proxy.test:1").unwrap();
        assert_eq!(upstream.authorization.unwrap(), "Basic bWU6cEBzcw==");
    }

    #[test]
    fn a_url_that_is_not_an_http_proxy_is_refused() {
        for url in
            ["socks5://a:1", "https://a", "http://a:x", "http://a:70000", "http://a/b", "a b"]
        {
            assert!(UpstreamProxy::parse(url).is_err(), "{url}");
        }
    }

    #[tokio::test]
    async fn bytes_that_arrive_with_the_proxys_response_are_kept() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = UpstreamProxy::parse(&listener.local_addr().unwrap().to_string()).unwrap();
        let serve = async {
            let mut client = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(client.read_line(&mut head).await.unwrap(), 0);
            }
            client.write_all(b"HTTP/1.0 200 OK\r\n\r\nSSH-2.0").await.unwrap();
            head
        };
        let (head, tunnel) = tokio::join!(serve, proxy.connect("[::1]:22".to_owned()));
        assert_eq!(head, "CONNECT [::1]:22 HTTP/1.1\r\nHost: [::1]:22\r\n\r\n");

        let HostStream { mut socket, already_read } = tunnel.unwrap();
        let mut received = already_read.to_vec();
        socket.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, b"SSH-2.0");
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_no_url_breaks_out_of_its_header_or_its_address(
            url in r"(http://)?((a|:|@|%0d%0a|%|\r\n){0,5}@)?(a|\[::1\]|[a.:/\[\]é]{0,5})(:[0-9]{0,6})?/?",
        ) {
            if let Ok(UpstreamProxy { address, authorization }) = UpstreamProxy::parse(&url) {
                let (host, port) = address.rsplit_once(':').unwrap();
                prop_assert!(!host.is_empty() && !host.contains(['@', '/']));
                prop_assert!(port.parse::<u16>().is_ok());
                prop_assert!(!authorization.unwrap_or_default().contains(char::is_control));
            }
        }
    }
}
