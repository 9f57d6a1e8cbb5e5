//! The record of adopted containers. It is in the state directory, because a container's labels
//! are immutable.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    v1::{ErrorReason, SandboxStatus},
};
use serde::{Deserialize, Serialize};

use crate::{
    disk,
    model::{Identity, Name, SandboxId},
    runtime::{Container, QualifiedName, Record},
};

const VERSION: u32 = 1;

/// `adopted/ID.json`
#[derive(Serialize, Deserialize)]
struct Adoption {
    version: u32,
    owner: String,
    name: String,
    container_id: String,
    adopted_at_seconds: u64,
}

#[derive(Clone)]
pub struct AdoptionStore {
    dir: PathBuf,
}

impl AdoptionStore {
    pub fn new(state_dir: &Path) -> Self {
        Self { dir: state_dir.join("adopted") }
    }

    pub async fn get(&self, id: &SandboxId) -> Option<Container> {
        let (store, id) = (self.clone(), id.clone());
        disk::run_blocking(move || store.read(id)).await
    }

    pub async fn all(&self) -> Vec<Container> {
        let store = self.clone();
        disk::run_blocking(move || {
            let read = |entry: fs::DirEntry| {
                store.read(
                    SandboxId::parse(entry.file_name().to_str()?.strip_suffix(".json")?).ok()?,
                )
            };
            fs::read_dir(&store.dir).into_iter().flatten().flatten().filter_map(read).collect()
        })
        .await
    }

    pub async fn find(&self, name: &QualifiedName) -> Option<Container> {
        self.all().await.into_iter().find(|adopted| adopted.qualified_name == *name)
    }

    pub async fn insert(
        &self,
        id: &SandboxId,
        owner: &Identity,
        name: &Name,
        container_id: &str,
    ) -> Result<(), Failure> {
        let adoption = Adoption {
            version: VERSION,
            owner: owner.to_string(),
            name: name.to_string(),
            container_id: container_id.to_owned(),
            adopted_at_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        };
        let contents = serde_json::to_vec(&adoption).expect("an adoption is plain text");
        let (dir, path) = (self.dir.clone(), self.path(id));
        let written = disk::run_blocking(move || {
            disk::create_dir(&dir, 0o700)?;
            disk::replace(&path, &contents, disk::PRIVATE)
        });
        written.await.map_err(|error| error.into_failure(ErrorReason::Internal))
    }

    pub async fn remove(&self, id: &SandboxId) -> Result<(), Failure> {
        let path = self.path(id);
        match tokio::fs::remove_file(&path).await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(disk::Error::new("remove", &path, error).into_failure(ErrorReason::Internal))
            }
            _ => Ok(()),
        }
    }

    fn path(&self, id: &SandboxId) -> PathBuf {
        self.dir.join(format!("{id}.json"))
    }

    /// The file does not hold the status, so the result says "running" until it is refreshed.
    fn read(&self, id: SandboxId) -> Option<Container> {
        let adoption: Adoption = serde_json::from_slice(&fs::read(self.path(&id)).ok()?).ok()?;
        if adoption.version != VERSION {
            return None;
        }
        let owner = Identity::parse(&adoption.owner).ok()?;
        let name = QualifiedName::owned(&owner, Name::parse(&adoption.name).ok()?);
        let mut record = Record::new(id);
        record.adopted = true;
        let adopted_at =
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(adoption.adopted_at_seconds))?;
        let status = SandboxStatus::Running;
        Some(Container::summary(adoption.container_id, name, record, status, adopted_at))
    }
}
