//! Works out the limits that apply to a sandbox, from its spec, the defaults and the policy.

use std::collections::BTreeMap;

use sandgate_proto::v1;
use serde::{Deserialize, Serialize};

use super::{Profile, RequestedLimit, Spec, limits::*};

/// What a policy adds to a spec that it has allowed. A limit that the spec leaves out is lowered
/// to its ceiling here. None means that there is no ceiling.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
    pub lifetime_seconds: Option<u32>,
    pub idle_timeout_seconds: Option<u32>,
    pub disk_bytes: Option<u64>,
    pub shm_bytes: Option<u64>,
    /// The runtime for a spec that names no runtime.
    pub runtime: Option<String>,
    /// Maps each host path of the spec to the resolved path that was checked, and is mounted.
    pub host_paths: BTreeMap<String, String>,
    /// A service that states no profile then stays hardened.
    pub forbids_dev: bool,
    /// By name. A service with no entry has no ceilings.
    pub services: BTreeMap<String, Bounds>,
}

/// The limits of one sandbox. They are stored in its record, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EffectiveLimits {
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
    pub lifetime_seconds: Option<u32>,
    pub idle_timeout_seconds: Option<u32>,
    pub disk_bytes: Option<u64>,
    pub shm_bytes: Option<u64>,
    /// A filesystem quota enforces `disk_bytes`. Otherwise the usage is measured.
    pub disk_quota: bool,
    pub runtime: Option<String>,
    pub network_mode: String,
}

impl Spec {
    /// Lists the limits that this spec sets explicitly and the sandbox does not have. Equal
    /// fingerprints do not rule that out: `cpus = 2` has the fingerprint of a spec without `cpus`,
    /// whose default may have been lowered to fit a host or a policy.
    pub fn unmet_limits(&self, limits: &EffectiveLimits) -> Vec<&'static str> {
        let unmet = [
            ("cpus", self.cpus.contradicts(limits.cpus)),
            (
                "max_lifetime_seconds",
                self.max_lifetime_seconds.contradicts(limits.lifetime_seconds),
            ),
            ("mem_limit", self.memory_bytes.contradicts(limits.memory_bytes)),
            ("pids_limit", self.pids.contradicts(limits.pids)),
        ];
        unmet.into_iter().filter(|(_, is_unmet)| *is_unmet).map(|(field, _)| field).collect()
    }

    pub fn effective_limits(&self, bounds: &Bounds) -> EffectiveLimits {
        let memory_bytes = self.memory_bytes.resolve(DEFAULT_MEMORY_BYTES, bounds.memory_bytes);
        // Shared memory counts against the memory limit, so an engine's 64 MiB protects nothing.
        let default_shm = [memory_bytes, bounds.shm_bytes, Some(MAX_DEFAULT_SHM_BYTES)];
        EffectiveLimits {
            memory_bytes,
            shm_bytes: self.shm_bytes.or(default_shm.into_iter().flatten().min()),
            cpus: self.cpus.resolve(DEFAULT_CPUS, bounds.cpus),
            pids: self.pids.resolve(DEFAULT_PIDS, bounds.pids),
            lifetime_seconds: self
                .max_lifetime_seconds
                .resolve(DEFAULT_LIFETIME_SECONDS, bounds.lifetime_seconds),
            idle_timeout_seconds: self.idle_timeout_seconds.or(bounds.idle_timeout_seconds),
            disk_bytes: self.disk_bytes.or(bounds.disk_bytes),
            disk_quota: false,
            runtime: self.runtime.clone().or_else(|| bounds.runtime.clone()),
            network_mode: self.network_mode.clone(),
        }
    }
}

impl<T: PartialOrd + Copy> RequestedLimit<T> {
    fn contradicts(self, effective: Option<T>) -> bool {
        matches!(self, Self::Exactly(value) if effective.is_some_and(|other| other != value))
    }

    fn resolve(self, default: T, ceiling: Option<T>) -> Option<T> {
        match self {
            Self::Default => Some(ceiling.filter(|ceiling| *ceiling < default).unwrap_or(default)),
            Self::Unlimited => None,
            Self::Exactly(value) => Some(value),
        }
    }
}

impl EffectiveLimits {
    pub fn to_proto(&self, requested: &v1::SandboxSpec) -> v1::Limits {
        let disk_enforcement = match (self.disk_bytes, self.disk_quota) {
            (None, _) => v1::DiskEnforcement::Unspecified,
            (Some(_), true) => v1::DiskEnforcement::Quota,
            (Some(_), false) => v1::DiskEnforcement::Watched,
        };
        v1::Limits {
            memory_bytes: self.memory_bytes,
            cpus: self.cpus,
            pids: self.pids,
            max_lifetime_seconds: self.lifetime_seconds,
            idle_timeout_seconds: self.idle_timeout_seconds,
            disk_bytes: self.disk_bytes,
            disk_enforcement: disk_enforcement.into(),
            network_mode: self.network_mode.clone(),
            allow_hosts: requested.allow_hosts.clone(),
            secrets: requested.secrets.clone(),
            read_only_root: requested.read_only_root,
            runtime: self.runtime.clone().unwrap_or_default(),
            profile: Profile::parse(&requested.profile).unwrap_or_default().to_string(),
        }
    }
}
