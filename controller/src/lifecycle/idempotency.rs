//! Idempotency keys, and how to tell which key made a sandbox.
//!
//! A generated name derives from the key. A sandbox with a chosen name has the key's digest in
//! its record. A pool's sandbox cannot, because labels are immutable, so [`ClaimKeys`] stores the
//! digest in the state directory.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::fs;

use crate::{
    disk,
    model::{Identity, Installation, Name, SandboxId},
    runtime::Container,
};

const MAX_KEY_BYTES: usize = 128;
const CLAIM_SUFFIX: &str = ".claim";
/// The sweep spares a recent file, whose sandbox may be newer than the sweep's listing.
const MIN_SWEPT_AGE: Duration = Duration::from_secs(3600);

/// A keyed digest of an owner and one of that owner's idempotency keys.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyDigest([u8; 32]);

impl KeyDigest {
    pub fn new(installation: &Installation, owner: &Identity, key: &str) -> Result<Self, Failure> {
        if key.len() > MAX_KEY_BYTES {
            let problem = format!("may have at most {MAX_KEY_BYTES} bytes");
            return Err(Failure::invalid("idempotency_key", problem));
        }
        let parts = [owner.as_str().as_bytes(), key.as_bytes()];
        Ok(Self(installation.derive("idempotency key", &parts)))
    }

    pub fn generated_name(&self) -> Name {
        Name::generate(&self.0)
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }

    /// Whether a create with this key made the sandbox, or claimed the sandbox from a pool.
    pub async fn made(&self, container: &Container, claim_keys: &ClaimKeys) -> bool {
        let (record, digest) = (&container.record, Some(self.to_hex()));
        container.qualified_name.name == self.generated_name()
            || record.key_digest == digest
            || (record.pooled && claim_keys.get(&record.id).await == digest)
    }
}

/// The files `pools/ID.claim`. Each is kept for as long as its sandbox exists.
#[derive(Clone)]
pub struct ClaimKeys {
    dir: PathBuf,
}

impl ClaimKeys {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned() }
    }

    pub async fn insert(&self, id: &SandboxId, key: KeyDigest) -> Result<(), Failure> {
        let path = self.path(id);
        let written = fs::write(&path, key.to_hex()).await;
        written.map_err(|error| {
            disk::Error::new("write", &path, error).into_failure(ErrorReason::Internal)
        })
    }

    /// The sweep removes a file that cannot be removed now.
    pub async fn remove(&self, id: &SandboxId) {
        drop(fs::remove_file(self.path(id)).await);
    }

    pub async fn sweep(&self, live: &HashSet<SandboxId>) {
        for name in disk::entries_older_than(&self.dir, MIN_SWEPT_AGE).await {
            if let Some(Ok(id)) = name.strip_suffix(CLAIM_SUFFIX).map(SandboxId::parse)
                && !live.contains(&id)
            {
                self.remove(&id).await;
            }
        }
    }

    async fn get(&self, id: &SandboxId) -> Option<String> {
        fs::read_to_string(self.path(id)).await.ok()
    }

    fn path(&self, id: &SandboxId) -> PathBuf {
        self.dir.join(format!("{id}{CLAIM_SUFFIX}"))
    }
}
