//! What the sweep removes, and what it must leave to work that races with it.

use std::{fs, time::Duration};

use sandgate_proto::v1::StopReason;
use tokio::time::sleep;

use super::fixture::*;
use crate::model::Name;

const QUICK_SWEEP: &str = "sweep_interval = '1s'";
const TWO_DAYS: Duration = Duration::from_hours(48);

#[tokio::test(start_paused = true)]
async fn it_removes_only_unnamed_sandboxes_that_stopped_long_ago() {
    let cluster = Cluster::new();
    let controller = cluster.controller(QUICK_SWEEP).await;
    for (name, is_old, is_kept) in [("", true, false), ("", false, true), ("box", true, true)] {
        let id = controller.create(request("", name)).await.unwrap().id;
        controller.stop(&id).await.unwrap();
        if is_old {
            cluster.age(&id, TWO_DAYS).await;
        }
        settle().await;
        assert_eq!(cluster.platform().containers.contains_key(&id), is_kept, "{name} {is_old}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_stops_a_sandbox_that_outlives_its_lifetime() {
    let cluster = Cluster::new();
    let id = cluster.controller(QUICK_SWEEP).await.create(request("", "box")).await.unwrap().id;
    cluster.age(&id, TWO_DAYS).await;
    settle().await;
    assert_eq!(cluster.platform().containers[&id].stop_reason, StopReason::Expired);
}

#[tokio::test(start_paused = true)]
async fn it_spares_a_sandbox_that_is_started_during_the_sweep() {
    for step in [After(Call::List), After(Call::Inspect), Before(Call::Remove)] {
        let cluster = Cluster::new();
        let (sweeping, other) =
            (cluster.controller(QUICK_SWEEP).await, cluster.controller("").await);
        let id = other.create(request("", "")).await.unwrap().id;
        other.stop(&id).await.unwrap();
        cluster.age(&id, TWO_DAYS).await;
        let hold = sweeping.script.hold(step);
        hold.reached().await;
        other.start(&id).await.unwrap();
        drop(hold);
        settle().await;
        assert_eq!(cluster.sandboxes(), running(&id), "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_spares_its_own_slow_create_and_removes_a_dead_controllers() {
    let cluster = Cluster::new();
    let creator = cluster.controller(QUICK_SWEEP).await;
    let hold = creator.script.hold(Before(Call::Start));
    let _create = creator.spawn_create(request("", "box"));
    hold.reached().await;
    cluster.age(&cluster.sandboxes()[0].0, TWO_DAYS).await;
    settle().await;
    assert_eq!(cluster.sandboxes().len(), 1);
    cluster.controller("").await;
    assert_eq!(cluster.sandboxes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_slow_listing_does_not_evict_a_newer_sandbox() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let hold = controller.script.hold(After(Call::List));
    hold.reached().await;
    let id = controller.create(request("", "")).await.unwrap().id;
    drop(hold);
    sleep(Duration::from_secs(1)).await;
    assert!(controller.lifecycle.cache.peek(&id).is_some_and(|cached| cached.link().is_some()));
}

#[tokio::test(start_paused = true)]
async fn it_removes_a_dead_controllers_pool_and_not_a_live_ones() {
    let cluster = Cluster::new();
    let _live = cluster.controller(ONE_POOL).await;
    let [orphan, kept] = cluster.pool_members().try_into().unwrap();
    fs::write(cluster.state_dir().join("pools/dead"), "").unwrap();
    let dead_name = Name::parse(&format!("dead-{orphan}")).unwrap();
    cluster.platform().containers.get_mut(&orphan).unwrap().qualified_name.name = dead_name;

    cluster.controller("").await;
    let members = cluster.pool_members();
    assert!(members.contains(&kept) && !members.contains(&orphan));
}
