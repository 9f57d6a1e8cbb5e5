//! What one owner's builds share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak, atomic::AtomicUsize},
};

use tokio::sync::{RwLock, Semaphore};

use crate::{
    build::limits::{MAX_BUILDS_PER_OWNER, MAX_CONTEXTS_PER_OWNER},
    model::Identity,
};

pub struct Owner {
    pub contexts: Arc<Semaphore>,
    pub slots: Semaphore,
    /// Read by each running build, and written while unfinished images are removed.
    pub building: RwLock<()>,
    /// The builds since unfinished images were last removed.
    pub begun: AtomicUsize,
    /// The builds since then whose end the engine has not reported.
    pub unended: AtomicUsize,
}

/// An owner is listed only while it has a context or a build.
#[derive(Default)]
pub struct Owners(Mutex<HashMap<Identity, Weak<Owner>>>);

impl Owners {
    pub fn get(&self, identity: &Identity) -> Arc<Owner> {
        let mut owners = self.0.lock().unwrap();
        owners.get(identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            owners.retain(|_, owner| owner.strong_count() > 0);
            let owner = Arc::new(Owner {
                contexts: Arc::new(Semaphore::new(MAX_CONTEXTS_PER_OWNER)),
                slots: Semaphore::new(MAX_BUILDS_PER_OWNER),
                building: RwLock::default(),
                begun: AtomicUsize::default(),
                unended: AtomicUsize::default(),
            });
            owners.insert(identity.clone(), Arc::downgrade(&owner));
            owner
        })
    }
}
