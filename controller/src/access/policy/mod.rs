//! What each identity is granted.

mod builds;
mod ceilings;
mod egress;
mod file;
mod grant;
mod host_paths;
mod images;
#[cfg(test)]
mod tests;
mod values;
mod violation;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use arc_swap::{ArcSwap, Guard};

pub use self::{grant::Grant, violation::over_quota};
use super::Revocations;
use crate::{
    egress::{EgressGrant, EgressGrants},
    model::Identity,
    secrets::NamedSecret,
};

/// The identity that is an administrator unless the policy says otherwise.
pub const ADMINISTRATOR: &str = "admin";

#[derive(Debug)]
pub struct Policy {
    listed: HashMap<Identity, Arc<Grant>>,
    unlisted: Arc<Grant>,
    secrets: BTreeMap<String, Arc<NamedSecret>>,
}

impl Policy {
    pub(super) fn grant(&self, identity: &Identity) -> &Arc<Grant> {
        self.listed.get(identity).unwrap_or(&self.unlisted)
    }
}

/// With no policy file, every identity works in hardened sandboxes of its own.
impl Default for Policy {
    fn default() -> Self {
        let administrator = Arc::new(Grant::default().into_administrator());
        Self {
            listed: HashMap::from([(administrator_identity(), administrator)]),
            unlisted: Arc::default(),
            secrets: BTreeMap::new(),
        }
    }
}

fn administrator_identity() -> Identity {
    Identity::parse(ADMINISTRATOR).expect("the name is valid")
}

/// The policy in force, shared by all who must see each reload.
#[derive(Clone)]
pub struct CurrentPolicy(Arc<ArcSwap<Policy>>);

impl CurrentPolicy {
    pub fn new(policy: Policy) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(policy)))
    }

    /// What each owner's sandboxes may reach through their proxy.
    pub fn egress_grants(&self, revocations: Arc<Revocations>) -> EgressGrants {
        let current = self.clone();
        Arc::new(move |owner, created_at| match revocations.allows_egress(owner, created_at) {
            true => current.load().egress_grant(owner),
            false => EgressGrant { is_revoked: true, ..Default::default() },
        })
    }

    pub(super) fn load(&self) -> Guard<Arc<Policy>> {
        self.0.load()
    }

    pub(super) fn replace(&self, policy: Policy) {
        self.0.store(Arc::new(policy));
    }
}
