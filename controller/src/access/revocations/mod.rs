//! What is revoked. Calls are checked against a copy in memory, which follows the store.

mod change;
mod index;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex as SyncMutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};

use self::index::Index;
use super::{
    limits::{MAX_REVOCATIONS_AGE, REVOCATIONS_POLL_INTERVAL, REVOCATIONS_READ_TIMEOUT},
    token::{self, Token},
};
use crate::{
    model::Identity,
    pki::{CertificateId, VerifiedClient},
    store::{RevocationList, RevocationStore, revocations_unreachable},
};

pub struct Revocations {
    store: Box<dyn RevocationStore>,
    /// False for a replica that shares only the key. It still obeys what its own store holds.
    is_shared: bool,
    cache: Mutex<Cache>,
    /// The error if the store cannot be read. Nothing is allowed then.
    current: watch::Sender<Result<Index, Failure>>,
    /// One for each list, so that this controller's writers do not make each other start over.
    write_locks: SyncMutex<HashMap<String, Arc<Mutex<()>>>>,
}

struct Cache {
    /// Each list that is known to exist, by its key, with the revision at which it was read.
    lists: HashMap<String, Option<(String, RevocationList)>>,
    read_at: Instant,
    is_indexed: bool,
}

impl Revocations {
    /// Fails unless the whole store can be read.
    pub async fn open(
        store: Box<dyn RevocationStore>,
        is_shared: bool,
    ) -> Result<Arc<Self>, Failure> {
        let lists = store.marked().await?.into_iter().map(|key| (key, None)).collect();
        let mut cache = Cache { lists, read_at: Instant::now(), is_indexed: false };
        cache.read(&*store).await?;
        let current = watch::Sender::new(Ok(cache.index()));
        let (cache, write_locks) = (Mutex::new(cache), SyncMutex::default());
        Ok(Arc::new(Self { store, is_shared, cache, current, write_locks }))
    }

    /// Picks up what other controllers revoke.
    pub async fn follow_store(self: Arc<Self>) {
        let mut last_problem = None;
        loop {
            sleep(REVOCATIONS_POLL_INTERVAL).await;
            let problem = self.refresh().await.err();
            match &problem {
                _ if problem == last_problem => {}
                Some(error) => tracing::error!(%error, "revocations not read"),
                None => tracing::info!("revocations read again"),
            }
            last_problem = problem;
        }
    }

    async fn refresh(&self) -> Result<(), Failure> {
        let mut cache = self.cache.lock().await;
        let read = timeout(REVOCATIONS_READ_TIMEOUT, cache.read(&*self.store)).await;
        let read =
            read.unwrap_or_else(|_| Err(revocations_unreachable("it did not answer in time")));
        let refusal = self.current.borrow().as_ref().err().cloned();
        match &read {
            Ok(()) if cache.is_indexed && refusal.is_none() => {}
            Ok(()) => drop(self.current.send_replace(Ok(cache.index()))),
            // A short outage of the store must not end every call.
            Err(failure)
                if failure.retry_after.is_some()
                    && cache.read_at.elapsed() < MAX_REVOCATIONS_AGE => {}
            Err(failure) if refusal.as_ref() == Some(failure) => {}
            Err(failure) => drop(self.current.send_replace(Err(failure.clone()))),
        }
        read
    }

    /// Notifies the receiver of each change.
    pub(super) fn subscribe(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.current.subscribe()
    }

    pub fn are_readable(&self) -> bool {
        self.current.borrow().is_ok()
    }

    fn with_index<T>(&self, read: impl FnOnce(&Index) -> T) -> Result<T, Failure> {
        self.current.borrow().as_ref().map(read).map_err(Failure::clone)
    }

    pub(super) fn check_certificate(
        &self,
        identity: &Identity,
        certificate: &CertificateId,
    ) -> Result<(), Failure> {
        if !self.with_index(|index| index.has_certificate(identity.as_str(), certificate))? {
            return Ok(());
        }
        let message = format!(
            "this certificate of {identity} is revoked. Get a new one with a new key, as with \
             `sandgate-controller issue`, and connect again."
        );
        Err(Failure::new(ErrorReason::Unauthenticated, message).with("cause", "revoked"))
    }

    pub(super) fn check_token(&self, token: &Token) -> Result<(), Failure> {
        match self.with_index(|index| index.has_token(token))? {
            true => Err(token::invalid("is revoked").with("cause", "revoked")),
            false => Ok(()),
        }
    }

    /// The refusal of a client whose certificate is known to be revoked.
    pub fn refusal_of(&self, client: &VerifiedClient) -> Option<Failure> {
        let refusal = self.check_certificate(client.identity(), client.certificate()).err();
        refusal.filter(|failure| failure.reason == ErrorReason::Unauthenticated)
    }

    pub async fn wait_until_revoked(&self, client: &VerifiedClient) {
        let mut changes = self.subscribe();
        while self.refusal_of(client).is_none() {
            let _ = changes.changed().await;
        }
    }

    /// Whether a sandbox that was created at this time keeps its hosts and secrets.
    pub(super) fn allows_egress(&self, owner: &Identity, created_at: SystemTime) -> bool {
        self.with_index(|index| index.has_identity(owner.as_str(), seconds(created_at)))
            == Ok(false)
    }

    /// Every list, without the entries that have expired.
    pub(super) async fn lists(&self) -> Result<Vec<RevocationList>, Failure> {
        self.refresh().await?;
        let mut lists: Vec<_> = self.cache.lock().await.lists().cloned().collect();
        lists.iter_mut().for_each(change::remove_expired);
        Ok(lists)
    }
}

impl Cache {
    /// Reads the lists that have changed. It may be cancelled at any point.
    async fn read(&mut self, store: &dyn RevocationStore) -> Result<(), Failure> {
        let revisions = store.revisions().await?;
        if !self.lists.keys().all(|key| revisions.contains_key(key)) {
            return Err(lost(store));
        }
        for (key, revision) in revisions {
            if !matches!(self.lists.get(&key), Some(Some((known, _))) if *known == revision) {
                let stored = store.get(&key).await?.ok_or_else(|| lost(store))?;
                self.lists.insert(key, Some((stored.revision, decode(store, &stored.text)?)));
                self.is_indexed = false;
            }
        }
        self.read_at = Instant::now();
        Ok(())
    }

    fn lists(&self) -> impl Iterator<Item = &RevocationList> {
        self.lists.values().flatten().map(|(_, list)| list)
    }

    fn index(&mut self) -> Index {
        self.is_indexed = true;
        Index::new(self.lists().flat_map(|list| &list.entries))
    }
}

fn lost(store: &dyn RevocationStore) -> Failure {
    store.damaged("is missing, in whole or in part")
}

fn decode(store: &dyn RevocationStore, text: &str) -> Result<RevocationList, Failure> {
    RevocationList::decode(text).ok_or_else(|| store.damaged("is damaged, or of a later release"))
}

pub fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}
