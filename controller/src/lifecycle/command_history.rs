//! Puts each command in the history once, with its exit.
//!
//! The exit usually passes by in the caller's stream. If that stream ends first, as a detached
//! command's does, a task asks the guest. It does not attach, which would keep the command alive.

use std::{sync::Arc, time::Duration};

use sandgate_proto::{
    guest::GetProcessRequest,
    v1::{
        ErrorReason, ExecRequest, Exit, HistoryEvent, HistoryKind, ProcessInfo, SandboxStatus,
        Started,
    },
};
use tokio::{runtime::Handle, time::sleep};

use super::{
    cache::{Cache, is_stopped_or_gone},
    guest::Guests,
    history::run_of,
    sandbox::CachedSandbox,
};
use crate::{
    history::{Actor, Entry, History},
    link::{self, GuestError, Link},
    model::{SandboxId, Scope},
};

/// For one sandbox. More than a guest runs at once, so only a broken guest gets here.
const MAX_AWAITED_COMMANDS: usize = 5000;
/// Lets a request that is still on its way reach the guest.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Follows one Exec. If it is dropped before the exit, a task goes on waiting.
pub struct CommandTracker {
    /// None once nothing more is to be recorded.
    command: Option<Command>,
    guests: Arc<Guests>,
    sandbox: Arc<CachedSandbox>,
    /// The request resumes a stream, and so starts nothing.
    is_resumed: bool,
    is_old_guest: bool,
}

struct Command {
    history: History,
    event: HistoryEvent,
    run: u128,
    /// None until the guest has said that it has the command.
    pid: Option<u32>,
}

impl CommandTracker {
    pub(super) fn new(
        guests: &Arc<Guests>,
        sandbox: &Arc<CachedSandbox>,
        link: &Link,
        actor: &Actor,
        request: &ExecRequest,
    ) -> Option<Self> {
        let container = sandbox.container();
        let recorder = sandbox.history.recorder(&container).filter(|each| each.history.is_on())?;
        let kind = if request.cell.is_some() { HistoryKind::Cell } else { HistoryKind::Command };
        let mut event = recorder.event(kind, Some(actor));
        (event.process_id, event.user) =
            (Entry::cut(&request.process_id), Entry::cut(&request.user));
        if recorder.history.keeps_command_text() {
            event.command = text_of(request);
        }
        let (history, run) = (recorder.history, run_of(&container));
        Some(Self {
            command: Some(Command { history, event, run, pid: None }),
            guests: guests.clone(),
            sandbox: sandbox.clone(),
            is_resumed: request.output_offset > 0,
            is_old_guest: link.old_guest().is_some(),
        })
    }

    pub fn started(&mut self, started: &Started) {
        let Some(command) = &mut self.command else { return };
        if command.event.process_id.is_empty() {
            command.event.process_id = started.process_id.chars().take(64).collect();
        }
        // An old guest cannot be asked for the pid of an attempt that was cut off. That attempt
        // is recorded without one, and its repeat must have the same key.
        command.record_start(if self.is_old_guest { 0 } else { started.pid });
    }

    pub fn exited(&mut self, exit: Exit) {
        if let Some(command) = self.command.take() {
            command.record_end(Some(exit));
        }
    }

    /// The guest has answered that it runs nothing.
    pub fn refused(&mut self) {
        self.command = None;
    }
}

impl Drop for CommandTracker {
    fn drop(&mut self) {
        if let Some(command) = self.command.take()
            && (command.pid.is_some() || !self.is_resumed)
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(command.finish(self.guests.clone(), self.sandbox.clone()));
        }
    }
}

/// Goes on waiting for the commands that an earlier controller left running.
pub async fn resume(cache: Arc<Cache>, guests: Arc<Guests>) {
    let history = cache.history();
    let entries = loop {
        match history.running_commands().await {
            Err(_) if history.is_on() => sleep(MAX_PAUSE).await,
            entries => break entries.unwrap_or_default(),
        }
    };
    for entry in entries {
        let Some(command) = Command::from_entry(history, entry) else { continue };
        let Ok(id) = SandboxId::parse(&command.event.sandbox_id) else { continue };
        loop {
            match cache.get(&Scope::All, &id).await {
                Ok(sandbox) => drop(tokio::spawn(command.finish(guests.clone(), sandbox))),
                Err(failure) if is_stopped_or_gone(&failure) => command.record_end(None),
                Err(_) => {
                    sleep(MAX_PAUSE).await;
                    continue;
                }
            }
            break;
        }
    }
}

