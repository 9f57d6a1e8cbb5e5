//! What a sandbox may reach: that which both its record and its owner's policy allow.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::SystemTime};

use async_trait::async_trait;
use ipnet::IpNet;

use super::{address, connect_error::ConnectError};
use crate::{
    model::{HostPattern, Identity},
    secrets::NamedSecret,
    store::{EgressRecord, SecretRecord},
};

/// What the policy allows to one owner's sandboxes. The default is nothing.
#[derive(Default)]
pub struct EgressGrant {
    /// The owner was revoked after the sandbox's create, or the revocations cannot be read.
    pub is_revoked: bool,
    /// For an administrator.
    pub any_host: bool,
    pub allow_hosts: Vec<HostPattern>,
    pub private_addresses: Vec<IpNet>,
    pub secrets: BTreeMap<String, Arc<NamedSecret>>,
}

/// Reads what is in force for a sandbox, given its owner and the time of its create.
pub type EgressGrants = Arc<dyn Fn(&Identity, SystemTime) -> EgressGrant + Send + Sync>;

/// Gives one sandbox's current record.
#[async_trait]
pub trait RecordSource: Send + Sync {
    fn created_at(&self) -> SystemTime;

    /// None if the record is lost or unreadable.
    async fn read(&self) -> Option<EgressRecord>;

    /// Returns once this controller has updated the record. Another's update goes unnoticed.
    async fn updated(&self);
}

/// The record and the policy, as they were at one moment.
#[derive(Default)]
pub struct Rules {
    pub record: Option<EgressRecord>,
    pub grant: EgressGrant,
}

impl EgressGrant {
    pub fn allows_address(&self, address: IpAddr) -> bool {
        address::check(address, &self.private_addresses).is_ok()
    }

    fn allows_host(&self, host: &str, port: u16) -> bool {
        self.any_host || self.allow_hosts.iter().any(|pattern| pattern.allows(host, port))
    }
}

impl Rules {
    pub fn check_host(&self, host: &str, port: u16) -> Result<(), ConnectError> {
        if self.grant.is_revoked {
            return Err(ConnectError::OwnerRevoked);
        }
        let record = self.record.as_ref().ok_or(ConnectError::RecordLost)?;
        if !lists(record.hosts(), host, port) {
            return Err(ConnectError::NotAllowed(record.hosts().cloned().collect()));
        }
        let is_granted = self.grant.allows_host(host, port)
            || self.secrets_for(host, port).any(|secret| self.grants(secret, host, port));
        if is_granted { Ok(()) } else { Err(ConnectError::NotGranted) }
    }

    /// Whether the controller must read the requests to this host.
    pub fn has_secret_for(&self, host: &str, port: u16) -> bool {
        port != 80 && self.secrets_for(host, port).next().is_some()
    }

    /// The error says why this secret may not go into this header of a request to this host.
    pub fn check_secret(
        &self,
        secret: &SecretRecord,
        host: &str,
        port: u16,
        header: &str,
    ) -> Result<(), String> {
        let has_header = |headers: &[String]| headers.iter().any(|listed| listed == header);
        if !lists(&secret.hosts, host, port) {
            return Err(format!("works only for {}", secret.hosts.join(", ")));
        }
        if !has_header(&secret.headers) {
            return Err(format!("works only in the header {}", secret.headers.join(" or ")));
        }
        let named = self.named(secret);
        if !self.grants(secret, host, port)
            || named.is_some_and(|named| !has_header(&named.headers))
        {
            return Err("is no longer allowed here by the operator's policy".to_owned());
        }
        Ok(())
    }

    /// None also if the policy does not grant that secret to the owner.
    pub fn named(&self, secret: &SecretRecord) -> Option<&Arc<NamedSecret>> {
        self.grant.secrets.get(secret.name()?)
    }

    /// An operator's secret goes only to its own hosts, whatever else the owner may reach.
    fn grants(&self, secret: &SecretRecord, host: &str, port: u16) -> bool {
        match secret.name() {
            None => self.grant.allows_host(host, port),
            Some(_) => self
                .named(secret)
                .is_some_and(|named| named.hosts.iter().any(|pattern| pattern.allows(host, port))),
        }
    }

    fn secrets_for(&self, host: &str, port: u16) -> impl Iterator<Item = &SecretRecord> {
        let secrets = self.record.iter().flat_map(|record| record.secrets.values());
        secrets.filter(move |secret| lists(&secret.hosts, host, port))
    }
}

fn lists<'a>(patterns: impl IntoIterator<Item = &'a String>, host: &str, port: u16) -> bool {
    let mut patterns = patterns.into_iter().flat_map(|text| HostPattern::parse(text));
    patterns.any(|pattern| pattern.allows(host, port))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::StoredValue;

    /// The sandbox was given the operator's secret for more hosts and headers than it has now.
    fn narrowed() -> (Rules, SecretRecord) {
        let secret = SecretRecord {
            value: StoredValue::Named("forge".into()),
            hosts: vec!["*.forge.test".into()],
            headers: vec!["authorization".into(), "x-key".into()],
        };
        let named = NamedSecret {
            name: "forge".into(),
            file: "unused".into(),
            hosts: vec![HostPattern::parse("api.forge.test").unwrap()],
            headers: vec!["authorization".into()],
        };
        let record = EgressRecord {
            allow_hosts: vec!["other.test".into()],
            secrets: [("TOKEN".into(), secret.clone())].into(),
        };
        let secrets = [("forge".into(), Arc::new(named))].into();
        let grant = EgressGrant { secrets, ..Default::default() };
        (Rules { record: Some(record), grant }, secret)
    }

    #[test]
    fn a_named_secrets_grant_allows_its_hosts_and_no_others() {
        let (rules, _) = narrowed();
        assert!(rules.check_host("api.forge.test", 443).is_ok());
        for host in ["pages.forge.test", "other.test"] {
            assert!(matches!(rules.check_host(host, 443), Err(ConnectError::NotGranted)), "{host}");
        }
        assert!(rules.has_secret_for("api.forge.test", 443));
        assert!(!rules.has_secret_for("api.forge.test", 80));
    }

    #[test]
    fn not_even_an_administrator_takes_a_named_secret_beyond_the_policy() {
        let (mut rules, secret) = narrowed();
        rules.grant.any_host = true;
        assert!(rules.check_secret(&secret, "api.forge.test", 443, "authorization").is_ok());
        assert!(rules.check_secret(&secret, "pages.forge.test", 443, "authorization").is_err());
        assert!(rules.check_secret(&secret, "api.forge.test", 443, "x-key").is_err());
        rules.grant.secrets.clear();
        assert!(rules.check_secret(&secret, "api.forge.test", 443, "authorization").is_err());
    }
}
