//! An extended deadline reaches the guest, the sweep and every controller, and ends with its run.

use std::{fs, time::Duration};

use sandgate_proto::v1::StopReason;

use super::fixture::*;
use crate::store::Store;

const QUICK_SWEEP: &str = "sweep_interval = '1s'";

#[tokio::test(start_paused = true)]
async fn the_sweep_of_any_controller_goes_by_the_new_deadline() {
    for (minutes, pools) in [(300, ""), (10, ""), (300, ONE_POOL), (10, ONE_POOL)] {
        let cluster = Cluster::new();
        let (first, second) =
            (cluster.controller(pools).await, cluster.controller(QUICK_SWEEP).await);
        let id = first.create(request("", "box")).await.unwrap().id;
        first.extend(&id, minutes).await.unwrap();
        assert_eq!(cluster.guest_minutes(&id), Some(minutes));
        assert_eq!(second.minutes_left(&id).await, minutes);

        cluster.age(&id, Duration::from_mins(minutes)).await;
        settle().await;
        assert_eq!(cluster.sandboxes(), running(&id), "{minutes} {pools}");
        cluster.age(&id, Duration::from_mins(3)).await;
        settle().await;
        assert_eq!(cluster.platform().containers[&id].stop_reason, StopReason::Expired);
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_start_begins_a_whole_new_lifetime() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let id = controller.create(request("", "")).await.unwrap().id;
    controller.extend(&id, 300).await.unwrap();
    controller.stop(&id).await.unwrap();
    assert_eq!(reason(controller.extend(&id, 5).await), ErrorReason::SandboxNotRunning);
    controller.start(&id).await.unwrap();
    assert_eq!((controller.minutes_left(&id).await, cluster.guest_minutes(&id)), (60, None));
}

#[tokio::test(start_paused = true)]
async fn a_new_link_sends_a_deadline_that_the_guest_missed() {
    let cluster = Cluster::new();
    let (first, second) = (cluster.controller("").await, cluster.controller("").await);
    let id = first.create(request("", "")).await.unwrap().id;
    first.script.fail(Before(Call::SetLifetime), ErrorReason::Internal);
    first.extend(&id, 100).await.unwrap();
    assert_eq!(cluster.guest_minutes(&id), Some(100));

    // As if the first controller had died between the record and the guest.
    let hold = first.script.hold(Before(Call::SetLifetime));
    tokio::select! {
        result = first.extend(&id, 200) => panic!("{result:?}"),
        () = hold.reached() => {}
    }
    assert_eq!((second.minutes_left(&id).await, cluster.guest_minutes(&id)), (200, Some(200)));
}

#[tokio::test(start_paused = true)]
async fn the_guest_ends_up_with_the_deadline_that_was_recorded_last() {
    let cluster = Cluster::new();
    let (first, second) = (cluster.controller("").await, cluster.controller("").await);
    let id = first.create(request("", "")).await.unwrap().id;
    let hold = first.script.hold(Before(Call::SetLifetime));
    let overtake = async {
        hold.reached().await;
        second.extend(&id, 10).await.unwrap();
        drop(hold);
    };
    tokio::join!(first.extend(&id, 300), overtake).0.unwrap();
    assert_eq!((first.minutes_left(&id).await, cluster.guest_minutes(&id)), (10, Some(10)));
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_record_takes_the_extension_away() {
    let cluster = Cluster::new();
    let controller = cluster.controller(QUICK_SWEEP).await;
    let id = controller.create(request("", "box")).await.unwrap().id;
    controller.extend(&id, 300).await.unwrap();
    cluster.age(&id, Duration::from_mins(100)).await;
    fs::write(cluster.store_file(), [7; 4096]).unwrap();
    settle().await;
    assert_eq!(cluster.platform().containers[&id].stop_reason, StopReason::Expired);
}

#[tokio::test(start_paused = true)]
async fn a_record_is_removed_with_its_sandbox() {
    let cluster = Cluster::new();
    let controller = cluster.controller(QUICK_SWEEP).await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(controller.create(request("", "")).await.unwrap().id);
        controller.extend(ids.last().unwrap(), 300).await.unwrap();
    }
    controller.destroy(&ids[0]).await;
    assert_eq!(cluster.store().get(&ids[0]).await.unwrap(), None);
    cluster.platform().remove(&ids[1]);
    settle().await;
    assert_eq!(Vec::from_iter(cluster.store().list().await.unwrap().into_keys()), ids[2..]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_without_a_store_refuses() {
    let cluster = Cluster::new();
    let controller = cluster.controller_without_store().await;
    let id = controller.create(request("", "")).await.unwrap().id;
    assert_eq!(reason(controller.extend(&id, 300).await), ErrorReason::Unsupported);
    assert_eq!(cluster.guest_minutes(&id), None);
}
