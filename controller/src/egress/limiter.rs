//! Shares the controller's connections and name lookups among owners and sandboxes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    connect_error::ConnectError,
    limits::{
        MAX_CONNECTIONS, MAX_CONNECTIONS_PER_SANDBOX, MAX_LOOKUPS, MAX_LOOKUPS_PER_OWNER,
        MAX_LOOKUPS_PER_SANDBOX,
    },
};
use crate::model::Identity;

pub struct Limiter {
    controller: Arc<Share>,
    owners: Mutex<HashMap<Identity, Weak<Share>>>,
}

pub struct SandboxLimiter {
    sandbox: Share,
    owner: Arc<Share>,
    controller: Arc<Share>,
}

struct Share {
    connections: Semaphore,
    lookups: Arc<Semaphore>,
}

pub type ConnectionPermit<'a> = [SemaphorePermit<'a>; 3];

impl Share {
    fn new(connections: usize, lookups: usize) -> Self {
        Self { connections: Semaphore::new(connections), lookups: Semaphore::new(lookups).into() }
    }
}

impl Default for Limiter {
    fn default() -> Self {
        Self {
            controller: Share::new(MAX_CONNECTIONS, MAX_LOOKUPS).into(),
            owners: Mutex::default(),
        }
    }
}

impl Limiter {
    pub fn for_sandbox_of(&self, owner: &Identity) -> SandboxLimiter {
        let mut owners = self.owners.lock().unwrap();
        let owner = owners.get(owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            owners.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Share::new(MAX_CONNECTIONS, MAX_LOOKUPS_PER_OWNER));
            owners.insert(owner.clone(), Arc::downgrade(&share));
            share
        });
        let sandbox = Share::new(MAX_CONNECTIONS_PER_SANDBOX, MAX_LOOKUPS_PER_SANDBOX);
        SandboxLimiter { sandbox, owner, controller: self.controller.clone() }
    }
}

impl SandboxLimiter {
    /// An owner gets a connection only while it holds fewer than are free. So it takes at most
    /// half of what the others leave, however many sandboxes it has.
    pub fn try_connect(&self) -> Result<ConnectionPermit<'_>, ConnectError> {
        let [sandbox, owner, controller] =
            [&self.sandbox, &*self.owner, &*self.controller].map(|share| &share.connections);
        let own = sandbox.try_acquire().map_err(|_| ConnectError::SandboxFull)?;
        if MAX_CONNECTIONS - owner.available_permits() >= controller.available_permits() {
            return Err(ConnectError::OwnerFull);
        }
        let full = |_| ConnectError::OwnerFull;
        Ok([own, owner.try_acquire().map_err(full)?, controller.try_acquire().map_err(full)?])
    }

    /// In the order in which to acquire them.
    pub fn lookups(&self) -> [&Arc<Semaphore>; 3] {
        [&self.sandbox.lookups, &self.owner.lookups, &self.controller.lookups]
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    fn take_all(sandboxes: &[SandboxLimiter]) -> Vec<ConnectionPermit<'_>> {
        sandboxes.iter().flat_map(|each| iter::from_fn(|| each.try_connect().ok())).collect()
    }

    #[test]
    fn each_owner_leaves_half_of_the_free_connections_to_the_others() {
        let limiter = Limiter::default();
        let [first, second] = ["first", "second"].map(|name| {
            let owner = Identity::parse(name).unwrap();
            Vec::from_iter((0..200).map(|_| limiter.for_sandbox_of(&owner)))
        });
        let held = take_all(&first);
        assert_eq!(
            (held.len(), take_all(&second).len()),
            (MAX_CONNECTIONS / 2, MAX_CONNECTIONS / 4)
        );
        assert!(matches!(first[0].try_connect(), Err(ConnectError::SandboxFull)));
        assert!(matches!(first[199].try_connect(), Err(ConnectError::OwnerFull)));
        drop(held);
        assert_eq!(take_all(&second).len(), MAX_CONNECTIONS / 2);
    }
}
