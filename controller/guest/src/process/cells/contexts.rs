//! The contexts of a sandbox, by user and name.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use sandgate_proto::{
    Failure,
    v1::{Cell, ContextInfo, ErrorReason},
};
use tokio_util::sync::CancellationToken;

use super::interpreter::{Interpreter, Process, Settings};
use crate::{
    limits::MAX_CONTEXTS,
    process::{
        command::{Command, check_name},
        launch::Launcher,
    },
    users::User,
};

/// The user as a request names it, and the context's name.
type Key = (String, String);

#[derive(Default)]
pub struct Contexts(Mutex<BTreeMap<Key, Arc<Context>>>);

/// Each cell that runs or waits holds a reference to its context.
pub struct Context {
    pub settings: Settings,
    /// The lock is fair, so it is the queue of the cells.
    pub interpreter: tokio::sync::Mutex<Option<Interpreter>>,
    /// The interpreter's, for those who cannot wait for that lock.
    pub process: Mutex<Option<Process>>,
    pub reset: CancellationToken,
    created_at: SystemTime,
}

impl Contexts {
    /// The context for a cell. It is made if need be.
    pub(super) fn open(
        &self,
        cell: &Cell,
        command: &Command,
        user: &User,
        launcher: &Launcher,
    ) -> Result<Arc<Context>, Failure> {
        let key = key("cell.context", &command.user, &cell.context)?;
        let mut contexts = self.0.lock().unwrap();
        if let Some(context) = contexts.get(&key) {
            match context.settings.conflict(cell, command) {
                None => return Ok(context.clone()),
                Some(field) if context.is_in_use() => {
                    let problem = format!(
                        "the context `{}` was started with another value; leave it out, use \
                         another context, or reset this one",
                        key.1
                    );
                    return Err(Failure::invalid(field, problem));
                }
                Some(_) => {}
            }
        }
        let settings = Settings::new(cell, command);
        if !launcher.finds(&settings.program, command, user) {
            let message = format!(
                "running code needs Python 3.8 or newer, and this sandbox has no `{}`. Use an \
                 image that has Python, such as python:3.13-slim, or give its path as `interpreter`",
                settings.program.escape_debug()
            );
            let refusal = Failure::new(ErrorReason::Unsupported, message);
            return Err(refusal.with("field", "cell.interpreter"));
        }
        if contexts.len() >= MAX_CONTEXTS {
            contexts.retain(|_, context| context.is_in_use());
        }
        if contexts.len() >= MAX_CONTEXTS {
            let message = format!("a sandbox has at most {MAX_CONTEXTS} contexts; reset one first");
            return Err(Failure::new(ErrorReason::LimitExceeded, message));
        }
        let context = Arc::new(Context {
            settings,
            interpreter: None.into(),
            process: None.into(),
            reset: CancellationToken::new(),
            created_at: SystemTime::now(),
        });
        contexts.insert(key, context.clone());
        Ok(context)
    }

    pub fn list(&self) -> Vec<ContextInfo> {
        let describe = |((user, name), context): (&Key, &Arc<Context>)| ContextInfo {
            name: name.clone(),
            user: user.clone(),
            interpreter: context.settings.program.clone(),
            pid: context.live_process().map_or(0, |process| process.pid.cast_unsigned()),
            pending_cells: context.pending_cells() as u32,
            created_at: Some(context.created_at.into()),
        };
        self.0.lock().unwrap().iter().map(describe).collect()
    }

    /// Returns once the context's interpreter has ended.
    pub async fn reset(&self, user: &str, name: &str) -> Result<(), Failure> {
        let key = key("context", user, name)?;
        let Some(context) = self.0.lock().unwrap().remove(&key) else { return Ok(()) };
        context.reset.cancel();
        if let Some(process) = context.live_process() {
            process.kill().await;
        }
        Ok(())
    }
}

impl Context {
    fn live_process(&self) -> Option<Process> {
        self.process.lock().unwrap().clone().filter(Process::is_alive)
    }

    fn pending_cells(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    fn is_in_use(self: &Arc<Self>) -> bool {
        self.pending_cells() > 0 || self.live_process().is_some()
    }
}

fn key(field: &str, user: &str, name: &str) -> Result<Key, Failure> {
    let name = if name.is_empty() { "default" } else { name };
    check_name(field, name)?;
    Ok((user.to_owned(), name.to_owned()))
}
