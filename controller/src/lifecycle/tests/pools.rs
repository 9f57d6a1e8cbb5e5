//! Claims from a warm pool.

use std::{
    collections::BTreeSet,
    fs::File,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, future::join_all};
use sandgate_proto::v1::{StopReason, watch_sandboxes_response::Event};

use super::fixture::*;
use crate::model::Scope;

#[tokio::test(start_paused = true)]
async fn a_burst_gives_no_member_twice_and_the_pool_refills() {
    let cluster = Cluster::new();
    let controller = cluster.controller(ONE_POOL).await;
    let members = cluster.pool_members();
    assert!(members.iter().all(|id| !cluster.platform().guests[id].timers_started()));

    let created = join_all((0..5).map(|_| controller.create(request("", "")))).await;
    let ids: BTreeSet<_> = created.into_iter().map(|created| created.unwrap().id).collect();
    assert_eq!((ids.len(), members.len()), (5, 2));
    assert!(
        members.iter().all(|id| ids.contains(id) && cluster.platform().guests[id].timers_started())
    );
    settle().await;
    assert_eq!(cluster.pool_members().len(), 2);

    controller.lifecycle.close().await;
    assert_eq!((cluster.pool_members().len(), cluster.sandboxes().len()), (0, 5));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_died_or_has_an_old_image_is_not_handed_out() {
    for has_died in [true, false] {
        let cluster = Cluster::new();
        let controller = cluster.controller(ONE_POOL).await;
        let members = cluster.pool_members();
        match has_died {
            true => members.iter().for_each(|id| cluster.platform().stop(id, StopReason::Killed)),
            false => cluster.platform().image_id = "second".into(),
        }
        let created = controller.create(request("key", "box")).await.unwrap();
        assert!(!members.contains(&created.id), "{has_died}");
        assert_eq!(cluster.sandboxes(), running(&created.id));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_claim_leaves_nothing_unless_a_retry_has_the_sandbox() {
    for step in [After(Call::Rename), After(Call::Hello)] {
        for (name, is_retried) in [("", false), ("", true), ("box", false), ("box", true)] {
            let cluster = Cluster::new();
            let (first, second) =
                (cluster.controller(ONE_POOL).await, cluster.controller("").await);
            let hold = first.script.hold(step);
            let create = first.spawn_create(request("key", name));
            hold.reached().await;
            let expected = match is_retried {
                true => running(&second.create(request("key", name)).await.unwrap().id),
                false => Vec::new(),
            };
            create.abort();
            settle().await;
            drop(hold);
            settle().await;
            assert_eq!(cluster.sandboxes(), expected, "{step:?} {name} {is_retried}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_claim_keeps_its_key_for_as_long_as_the_sandbox_exists() {
    let cluster = Cluster::new();
    let controller = cluster.controller(ONE_POOL).await;
    let id = controller.create(request("key", "box")).await.unwrap().id;
    let file = cluster.state_dir().join(format!("pools/{id}.claim"));
    let last_week = SystemTime::now() - Duration::from_secs(7 * 24 * 3600);
    File::open(&file).unwrap().set_modified(last_week).unwrap();

    let successor = cluster.controller("sweep_interval = '1s'").await;
    assert_eq!(successor.create(request("key", "box")).await.unwrap().id, id);
    successor.destroy(&id).await;
    settle().await;
    assert!(!file.exists());
}

#[tokio::test(start_paused = true)]
async fn a_report_from_before_a_claim_does_not_hide_the_sandbox_from_its_owner() {
    let cluster = Cluster::new();
    let controller = cluster.controller("pools = [{ size = 1, spec = { image = 'image' } }]").await;
    let (cache, member) = (&controller.lifecycle.cache, &cluster.pool_members()[0]);
    let cached = cache.peek(member).unwrap();
    let hold = controller.script.hold(After(Call::Inspect));
    let claim = async {
        hold.reached().await;
        assert_eq!(controller.create(request("", "")).await.unwrap().id, *member);
        drop(hold);
    };
    tokio::join!(cache.refresh(&cached), claim).0.unwrap();
    assert!(cache.get(&Scope::Owner(alice()), member).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_watch_shows_a_member_from_the_moment_of_its_rename() {
    let cluster = Cluster::new();
    let controller = cluster.controller(ONE_POOL).await;
    let watch = controller.lifecycle.watcher.watch(Scope::Owner(alice()), Default::default());
    let mut events = watch.await.unwrap().map(|response| response.unwrap().event.unwrap());
    assert_eq!(events.next().await, Some(Event::Synced(true)));
    let _hold = controller.script.hold(After(Call::Rename));
    let _create = controller.spawn_create(request("", "box"));
    let event = promptly(events.next()).await;
    assert!(matches!(event, Some(Event::Changed(sandbox)) if sandbox.name == "box"));
}

#[tokio::test(start_paused = true)]
async fn another_controller_starts_the_timers_of_an_interrupted_claim() {
    let cluster = Cluster::new();
    let first = cluster.controller(ONE_POOL).await;
    let hold = first.script.hold(After(Call::Rename));
    let _create = first.spawn_create(request("", ""));
    hold.reached().await;
    let id = cluster.sandboxes()[0].0.clone();
    let guest = cluster.platform().guests[&id].clone();
    assert!(!guest.timers_started());
    cluster.controller("").await;
    assert!(guest.timers_started());
}
