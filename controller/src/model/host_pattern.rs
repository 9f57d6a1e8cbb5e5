//! The entries of `allow_hosts`.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

const DEFAULT_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPattern {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ports {
    Default,
    One(u16),
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hosts {
    Any,
    /// Every subdomain of this name, at any depth, but not the name itself.
    Subdomains(String),
    Name(String),
    Address(IpAddr),
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let refusal = || {
            format!(
                "{text:?} is not a host: write a name with no scheme or path, as in example.org, \
                 *.example.org, example.org:8443 or example.org:* (other scripts in punycode, IPv6 \
                 in brackets)"
            )
        };
        let trimmed = text.trim();
        let (host, ports) = match trimmed.rsplit_once(':') {
            Some((host, "*")) => (host, Ports::Any),
            Some((host, port)) if !trimmed.ends_with(']') => {
                (host, Ports::One(port.parse().ok().filter(|port| *port != 0).ok_or_else(refusal)?))
            }
            _ => (trimmed, Ports::Default),
        };
        let hosts = if host == "*" {
            Some(Hosts::Any)
        } else if let Some(parent) = host.strip_prefix("*.") {
            dns_name(parent).map(Hosts::Subdomains)
        } else if let Some(inner) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            inner.parse::<Ipv6Addr>().ok().map(|address| Hosts::Address(address.into()))
        } else if host.contains(':') {
            None
        } else {
            Hosts::single(host)
        };
        let pattern = Self { hosts: hosts.ok_or_else(refusal)?, ports };
        if pattern.ports == Ports::Any
            && pattern.literal_addresses().iter().any(IpAddr::is_loopback)
        {
            return Err(format!("{text:?} would hide the sandbox's own servers: name each port"));
        }
        Ok(pattern)
    }

    /// `host` is a name, or an address without brackets.
    pub fn allows(&self, host: &str, port: u16) -> bool {
        Hosts::single(host)
            .is_some_and(|hosts| self.covers(&Self { hosts, ports: Ports::One(port) }))
    }

    /// Whether this pattern allows every host and port that `other` allows.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_ports = match (self.ports(), other.ports()) {
            (Some(ours), Some(theirs)) => theirs.iter().all(|port| ours.contains(port)),
            (ours, _) => ours.is_none(),
        };
        covers_ports
            && match (&self.hosts, &other.hosts) {
                (Hosts::Any, _) => true,
                (Hosts::Subdomains(parent), Hosts::Name(name) | Hosts::Subdomains(name))
                    if name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.')) =>
                {
                    true
                }
                (ours, theirs) => ours == theirs,
            }
    }

    /// Whether this pattern allows some host below `name`, on any port.
    pub fn may_allow_below(&self, name: &str) -> bool {
        let is_below =
            |host: &str, top: &str| host.strip_suffix(top).is_some_and(|rest| rest.ends_with('.'));
        match &self.hosts {
            Hosts::Any => true,
            Hosts::Subdomains(top) => top == name || is_below(top, name) || is_below(name, top),
            Hosts::Name(host) => is_below(host, name),
            Hosts::Address(_) => false,
        }
    }

    pub fn is_any(&self) -> bool {
        self.hosts == Hosts::Any
    }

    /// What an address, or `localhost` itself, stands for. Empty for any other pattern.
    pub fn literal_addresses(&self) -> Vec<IpAddr> {
        match &self.hosts {
            Hosts::Address(address) => vec![*address],
            Hosts::Name(name) if name == "localhost" => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            _ => Vec::new(),
        }
    }

    /// The pattern without port and brackets, if it names only loopback.
    pub fn loopback_host(&self) -> Option<String> {
        let is_local = |name: &str| name.rsplit('.').next() == Some("localhost");
        match &self.hosts {
            Hosts::Address(address) if address.is_loopback() => Some(address.to_string()),
            Hosts::Name(name) if is_local(name) => Some(name.clone()),
            Hosts::Subdomains(parent) if is_local(parent) => Some(format!("*.{parent}")),
            _ => None,
        }
    }

    /// None stands for every port.
    pub fn ports(&self) -> Option<&[u16]> {
        match &self.ports {
            Ports::Default => Some(&DEFAULT_PORTS),
            Ports::One(port) => Some(std::slice::from_ref(port)),
            Ports::Any => None,
        }
    }
}

