//! Tells a dead controller's pool from a live controller's. Each controller with pools locks a file
//! of its own, and the names of its pools' sandboxes start with that file's name.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use sandgate_proto::Failure;

use crate::{
    disk,
    model::{Name, SandboxId},
};

pub struct PoolLockFile {
    dir: PathBuf,
    name: String,
    _lock: Option<File>,
}

impl PoolLockFile {
    /// A controller without pools locks no file, but still sweeps the pools of dead controllers.
    pub async fn open(dir: &Path, has_pools: bool) -> Result<Self, Failure> {
        let (dir, name) = (dir.to_owned(), hex::encode(rand::random::<[u8; 6]>()));
        disk::run_blocking(move || {
            let lock = || {
                fs::create_dir_all(&dir)?;
                let file = File::create(dir.join(&name))?;
                file.lock().map(|()| file)
            };
            let lock = has_pools.then(lock).transpose().map_err(|error| {
                let problem = format!("cannot lock a file in {}: {error}", dir.display());
                Failure::invalid("pools", problem)
            })?;
            Ok(Self { dir, name, _lock: lock })
        })
        .await
    }

    pub fn member_name(&self, id: &SandboxId) -> Name {
        Name::parse(&format!("{}-{id}", self.name)).expect("both parts are short and hex")
    }

    /// False also if the member's controller has another state directory, and so no file here.
    pub async fn controller_is_dead(&self, member: &Name) -> bool {
        match member.as_str().split_once('-') {
            Some((name, _)) => is_unlocked(self.dir.join(name)).await,
            None => false,
        }
    }

    /// Removes dead controllers' lock files that are older than `age`.
    pub async fn sweep(&self, age: Duration) {
        for name in disk::entries_older_than(&self.dir, age).await {
            let is_lock_file = name.bytes().all(|byte| byte.is_ascii_hexdigit());
            if is_lock_file && is_unlocked(self.dir.join(&name)).await {
                drop(tokio::fs::remove_file(self.dir.join(name)).await);
            }
        }
    }
}

async fn is_unlocked(path: PathBuf) -> bool {
    disk::run_blocking(|| File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok())).await
}
