//! The state of the in-memory platform, which behaves like Docker. Each method is atomic.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use sandgate_proto::{
    Failure,
    v1::{ErrorReason, SandboxStatus, Snapshot, StopReason},
};
use tokio::sync::broadcast;

use super::guest::FakeGuest;
use crate::{
    model::SandboxId,
    runtime::{Container, CreatePlan, QualifiedName, StoredSnapshot},
};

pub struct Platform {
    pub containers: BTreeMap<SandboxId, Container>,
    /// The guests of the running containers.
    pub guests: BTreeMap<SandboxId, Arc<FakeGuest>>,
    pub snapshots: Vec<StoredSnapshot>,
    /// The image that every tag names.
    pub image_id: String,
    /// What every sandbox has written.
    pub written_bytes: u64,
    /// The starts that booted a guest.
    pub boots: u32,
    pub changes: broadcast::Sender<SandboxId>,
}

impl Default for Platform {
    fn default() -> Self {
        Self {
            containers: BTreeMap::new(),
            guests: BTreeMap::new(),
            snapshots: Vec::new(),
            image_id: "first".into(),
            written_bytes: 0,
            boots: 0,
            changes: broadcast::Sender::new(1024),
        }
    }
}

impl Platform {
    pub fn find(&self, name: &QualifiedName) -> Option<Container> {
        self.containers.values().find(|container| container.qualified_name == *name).cloned()
    }

    pub fn create(&mut self, plan: CreatePlan) -> Option<Container> {
        if self.find(&plan.qualified_name).is_some() {
            return None;
        }
        let (id, name) = (plan.record.id.clone(), plan.qualified_name);
        let (status, now) = (SandboxStatus::Created, SystemTime::now());
        let mut container = Container::summary(id.to_string(), name, plan.record, status, now);
        container.image_id = self.image_id.clone();
        self.containers.insert(id.clone(), container);
        self.change(&id).cloned()
    }

    pub fn start(&mut self, id: &SandboxId) -> Result<(), Failure> {
        let absent = || Failure::new(ErrorReason::StartFailed, "no such container");
        let container = self.change(id).ok_or_else(absent)?;
        if !container.is_running() {
            (container.status, container.started_at) =
                (SandboxStatus::Running, Some(SystemTime::now()));
            (container.stop_reason, container.stopped_at) = (StopReason::Unspecified, None);
            self.guests.entry(id.clone()).or_default();
            self.boots += 1;
        }
        Ok(())
    }

    /// Does nothing to a container that has never run.
    pub fn stop(&mut self, id: &SandboxId, reason: StopReason) {
        let Some(guest) = self.guests.remove(id) else { return };
        guest.exit();
        if let Some(container) = self.change(id) {
            (container.status, container.stop_reason) = (SandboxStatus::Stopped, reason);
            container.stopped_at = Some(SystemTime::now());
        }
    }

    pub fn remove(&mut self, id: &SandboxId) {
        self.stop(id, StopReason::Killed);
        self.change(id);
        self.containers.remove(id);
    }

    pub fn remove_if_not_running(&mut self, id: &SandboxId) -> bool {
        let is_running = self.guests.contains_key(id);
        if !is_running {
            self.remove(id);
        }
        !is_running
    }

    pub fn rename(&mut self, id: &SandboxId, name: QualifiedName) -> Result<bool, Failure> {
        if self.find(&name).is_some() {
            return Ok(false);
        }
        let absent = || Failure::new(ErrorReason::EngineError, "no such container");
        self.change(id).ok_or_else(absent)?.qualified_name = name;
        Ok(true)
    }

    pub fn delete_snapshot(&mut self, owner: &str, name: &str) {
        let is_other =
            |Snapshot { owner: of, name: named, .. }: &Snapshot| of != owner || named != name;
        self.snapshots.retain(|stored| is_other(&stored.snapshot));
    }

    /// Reports a change to the watchers, and returns the container to change.
    fn change(&mut self, id: &SandboxId) -> Option<&mut Container> {
        drop(self.changes.send(id.clone()));
        self.containers.get_mut(id)
    }
}
