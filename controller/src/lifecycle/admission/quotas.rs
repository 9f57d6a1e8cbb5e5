//! Limits how many sandboxes an owner has.
//!
//! Only a listing gives the exact count, and it costs more with every sandbox on the platform. So
//! a listing is made only if an upper bound, kept since the last one, does not show enough room.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::Instant;

use crate::{
    lifecycle::{
        cache::Cache,
        changes::{Changes, SharedChanges},
        locks::KeyedLocks,
    },
    model::{Identity, SandboxId},
    runtime::{QualifiedName, Runtime},
};

/// Another controller's creates are seen in the platform's events, which could end unnoticed.
const MAX_BOUND_AGE: Duration = Duration::from_secs(60);

pub struct Quotas {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    changes: SharedChanges,
    /// The names of the creates under way, which the platform may not list yet.
    reserved: Mutex<HashSet<QualifiedName>>,
    bounds: Mutex<HashMap<Identity, UpperBound>>,
    owner_locks: KeyedLocks<Identity>,
}

/// All the sandboxes that one owner may have.
struct UpperBound {
    names: HashSet<QualifiedName>,
    /// Those that have changed since the listing, and whose owner this controller does not know.
    unknown: HashSet<SandboxId>,
    /// None if the platform gave no events, and then this is no bound for a later create.
    changes: Option<Changes>,
    listed_at: Instant,
}

/// Counts against an owner's quota until it is dropped.
pub struct Reservation<'a> {
    quotas: &'a Quotas,
    names: Vec<QualifiedName>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.quotas.reserved.lock().unwrap().retain(|name| !self.names.contains(name));
    }
}

impl Quotas {
    pub fn new(runtime: &Arc<dyn Runtime>, cache: &Arc<Cache>) -> Self {
        Self {
            runtime: runtime.clone(),
            cache: cache.clone(),
            changes: SharedChanges::new(runtime),
            reserved: Mutex::default(),
            bounds: Mutex::default(),
            owner_locks: Default::default(),
        }
    }

    /// Reserves all of `wanted` or none. A sandbox that already has one of those names is not
    /// counted, so that a retry at the quota succeeds.
    pub async fn reserve_all(
        &self,
        owner: &Identity,
        wanted: Vec<QualifiedName>,
        max: u32,
    ) -> Result<Reservation<'_>, Failure> {
        let _owner_lock = self.owner_locks.lock(owner).await;
        let count = |bound: &UpperBound| {
            let existing = wanted.iter().filter(|name| bound.names.contains(name)).count();
            bound.names.len() + bound.unknown.len() - existing
        };
        let has_room = |bound: &UpperBound| count(bound) + wanted.len() <= max as usize;
        let mut bound = match self.take_bound(owner).filter(has_room) {
            Some(bound) => bound,
            None => self.list(owner).await?,
        };
        if !has_room(&bound) {
            return Err(exceeded(owner, count(&bound), wanted.len(), max));
        }
        bound.names.extend(wanted.iter().cloned());
        self.bounds.lock().unwrap().insert(owner.clone(), bound);
        self.reserved.lock().unwrap().extend(wanted.iter().cloned());
        Ok(Reservation { quotas: self, names: wanted })
    }

    fn take_bound(&self, owner: &Identity) -> Option<UpperBound> {
        let mut bound = {
            let mut bounds = self.bounds.lock().unwrap();
            bounds.retain(|_, bound| bound.listed_at.elapsed() < MAX_BOUND_AGE);
            bounds.remove(owner)?
        };
        for id in bound.changes.as_mut()?.take_pending()? {
            let name = self.cache.peek(&id).map(|cached| cached.container().qualified_name.clone());
            // Another controller may have claimed what was in a pool.
            match name.filter(|name| name.identity().is_some()) {
                Some(name) if name.identity() == Some(owner) => _ = bound.names.insert(name),
                Some(_) => {}
                None => _ = bound.unknown.insert(id),
            }
        }
        Some(bound)
    }

    async fn list(&self, owner: &Identity) -> Result<UpperBound, Failure> {
        // Both come before the listing, so that no create falls between them and it.
        let changes = self.changes.subscribe().await.ok();
        let mut names = self.reserved.lock().unwrap().clone();
        let listed_at = Instant::now();
        names.extend(self.runtime.list().await?.into_iter().map(|listed| listed.qualified_name));
        names.retain(|name| name.identity() == Some(owner));
        Ok(UpperBound { names, unknown: HashSet::new(), changes, listed_at })
    }
}

fn exceeded(owner: &Identity, count: usize, requested: usize, max: u32) -> Failure {
    let remedy = match requested {
        1 => "destroy one".to_owned(),
        more => format!("destroy some, or ask for fewer than {more} more"),
    };
    let message = format!(
        "{owner} has {count} sandboxes, stopped ones and services included, and may have {max}: \
         {remedy}"
    );
    let failure = Failure::new(ErrorReason::QuotaExceeded, message).with("count", count);
    failure.with("requested", requested)
}