impl Hosts {
    fn single(host: &str) -> Option<Self> {
        host.parse().map(Self::Address).ok().or_else(|| dns_name(host).map(Self::Name))
    }
}

fn dns_name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=MAX_LABEL_BYTES).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // A resolver reads `127.1` and `0x7f000001` as addresses; no top-level name begins with a digit.
    let is_number = name.rsplit('.').next()?.starts_with(|first: char| first.is_ascii_digit());
    (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !is_number).then_some(name)
}

impl fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Any => formatter.write_str("*"),
            Hosts::Subdomains(parent) => write!(formatter, "*.{parent}"),
            Hosts::Name(name) => formatter.write_str(name),
            Hosts::Address(IpAddr::V4(address)) => write!(formatter, "{address}"),
            Hosts::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }?;
        match self.ports {
            Ports::Default => Ok(()),
            Ports::One(port) => write!(formatter, ":{port}"),
            Ports::Any => formatter.write_str(":*"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PATTERN: &str = "(\\*|(\\*\\.)?[ab]{1,2}(\\.[ab]{1,2}){0,2})(:(80|443|8080|\\*))?";

    fn pattern(text: &str) -> HostPattern {
        HostPattern::parse(text).unwrap()
    }

    #[test]
    fn a_pattern_knows_whether_it_allows_hosts_below_a_name() {
        for (pattern, name, expected) in [
            ("*", "db", true),
            ("example.app", "app", true),
            ("*.example.app", "app", true),
            ("*.app", "app", true),
            ("*.internal", "db.internal", true),
            ("example.webapp", "app", false),
            ("app.example.org", "app", false),
        ] {
            assert_eq!(
                HostPattern::parse(pattern).unwrap().may_allow_below(name),
                expected,
                "{pattern}"
            );
        }
    }

    #[test]
    fn a_wildcard_allows_names_below_and_no_lookalike() {
        let below = pattern("*.Example.org");
        assert!(below.allows("a.example.org", 443) && below.allows("A.b.EXAMPLE.org.", 80));
        for host in ["example.org", "badexample.org", "a.example.org.evil.test", ".example.org"] {
            assert!(!below.allows(host, 443), "{host}");
        }
    }

    #[test]
    fn a_port_replaces_the_default_ones() {
        assert!(!pattern("example.org").allows("example.org", 22));
        assert!(pattern("example.org:22").allows("example.org", 22));
        assert!(!pattern("example.org:22").allows("example.org", 443));
        assert!(pattern("[::1]:22").allows("0:0::1", 22));
    }

    #[test]
    fn only_a_grant_of_every_port_covers_every_port() {
        assert!(pattern("example.org:*").allows("example.org", 22));
        assert!(pattern("[2001:db8::7]:*").allows("2001:db8::7", 65535));
        assert!(pattern("*:*").covers(&pattern("*.example.org:*")));
        assert!(!pattern("*").covers(&pattern("example.org:*")));
        for text in ["localhost:*", "127.0.0.1:*", "[::1]:*"] {
            assert!(HostPattern::parse(text).unwrap_err().contains("name each port"), "{text}");
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in ["", "https://a.org", "a.org/b", "a*.org", "a.org:0", "::1", "127.1", "a..b"] {
            assert!(HostPattern::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_pattern_parses_back_from_its_text(text in "[*a-cA0-2.:\\[\\] é]{0,12}") {
            if let Ok(parsed) = HostPattern::parse(&text) {
                prop_assert_eq!(HostPattern::parse(&parsed.to_string()), Ok(parsed));
            }
        }

        #[test]
        fn prop_a_covering_pattern_allows_all_that_the_covered_does(
            wide in PATTERN,
            narrow in PATTERN,
            host in "[ab]{1,2}(\\.[ab]{1,2}){0,3}",
            port in prop::sample::select(vec![80u16, 443, 8080]),
        ) {
            if pattern(&wide).covers(&pattern(&narrow)) && pattern(&narrow).allows(&host, port) {
                prop_assert!(pattern(&wide).allows(&host, port));
            }
        }
    }
}
