//! An in-memory runtime, for the lifecycle's tests. Several controllers can share one [`Platform`].

mod guest;
mod platform;
mod script;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
pub use platform::Platform;
use sandgate_proto::{
    Failure,
    guest::GuestConfig,
    v1::{self, ErrorReason},
};
pub use script::{Call, Script, Step};
use tokio_stream::wrappers::BroadcastStream;

use super::{
    Container, CreatePlan, DiskUsage, ForeignContainer, ForeignContainers, GuestStream, Images,
    NameLookup, NewSnapshot, QualifiedName, Rename, Runtime, SnapshotStore, StoredSnapshot,
    Updates,
};
use crate::model::{Identity, Name, SandboxId, Scope};

/// One controller's connection to the platform.
pub struct MemoryRuntime {
    pub platform: Arc<Mutex<Platform>>,
    pub script: Arc<Script>,
}

impl MemoryRuntime {
    async fn call<T: Send + 'static>(
        &self,
        call: Call,
        effect: impl FnOnce(&mut Platform) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let platform = self.platform.clone();
        self.script.run(call, move || Ok(effect(&mut platform.lock().unwrap()))).await
    }
}

#[async_trait]
impl Runtime for MemoryRuntime {
    async fn create(&self, plan: CreatePlan) -> Result<Option<Container>, Failure> {
        self.call(Call::Create, |platform| platform.create(plan)).await
    }

    async fn start(&self, container: &Container) -> Result<(), Failure> {
        let id = container.record.id.clone();
        self.call(Call::Start, move |platform| platform.start(&id)).await?
    }

    async fn stop(&self, container: &Container, reason: v1::StopReason) -> Result<(), Failure> {
        let id = container.record.id.clone();
        self.call(Call::Stop, move |platform| platform.stop(&id, reason)).await
    }

    async fn remove(&self, container: &Container) -> Result<(), Failure> {
        let id = container.record.id.clone();
        self.call(Call::Remove, move |platform| platform.remove(&id)).await
    }

    async fn remove_if_not_running(&self, container: &Container) -> Result<bool, Failure> {
        let id = container.record.id.clone();
        self.call(Call::Remove, move |platform| platform.remove_if_not_running(&id)).await
    }

    async fn list(&self) -> Result<Vec<Container>, Failure> {
        self.call(Call::List, |platform| platform.containers.values().cloned().collect()).await
    }

    async fn get(&self, id: &SandboxId) -> Result<Option<Container>, Failure> {
        let id = id.clone();
        self.call(Call::Inspect, move |platform| platform.containers.get(&id).cloned()).await
    }

    async fn find(&self, name: &QualifiedName) -> Result<Option<NameLookup>, Failure> {
        let name = name.clone();
        let found = self.call(Call::Inspect, move |platform| platform.find(&name)).await?;
        Ok(found.map(|container| NameLookup::Sandbox(Box::new(container))))
    }

    async fn changes(&self) -> Result<Updates<SandboxId>, Failure> {
        let changes = self.platform.lock().unwrap().changes.subscribe();
        Ok(BroadcastStream::new(changes).map(|id| Ok(id.unwrap())).boxed())
    }

    async fn connect(&self, container: &Container, _: &str) -> Result<GuestStream, Failure> {
        let id = container.record.id.clone();
        let guest = self.call(Call::Connect, move |platform| platform.guests.get(&id).cloned());
        let not_running = || Failure::new(ErrorReason::EngineError, "the container does not run");
        Ok(guest.await?.ok_or_else(not_running)?.connect(&self.script))
    }

    async fn check(&self) -> Vec<v1::HostCheck> {
        Vec::new()
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(self)
    }

    fn disk_usage(&self) -> Option<&dyn DiskUsage> {
        Some(self)
    }

    fn renaming(&self) -> Option<&dyn Rename> {
        Some(self)
    }

    fn foreign_containers(&self) -> Option<&dyn ForeignContainers> {
        Some(self)
    }

    fn snapshots(&self) -> Option<&dyn SnapshotStore> {
        Some(self)
    }
}

#[async_trait]
impl Images for MemoryRuntime {
    async fn pull(
        &self,
        _: &str,
        _: Option<&str>,
    ) -> Result<Updates<v1::PullImageResponse>, Failure> {
        self.call(Call::Pull, |_| stream::empty().boxed()).await
    }

    async fn tag_has_moved(&self, container: &Container) -> Result<bool, Failure> {
        Ok(self.platform.lock().unwrap().image_id != container.image_id)
    }
}

#[async_trait]
impl DiskUsage for MemoryRuntime {
    async fn written_bytes(&self, _: &Container) -> Result<u64, Failure> {
        self.call(Call::Inspect, |platform| platform.written_bytes).await
    }
}

#[async_trait]
impl Rename for MemoryRuntime {
    async fn rename(&self, container: &Container, name: &QualifiedName) -> Result<bool, Failure> {
        let (id, name) = (container.record.id.clone(), name.clone());
        self.call(Call::Rename, move |platform| platform.rename(&id, name)).await?
    }
}

/// Every name is that of a running foreign container.
#[async_trait]
impl ForeignContainers for MemoryRuntime {
    async fn inspect_foreign(&self, name: &str) -> Result<Option<ForeignContainer>, Failure> {
        let foreign = ForeignContainer {
            container_id: name.to_owned(),
            name: name.to_owned(),
            image_id: String::new(),
            status: v1::SandboxStatus::Running,
        };
        self.call(Call::Inspect, |_| Some(foreign)).await
    }

    async fn connect_foreign(
        &self,
        container: &Container,
        _: &GuestConfig,
    ) -> Result<GuestStream, Failure> {
        let id = container.record.id.clone();
        let guest =
            self.call(Call::Connect, |platform| platform.guests.entry(id).or_default().clone());
        Ok(guest.await?.connect(&self.script))
    }
}

#[async_trait]
impl SnapshotStore for MemoryRuntime {
    async fn save_snapshot(
        &self,
        _: &Container,
        new: &NewSnapshot,
        _: Option<u64>,
    ) -> Result<v1::Snapshot, Failure> {
        let snapshot = v1::Snapshot {
            name: new.name.to_string(),
            owner: new.owner.to_string(),
            ..Default::default()
        };
        let stored = StoredSnapshot {
            snapshot: snapshot.clone(),
            request_digest: new.request_digest.clone(),
        };
        self.call(Call::SaveSnapshot, |platform| platform.snapshots.push(stored)).await?;
        Ok(snapshot)
    }

    async fn list_snapshots(&self, scope: &Scope) -> Result<Vec<StoredSnapshot>, Failure> {
        let mut all = self.call(Call::List, |platform| platform.snapshots.clone()).await?;
        all.retain(|stored| scope.includes(&Identity::parse(&stored.snapshot.owner).unwrap()));
        Ok(all)
    }

    async fn delete_snapshot(&self, owner: &Identity, name: &Name) -> Result<(), Failure> {
        let (owner, name) = (owner.to_string(), name.to_string());
        self.call(Call::Remove, move |platform| platform.delete_snapshot(&owner, &name)).await
    }

    // This platform keeps no files and no `env`, so forks are tested on real engines.
    async fn save_fork_image(
        &self,
        _: &Container,
        _: &str,
        _: Option<u64>,
    ) -> Result<super::ImageGuard, Failure> {
        Err(super::unsupported("forks"))
    }

    async fn release_fork_image(&self, _: &str) {}

    async fn sweep_images(&self, _: Duration) -> Result<(), Failure> {
        Ok(())
    }
}
