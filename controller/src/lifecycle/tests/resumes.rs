//! `resume_on_use`: who starts a stopped sandbox, how often, and with which deadline.

use std::{fs, sync::Arc, time::Duration};

use futures_util::future::join_all;
use sandgate_proto::{
    Failure,
    v1::{self, StopReason},
};
use tokio::time::sleep;

use super::fixture::{Rights::*, *};
use crate::{
    lifecycle::{CreateRequest, Guest},
    model::{SandboxId, Scope},
    spec::Spec,
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

fn resuming(rights: Rights) -> CreateRequest {
    let idle_timeout_seconds = Some(IDLE_TIMEOUT.as_secs() as u32);
    let spec = v1::SandboxSpec { resume_on_use: true, idle_timeout_seconds, ..spec("box") };
    let (spec, start_rights) = (Spec::parse(spec).unwrap(), Arc::new(rights));
    CreateRequest { spec, start_rights, ..get_or_create("", "box") }
}

async fn call(controller: &Controller, id: &SandboxId, rights: Rights) -> Result<Guest, Failure> {
    controller.lifecycle.resumer.guest(&Scope::All, id, &Arc::new(rights)).await
}

async fn refusal(controller: &Controller, id: &SandboxId, rights: Rights) -> Failure {
    call(controller, id, rights).await.map(drop).unwrap_err()
}

/// Stops the sandbox as its guest would, and lets the controllers see their links break.
async fn stop(cluster: &Cluster, id: &SandboxId, reason: StopReason) {
    cluster.platform().stop(id, reason);
    settle().await;
}

async fn idle_sandbox(cluster: &Cluster, controller: &Controller) -> SandboxId {
    let id = controller.create(resuming(Control)).await.unwrap().id;
    stop(cluster, &id, StopReason::Idle).await;
    id
}

#[tokio::test(start_paused = true)]
async fn prop_racing_calls_boot_it_once_and_one_command_gets_the_note() {
    for seed in 0..10 {
        let cluster = Cluster::with_seed(seed * 2);
        let controllers = [cluster.controller("").await, cluster.controller("").await];
        let id = &idle_sandbox(&cluster, &controllers[0]).await;
        let calls = (0..8).map(|n| call(&controllers[n % 2], id, [Control, NoControl][n / 4]));
        let guests: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
        assert!(guests.iter().all(|guest| guest.link().is_open()), "seed {seed}");
        assert_eq!(cluster.platform().boots, 2, "seed {seed}");

        for _repeat in 0..2 {
            let take =
                async |(n, guest): (usize, &Guest)| guest.take_resume_note(&n.to_string()).await;
            let told = join_all(guests.iter().enumerate().map(take)).await;
            assert_eq!(told.iter().filter(|told| **told).count(), 1, "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_or_get_or_create_that_races_with_the_idle_stop_gets_the_next_run() {
    for is_call in [true, false] {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        let id = controller.create(resuming(Control)).await.unwrap().id;
        let hold = controller.script.hold(Before(Call::Activity));
        let idle_stop = async {
            hold.reached().await;
            cluster.platform().stop(&id, StopReason::Idle);
        };
        let work = async {
            match is_call {
                true => assert!(call(&controller, &id, Control).await.unwrap().link().is_open()),
                false => assert_eq!(controller.create(resuming(Control)).await.unwrap().id, id),
            }
        };
        tokio::join!(work, idle_stop);
        assert_eq!(cluster.sandboxes(), running(&id));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_call_after_a_long_pause_costs_a_message() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let id = controller.create(resuming(Control)).await.unwrap().id;
    let plain = controller.create(request("", "")).await.unwrap().id;
    for round in 1..=2 {
        for id in [&id, &plain, &id, &plain] {
            call(&controller, id, Control).await.unwrap();
        }
        let activity = |id| cluster.platform().guests[id].activity();
        assert_eq!((activity(&id), activity(&plain)), (round, 0));
        sleep(IDLE_TIMEOUT / 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_get_or_create_with_control_starts_it_after_another_stop() {
    use StopReason::*;
    for stop_reason in [Requested, Expired, DiskLimit, OutOfMemory, Killed, Failed] {
        let cluster = Cluster::new();
        let controller = cluster.controller("").await;
        let id = controller.create(resuming(Control)).await.unwrap().id;
        stop(&cluster, &id, stop_reason).await;
        assert_eq!(
            refusal(&controller, &id, Control).await.metadata["stop_reason"],
            stop_reason.name()
        );
        assert_eq!(
            reason(controller.create(resuming(NoControl)).await),
            ErrorReason::SandboxNotRunning
        );
        assert_eq!(reason(controller.create(resuming(Denied)).await), ErrorReason::PolicyDenied);
        assert_eq!(cluster.platform().boots, 1);
        assert!(!controller.create(resuming(Control)).await.unwrap().is_new);
        assert_eq!(cluster.sandboxes(), running(&id));
    }
}

#[tokio::test(start_paused = true)]
async fn inspection_existing_work_and_a_denied_caller_do_not_start_it() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let id = idle_sandbox(&cluster, &controller).await;
    controller.lifecycle.inspector.get(&Scope::All, &id).await.unwrap();
    assert!(!controller.can_use(&id).await);
    assert!(controller.lifecycle.guests.get(&Scope::All, &id).await.is_err());
    assert_eq!(refusal(&controller, &id, Denied).await.reason, ErrorReason::PolicyDenied);
    assert_eq!(cluster.platform().boots, 1);
}

#[tokio::test(start_paused = true)]
async fn without_control_the_deadline_stays_on_every_new_controller() {
    for has_store in [true, false] {
        let cluster = Cluster::new();
        let new_controller = async || match has_store {
            true => cluster.controller("").await,
            false => cluster.controller_without_store().await,
        };
        let id = idle_sandbox(&cluster, &new_controller().await).await;
        for minutes_left in [35, 10] {
            cluster.age(&id, Duration::from_mins(25)).await;
            call(&new_controller().await, &id, NoControl).await.unwrap();
            assert_eq!(cluster.guest_minutes(&id), Some(minutes_left));
            stop(&cluster, &id, StopReason::Idle).await;
        }
        cluster.age(&id, Duration::from_mins(11)).await;
        let controller = new_controller().await;
        assert!(refusal(&controller, &id, NoControl).await.message.contains("lifetime has ended"));
        call(&controller, &id, Control).await.unwrap();
        assert_eq!(cluster.guest_minutes(&id), has_store.then_some(60));
    }
}

#[tokio::test(start_paused = true)]
async fn without_control_an_extension_stays_and_the_sweep_enforces_it() {
    let cluster = Cluster::new();
    let controller = cluster.controller("sweep_interval = '1s'").await;
    let id = controller.create(resuming(Control)).await.unwrap().id;
    controller.extend(&id, 10).await.unwrap();
    stop(&cluster, &id, StopReason::Idle).await;
    call(&controller, &id, NoControl).await.unwrap();
    assert_eq!(controller.minutes_left(&id).await, 10);
    cluster.age(&id, Duration::from_mins(13)).await;
    settle().await;
    assert_eq!(cluster.platform().containers[&id].stop_reason, StopReason::Expired);
}

#[tokio::test(start_paused = true)]
async fn a_pooled_sandbox_keeps_the_deadline_of_its_claim() {
    let spec = "{ image = 'image', resume_on_use = true, idle_timeout_seconds = 60 }";
    let cluster = Cluster::new();
    let controller = cluster.controller(&format!("pools = [{{ size = 1, spec = {spec} }}]")).await;
    let [member] = cluster.pool_members().try_into().unwrap();
    cluster.age(&member, Duration::from_mins(40)).await;
    assert_eq!(idle_sandbox(&cluster, &controller).await, member);
    cluster.age(&member, Duration::from_mins(25)).await;
    call(&controller, &member, NoControl).await.unwrap();
    assert_eq!(cluster.guest_minutes(&member), Some(35));
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_record_only_a_caller_with_control_resumes_it() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let id = idle_sandbox(&cluster, &controller).await;
    fs::write(cluster.store_file(), [7; 4096]).unwrap();
    assert!(refusal(&controller, &id, NoControl).await.message.contains("damaged"));
    fs::remove_file(cluster.store_file()).unwrap();
    assert!(refusal(&controller, &id, NoControl).await.message.contains("no record"));
    assert_eq!(cluster.platform().boots, 1);
    call(&controller, &id, Control).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn without_a_store_a_guest_that_misses_its_deadline_is_stopped() {
    let cluster = Cluster::new();
    let controller = cluster.controller_without_store().await;
    let id = idle_sandbox(&cluster, &controller).await;
    controller.script.fail(Before(Call::SetLifetime), ErrorReason::Internal);
    assert_eq!(refusal(&controller, &id, NoControl).await.reason, ErrorReason::GuestUnreachable);
    assert_eq!(cluster.sandboxes(), [(id, SandboxStatus::Stopped)]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_wins_over_a_later_or_racing_resume() {
    for step in [None, Some(Before(Call::Start)), Some(After(Call::Start))] {
        let cluster = Cluster::new();
        let (first, second) = (cluster.controller("").await, cluster.controller("").await);
        let id = idle_sandbox(&cluster, &first).await;
        if let Some(step) = step {
            let hold = first.script.hold(step);
            let stop = async {
                hold.reached().await;
                second.stop(&id).await.unwrap();
                drop(hold);
            };
            tokio::join!(refusal(&first, &id, Control), stop);
        } else {
            assert_eq!(second.stop(&id).await.unwrap().stop_reason(), StopReason::Requested);
        }
        assert_eq!(refusal(&first, &id, Control).await.metadata["stop_reason"], "requested");

        first.start(&id).await.unwrap();
        stop(&cluster, &id, StopReason::Idle).await;
        call(&second, &id, NoControl).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_resume_does_not_undo_a_stop_that_followed_another_resume() {
    let cluster = Cluster::new();
    let (slow, other) = (cluster.controller("").await, cluster.controller("").await);
    let id = idle_sandbox(&cluster, &slow).await;
    let hold = slow.script.hold(Before(Call::Start));
    let resume_and_stop = async {
        hold.reached().await;
        call(&other, &id, NoControl).await.unwrap();
        other.stop(&id).await.unwrap();
        drop(hold);
    };
    tokio::join!(refusal(&slow, &id, NoControl), resume_and_stop);
    assert_eq!(cluster.sandboxes(), [(id, SandboxStatus::Stopped)]);
}

#[tokio::test(start_paused = true)]
async fn a_running_sandbox_can_be_stopped_while_the_store_is_damaged() {
    let cluster = Cluster::new();
    let controller = cluster.controller("").await;
    let id = controller.create(resuming(Control)).await.unwrap().id;
    fs::write(cluster.store_file(), [7; 4096]).unwrap();
    assert_eq!(controller.stop(&id).await.unwrap().stop_reason(), StopReason::Requested);
}
