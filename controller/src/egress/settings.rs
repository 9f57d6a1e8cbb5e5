//! The settings that decide whether a host is dialled directly or through the operator's proxy.

use std::{env, fmt, io, net::Ipv6Addr};

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use sandgate_proto::Failure;
use serde::Deserialize;

use super::upstream_proxy::UpstreamProxy;

const PROXY_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];
const NO_PROXY_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// The `[sandboxes.egress]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    /// Empty for no proxy. Default: `PROXY_VARIABLES`.
    upstream_proxy: Option<String>,
    /// The hosts to dial directly. Default: `NO_PROXY_VARIABLES`.
    no_proxy: Option<Vec<String>>,
    /// Sends the proxy host names instead of checked addresses.
    upstream_resolves: bool,
}

/// Leaves out the proxy's URL, which may hold a password.
impl fmt::Debug for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Settings").finish_non_exhaustive()
    }
}

pub(super) struct Routing {
    /// The error is an unusable proxy variable. That variable may be meant for other programs, so
    /// the controller still starts. But each connection fails, and does not bypass the proxy.
    proxy: Option<Result<UpstreamProxy, &'static str>>,
    no_proxy: NoProxy,
    pub proxy_resolves: bool,
}

impl Settings {
    pub(super) fn into_routing(self) -> Result<Routing, Failure> {
        let proxy = match self.upstream_proxy.as_deref() {
            None => first_variable(&PROXY_VARIABLES).map(|url| UpstreamProxy::parse(&url)),
            Some("") => None,
            Some(url) => Some(Ok(UpstreamProxy::parse(url).map_err(|problem| {
                Failure::invalid("sandboxes.egress.upstream_proxy", problem)
            })?)),
        };
        if self.upstream_resolves && proxy.is_none() {
            let field = "sandboxes.egress.upstream_resolves";
            return Err(Failure::invalid(field, "it needs an upstream_proxy"));
        }
        let no_proxy = self.no_proxy.map(|entries| entries.join(","));
        let no_proxy = no_proxy.or_else(|| first_variable(&NO_PROXY_VARIABLES)).unwrap_or_default();
        let no_proxy = NoProxy::parse(&no_proxy);
        Ok(Routing { proxy, no_proxy, proxy_resolves: self.upstream_resolves })
    }
}

impl Routing {
    /// Returns None if `host` is to be dialled directly.
    pub fn proxy_for(&self, host: &str) -> io::Result<Option<&UpstreamProxy>> {
        match &self.proxy {
            None => Ok(None),
            Some(_) if self.no_proxy.contains(host) => Ok(None),
            Some(Ok(proxy)) => Ok(Some(proxy)),
            Some(Err(problem)) => {
                Err(io::Error::other(format!("the controller's proxy variable: {problem}")))
            }
        }
    }
}

fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.trim().is_empty())
}

struct NoProxy(Matcher);

impl NoProxy {
    fn parse(list: &str) -> Self {
        // The matcher does not read `*.domain`, `domain.` or `[::1]`, and its `*` covers
        // only names.
        let entries = list.split(',').map(|entry| match entry.trim().trim_matches(['[', ']']) {
            "*" => "*,0.0.0.0/0,::/0",
            entry => entry.trim_start_matches('*').trim_matches('.'),
        });
        let list = entries.collect::<Vec<_>>().join(",");
        // The matcher needs some proxy in order to tell which hosts bypass it.
        Self(Matcher::builder().all("http://unused.invalid").no(list).build())
    }

    fn contains(&self, host: &str) -> bool {
        let url = match host.parse::<Ipv6Addr>() {
            Ok(address) => format!("http://[{address}]"),
            Err(_) => format!("http://{}", host.trim_end_matches('.')),
        };
        url.parse::<Uri>().is_ok_and(|url| self.0.intercept(&url).is_none())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_proxy_covers_domains_and_ranges() {
        for (entry, covered, other) in [
            ("corp.test", "Git.Corp.Test.", "notcorp.test"),
            (" .corp.test", "corp.test", "corp.test.evil.test"),
            ("*.corp.test.", "a_b.corp.test", "test"),
            ("a.test, 10.0.0.0/8", "10.1.1.1", "11.1.1.1"),
            ("[::1]", "0::1", "::2"),
        ] {
            let no_proxy = NoProxy::parse(entry);
            assert!(no_proxy.contains(covered) && !no_proxy.contains(other), "{entry}");
        }
        for host in ["a.test.", "10.1.1.1", "::1"] {
            assert!(NoProxy::parse("*").contains(host) && !NoProxy::parse("").contains(host));
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_an_entry_covers_its_domain_and_no_name_that_only_ends_alike(
            domain in "[a-z]{1,5}\\.test",
            before in "([0-9./: é]{0,6},)? ?(\\*?\\.)?",
            after in "\\.? ?",
        ) {
            let list = NoProxy::parse(&[before, domain.clone(), after].concat());
            let [below, alike] = ["a.", "a"].map(|start| [start, domain.as_str()].concat());
            prop_assert!(list.contains(&domain) && list.contains(&below));
            prop_assert!(!list.contains(&alike));
        }
    }
}
