//! Stop and Destroy never wait for the create or the start that they end.

use std::time::Duration;

use sandgate_proto::v1::{self, StopReason};
use tokio::time::sleep;

use super::fixture::*;
use crate::{lifecycle::CreateRequest, spec::Spec};

/// The steps at which the container runs, and the controller waits for its guest.
const LINK_STEPS: [Step; 3] = [Before(Call::Connect), Before(Call::Hello), After(Call::Hello)];

#[tokio::test(start_paused = true)]
async fn a_destroy_ends_a_create() {
    for step in CREATE_STEPS.into_iter().skip_while(|step| *step != After(Call::Create)) {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        let hold = controller.script.hold(step);
        let create = controller.spawn_create(request("key", "box"));
        hold.reached().await;
        controller.destroy(&cluster.sandboxes()[0].0).await;
        drop(hold);
        assert_eq!(
            reason(promptly(create).await.unwrap()),
            ErrorReason::SandboxNotFound,
            "{step:?}"
        );
        assert_eq!(cluster.sandboxes(), [], "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_destroy_ends_a_start() {
    for step in [Before(Call::Start), After(Call::Start)].into_iter().chain(LINK_STEPS) {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        let id = controller.create(request("", "")).await.unwrap().id;
        controller.stop(&id).await.unwrap();
        let hold = controller.script.hold(step);
        let destroy = async {
            hold.reached().await;
            controller.destroy(&id).await;
            drop(hold);
        };
        let (started, ()) = tokio::join!(controller.start(&id), destroy);
        assert_eq!(reason(started), ErrorReason::SandboxNotFound, "{step:?}");
        assert_eq!(cluster.sandboxes(), [], "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_a_create_that_waits_for_the_guest() {
    for step in LINK_STEPS {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        let hold = controller.script.hold(step);
        let create = controller.spawn_create(request("key", "box"));
        hold.reached().await;
        let id = cluster.sandboxes()[0].0.clone();
        let stopped = promptly(controller.stop(&id)).await.unwrap();
        assert_eq!(stopped.stop_reason(), StopReason::Requested, "{step:?}");
        assert_eq!(reason(promptly(create).await.unwrap()), ErrorReason::SandboxNotRunning);
        assert_eq!(cluster.sandboxes(), [(id, SandboxStatus::Stopped)], "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_a_start_that_waits_for_the_guest() {
    for step in LINK_STEPS {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        let id = controller.create(request("", "")).await.unwrap().id;
        controller.stop(&id).await.unwrap();
        let hold = controller.script.hold(step);
        let stop = async {
            hold.reached().await;
            controller.stop(&id).await.unwrap()
        };
        let (started, stopped) =
            promptly(async { tokio::join!(controller.start(&id), stop) }).await;
        assert_eq!(reason(started), ErrorReason::SandboxNotRunning, "{step:?}");
        assert_eq!(stopped.status(), SandboxStatus::Stopped, "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_just_before_the_first_start_is_not_lost() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let hold = controller.script.hold(Before(Call::Start));
    let _create = controller.spawn_create(request("key", "box"));
    hold.reached().await;
    let id = cluster.sandboxes()[0].0.clone();
    let release = async {
        settle().await;
        drop(hold);
    };
    let (stopped, ()) = tokio::join!(controller.stop(&id), release);
    assert_eq!(stopped.unwrap().status(), SandboxStatus::Stopped);
    settle().await;
    assert_eq!(cluster.sandboxes(), [(id, SandboxStatus::Stopped)]);
}

#[tokio::test(start_paused = true)]
async fn a_new_controller_enforces_the_disk_limit_without_any_call() {
    let cluster = Cluster::new();
    let first = cluster.controller("").await;
    let spec = Spec::parse(v1::SandboxSpec { disk_limit: "1m".into(), ..spec("") }).unwrap();
    let id = first.create(CreateRequest { spec, ..request("", "") }).await.unwrap().id;
    first.lifecycle.close().await;
    first.lifecycle.cache.evict(&id);
    cluster.platform().written_bytes = 2 << 20;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(cluster.sandboxes(), running(&id));

    cluster.controller("").await;
    assert_eq!(cluster.platform().containers[&id].stop_reason, StopReason::DiskLimit);
}