impl Command {
    /// The pid tells a repeated request from a new command that reuses a forgotten id.
    fn key(&self) -> String {
        format!("{} {} {}", self.run, self.pid.unwrap_or(0), self.event.process_id)
    }

    fn from_entry(history: &History, Entry { key, event }: Entry) -> Option<Self> {
        let mut parts = key.as_deref()?.split(' ');
        let (run, pid) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok());
        Some(Self { history: history.clone(), event, run, pid })
    }

    fn record_start(&mut self, pid: u32) {
        self.pid = Some(pid);
        self.history.record(Some(self.key()), self.event.clone());
    }

    fn record_end(self, exit: Option<Exit>) {
        let key = Some(self.key());
        let event = HistoryEvent { exit, outcome_unknown: exit.is_none(), ..self.event };
        self.history.record(key, event);
    }

    async fn finish(mut self, guests: Arc<Guests>, sandbox: Arc<CachedSandbox>) {
        // A long command's stream may be resumed many times. One task is enough.
        let name = format!("{} {} {}", self.key(), self.pid.is_some(), self.event.identity);
        let has_room = {
            let awaited = &mut sandbox.history.state().awaited_commands;
            if !awaited.insert(name.clone()) {
                return;
            }
            awaited.len() <= MAX_AWAITED_COMMANDS
        };
        let end = if has_room { self.wait(&guests, &sandbox).await } else { End::Unknown };
        sandbox.history.state().awaited_commands.remove(&name);
        match end {
            End::Exited(exit) => self.record_end(Some(exit)),
            End::Unknown => self.record_end(None),
            End::NeverRan => {}
        }
    }

    async fn wait(&mut self, guests: &Guests, sandbox: &Arc<CachedSandbox>) -> End {
        let mut pause = FIRST_PAUSE;
        loop {
            if self.pid.is_none() || pause > FIRST_PAUSE {
                sleep(pause).await;
            }
            pause = MAX_PAUSE.min(pause * 2);
            let link = match guests.link(sandbox).await {
                Ok(link) if run_of(&sandbox.container()) == self.run => link,
                Err(failure) if !is_stopped_or_gone(&failure) => continue,
                Err(failure) if failure.metadata.get("status") == Some(&paused()) => continue,
                _ => return End::Unknown,
            };
            let process_id = self.event.process_id.clone();
            let request = GetProcessRequest { process_id, wait_for_exit: self.pid.is_some() };
            let answer = link.client().get_process(request).await;
            let ProcessInfo { pid, exit, command, user, .. } = match answer {
                Ok(answer) => answer.into_inner().process.unwrap_or_default(),
                Err(status) => match link::validate_error(&status) {
                    GuestError::Answered(failure) if link.is_open() => {
                        let is_absent = failure.reason == ErrorReason::ProcessNotFound;
                        let never_ran = is_absent && self.pid.is_none();
                        return if never_ran { End::NeverRan } else { End::Unknown };
                    }
                    _ => continue,
                },
            };
            match self.pid {
                None => {
                    // The guest may have refused this request, and run another with the same id.
                    self.event.user = user;
                    // The guest keeps only the start of the text.
                    if self.history.keeps_command_text()
                        && !self.event.command.starts_with(&command)
                    {
                        self.event.command = command;
                    }
                    self.record_start(pid);
                }
                Some(own) => return exit.filter(|_| pid == own).map_or(End::Unknown, End::Exited),
            }
        }
    }
}

enum End {
    Exited(Exit),
    NeverRan,
    /// The sandbox stopped first, or its guest is too old to be asked.
    Unknown,
}

fn paused() -> String {
    SandboxStatus::Paused.name()
}

/// Arguments are quoted as a shell would need them, so that their borders show.
fn text_of(request: &ExecRequest) -> String {
    let quote = |argument: &String| {
        let is_plain = |each: char| each.is_alphanumeric() || "_-+=.,:/@%".contains(each);
        match !argument.is_empty() && argument.chars().all(is_plain) {
            true => argument.clone(),
            false => format!("'{}'", argument.replace('\'', r"'\''")),
        }
    };
    match &request.cell {
        Some(cell) => Entry::cut(&cell.code),
        None if request.argv.is_empty() => Entry::cut(&request.command),
        None => Entry::cut(&Vec::from_iter(request.argv.iter().map(quote)).join(" ")),
    }
}
