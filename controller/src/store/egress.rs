//! The stored form of a sandbox's allowed hosts and secrets.

use std::collections::BTreeMap;

use sandgate_proto::v1;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EgressRecord {
    pub allow_hosts: Vec<String>,
    /// By variable.
    pub secrets: BTreeMap<String, SecretRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretRecord {
    pub value: StoredValue,
    pub hosts: Vec<String>,
    /// In lower case.
    pub headers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredValue {
    /// A caller's value, encrypted under the installation's key.
    Sealed(String),
    /// The name of an operator's secret.
    Named(String),
}

impl EgressRecord {
    /// Leaves out a secret that has a value of its own, since a stored spec does not keep values.
    pub fn of_stored_spec(spec: &v1::SandboxSpec) -> Self {
        let named = spec.secrets.iter().filter(|(_, secret)| !secret.name.is_empty());
        let secrets = named.map(|(variable, secret)| {
            let v1::Secret { name, hosts, headers, .. } = secret.clone();
            (variable.clone(), SecretRecord { value: StoredValue::Named(name), hosts, headers })
        });
        Self { allow_hosts: spec.allow_hosts.clone(), secrets: secrets.collect() }
    }

    /// All that the sandbox may reach. An entry may occur twice.
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.allow_hosts.iter().chain(self.secrets.values().flat_map(|secret| &secret.hosts))
    }

    pub fn redacted_secrets(&self) -> BTreeMap<String, v1::Secret> {
        let redact = |(variable, secret): (&String, &SecretRecord)| {
            let name = secret.name().unwrap_or_default().to_owned();
            let (hosts, headers) = (secret.hosts.clone(), secret.headers.clone());
            (variable.clone(), v1::Secret { value: String::new(), name, hosts, headers })
        };
        self.secrets.iter().map(redact).collect()
    }
}

impl SecretRecord {
    /// None for a caller's own value.
    pub fn name(&self) -> Option<&str> {
        match &self.value {
            StoredValue::Sealed(_) => None,
            StoredValue::Named(name) => Some(name),
        }
    }
}
