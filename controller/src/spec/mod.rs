//! A sandbox's spec: its validation, its defaults and its fingerprint.

mod effective_limits;
mod fingerprint;
mod image;
pub mod limits;
mod parse;
mod profile;
mod secret;
mod service;
mod startup;
#[cfg(test)]
mod tests;
mod update;

use std::collections::{BTreeMap, BTreeSet};

pub use effective_limits::{Bounds, EffectiveLimits};
pub use fingerprint::CanonicalSpec;
pub use image::{ImageReference, SNAPSHOT_SCHEME, check_image};
pub use parse::capabilities as parse_capabilities;
pub use profile::Profile;
use sandgate_proto::v1;
pub use secret::{
    DEFAULT_SECRET_HEADER, Secret, SecretMap, SecretSource, check_not_in_env, invalid_secret,
    secret_headers, secret_hosts, secret_name,
};
pub use service::{Service, in_service, member_hosts};
pub use startup::Startup;
pub use update::Update;

use crate::model::{HostPattern, Name};

/// Where Sandgate mounts its own files in a sandbox.
pub const RESERVED_DIR: &str = "/.sandgate";
/// The prefix of Sandgate's own labels, containers and volumes.
pub const RESERVED_PREFIX: &str = "sandgate.";
pub const CREATED_BY_LABEL: &str = "created-by";
pub const NO_NETWORK: &str = "none";

/// A limit as the spec states it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestedLimit<T> {
    Default,
    Unlimited,
    Exactly(T),
}

/// A valid spec. It has no `Debug`, since `env` holds secrets.
#[derive(Clone)]
pub struct Spec {
    pub image: String,
    pub name: Option<Name>,
    /// None keeps the image's working directory.
    pub working_dir: Option<String>,
    /// Never unlimited.
    pub max_lifetime_seconds: RequestedLimit<u32>,
    pub memory_bytes: RequestedLimit<u64>,
    pub cpus: RequestedLimit<f64>,
    pub pids: RequestedLimit<u32>,
    pub network_mode: String,
    pub profile: Profile,
    pub no_new_privileges: bool,
    pub cap_drop_all: bool,
    /// In upper case, without `CAP_`. The profile's own capabilities are left out.
    pub cap_add: BTreeSet<String>,
    /// Sorted by target.
    pub volumes: Vec<Volume>,
    pub labels: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub shell: Vec<String>,
    /// Commands run under bash unless they ask otherwise.
    pub prefer_bash: bool,
    pub platform: Option<String>,
    pub shm_bytes: Option<u64>,
    pub read_only_root: bool,
    pub runtime: Option<String>,
    pub idle_timeout_seconds: Option<u32>,
    pub resume_on_use: bool,
    pub disk_bytes: Option<u64>,
    pub allow_hosts: Vec<HostPattern>,
    pub secrets: SecretMap,
    pub startup: Startup,
    /// In lower case.
    pub aliases: BTreeSet<String>,
    pub services: BTreeMap<String, Service>,
    /// The spec as it was sent, without `secrets` and the values of `env`.
    pub redacted: v1::SandboxSpec,
}

impl Spec {
    pub fn has_egress(&self) -> bool {
        !self.allow_hosts.is_empty() || !self.secrets.is_empty()
    }

    /// Whether a start has more to do than to boot the guest.
    pub fn has_startup(&self) -> bool {
        self.startup.runs_entrypoint || self.startup.ready.is_some() || !self.services.is_empty()
    }

    /// The form that is stored and shown. Its secrets are as the policy completed them, and have
    /// no values.
    pub fn stored(&self) -> v1::SandboxSpec {
        let secrets = self.secrets.iter().map(|(name, secret)| (name.clone(), secret.redacted()));
        v1::SandboxSpec { secrets: secrets.collect(), ..self.redacted.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// A normalised absolute path, or a volume's name.
    pub source: String,
    pub target: String,
    pub writable: bool,
}

impl Volume {
    pub fn is_host_path(&self) -> bool {
        self.source.starts_with('/')
    }
}
