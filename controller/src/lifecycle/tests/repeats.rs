//! The other requests that are safe to send again.

use futures_util::future::join_all;
use sandgate_proto::{Failure, v1::Snapshot};

use super::fixture::*;
use crate::{
    lifecycle::{SnapshotQuota, SnapshotRequest},
    model::{Name, SandboxId, Scope},
};

/// The quota allows two snapshots.
async fn snapshot(
    controller: &Controller,
    sandbox: &SandboxId,
    name: &str,
    request_id: &str,
) -> Result<Snapshot, Failure> {
    let request = SnapshotRequest {
        sandbox: sandbox.clone(),
        owner: alice(),
        name: Name::parse_optional(name)?,
        request_id: request_id.into(),
        quota: SnapshotQuota { max_count: Some(2), max_bytes: None },
    };
    controller.lifecycle.snapshots.take(&Scope::All, request).await
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_repeated_while_it_is_saved_is_saved_once() {
    for name in ["", "base"] {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        let id = controller.create(request("", "")).await.unwrap().id;
        let hold = controller.script.hold(Before(Call::SaveSnapshot));
        tokio::select! {
            _ = snapshot(&controller, &id, name, "once") => panic!("the save is held"),
            () = hold.reached() => {}
        }
        let release = async {
            settle().await;
            drop(hold);
        };
        let (repeated, ()) = tokio::join!(snapshot(&controller, &id, name, "once"), release);
        let all = controller.lifecycle.snapshots.list(&Scope::All).await.unwrap();
        assert_eq!(all, [repeated.unwrap()]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_snapshot_is_found_at_the_quota_and_after_its_sandbox_is_gone() {
    let cluster = Cluster::new();
    let (first, second) = (cluster.controller("").await, cluster.controller("").await);
    let id = first.create(request("", "")).await.unwrap().id;
    let unnamed = snapshot(&first, &id, "", "a").await.unwrap();
    let named = snapshot(&first, &id, "base", "b").await.unwrap();
    assert_eq!(reason(snapshot(&first, &id, "", "c").await), ErrorReason::QuotaExceeded);
    first.destroy(&id).await;
    assert_eq!(snapshot(&second, &id, "", "a").await, Ok(unnamed));
    assert_eq!(snapshot(&second, &id, "base", "b").await, Ok(named));
    assert_eq!(reason(snapshot(&second, &id, "", "c").await), ErrorReason::SandboxNotFound);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_is_found_only_by_its_own_request() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let id = controller.create(request("", "")).await.unwrap().id;
    let other = controller.create(request("", "")).await.unwrap().id;
    snapshot(&controller, &id, "base", "a").await.unwrap();
    for (sandbox, name, request_id, expected) in [
        (&id, "base", "b", ErrorReason::NameInUse),
        (&id, "base", "", ErrorReason::NameInUse),
        (&other, "base", "a", ErrorReason::NameInUse),
        (&id, "renamed", "a", ErrorReason::InvalidArgument),
        (&id, "", &"a".repeat(65), ErrorReason::InvalidArgument),
    ] {
        let refused = snapshot(&controller, sandbox, name, request_id).await;
        assert_eq!(reason(refused), expected, "{name} {request_id}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_adoption_does_not_undo_its_retry() {
    let cluster = Cluster::new();
    let (controller, owner) = (cluster.controller("").await, alice());
    let adopt = || controller.lifecycle.adopter.adopt(&owner, "web");
    let hold = controller.script.hold(Before(Call::Connect));
    controller.script.fail(After(Call::Connect), ErrorReason::StartFailed);
    let retry = async {
        hold.reached().await;
        let release = async {
            settle().await;
            drop(hold);
        };
        tokio::join!(adopt(), release).0
    };
    let (first, retried) = tokio::join!(adopt(), retry);
    assert_eq!(reason(first), ErrorReason::StartFailed);
    let found = controller.lifecycle.inspector.find(&owner, "web").await.unwrap();
    assert_eq!(found.id, retried.unwrap().id);
}

#[tokio::test(start_paused = true)]
async fn racing_stops_starts_and_destroys_all_succeed() {
    let cluster = Cluster::new();
    let both = [cluster.controller("").await, cluster.controller("").await];
    let id = both[0].create(request("", "")).await.unwrap().id;
    let racers = || both.iter().cycle().take(6);
    for stopped in join_all(racers().map(|controller| controller.stop(&id))).await {
        assert_eq!(stopped.unwrap().status(), SandboxStatus::Stopped);
    }
    for started in join_all(racers().map(|controller| controller.start(&id))).await {
        assert_eq!(started.unwrap().status(), SandboxStatus::Running);
    }
    join_all(racers().map(|controller| controller.destroy(&id))).await;
    assert_eq!(cluster.sandboxes(), []);
}
