//! The names by which a controller is reached.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use rustls::pki_types::DnsName;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Host {
    Ip(IpAddr),
    Name(String),
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(ip) = bare.parse() {
            return Ok(Self::Ip(ip));
        }
        match DnsName::try_from(text.strip_prefix("*.").unwrap_or(text)) {
            Ok(_) => Ok(Self::Name(text.trim_end_matches('.').to_ascii_lowercase())),
            Err(_) => Err(format!(
                "{text:?} is not a host; give a DNS name or an IP address, with no scheme or port"
            )),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(formatter),
            Self::Name(name) => name.fmt(formatter),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Address {
    pub host: Host,
    pub port: u16,
}

impl Address {
    /// The address at which a client on this machine reaches a socket that is bound to `bound`.
    pub fn local_endpoint(bound: SocketAddr) -> Self {
        let ip = match bound.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        Self { host: Host::Ip(ip), port: bound.port() }
    }
}

impl Default for Address {
    fn default() -> Self {
        Self { host: Host::Ip(Ipv4Addr::LOCALHOST.into()), port: 7464 }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, port) = text.strip_prefix("https://").unwrap_or(text).rsplit_once(':')?;
            // Without brackets, the last group of an IPv6 address would be read as the port.
            if host.contains('*') || host.contains(':') && !host.starts_with('[') {
                return None;
            }
            Some(Self { host: host.parse().ok()?, port: port.parse().ok()? })
        };
        parse().ok_or_else(|| {
            format!(
                "{text:?} is not HOST:PORT, as in 127.0.0.1:7464, [::1]:7464 or gate.example:7464"
            )
        })
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(ip) => SocketAddr::new(*ip, self.port).fmt(formatter),
            Host::Name(name) => write!(formatter, "{name}:{}", self.port),
        }
    }
}
