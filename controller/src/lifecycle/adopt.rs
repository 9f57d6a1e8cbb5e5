//! Adopted containers. Their labels cannot be added to, so the state directory records them.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use sandgate_proto::{
    Failure,
    guest::ReleaseRequest,
    v1::{self, ErrorReason, SandboxStatus},
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Lifecycle, known::Known};
use crate::{
    disk,
    link::ANSWER_TIMEOUT,
    model::{Identity, Name, SandboxId},
    runtime::{Container, ForeignContainer, QualifiedName, Record},
};

const VERSION: u32 = 1;
const MAX_REFERENCE_BYTES: usize = 512;
/// How long a released guest gets to end its commands.
const RELEASE_WAIT: Duration = Duration::from_secs(5);

/// `adopted/ID.json`
#[derive(Serialize, Deserialize)]
struct Adoption {
    version: u32,
    owner: String,
    name: String,
    container_id: String,
    adopted_at_seconds: u64,
}

impl Adoption {
    fn outline(self, id: &SandboxId) -> Option<Container> {
        let qualified_name = QualifiedName::owned(
            &Identity::parse(&self.owner).ok()?,
            Name::parse(&self.name).ok()?,
        );
        let mut record = Record::new(id.clone());
        record.adopted = true;
        let since =
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.adopted_at_seconds))?;
        Some(Container::summary(
            self.container_id,
            qualified_name,
            record,
            SandboxStatus::Running,
            since,
        ))
    }
}

pub struct Adoptions(PathBuf);

impl Adoptions {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("adopted"))
    }

    fn path(&self, id: &SandboxId) -> PathBuf {
        self.0.join(format!("{id}.json"))
    }

    pub fn get(&self, id: &SandboxId) -> Option<Container> {
        let adoption: Adoption = serde_json::from_slice(&fs::read(self.path(id)).ok()?).ok()?;
        (adoption.version == VERSION).then_some(adoption)?.outline(id)
    }

    pub fn all(&self) -> Vec<Container> {
        let read = |entry: fs::DirEntry| {
            self.get(&SandboxId::parse(entry.file_name().to_str()?.strip_suffix(".json")?).ok()?)
        };
        fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(read).collect()
    }

    pub fn find(&self, qualified_name: &QualifiedName) -> Option<Container> {
        self.all().into_iter().find(|adopted| adopted.qualified_name == *qualified_name)
    }

    fn add(&self, id: &SandboxId, adoption: &Adoption) -> Result<(), Failure> {
        let contents = serde_json::to_vec(adoption).expect("an adoption is plain text");
        disk::create_dir(&self.0, 0o700)
            .and_then(|()| disk::replace(&self.path(id), &contents, disk::PRIVATE))
            .map_err(|error| error.into_failure(ErrorReason::Internal))
    }

    fn remove(&self, id: &SandboxId) -> Result<(), Failure> {
        let path = self.path(id);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(disk::Error::new("remove", &path, error).into_failure(ErrorReason::Internal))
            }
            _ => Ok(()),
        }
    }
}

impl Lifecycle {
    pub async fn adopt(
        self: &Arc<Self>,
        owner: &Identity,
        reference: &str,
    ) -> Result<v1::Sandbox, Failure> {
        let foreign = self.running_foreign(reference).await?;
        let own = self.runtime.list().await?;
        if own.iter().any(|sandbox| sandbox.container_id == foreign.container_id) {
            let problem = format!("{reference} is a sandbox already: use it by its name or id");
            return Err(Failure::invalid("container", problem));
        }
        let parts = [owner.as_str().as_bytes(), foreign.container_id.as_bytes()];
        let id = SandboxId::from_digest(&self.installation.derive("adoption", &parts));
        let is_new = self.adoptions.get(&id).is_none();
        if is_new {
            let adoption = Adoption {
                version: VERSION,
                owner: owner.to_string(),
                name: self.free_name(owner, &foreign.name).await?.unwrap_or_else(|| id.to_string()),
                container_id: foreign.container_id,
                adopted_at_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            };
            self.adoptions.add(&id, &adoption)?;
        }
        let known = self.known.remember(self.adoptions.get(&id).ok_or_else(|| id.not_found())?);
        let this = self.clone();
        self.to_the_end(async move {
            let linked = this.link(&known).await;
            if linked.is_err() && is_new {
                this.known.forget(&id);
                this.adoptions.remove(&id)?;
            }
            linked?;
            this.describe(&known).await
        })
        .await
    }

    /// The container's own name, if it is fit for a sandbox and the owner has no such sandbox.
    async fn free_name(&self, owner: &Identity, name: &str) -> Result<Option<String>, Failure> {
        let Ok(parsed) = Name::parse(name) else { return Ok(None) };
        let qualified_name = QualifiedName::owned(owner, parsed);
        let is_free = self.adoptions.find(&qualified_name).is_none()
            && self.runtime.find(&qualified_name).await?.is_none();
        Ok(is_free.then(|| name.to_owned()))
    }

    async fn running_foreign(&self, reference: &str) -> Result<ForeignContainer, Failure> {
        let reference = reference.trim_start_matches('/');
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        if !reference.starts_with(|first: char| first.is_ascii_alphanumeric())
            || reference.len() > MAX_REFERENCE_BYTES
            || !reference.bytes().all(is_plain)
        {
            let problem = format!("{reference:?} is no container's id or name: see `docker ps`");
            return Err(Failure::invalid("container", problem));
        }
        let state = match self.runtime.inspect_foreign(reference).await? {
            Some(foreign) if foreign.status == SandboxStatus::Running => return Ok(foreign),
            Some(foreign) => format!("is {}: start it first", foreign.status.name()),
            None => "does not exist: see `docker ps`".to_owned(),
        };
        Err(Failure::new(ErrorReason::ContainerNotFound, format!("container {reference} {state}")))
    }

    pub(super) async fn refresh_adopted(
        &self,
        last: &Container,
    ) -> Result<Option<Container>, Failure> {
        let id = &last.record.id;
        let Some(adopted) = self.adoptions.get(id) else { return Ok(None) };
        match self.runtime.inspect_foreign(&adopted.container_id).await? {
            Some(ForeignContainer { status, image_id, .. }) => {
                Ok(Some(Container { status, image_id, ..adopted }))
            }
            None => self.adoptions.remove(id).map(|()| None),
        }
    }

    /// Ends the guest, if it can be reached, and leaves the container as it is.
    pub(super) async fn release(self: &Arc<Self>, known: &Arc<Known>) -> Result<(), Failure> {
        if let Ok(link) = self.link(known).await {
            known.facts().doomed = true;
            drop(timeout(ANSWER_TIMEOUT, link.client().release(ReleaseRequest {})).await);
            drop(timeout(RELEASE_WAIT, link.closed()).await);
        }
        self.known.forget(&known.id);
        self.adoptions.remove(&known.id)
    }
}
