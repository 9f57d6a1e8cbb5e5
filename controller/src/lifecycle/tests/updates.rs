//! An update reaches every controller, and nothing that it took away comes back.

use std::fs;

use sandgate_proto::{Failure, v1};

use super::fixture::*;
use crate::{
    lifecycle::CreateRequest,
    model::{SandboxId, Scope},
    spec::{Spec, Update},
    store::Store,
};

fn secret(value: &str, name: &str) -> v1::Secret {
    let (hosts, headers) = (vec!["api.test".into()], vec!["authorization".into()]);
    v1::Secret { value: value.into(), name: name.into(), hosts, headers }
}

fn with_egress(secret: v1::Secret) -> CreateRequest {
    let (allow_hosts, secrets) =
        (vec!["a.test".into(), "b.test".into()], [("T".into(), secret)].into());
    let spec = Spec::parse(v1::SandboxSpec { allow_hosts, secrets, ..spec("box") }).unwrap();
    CreateRequest { spec, ..get_or_create("", "box") }
}

async fn allow_only(
    controller: &Controller,
    id: &SandboxId,
    host: &str,
) -> Result<v1::Sandbox, Failure> {
    let allow_hosts = Some(v1::HostList { hosts: vec![host.into()] });
    let update = Update::parse(v1::UpdateSandboxRequest { allow_hosts, ..Default::default() });
    controller.lifecycle.updater.update(&Scope::All, id, update.unwrap()).await
}

/// The allowed hosts, and then the secrets' variables.
async fn in_force(controller: &Controller, id: &SandboxId) -> Vec<String> {
    let limits = controller.lifecycle.inspector.get(&Scope::All, id).await.unwrap().limits.unwrap();
    limits.allow_hosts.into_iter().chain(limits.secrets.into_keys()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_lost_or_damaged_record_leaves_no_host_and_no_secret() {
    let cluster = Cluster::new();
    let (first, second) = (cluster.controller("").await, cluster.controller("").await);
    let id = first.create(with_egress(secret("hunter2", ""))).await.unwrap().id;
    allow_only(&first, &id, "a.test").await.unwrap();
    assert_eq!(in_force(&second, &id).await, ["a.test", "T"]);
    assert!(in_force(&cluster.controller_without_store().await, &id).await.is_empty());

    fs::write(cluster.store_file(), [7; 4096]).unwrap();
    assert!(in_force(&second, &id).await.is_empty());
    fs::remove_file(cluster.store_file()).unwrap();
    // This writes a record again, which must not bring the spec's hosts back.
    first.extend(&id, 10).await.unwrap();
    assert!(in_force(&first, &id).await.is_empty());
    allow_only(&first, &id, "c.test").await.unwrap();
    assert_eq!(in_force(&second, &id).await, ["c.test"]);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_spares_the_record_of_a_create_under_way() {
    let cluster = Cluster::new();
    let creator = cluster.controller("").await;
    let hold = creator.script.hold(Before(Call::Create));
    let create = creator.spawn_create(with_egress(secret("hunter2", "")));
    hold.reached().await;
    let sweeper = cluster.controller("sweep_interval = '1s'").await;
    drop(hold);
    let id = create.await.unwrap().unwrap().id;
    assert_eq!(in_force(&sweeper, &id).await, ["a.test", "b.test", "T"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_create_leaves_no_sealed_value() {
    for step in CREATE_STEPS {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        let hold = controller.script.hold(step);
        let request = CreateRequest { get_or_create: false, ..with_egress(secret("hunter2", "")) };
        let create = controller.spawn_create(request);
        hold.reached().await;
        create.abort();
        settle().await;
        drop(hold);
        settle().await;
        assert!(cluster.store().list().await.unwrap().is_empty(), "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_store_only_a_named_secret_works_and_nothing_changes() {
    let cluster = Cluster::new();
    let replica = cluster.controller_without_store().await;
    assert_eq!(
        reason(replica.create(with_egress(secret("hunter2", ""))).await),
        ErrorReason::Unsupported
    );
    assert_eq!(cluster.sandboxes(), []);

    let id = replica.create(with_egress(secret("", "forge"))).await.unwrap().id;
    for controller in [replica, cluster.controller("").await] {
        assert_eq!(reason(allow_only(&controller, &id, "a.test").await), ErrorReason::Unsupported);
        assert_eq!(in_force(&controller, &id).await, ["a.test", "b.test", "T"]);
    }
}
