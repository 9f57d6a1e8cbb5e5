//! What commands are told about the proxy.

use std::{collections::BTreeMap, net::SocketAddr};

use rustix::system::uname;
use sandgate_proto::guest::LoopbackHost;

use super::trust_bundle;

/// How programs name the sandbox's own servers.
const LOCAL_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

#[derive(Default)]
pub struct Settings {
    /// None until the proxy listens.
    pub address: Option<SocketAddr>,
    pub placeholders: BTreeMap<String, String>,
    pub trust_bundle: Option<&'static str>,
    pub loopback_hosts: Vec<LoopbackHost>,
    pub member_hosts: Vec<String>,
    pub direct_hosts: Vec<String>,
}

impl Settings {
    pub fn variables(&self) -> BTreeMap<String, String> {
        let Some(address) = self.address else { return BTreeMap::new() };
        let url = format!("http://{address}");
        let own_name = uname().nodename().to_string_lossy().into_owned();
        let direct = LOCAL_HOSTS.into_iter().filter(|local| !self.needs_proxy(local));
        let direct = direct.chain(self.direct_hosts.iter().map(String::as_str));
        let direct = direct.chain([own_name.as_str()]).collect::<Vec<_>>().join(",");

        let mut variables = self.placeholders.clone();
        for (name, value) in [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &direct)] {
            variables.insert(name.to_owned(), value.clone());
            variables.insert(name.to_uppercase(), value.clone());
        }
        if let Some(path) = self.trust_bundle {
            variables.extend(trust_bundle::VARIABLES.map(|name| (name.into(), path.into())));
        }
        variables
    }

    /// Whether the request reached the proxy only because `no_proxy` had to leave out its host.
    pub fn is_own_server(&self, host: &str, port: u16) -> bool {
        let host = host.to_ascii_lowercase();
        let is_allowed =
            |allowed: &LoopbackHost| allowed.host == host && allowed.port == u32::from(port);
        let is_local = LOCAL_HOSTS.contains(&host.as_str()) && self.needs_proxy(&host);
        (is_local || self.member_hosts.contains(&host))
            && !self.loopback_hosts.iter().any(is_allowed)
    }

    /// Whether `local` in `no_proxy` would hide an allowed host. Programs disagree on entries that
    /// have a port, and an entry covers the names below it.
    fn needs_proxy(&self, local: &str) -> bool {
        self.loopback_hosts.iter().any(|allowed| {
            allowed
                .host
                .strip_suffix(local)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(host: &str) -> Settings {
        Settings {
            address: "127.0.0.1:1".parse().ok(),
            loopback_hosts: vec![LoopbackHost { host: host.into(), port: 8000 }],
            ..Default::default()
        }
    }

    #[test]
    fn no_proxy_hides_no_allowed_host() {
        for (host, start) in [
            ("127.0.0.1", "localhost,::1,0.0.0.0,"),
            ("*.api.localhost", "127.0.0.1,::1,0.0.0.0,"),
            ("127.0.0.2", "localhost,127.0.0.1,::1,0.0.0.0,"),
        ] {
            assert!(allowing(host).variables()["no_proxy"].starts_with(start), "{host}");
        }
    }

    #[test]
    fn the_other_ports_of_an_allowed_loopback_host_stay_in_the_sandbox() {
        let settings = allowing("localhost");
        assert!(settings.is_own_server("LOCALHOST", 3000));
        assert!(!settings.is_own_server("localhost", 8000));
        assert!(!settings.is_own_server("api.localhost", 3000));
    }
}
