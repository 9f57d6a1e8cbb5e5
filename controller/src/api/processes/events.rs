//! Opens a command's event stream, adds the notes for a model, and records the command.

use std::{mem, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use sandgate_proto::{
    Failure,
    v1::{AttachRequest, ErrorReason, ExecRequest, GapCause, ProcessEvent, process_event::Event},
};
use tonic::{Status, Streaming};

use crate::{
    access::{Permit, verb},
    api::{
        Replies,
        limits::FAST_CALL_TIMEOUT,
        relay::{CommandRules, Relay, may_have_acted},
    },
    lifecycle::{CommandTracker, Guest},
    link::OldGuest,
    notes::{self, CellNotes, OutputTail},
};

pub async fn exec(
    permit: &Permit<verb::Exec>,
    relay: Relay,
    mut request: ExecRequest,
) -> Result<Replies<ProcessEvent>, Status> {
    let resume_note = ResumeNote::if_due(&relay, &request.process_id).filter(|_| request.annotate);
    let rules = CommandRules::for_exec(&request);
    let cell_notes = request.annotate.then(|| CellNotes::new(request.max_output_bytes));
    if request.cell.is_some() {
        relay.require_current_guest("cells of code")?;
    }
    let relay = relay.long_lived().await;
    // Chosen here, so that the history can ask for a command whose caller has left at once.
    if request.process_id.is_empty() && relay.old_guest().is_none() {
        request.process_id = hex::encode(rand::random::<[u8; 8]>());
    }
    let mut tracker = relay.guest().track(&permit.actor(), &request);
    let events = match relay.old_guest() {
        Some(guest) => exec_on_old_guest(&relay, guest, request).await,
        None => relay.call(FAST_CALL_TIMEOUT, relay.processes().exec(request)).await,
    };
    if let (Err(status), Some(tracker)) = (&events, &mut tracker)
        && !may_have_acted(status)
    {
        tracker.refused();
    }
    let events = with_resume_note(with_notes(relay, events?, rules, cell_notes), resume_note);
    Ok(recorded(permit, events, tracker))
}

pub async fn attach(
    permit: &Permit<verb::Exec>,
    relay: Relay,
    request: AttachRequest,
) -> Result<Replies<ProcessEvent>, Status> {
    let mut rules = CommandRules::for_attach(request.offset);
    rules.is_passive = request.passive;
    let relay = relay.long_lived().await;
    let events = relay.call(FAST_CALL_TIMEOUT, relay.processes().attach(request)).await?;
    Ok(recorded(permit, with_notes(relay, events, rules, None), None))
}

/// Gives the command's start and exit to the history, and its exit code to the audit line.
fn recorded(
    permit: &Permit<verb::Exec>,
    events: Replies<ProcessEvent>,
    mut tracker: Option<CommandTracker>,
) -> Replies<ProcessEvent> {
    let targets = permit.audit_targets();
    let record = move |message: &ProcessEvent| match (&message.event, &mut tracker) {
        (Some(Event::Started(started)), Some(tracker)) => tracker.started(started),
        (Some(Event::Exit(exit)), tracker) => {
            targets.note_exit_code(exit.code);
            if let Some(tracker) = tracker {
                tracker.exited(*exit);
            }
        }
        _ => {}
    };
    events.inspect_ok(record).boxed()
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
    let request = wrap_for_bash(request, relay);
    relay.call(FAST_CALL_TIMEOUT, relay.processes().exec(request)).await
}

/// An old guest ignores `prefer_bash`, so its shell is given a command that does the same.
fn wrap_for_bash(mut request: ExecRequest, relay: &Relay) -> ExecRequest {
    /// Less than the 128 KiB that Linux allows a variable.
    const MAX_TEXT_BYTES: usize = 127 << 10;
    const EVAL: &str = r#"eval "unset SANDGATE_COMMAND; $SANDGATE_COMMAND""#;
    if request.prefer_bash()
        && (1..MAX_TEXT_BYTES).contains(&request.command.len())
        && relay
            .guest()
            .sandbox()
            .spec
            .is_none_or(|spec| spec.shell.is_empty() || spec.shell == ["sh", "-c"])
    {
        let wrapper = format!("command -v bash >/dev/null && exec bash -c '{EVAL}'; {EVAL}");
        request.env.insert("SANDGATE_COMMAND".into(), mem::replace(&mut request.command, wrapper));
    }
    request
}

fn with_notes(
    relay: Relay,
    events: Streaming<ProcessEvent>,
    rules: CommandRules,
    mut cell_notes: Option<CellNotes>,
) -> Replies<ProcessEvent> {
    let (guest, timeout) = (relay.guest().clone(), rules.command_timeout);
    let (mut lost_output, mut tail) = (false, OutputTail::default());
    let annotated =
        relay.stream(events, rules).map_ok(move |ProcessEvent { mut event, .. }| {
            let note = match &mut event {
                Some(Event::Stdout(output) | Event::Stderr(output)) => {
                    tail.push(&output.data);
                    String::new()
                }
                Some(Event::Gap(gap)) => {
                    lost_output |= gap.cause() == GapCause::Dropped;
                    notes::gap_note(gap)
                }
                Some(Event::Result(result)) => {
                    cell_notes.as_mut().map(|notes| notes.result(result)).unwrap_or_default()
                }
                Some(Event::CellError(error)) => {
                    tail.push(error.traceback.as_bytes());
                    notes::error_note(error)
                }
                Some(Event::Exit(exit)) => {
                    exit.truncated |= lost_output;
                    notes::exit_note(exit, timeout, &tail, || guest.sandbox())
                }
                _ => String::new(),
            };
            ProcessEvent { event, note }
        });
    annotated.boxed()
}

/// A command that may be the first to end since its sandbox was resumed.
struct ResumeNote {
    guest: Guest,
    process_id: String,
}

impl ResumeNote {
    fn if_due(relay: &Relay, process_id: &str) -> Option<Self> {
        let guest = relay.guest();
        let is_due = guest.has_resume_note_for(process_id);
        is_due.then(|| Self { guest: guest.clone(), process_id: process_id.to_owned() })
    }
}

/// The note is taken only at the exit, so a request that is refused before it runs leaves the note.
fn with_resume_note(
    mut events: Replies<ProcessEvent>,
    note: Option<ResumeNote>,
) -> Replies<ProcessEvent> {
    let Some(ResumeNote { guest, process_id }) = note else { return events };
    async_stream::stream! {
        while let Some(mut next) = events.next().await {
            if let Ok(ProcessEvent { event: Some(Event::Exit(_)), note }) = &mut next
                && guest.take_resume_note(&process_id).await
            {
                *note = notes::with_resume_note(&guest.sandbox(), note);
            }
            yield next;
        }
    }
    .boxed()
}
