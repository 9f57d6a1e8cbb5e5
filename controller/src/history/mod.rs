//! What happened in sandboxes, for ListHistory.
//!
//! A call only puts its events in a bounded queue, and a thread writes them to SQLite. So no fault
//! of the history reaches a sandbox. Wherever events are lost, a gap event takes their place.

mod database;
mod entry;
mod limits;
mod query;
mod queue;
mod recorder;
mod settings;
mod size_limit;
mod summary;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    io,
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason},
};
use tokio::time::timeout;

pub use self::{
    entry::Entry,
    recorder::{Actor, Recorder},
    settings::Settings,
};
use self::{
    limits::{BATCH_INTERVAL, CLOSE_TIMEOUT, IDLE_INTERVAL, READ_TIMEOUT},
    query::Query,
    queue::Queue,
    writer::Writer,
};
use crate::{disk, model::Scope};

/// The default is a history that is turned off.
#[derive(Clone, Default)]
pub struct History(Option<Arc<Shared>>);

struct Shared {
    keeps_command_text: bool,
    queue: Queue,
    writer: Mutex<Writer>,
    /// Readers wait here, so that a stalled disk holds one blocking thread and not all of them.
    readers: Arc<tokio::sync::Mutex<()>>,
    last_write_failed: AtomicBool,
}

impl Shared {
    fn new(settings: &Settings, state_dir: &Path) -> Arc<Self> {
        Arc::new(Self {
            keeps_command_text: settings.command_text,
            queue: Queue::default(),
            writer: Mutex::new(Writer::new(settings, state_dir.join("history"))),
            readers: Arc::default(),
            last_write_failed: AtomicBool::new(false),
        })
    }

    /// Writes what is queued, and keeps the writer locked for the caller.
    fn flush(&self) -> MutexGuard<'_, Writer> {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let written = writer.write(self.queue.take());
        match (self.last_write_failed.swap(written.is_err(), Relaxed), written) {
            (false, Err(error)) => tracing::error!(%error, "history not written"),
            (true, Ok(())) => tracing::info!("history written again"),
            _ => {}
        }
        writer
    }
}

impl History {
    pub fn start(settings: &Settings, state_dir: &Path) -> io::Result<Self> {
        if !settings.enabled {
            return Ok(Self(None));
        }
        let shared = Shared::new(settings, state_dir);
        let history = Self(Some(shared.clone()));
        thread::Builder::new().name("history".to_owned()).spawn(move || {
            while !shared.flush().is_closed() {
                shared.queue.wait(IDLE_INTERVAL);
                thread::sleep(BATCH_INTERVAL);
            }
        })?;
        Ok(history)
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn keeps_command_text(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| shared.keeps_command_text)
    }

    /// Never waits. An event with the key of an earlier one completes it: see [`Entry`].
    pub fn record(&self, key: Option<String>, event: v1::HistoryEvent) {
        if let Some(shared) = &self.0 {
            shared.queue.push(Entry::new(key, event));
        }
    }

    /// Includes all that was recorded before the call.
    pub async fn list(
        &self,
        scope: Scope,
        request: v1::ListHistoryRequest,
    ) -> Result<v1::ListHistoryResponse, Failure> {
        let query = Query::parse(scope, request)?;
        let keeps_command_text = self.keeps_command_text();
        self.read(move |writer| {
            let mut page = writer.with_database(|database| query.run(database))??;
            query.add_newest(&mut page, writer.unwritten_gaps());
            for event in &mut page.events {
                // It may have been stored before the operator turned the texts off.
                if !keeps_command_text {
                    event.command.clear();
                }
                event.summary = summary::of(event);
            }
            Ok(page)
        })
        .await
    }

    /// The commands whose end has not been recorded.
    pub async fn running_commands(&self) -> Result<Vec<Entry>, Failure> {
        self.read(|writer| Ok(writer.with_database(database::running_commands)?)).await
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let shared = self.0.clone().ok_or_else(|| {
            let message = "this controller keeps no history: its config sets `history.enabled` to \
                           false";
            Failure::new(ErrorReason::Unsupported, message)
        })?;
        let read = async {
            let turn = shared.readers.clone().lock_owned().await;
            disk::run_blocking(move || {
                let _turn = turn;
                work(&mut shared.flush())
            })
            .await
        };
        timeout(READ_TIMEOUT, read).await.map_err(|_| {
            let message = "the history did not answer in time. Try again; if that fails too, have \
                           the operator check the controller's disk";
            Failure::new(ErrorReason::Overloaded, message)
        })?
    }

    /// A warning for CheckHost, while the history cannot be written.
    pub fn check(&self) -> Option<v1::HostCheck> {
        self.0.as_ref()?.last_write_failed.load(Relaxed).then(|| v1::HostCheck {
            name: "history".to_owned(),
            result: v1::HostCheckResult::Warning.into(),
            detail: "it cannot be written, so events are lost".to_owned(),
            remedy: "The controller's log says why".to_owned(),
        })
    }

    /// Writes what is queued. If the disk stalls it gives up, and the next start records a gap.
    pub fn close(&self) {
        let Some(shared) = self.0.clone() else { return };
        let (closed, wait) = mpsc::channel();
        thread::spawn(move || {
            shared.flush().close();
            closed.send(())
        });
        let _ = wait.recv_timeout(CLOSE_TIMEOUT);
    }
}
