//! A create that fails or is cancelled leaves nothing, unless another caller has its sandbox.

use std::time::Duration;

use proptest::prelude::*;
use tokio::time::sleep;

use super::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_create_cancelled_at_any_step_leaves_nothing() {
    for step in CREATE_STEPS {
        for (key, name) in [("", ""), ("key", ""), ("key", "box")] {
            let cluster = Cluster::new();
            let controller = cluster.controller("").await;
            let hold = controller.script.hold(step);
            let create = controller.spawn_create(request(key, name));
            hold.reached().await;
            create.abort();
            settle().await;
            drop(hold);
            settle().await;
            assert_eq!(cluster.sandboxes(), [], "{step:?} {key} {name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_that_fails_at_any_step_leaves_nothing_and_can_be_retried() {
    for step in CREATE_STEPS {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        controller.script.fail(step, ErrorReason::EngineError);
        assert!(controller.create(get_or_create("key", "box")).await.is_err(), "{step:?}");
        assert_eq!(cluster.sandboxes(), [], "{step:?}");
        assert!(controller.create(get_or_create("key", "box")).await.unwrap().is_new, "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_get_or_create_is_finished_once_its_container_exists() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let hold = controller.script.hold(After(Call::Create));
    let create = controller.spawn_create(get_or_create("key", "box"));
    hold.reached().await;
    create.abort();
    settle().await;
    drop(hold);
    settle().await;
    assert!(matches!(cluster.sandboxes()[..], [(_, SandboxStatus::Running)]));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_create_keeps_the_sandbox_that_another_controller_returned() {
    for step in CREATE_STEPS {
        for (name, other) in [
            ("", request("key", "")),
            ("box", request("key", "box")),
            ("box", get_or_create("another key", "box")),
        ] {
            let cluster = Cluster::new();
            let (first, second) = (cluster.controller("").await, cluster.controller("").await);
            let hold = first.script.hold(step);
            let create = first.spawn_create(request("key", name));
            hold.reached().await;
            let returned = second.create(other).await.unwrap();
            create.abort();
            settle().await;
            drop(hold);
            settle().await;
            assert_eq!(cluster.sandboxes(), running(&returned.id), "{step:?} {name}");
            assert!(first.can_use(&returned.id).await && second.can_use(&returned.id).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_create_keeps_the_sandbox_that_another_controller_returned() {
    let cluster = Cluster::new();
    let (first, second) = (cluster.controller("").await, cluster.controller("").await);
    let hold = first.script.hold(Before(Call::Start));
    first.script.fail(After(Call::Start), ErrorReason::EngineError);
    let create = first.spawn_create(request("key", ""));
    hold.reached().await;
    let returned = second.create(request("key", "")).await.unwrap();
    drop(hold);
    assert_eq!(reason(create.await.unwrap()), ErrorReason::EngineError);
    assert_eq!(cluster.sandboxes(), running(&returned.id));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_create_keeps_a_returned_sandbox_that_has_been_stopped() {
    let cluster = Cluster::new();
    let (first, second) = (cluster.controller("").await, cluster.controller("").await);
    let hold = first.script.hold(After(Call::Start));
    let create = first.spawn_create(request("key", ""));
    hold.reached().await;
    let returned = second.create(request("key", "")).await.unwrap();
    second.stop(&returned.id).await.unwrap();
    create.abort();
    settle().await;
    assert_eq!(cluster.sandboxes(), [(returned.id, SandboxStatus::Stopped)]);
}

/// Before the start the platform settles the race, and after the start the guest does.
#[tokio::test(start_paused = true)]
async fn a_retry_that_meets_a_rollback_gets_a_sandbox_that_lasts() {
    for (cancelled_at, gets_the_same) in [(Before(Call::Start), true), (After(Call::Start), false)]
    {
        let cluster = Cluster::new();
        let (first, second) = (cluster.controller("").await, cluster.controller("").await);
        let start = first.script.hold(cancelled_at);
        let removal = first.script.hold(Before(Call::Remove));
        let create = first.spawn_create(request("key", ""));
        start.reached().await;
        create.abort();
        removal.reached().await;
        let returned = second.create(request("key", "")).await.unwrap();
        drop((start, removal));
        settle().await;
        assert_eq!(cluster.sandboxes(), running(&returned.id), "{cancelled_at:?}");
        assert_eq!(returned.is_new, !gets_the_same, "{cancelled_at:?}");
    }
}

proptest! {
    #![proptest_config(crate::model::proptest_config())]

    #[test]
    fn prop_a_retry_keeps_its_sandbox_whenever_the_first_create_is_cancelled(
        seed: u64,
        slowdown in 1..8u32,
        cancel_at in 0..200u64,
        retry_at in prop::option::weighted(0.8, 0..200u64),
        retried_on in prop::sample::select(vec![0, 1, 1, 1]),
        name in prop::sample::select(vec!["", "box"]),
        settings in prop::sample::select(vec!["", ONE_POOL]),
    ) {
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        tokio.enable_time().start_paused(true).build().unwrap().block_on(async {
            let cluster = Cluster::with_seed(seed);
            let both = [cluster.controller(settings).await, cluster.controller(settings).await];
            both[0].script.slow_down(slowdown);
            let pause = |millis| sleep(Duration::from_millis(millis) * slowdown);
            let first = async {
                let create = both[0].spawn_create(request("key", name));
                pause(cancel_at).await;
                create.abort();
                create.await.ok().map(Result::unwrap)
            };
            let retry = async {
                pause(retry_at?).await;
                Some(both[retried_on].create(request("key", name)).await.unwrap())
            };
            let (first, retry) = tokio::join!(first, retry);
            settle().await;
            // An answer that is sent just as its caller leaves is lost. A client then does this.
            if first.is_none() && retry.is_none() {
                both[0].destroy_by_key("key", name).await;
                assert_eq!(cluster.sandboxes(), []);
            }
            for returned in [first, retry].into_iter().flatten() {
                assert_eq!(cluster.sandboxes(), running(&returned.id));
            }
        });
    }
}
