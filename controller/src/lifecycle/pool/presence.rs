//! What pools keep in the state directory. To tell a dead controller's pool from a live one's,
//! each locks a file of its own, with whose name those of its pool's sandboxes begin.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use sandgate_proto::Failure;

use crate::model::{Name, SandboxId};

/// By then the sandboxes of a dead controller's pool have ended by themselves.
const FORGET_AFTER: Duration = Duration::from_secs(2 * super::STANDBY_SECONDS as u64);

pub struct Presence {
    dir: PathBuf,
    name: String,
    _lock: Option<File>,
}

impl Presence {
    pub fn new(state_dir: &Path, has_pools: bool) -> Result<Self, Failure> {
        let (dir, name) = (state_dir.join("pools"), hex::encode(rand::random::<[u8; 6]>()));
        let lock = || {
            fs::create_dir_all(&dir)?;
            let file = File::create(dir.join(&name))?;
            file.lock().map(|()| file)
        };
        let lock = has_pools.then(lock).transpose().map_err(|error| {
            Failure::invalid("pools", format!("cannot lock a file in {}: {error}", dir.display()))
        })?;
        Ok(Self { dir, name, _lock: lock })
    }

    pub fn member_name(&self, id: &SandboxId) -> Name {
        Name::parse(&format!("{}-{id}", self.name)).expect("both are short and hex")
    }

    /// False for a controller with another state directory, of which nothing is known.
    pub fn has_died(&self, member: &Name) -> bool {
        member.as_str().split_once('-').is_some_and(|(name, _)| is_unlocked(&self.dir.join(name)))
    }

    /// Keeps the digest of a claim's idempotency key, until the sweep forgets it.
    pub fn note_claim(&self, id: &SandboxId, digest: &str) -> Result<(), Failure> {
        fs::write(self.claim_path(id), digest).map_err(|error| Failure::invalid("pools", error))
    }

    pub fn claim(&self, id: &SandboxId) -> Option<String> {
        fs::read_to_string(self.claim_path(id)).ok()
    }

    pub fn drop_claim(&self, id: &SandboxId) {
        drop(fs::remove_file(self.claim_path(id)));
    }

    fn claim_path(&self, id: &SandboxId) -> PathBuf {
        self.dir.join(format!("{id}.claim"))
    }

    pub fn sweep(&self) {
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let made = entry.metadata().and_then(|metadata| metadata.modified()).ok();
            if made.and_then(|made| made.elapsed().ok()).is_some_and(|age| age > FORGET_AFTER)
                && is_unlocked(&entry.path())
            {
                drop(fs::remove_file(entry.path()));
            }
        }
    }
}

fn is_unlocked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok())
}
