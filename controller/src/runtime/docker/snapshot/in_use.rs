//! The names of images or containers that running calls hold.

use std::sync::{Arc, Mutex, Weak};

use crate::runtime::ImageGuard;

#[derive(Default)]
pub struct InUse(Mutex<Vec<Weak<str>>>);

impl InUse {
    pub fn hold(&self, reference: &str) -> ImageGuard {
        let (guard, mut held) = (ImageGuard::from(reference), self.0.lock().unwrap());
        held.retain(|other| other.strong_count() > 0);
        held.push(Arc::downgrade(&guard));
        guard
    }

    pub fn contains(&self, reference: &str) -> bool {
        self.0.lock().unwrap().iter().filter_map(Weak::upgrade).any(|held| &*held == reference)
    }
}
