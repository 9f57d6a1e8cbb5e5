//! Creates that race with each other.

use futures_util::future::join_all;

use super::fixture::*;
use crate::{
    lifecycle::CreateRequest,
    spec::{RequestedLimit, Spec},
};

#[tokio::test(start_paused = true)]
async fn racing_creates_of_one_key_or_name_give_one_sandbox() {
    let requests: [fn(usize) -> CreateRequest; 3] = [
        |_| request("key", ""),
        |_| request("key", "box"),
        |racer| get_or_create(&racer.to_string(), "box"),
    ];
    for (request, settings) in requests.into_iter().flat_map(|each| [(each, ""), (each, ONE_POOL)])
    {
        let cluster = Cluster::new();
        let both = [cluster.controller(settings).await, cluster.controller(settings).await];
        let results = join_all((0..10).map(|racer| both[racer % 2].create(request(racer)))).await;
        let results: Vec<_> = results.into_iter().map(Result::unwrap).collect();
        assert!(results.iter().all(|created| cluster.sandboxes() == running(&created.id)));
        assert_eq!(results.iter().filter(|created| created.is_new).count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn only_one_of_the_keys_that_race_for_a_name_gets_it() {
    let cluster = Cluster::new();
    let both = [cluster.controller("").await, cluster.controller("").await];
    let create = |racer: usize| both[racer % 2].create(request(&racer.to_string(), "box"));
    let (mut won, lost): (Vec<_>, _) =
        join_all((0..6).map(create)).await.into_iter().partition(Result::is_ok);
    assert_eq!(lost.into_iter().map(reason).collect::<Vec<_>>(), [ErrorReason::NameInUse; 5]);
    assert_eq!(cluster.sandboxes(), running(&won.remove(0).unwrap().id));
}

#[tokio::test(start_paused = true)]
async fn a_retry_at_any_step_of_the_first_create_gets_the_same_sandbox() {
    for (step, name, retried_on) in cases() {
        let cluster = Cluster::new();
        let both = [cluster.controller("").await, cluster.controller("").await];
        let hold = both[0].script.hold(step);
        let first = both[0].spawn_create(request("key", name));
        hold.reached().await;
        let retry = both[retried_on].spawn_create(request("key", name));
        settle().await;
        drop(hold);
        for create in [first, retry] {
            let created = create.await.unwrap().unwrap();
            assert_eq!(cluster.sandboxes(), running(&created.id), "{step:?} {name} {retried_on}");
        }
    }

    fn cases() -> impl Iterator<Item = (Step, &'static str, usize)> {
        let variants = |step| [(step, "", 0), (step, "", 1), (step, "box", 0), (step, "box", 1)];
        CREATE_STEPS.into_iter().flat_map(variants)
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_cannot_be_used_with_another_spec() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let created = controller.create(request("key", "")).await.unwrap();
    let mut other = request("key", "");
    other.spec = Spec { pids: RequestedLimit::Exactly(99), ..other.spec };
    assert_eq!(controller.create(other).await.unwrap_err().metadata["field"], "idempotency_key");
    assert_eq!(cluster.sandboxes(), running(&created.id));
}

#[tokio::test(start_paused = true)]
async fn racing_creates_stay_within_the_quota_and_a_retry_at_the_quota_succeeds() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let create = |key: usize| {
        controller.create(CreateRequest { max_sandboxes: Some(3), ..request(&key.to_string(), "") })
    };
    let first = join_all((0..10).map(create)).await;
    assert_eq!(cluster.sandboxes().len(), 3);
    for (first, retry) in first.into_iter().zip(join_all((0..10).map(create)).await) {
        match first {
            Ok(created) => assert_eq!(retry.unwrap().id, created.id),
            Err(failure) => {
                assert_eq!([failure.reason, reason(retry)], [ErrorReason::QuotaExceeded; 2])
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_a_create_and_a_cancel_frees_its_place() {
    let cluster = Cluster::new();
    let controller = cluster.controller("max_concurrent_creates = 1\nmax_queued_creates = 1").await;
    let hold = controller.script.hold(Before(Call::Create));
    let working = controller.spawn_create(request("", ""));
    hold.reached().await;
    let waiting = controller.spawn_create(request("", ""));
    settle().await;
    assert_eq!(reason(controller.create(request("", "")).await), ErrorReason::Overloaded);

    waiting.abort();
    let next = controller.spawn_create(request("", ""));
    settle().await;
    drop(hold);
    assert!(working.await.unwrap().is_ok() && next.await.unwrap().is_ok());
    assert_eq!(cluster.sandboxes().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn only_a_create_near_the_quota_lists_and_it_counts_what_another_controller_made() {
    let cluster = Cluster::new();
    let both = [cluster.controller("").await, cluster.controller("").await];
    let create = |on: usize, key: &str| {
        both[on].create(CreateRequest { max_sandboxes: Some(4), ..request(key, "") })
    };
    create(0, "a").await.unwrap();
    both[0].script.fail(Step::Before(Call::List), ErrorReason::EngineError);
    create(0, "b").await.unwrap();
    create(1, "c").await.unwrap();
    create(1, "d").await.unwrap();
    assert_eq!(reason(create(0, "e").await), ErrorReason::EngineError);
    assert_eq!(reason(create(0, "e").await), ErrorReason::QuotaExceeded);
}
