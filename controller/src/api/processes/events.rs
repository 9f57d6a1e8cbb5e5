//! Opens a command's event stream, and adds the notes for a model.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use sandgate_proto::{
    Failure,
    v1::{AttachRequest, ErrorReason, ExecRequest, GapCause, ProcessEvent, process_event::Event},
};
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Status, Streaming};

use crate::{
    api::{
        Replies,
        limits::FAST_CALL_TIMEOUT,
        relay::{CommandRules, Relay},
    },
    link::OldGuest,
    notes,
};

pub async fn exec(relay: Relay, request: ExecRequest) -> Result<Replies<ProcessEvent>, Status> {
    let rules = CommandRules::for_exec(&request);
    let permit = command_permit(&relay).await;
    let events = match relay.old_guest() {
        Some(guest) => exec_on_old_guest(&relay, guest, request).await?,
        None => relay.call(FAST_CALL_TIMEOUT, relay.processes().exec(request)).await?,
    };
    Ok(with_notes(relay, events, rules, permit))
}

pub async fn attach(relay: Relay, request: AttachRequest) -> Result<Replies<ProcessEvent>, Status> {
    let rules = CommandRules::for_attach(request.offset);
    let permit = command_permit(&relay).await;
    let events = relay.call(FAST_CALL_TIMEOUT, relay.processes().attach(request)).await?;
    Ok(with_notes(relay, events, rules, permit))
}

async fn command_permit(relay: &Relay) -> Option<OwnedSemaphorePermit> {
    Some(relay.old_guest()?.command_permit().await)
}

/// An old guest starts any command that it does not know, so it is asked with Attach first.
async fn exec_on_old_guest(
    relay: &Relay,
    guest: &OldGuest,
    request: ExecRequest,
) -> Result<Streaming<ProcessEvent>, Status> {
    let (process_id, offset) = (request.process_id.clone(), request.output_offset);
    if offset > 0 || !(request.boot_id.is_empty() || process_id.is_empty()) {
        let attach = AttachRequest { process_id, offset, ..Default::default() };
        let status = match relay.call(FAST_CALL_TIMEOUT, relay.processes().attach(attach)).await {
            Ok(events) => return Ok(events),
            Err(status) => status,
        };
        let not_found = Failure::from_status(&status)
            .filter(|failure| failure.reason == ErrorReason::ProcessNotFound && offset == 0)
            .ok_or(status)?;
        let remembered = not_found.metadata.get("remembered_ms").and_then(|ms| ms.parse().ok());
        guest.admit_command(&request.boot_id, Duration::from_millis(remembered.unwrap_or(0)))?;
    }
    relay.call(FAST_CALL_TIMEOUT, relay.processes().exec(request)).await
}

fn with_notes(
    relay: Relay,
    events: Streaming<ProcessEvent>,
    rules: CommandRules,
    permit: Option<OwnedSemaphorePermit>,
) -> Replies<ProcessEvent> {
    let (guest, timeout) = (relay.guest().clone(), rules.command_timeout);
    let mut lost_output = false;
    let annotated =
        relay.stream(events, rules).map_ok(move |ProcessEvent { mut event, .. }| {
            let _held_by_the_stream = &permit;
            let note = match &mut event {
                Some(Event::Gap(gap)) => {
                    lost_output |= gap.cause() == GapCause::Dropped;
                    notes::gap_note(gap)
                }
                Some(Event::Exit(exit)) => {
                    exit.truncated |= lost_output;
                    notes::exit_note(exit, timeout, || guest.limits())
                }
                _ => String::new(),
            };
            ProcessEvent { event, note }
        });
    annotated.boxed()
}
