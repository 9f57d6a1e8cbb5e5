//! The sandboxes that this controller has met, so that a command needs no call to the engine.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, RwLock},
    time::SystemTime,
};

use sandgate_proto::{Failure, v1::SandboxStatus};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::Lifecycle;
use crate::{
    link::Link,
    model::{SandboxId, Scope},
    runtime::Container,
};

pub struct Known {
    pub id: SandboxId,
    facts: Mutex<Facts>,
    /// Held while a link is opened, so that concurrent calls share it.
    pub linking: tokio::sync::Mutex<()>,
    /// Tells the watch on its disk that a caller may have set it to work.
    pub called: Notify,
}

pub struct Facts {
    /// As it was last seen.
    pub container: Arc<Container>,
    pub link: Option<Link>,
    /// What its guest said on the last link.
    pub told: Option<Told>,
    pub disk_bytes: Option<u64>,
    pub tender: Option<AbortOnDropHandle<()>>,
    /// A removal has begun, so what the engine says meanwhile is beside the point.
    pub doomed: bool,
    seen_at: Instant,
}

pub struct Told {
    pub working_dir: String,
    pub expires_at: Option<SystemTime>,
}

impl Known {
    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap()
    }

    pub fn container(&self) -> Arc<Container> {
        self.facts().container.clone()
    }

    /// The link of a frozen guest stays open, but a call on it would wait for a ping to fail.
    pub fn open_link(&self) -> Option<Link> {
        let facts = self.facts();
        let is_frozen = facts.container.status == SandboxStatus::Paused;
        facts.link.clone().filter(|link| link.is_open() && !is_frozen)
    }

    pub fn update(&self, container: Container) -> Arc<Container> {
        let mut facts = self.facts();
        let starts = facts.container.started_at.zip(container.started_at);
        if starts.is_some_and(|(before, now)| before != now) {
            facts.told = None;
        }
        (facts.container, facts.seen_at) = (Arc::new(container), Instant::now());
        facts.container.clone()
    }

    /// Drops what belongs to one run of the sandbox.
    pub fn disconnect(&self) {
        let mut facts = self.facts();
        facts.link.take().inspect(Link::close);
        (facts.told, facts.tender) = (None, None);
    }
}

#[derive(Default)]
pub struct Table(RwLock<HashMap<SandboxId, Arc<Known>>>);

impl Table {
    pub fn get(&self, id: &SandboxId) -> Option<Arc<Known>> {
        self.0.read().unwrap().get(id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Known>> {
        self.0.read().unwrap().values().cloned().collect()
    }

    pub fn remember(&self, container: Container) -> Arc<Known> {
        let id = container.record.id.clone();
        let mut table = self.0.write().unwrap();
        if let Some(known) = table.get(&id) {
            known.update(container);
            return known.clone();
        }
        let facts = Mutex::new(Facts {
            container: Arc::new(container),
            link: None,
            told: None,
            disk_bytes: None,
            tender: None,
            doomed: false,
            seen_at: Instant::now(),
        });
        let known = Arc::new(Known {
            id: id.clone(),
            facts,
            linking: Default::default(),
            called: Notify::new(),
        });
        table.insert(id, known.clone());
        known
    }

    /// Takes in a listing's outline, unless something newer is known.
    pub fn note(&self, outline: Container, listed_at: Instant) -> Arc<Known> {
        match self.get(&outline.record.id) {
            Some(known) if known.facts().seen_at > listed_at => known,
            // An outline says less than what is known, such as the image that a claim checks.
            Some(known) => {
                let last = known.container();
                let is_same =
                    last.status == outline.status && last.qualified_name == outline.qualified_name;
                known.update(if is_same { Container::clone(&last) } else { outline });
                known
            }
            None => self.remember(outline),
        }
    }

    pub fn forget(&self, id: &SandboxId) {
        let forgotten = self.0.write().unwrap().remove(id);
        forgotten.inspect(|known| known.disconnect());
    }

    pub fn forget_unseen_since(&self, since: Instant) {
        let mut unseen = self.all();
        unseen.retain(|known| known.facts().seen_at < since);
        unseen.iter().for_each(|known| self.forget(&known.id));
    }
}

impl Lifecycle {
    /// The one way from a caller's id to a sandbox. Another's looks absent.
    pub(super) async fn visible(
        &self,
        scope: &Scope,
        id: &SandboxId,
    ) -> Result<Arc<Known>, Failure> {
        let known = match self.known.get(id) {
            Some(known) => Some(known),
            None => self.fetch(id).await?,
        };
        known
            .filter(|known| known.facts().container.qualified_name.is_in(scope))
            .ok_or_else(|| id.not_found())
    }

    /// A pool's sandbox is not taken in: its own controller may give it an owner at any time.
    async fn fetch(&self, id: &SandboxId) -> Result<Option<Arc<Known>>, Failure> {
        let container = match self.adoptions.get(id) {
            Some(adopted) => Some(adopted),
            None => self.runtime.get(id).await?,
        };
        let owned = container.filter(|container| container.qualified_name.identity().is_some());
        Ok(owned.map(|container| self.known.remember(container)))
    }

    /// Asks the platform how a sandbox is now.
    pub(super) async fn refresh(&self, known: &Known) -> Result<Arc<Container>, Failure> {
        let last = known.container();
        let now = match last.record.adopted {
            true => self.refresh_adopted(&last).await?,
            false => self.runtime.refresh(&last).await?,
        };
        match now {
            Some(container) => Ok(known.update(container)),
            None => {
                self.known.forget(&known.id);
                Err(known.id.not_found())
            }
        }
    }
}
