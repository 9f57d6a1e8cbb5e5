//! A store whose server does not answer has not lost its records.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::advance;

use super::fixture::*;
use crate::{
    egress::RecordSource,
    lifecycle::egress::SandboxRecord,
    model::SandboxId,
    store::{EgressRecord, MutableRecord, Revision, SqliteStore, Store},
};

/// As on Kubernetes, what it has cached outlasts its server.
struct RemoteStore {
    inner: SqliteStore,
    is_down: AtomicBool,
    fails_after_a_write: AtomicBool,
}

#[async_trait]
impl Store for RemoteStore {
    async fn get(&self, id: &SandboxId) -> Result<Option<(MutableRecord, Revision)>, Failure> {
        if self.is_down.load(Relaxed) {
            return Err(Failure::new(ErrorReason::EngineUnavailable, "down"));
        }
        self.inner.get(id).await
    }

    async fn get_cached(&self, id: &SandboxId) -> Result<Option<MutableRecord>, Failure> {
        self.inner.get_cached(id).await
    }

    async fn compare_and_swap(
        &self,
        id: &SandboxId,
        expected: Option<Revision>,
        record: &MutableRecord,
    ) -> Result<bool, Failure> {
        self.is_down.fetch_or(self.fails_after_a_write.load(Relaxed), Relaxed);
        self.inner.compare_and_swap(id, expected, record).await
    }

    async fn remove(&self, id: &SandboxId) -> Result<(), Failure> {
        self.inner.remove(id).await
    }

    async fn list(&self) -> Result<HashMap<SandboxId, Option<MutableRecord>>, Failure> {
        self.inner.list().await
    }
}

async fn set_up() -> (Cluster, Arc<RemoteStore>, Controller, SandboxId) {
    let cluster = Cluster::new();
    let (is_down, fails_after_a_write) = Default::default();
    let store = Arc::new(RemoteStore { inner: cluster.store(), is_down, fails_after_a_write });
    let controller = cluster.start_controller("sweep_interval = '1s'", Some(store.clone())).await;
    let id = controller.create(request("", "box")).await.unwrap().id;
    (cluster, store, controller, id)
}

#[tokio::test(start_paused = true)]
async fn the_sweep_spares_an_extended_sandbox() {
    let (cluster, store, controller, id) = set_up().await;
    controller.extend(&id, 300).await.unwrap();
    store.is_down.store(true, Relaxed);
    cluster.age(&id, Duration::from_mins(100)).await;
    settle().await;
    assert_eq!(cluster.sandboxes(), running(&id));
}

#[tokio::test(start_paused = true)]
async fn an_extension_that_the_guest_did_not_get_fails() {
    let (_cluster, store, controller, id) = set_up().await;
    store.fails_after_a_write.store(true, Relaxed);
    assert_eq!(reason(controller.extend(&id, 300).await), ErrorReason::EngineUnavailable);
}

#[tokio::test(start_paused = true)]
async fn egress_outlasts_a_short_outage_and_stays_closed_in_a_long_one() {
    let (_cluster, store, controller, id) = set_up().await;
    let egress = Some(EgressRecord { allow_hosts: vec!["a.test".into()], ..Default::default() });
    let record = MutableRecord { egress: egress.clone(), ..Default::default() };
    assert!(store.compare_and_swap(&id, None, &record).await.unwrap());
    let cache = &controller.lifecycle.cache;
    let source = SandboxRecord::new(cache, &cache.peek(&id).unwrap());
    assert_eq!(source.read().await, egress);

    for (is_down, seconds, is_open) in
        [(true, 10, true), (true, 30, false), (true, 0, false), (false, 2, true)]
    {
        store.is_down.store(is_down, Relaxed);
        advance(Duration::from_secs(seconds)).await;
        assert_eq!(source.read().await.is_some(), is_open, "{is_down} {seconds}");
    }
}
