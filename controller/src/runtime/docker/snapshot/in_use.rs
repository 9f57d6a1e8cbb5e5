//! The images that a running call needs, although no container uses them yet.

use std::sync::{Arc, Mutex, Weak};

use crate::runtime::ImageGuard;

#[derive(Default)]
pub struct ImagesInUse(Mutex<Vec<Weak<str>>>);

impl ImagesInUse {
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
