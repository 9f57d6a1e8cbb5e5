//! Destroy with the idempotency key of a create.

use tokio::time::sleep;

use super::fixture::*;
use crate::{
    lifecycle::{
        CreateRequest,
        cancel::{MAX_REMEMBERED_KEYS, REMEMBER_KEYS_FOR},
    },
    model::Identity,
};

#[tokio::test(start_paused = true)]
async fn it_removes_a_finished_create_through_any_controller() {
    for (settings, name) in [("", ""), ("", "box"), (ONE_POOL, ""), (ONE_POOL, "box")] {
        let cluster = Cluster::new();
        let (first, second) = (cluster.controller(settings).await, cluster.controller("").await);
        first.create(request("key", name)).await.unwrap();
        for _ in 0..2 {
            second.destroy_by_key("key", name).await;
            assert_eq!(cluster.sandboxes(), [], "{settings} {name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_ends_a_create_and_its_waiting_retry_at_any_step_without_waiting() {
    let cold = CREATE_STEPS.map(|step| ("", step));
    let claim = [Before(Call::Rename), After(Call::Rename), After(Call::Hello)];
    for (settings, step) in cold.into_iter().chain(claim.map(|step| (ONE_POOL, step))) {
        for make in [request, get_or_create] {
            let cluster = Cluster::new();
            let controller = cluster.controller(settings).await;
            let hold = controller.script.hold(step);
            let create = controller.spawn_create(make("key", "box"));
            hold.reached().await;
            let retry = controller.spawn_create(make("key", "box"));
            settle().await;
            controller.destroy_by_key("key", "box").await;
            assert_eq!(reason(promptly(retry).await.unwrap()), ErrorReason::InvalidArgument);
            drop(hold);
            assert_eq!(
                reason(promptly(create).await.unwrap()),
                ErrorReason::InvalidArgument,
                "{step:?}"
            );
            settle().await;
            assert_eq!(cluster.sandboxes(), [], "{settings} {step:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_ends_a_create_that_waits_in_the_queue() {
    let cluster = Cluster::new();
    let controller = cluster.controller("max_concurrent_creates = 1").await;
    let hold = controller.script.hold(Before(Call::Create));
    let working = controller.spawn_create(request("another key", ""));
    hold.reached().await;
    let waiting = controller.spawn_create(request("key", ""));
    settle().await;
    controller.destroy_by_key("key", "").await;
    assert_eq!(reason(promptly(waiting).await.unwrap()), ErrorReason::InvalidArgument);
    drop(hold);
    let created = working.await.unwrap().unwrap();
    assert_eq!(cluster.sandboxes(), running(&created.id));
}

#[tokio::test(start_paused = true)]
async fn it_removes_the_container_that_another_controller_is_starting() {
    for step in CREATE_STEPS.into_iter().skip_while(|step| *step != After(Call::Create)) {
        let cluster = Cluster::new();
        let (first, second) = (cluster.controller("").await, cluster.controller("").await);
        let hold = first.script.hold(step);
        let create = first.spawn_create(request("key", ""));
        hold.reached().await;
        second.destroy_by_key("key", "").await;
        drop(hold);
        assert_eq!(reason(create.await.unwrap()), ErrorReason::SandboxNotFound, "{step:?}");
        assert_eq!(cluster.sandboxes(), [], "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_that_arrives_late_is_refused_for_a_while() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    controller.destroy_by_key("key", "").await;
    let refusal = controller.create(request("key", "")).await.unwrap_err();
    assert_eq!(
        (refusal.metadata["field"].as_str(), refusal.retry_after),
        ("idempotency_key", None)
    );
    assert_eq!(cluster.sandboxes(), []);
    sleep(REMEMBER_KEYS_FOR).await;
    assert!(controller.create(request("key", "")).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_oldest_destroyed_key_is_forgotten_at_the_limit() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    controller.destroy_by_key("oldest", "").await;
    let mut destroys = tokio::task::JoinSet::new();
    for key in 0..MAX_REMEMBERED_KEYS {
        let controller = controller.clone();
        destroys.spawn(async move { controller.destroy_by_key(&key.to_string(), "").await });
    }
    destroys.join_all().await;
    assert!(controller.create(request("oldest", "")).await.is_ok());
    assert!(controller.create(request("0", "")).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn it_leaves_what_another_key_or_owner_made() {
    for settings in ["", ONE_POOL] {
        let cluster = Cluster::new();
        let controller = cluster.controller(settings).await;
        let bobs =
            || CreateRequest { owner: Identity::parse("bob").unwrap(), ..request("key", "box") };
        let unnamed = controller.create(request("another key", "")).await.unwrap();
        controller.create(request("another key", "box")).await.unwrap();
        controller.create(request("", "no-key")).await.unwrap();
        controller.create(bobs()).await.unwrap();
        assert!(!controller.create(get_or_create("key", "box")).await.unwrap().is_new);

        let generated = cluster.platform().containers[&unnamed.id].qualified_name.name.clone();
        for name in ["", "box", "no-key", generated.as_str()] {
            controller.destroy_by_key("key", name).await;
        }
        assert_eq!(cluster.sandboxes().len(), 4, "{settings}");
        assert!(controller.create(bobs()).await.is_ok());
    }
}
