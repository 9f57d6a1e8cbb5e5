//! A change to a running sandbox's secrets and allowed hosts.

use sandgate_proto::{Failure, v1};

use super::{
    SecretMap, invalid_secret,
    limits::{MAX_SECRETS, MAX_STORED_BYTES},
    parse::{at_most, field, hosts},
    secret::{check_variable, parse_secrets},
};
use crate::model::{HostPattern, describe_size};

pub struct Update {
    pub secrets: SecretMap,
    pub remove_secrets: Vec<String>,
    /// As written, and None if the list stays as it is.
    pub allow_hosts: Option<Vec<String>>,
    /// `allow_hosts`, parsed.
    pub host_patterns: Vec<HostPattern>,
}

impl Update {
    pub fn parse(request: v1::UpdateSandboxRequest) -> Result<Self, Failure> {
        let v1::UpdateSandboxRequest { secrets, remove_secrets, allow_hosts, .. } = request;
        if secrets.is_empty() && remove_secrets.is_empty() && allow_hosts.is_none() {
            let problem = "the update names nothing: give secrets to set or remove, or allow_hosts";
            return Err(Failure::invalid("secrets", problem));
        }
        let secrets = parse_secrets(secrets)?;
        field("remove_secrets", at_most(remove_secrets.len(), MAX_SECRETS))?;
        for variable in &remove_secrets {
            field("remove_secrets", check_variable(variable))?;
            if secrets.contains_key(variable) {
                return Err(invalid_secret(variable, "is both set and removed: keep one"));
            }
        }
        let allow_hosts = allow_hosts.map(|list| list.hosts);
        let written = allow_hosts.as_deref().unwrap_or_default();
        if written.iter().map(String::len).sum::<usize>() > MAX_STORED_BYTES {
            let max = describe_size(MAX_STORED_BYTES as u64);
            return Err(Failure::invalid(
                "allow_hosts",
                format!("is larger than {max}: shorten it"),
            ));
        }
        let host_patterns = field("allow_hosts", hosts(written))?;
        Ok(Self { secrets, remove_secrets, allow_hosts, host_patterns })
    }
}
