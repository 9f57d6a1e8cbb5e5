//! The canonical form of a spec. Stored sandboxes depend on this form, so it may only gain fields.
//! A field at its default is left out, which keeps older fingerprints the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{NO_NETWORK, Profile, RequestedLimit, Spec, limits::*};
use crate::model::Installation;

/// The fields that differ from their defaults, without `name`. `env` is a keyed digest, and
/// nothing derives from a secret's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CanonicalSpec(BTreeMap<String, Value>);

impl Spec {
    pub fn canonical(&self, installation: &Installation) -> CanonicalSpec {
        let volumes: Vec<_> =
            self.volumes.iter().map(|v| json!([v.source, v.target, v.writable])).collect();
        let hosts: Vec<_> = self.allow_hosts.iter().map(ToString::to_string).collect();
        let env: Vec<_> = self.env.iter().flat_map(|(k, v)| [k.as_bytes(), v.as_bytes()]).collect();
        let env = (!env.is_empty()).then(|| hex::encode(installation.derive("env", &env)));
        let secrets = self.secrets.iter().map(|(variable, secret)| {
            let secret = &secret.requested;
            json!([variable, secret.name, secret.hosts, secret.headers])
        });
        let services = self.services.iter().map(|(name, service)| {
            let spec = service.spec.canonical(installation);
            json!([name, spec, service.states_profile, service.depends_on, service.one_shot])
        });
        let startup = &self.startup;
        let ready = startup.ready.as_ref().map(|ready| json!([ready.text, ready.argv]));
        let is_dev = self.profile.is_dev();
        // Under `dev`, stating `sh -c` turns bash off, so it does not count as the default.
        let default_shell =
            if is_dev && !self.prefer_bash { Value::Null } else { json!(DEFAULT_SHELL) };
        let fields = [
            ("image", json!(self.image), Value::Null),
            ("working_dir", json!(self.working_dir), json!(DEFAULT_WORKING_DIR)),
            limit("max_lifetime_seconds", self.max_lifetime_seconds, DEFAULT_LIFETIME_SECONDS),
            limit("mem_limit", self.memory_bytes, DEFAULT_MEMORY_BYTES),
            // As text, because a float may not survive a round trip through JSON.
            limit("cpus", self.cpus.map(|cpus| cpus.to_string()), DEFAULT_CPUS.to_string()),
            limit("pids_limit", self.pids, DEFAULT_PIDS),
            ("network_mode", json!(self.network_mode), json!(NO_NETWORK)),
            ("no_new_privileges", json!(self.no_new_privileges), json!(!is_dev)),
            ("profile", json!(self.profile.to_string()), json!(Profile::Hardened.to_string())),
            ("resume_on_use", json!(self.resume_on_use), json!(false)),
            ("cap_drop_all", json!(self.cap_drop_all), json!(true)),
            ("cap_add", json!(self.cap_add), json!([])),
            ("volumes", json!(volumes), json!([])),
            ("labels", json!(Vec::from_iter(&self.labels)), json!([])),
            ("env", json!(env), Value::Null),
            ("user", json!(self.user), Value::Null),
            ("shell", json!(self.shell), default_shell),
            ("platform", json!(self.platform), Value::Null),
            ("shm_size", json!(self.shm_bytes), Value::Null),
            ("read_only_root", json!(self.read_only_root), json!(false)),
            ("runtime", json!(self.runtime), Value::Null),
            ("idle_timeout_seconds", json!(self.idle_timeout_seconds), Value::Null),
            ("disk_limit", json!(self.disk_bytes), Value::Null),
            ("allow_hosts", json!(hosts), json!([])),
            ("secrets", secrets.collect(), json!([])),
            ("run_entrypoint", json!(startup.runs_entrypoint), json!(false)),
            ("entrypoint", json!(startup.entrypoint), Value::Null),
            ("command", json!(startup.command), json!([])),
            ("ready", json!(ready), Value::Null),
            (
                "ready_timeout_seconds",
                json!(startup.ready_timeout_seconds),
                json!(DEFAULT_READY_TIMEOUT_SECONDS),
            ),
            ("aliases", json!(self.aliases), json!([])),
            ("services", services.collect(), json!([])),
        ];
        let requested = fields.into_iter().filter(|(_, value, default)| value != default);
        CanonicalSpec(requested.map(|(name, value, _)| (name.to_owned(), value)).collect())
    }
}

fn limit<T: Serialize>(
    name: &str,
    requested: RequestedLimit<T>,
    default: T,
) -> (&str, Value, Value) {
    let value = match requested {
        RequestedLimit::Default => json!(default),
        RequestedLimit::Unlimited => json!("unlimited"),
        RequestedLimit::Exactly(value) => json!(value),
    };
    (name, value, json!(default))
}

impl<T> RequestedLimit<T> {
    fn map<U>(self, convert: impl FnOnce(T) -> U) -> RequestedLimit<U> {
        match self {
            Self::Default => RequestedLimit::Default,
            Self::Unlimited => RequestedLimit::Unlimited,
            Self::Exactly(value) => RequestedLimit::Exactly(convert(value)),
        }
    }
}

impl CanonicalSpec {
    /// Hex SHA-256 of the compact JSON, whose keys are sorted.
    pub fn fingerprint(&self) -> String {
        hex::encode(Sha256::digest(serde_json::to_vec(&self.0).expect("JSON values serialise")))
    }

    pub fn differing_fields<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let mut names: Vec<_> = self.0.keys().chain(other.0.keys()).map(String::as_str).collect();
        names.retain(|name| self.0.get(*name) != other.0.get(*name));
        names.sort_unstable();
        names.dedup();
        names
    }
}
