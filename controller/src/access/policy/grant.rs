//! One identity's capabilities and ceilings.

use std::collections::BTreeSet;

use ipnet::IpNet;
use sandgate_proto::{
    Failure,
    v1::{Capability, ErrorReason},
};

use super::{
    host_paths::HostPathRule,
    images::ImagePattern,
    violation::{list_line, policy_failure},
};
use crate::{
    model::{HostPattern, Identity},
    spec::Profile,
};

/// The fields have the names of the policy's keys. A ceiling of None means unlimited.
#[derive(Clone, Debug)]
pub struct Grant {
    /// Sees every sandbox. Of the ceilings, only `private_addresses` applies.
    pub administrator: bool,
    pub capabilities: BTreeSet<Capability>,
    /// With `inspect`, sees every owner's sandboxes from outside.
    pub view_all: bool,
    pub max_sandboxes: Option<u32>,
    pub max_snapshots: Option<u32>,
    pub max_snapshot_size: Option<u64>,
    pub max_memory: Option<u64>,
    pub max_cpus: Option<f64>,
    pub max_pids: Option<u32>,
    pub max_lifetime: Option<u32>,
    pub max_idle_timeout: Option<u32>,
    pub max_disk: Option<u64>,
    pub max_shm: Option<u64>,
    pub images: Vec<ImagePattern>,
    pub platforms: Vec<String>,
    pub networks: Vec<String>,
    pub allow_hosts: Vec<HostPattern>,
    pub private_addresses: Vec<IpNet>,
    /// The names of the operator's secrets.
    pub secrets: Vec<String>,
    /// `hardened` is always allowed.
    pub profiles: Vec<Profile>,
    pub cap_add: BTreeSet<String>,
    pub allow_engine_capabilities: bool,
    pub allow_new_privileges: bool,
    pub host_paths: Vec<HostPathRule>,
    pub writable_host_paths: Vec<HostPathRule>,
    pub volumes: Vec<String>,
    pub writable_volumes: Vec<String>,
    pub runtimes: Vec<String>,
    /// Empty if no runtime is required.
    pub required_runtime: String,
}

/// The default allows an identity its own hardened sandboxes, and no access to the host.
impl Default for Grant {
    fn default() -> Self {
        use Capability::*;
        // Those of the first release. A later capability must be granted by name.
        let capabilities = BTreeSet::from([
            Create, Inspect, Control, Destroy, Snapshot, Exec, FilesRead, FilesWrite, Forward,
            Delegate,
        ]);
        Self {
            administrator: false,
            capabilities,
            view_all: false,
            max_sandboxes: Some(64),
            max_snapshots: Some(16),
            max_snapshot_size: Some(16 << 30),
            max_memory: Some(8 << 30),
            max_cpus: Some(8.0),
            max_pids: Some(4096),
            max_lifetime: Some(24 * 3600),
            max_idle_timeout: None,
            max_disk: None,
            max_shm: Some(2 << 30),
            images: vec![ImagePattern::any()],
            platforms: Vec::new(),
            networks: Vec::new(),
            allow_hosts: Vec::new(),
            private_addresses: Vec::new(),
            secrets: Vec::new(),
            profiles: Vec::new(),
            cap_add: BTreeSet::new(),
            allow_engine_capabilities: false,
            allow_new_privileges: false,
            host_paths: Vec::new(),
            writable_host_paths: Vec::new(),
            volumes: Vec::new(),
            writable_volumes: Vec::new(),
            runtimes: Vec::new(),
            required_runtime: String::new(),
        }
    }
}

impl Grant {
    pub(super) fn into_administrator(self) -> Self {
        Self {
            administrator: true,
            capabilities: Capability::GRANTABLE.into(),
            view_all: true,
            max_sandboxes: None,
            max_snapshots: None,
            max_snapshot_size: None,
            ..self
        }
    }

    /// `action` is what needs the capability, such as an RPC's name.
    pub fn require(
        &self,
        identity: &Identity,
        capability: Capability,
        action: &str,
    ) -> Result<(), Failure> {
        if self.capabilities.contains(&capability) {
            return Ok(());
        }
        let name = capability.name();
        let problem = format!("{action} needs the capability `{name}`, which {identity} lacks");
        let held = self.capabilities.iter().map(|held| held.name());
        let added = self.needed_with(capability).into_iter().map(Capability::name);
        let line = list_line("capabilities", held, added);
        Err(policy_failure(ErrorReason::CapabilityMissing, identity, &problem, &line)
            .with("capability", name))
    }

    /// What to add so that the identity works. With `create` alone, it could leave sandboxes behind
    /// that it can neither use nor remove.
    fn needed_with(&self, capability: Capability) -> BTreeSet<Capability> {
        use Capability::*;
        let mut needed = match capability {
            _ if self.capabilities.is_empty() => Self::default().capabilities,
            Create | Adopt => BTreeSet::from([Inspect, Destroy, Exec]),
            _ => BTreeSet::new(),
        };
        needed.insert(capability);
        &needed - &self.capabilities
    }
}
