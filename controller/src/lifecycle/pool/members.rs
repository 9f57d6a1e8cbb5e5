//! One pool, and the sandboxes that are ready in it.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Mutex},
};

use tokio::{sync::Notify, time::Instant};

use crate::{
    lifecycle::{request::PreparedCreate, sandbox::CachedSandbox},
    model::SandboxId,
    spec::{Bounds, CanonicalSpec, Spec},
};

pub struct Pool {
    pub name: String,
    /// Equal on all controllers that have this pool with this spec.
    pub key: String,
    pub size: usize,
    pub spec: Spec,
    pub needs_refill: Notify,
    canonical: CanonicalSpec,
    /// Oldest first. A member is taken out before it is used, so no two callers get the same.
    ready: Mutex<VecDeque<Member>>,
}

pub struct Member {
    pub sandbox: Arc<CachedSandbox>,
    pub ready_since: Instant,
}

impl Pool {
    pub fn new(name: String, size: usize, spec: Spec, canonical: CanonicalSpec) -> Self {
        let key = format!("{}/{name}", canonical.fingerprint());
        let (needs_refill, ready) = Default::default();
        Self { name, key, size, spec, needs_refill, canonical, ready }
    }

    /// An equal spec is not enough: a policy may lower its limits, or resolve its host paths.
    pub fn matches(&self, create: &PreparedCreate) -> bool {
        let (spec, bounds) = (&create.request.spec, &create.request.bounds);
        self.canonical == create.canonical
            && self.spec.effective_limits(&Bounds::default()) == spec.effective_limits(bounds)
            && bounds.host_paths.iter().all(|(requested, resolved)| requested == resolved)
    }

    pub fn ready_count(&self) -> usize {
        self.ready.lock().unwrap().len()
    }

    pub fn ready_ids(&self) -> HashSet<SandboxId> {
        self.ready.lock().unwrap().iter().map(|member| member.sandbox.id().clone()).collect()
    }

    pub fn add(&self, sandbox: Arc<CachedSandbox>) {
        let mut ready = self.ready.lock().unwrap();
        if ready.iter().all(|member| member.sandbox.id() != sandbox.id()) {
            ready.push_back(Member { sandbox, ready_since: Instant::now() });
        }
    }

    pub fn take(&self) -> Option<Member> {
        self.ready.lock().unwrap().pop_front()
    }

    pub fn put_back(&self, member: Member) {
        let mut ready = self.ready.lock().unwrap();
        // A shared pool may have added it again meanwhile.
        ready.retain(|other| other.sandbox.id() != member.sandbox.id());
        ready.push_front(member);
    }

    pub fn take_where(&self, predicate: impl Fn(&Member) -> bool) -> VecDeque<Member> {
        let mut ready = self.ready.lock().unwrap();
        let (taken, kept) = ready.drain(..).partition(predicate);
        *ready = kept;
        taken
    }
}
