//! The policy on what a sandbox may reach, and on the operator's secrets.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use sandgate_proto::Failure;
use serde::Deserialize;

use super::{
    Grant, Policy,
    violation::{PolicyViolation, list_line},
};
use crate::{
    egress::EgressGrant,
    model::{HostPattern, Identity, resolve_path},
    secrets::NamedSecret,
    spec::{
        DEFAULT_SECRET_HEADER, Secret, SecretMap, SecretSource, invalid_secret, secret_headers,
        secret_hosts, secret_name,
    },
};

/// A `[secrets.NAME]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct SecretTable {
    file: String,
    hosts: Vec<String>,
    #[serde(default)]
    headers: Vec<String>,
}

impl SecretTable {
    /// A relative path is taken from `dir`.
    pub fn into_secret(self, name: &str, dir: &Path) -> Result<NamedSecret, String> {
        let (hosts, mut headers) = (secret_hosts(&self.hosts)?, secret_headers(&self.headers)?);
        if hosts.is_empty() {
            return Err("`hosts` is empty: name the hosts that may get this secret".to_owned());
        }
        if headers.is_empty() {
            headers.push(DEFAULT_SECRET_HEADER.to_owned());
        }
        Ok(NamedSecret {
            name: secret_name(name)?,
            file: resolve_path(dir, self.file)?,
            hosts,
            headers,
        })
    }
}

impl Policy {
    /// An identity with no capability has been removed or suspended, and its sandboxes get nothing.
    pub(super) fn egress_grant(&self, owner: &Identity) -> EgressGrant {
        let grant = self.grant(owner);
        if grant.capabilities.is_empty() {
            return EgressGrant::default();
        }
        let secrets = self.secrets.iter().filter(|(name, _)| grant.has_secret(name));
        EgressGrant {
            is_revoked: false,
            any_host: grant.administrator,
            allow_hosts: grant.allow_hosts.clone(),
            private_addresses: grant.private_addresses.clone(),
            secrets: secrets.map(|(name, secret)| (name.clone(), secret.clone())).collect(),
        }
    }

    /// Checks the hosts and secrets of a create or an update. It gives each named secret the hosts
    /// and headers that the caller left out.
    pub async fn allow_egress(
        &self,
        owner: &Identity,
        allow_hosts: &[HostPattern],
        secrets: &mut SecretMap,
    ) -> Result<(), Failure> {
        let (grant, denied) =
            (self.grant(owner), |found: PolicyViolation| found.into_failure(owner));
        grant.check_hosts("allow_hosts", allow_hosts).map_err(denied)?;
        for (variable, secret) in secrets.iter_mut() {
            match &secret.source {
                SecretSource::Value(_) => {
                    grant.check_hosts("secrets", &secret.hosts).map_err(denied)?
                }
                SecretSource::Named(name) => {
                    let named = self.named_secret(owner, variable, name)?;
                    complete(secret, named)
                        .map_err(|problem| invalid_secret(variable, &problem))?;
                    named.read().await?;
                }
            }
        }
        let hosts = allow_hosts.iter().chain(secrets.values().flat_map(|secret| &secret.hosts));
        let field = if allow_hosts.is_empty() { "secrets" } else { "allow_hosts" };
        grant.check_some_host_is_reachable(field, hosts).map_err(denied)
    }

    /// The grant is checked first, so that a caller does not learn which secrets exist.
    fn named_secret(
        &self,
        owner: &Identity,
        variable: &str,
        name: &str,
    ) -> Result<&Arc<NamedSecret>, Failure> {
        let grant = self.grant(owner);
        if !grant.has_secret(name) {
            let action = format!("use the operator's secret {name}");
            let line = list_line("secrets", &grant.secrets, [name]);
            return Err(PolicyViolation { field: "secrets", action, line }.into_failure(owner));
        }
        self.secrets.get(name).ok_or_else(|| {
            let problem = format!("the policy has no [secrets.{name}]: have the operator add it");
            invalid_secret(variable, &problem)
        })
    }
}

/// A caller may narrow an operator's secret. Another host or header might echo the value.
fn complete(secret: &mut Secret, named: &NamedSecret) -> Result<(), String> {
    let is_covered = |host: &HostPattern| named.hosts.iter().any(|own| own.covers(host));
    if !secret.hosts.iter().all(is_covered)
        || !secret.headers.iter().all(|header| named.headers.contains(header))
    {
        let hosts: Vec<_> = named.hosts.iter().map(ToString::to_string).collect();
        return Err(format!(
            "the operator's secret {} is only for the hosts {} and the headers {}: choose from \
             those, or leave `hosts` and `headers` out",
            named.name,
            hosts.join(", "),
            named.headers.join(", ")
        ));
    }
    if secret.hosts.is_empty() {
        secret.hosts.clone_from(&named.hosts);
    }
    if secret.headers.is_empty() {
        secret.headers.clone_from(&named.headers);
    }
    Ok(())
}

impl Grant {
    pub(super) fn check_hosts(
        &self,
        field: &'static str,
        hosts: &[HostPattern],
    ) -> Result<(), PolicyViolation> {
        let not_allowed: Vec<_> = (hosts.iter())
            .filter(|requested| !self.allow_hosts.iter().any(|allowed| allowed.covers(requested)))
            .map(ToString::to_string)
            .collect();
        if self.administrator || not_allowed.is_empty() {
            return Ok(());
        }
        let action = format!("reach {}", not_allowed.join(", "));
        let line = list_line("allow_hosts", &self.allow_hosts, not_allowed);
        Err(PolicyViolation { field, action, line })
    }

    fn has_secret(&self, name: &str) -> bool {
        self.administrator || self.secrets.iter().any(|granted| granted == name)
    }

    /// Refuses a list of which nothing could be reached. In any other list, the proxy refuses such
    /// an address when it is asked for, as it does a name that resolves to one.
    fn check_some_host_is_reachable<'a>(
        &self,
        field: &'static str,
        hosts: impl Iterator<Item = &'a HostPattern>,
    ) -> Result<(), PolicyViolation> {
        let private_addresses = self.private_addresses.clone();
        let grant = EgressGrant { private_addresses, ..Default::default() };
        let refused = hosts.map(|host| {
            let addresses = host.literal_addresses();
            let is_reachable = addresses.iter().any(|address| grant.allows_address(*address));
            addresses.first().copied().filter(|_| !is_reachable)
        });
        let Some(refused) = refused.collect::<Option<BTreeSet<_>>>().filter(|all| !all.is_empty())
        else {
            return Ok(());
        };
        let line = list_line("private_addresses", &self.private_addresses, refused);
        let action = "reach these hosts, which are not public addresses".to_owned();
        Err(PolicyViolation { field, action, line })
    }
}
