//! Writes batches to the database, and turns each kind of loss into a gap.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    mem,
    path::PathBuf,
};

use rusqlite::Connection;
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, HistoryEvent},
};
use tempfile::NamedTempFile;

use super::{
    Settings,
    database::{self, Error},
    entry::Entry,
    queue::Batch,
};
use crate::disk;

const FILE: &str = "events.db";
const DAMAGED_FILE: &str = "events.db.damaged";
const LOCK_PREFIX: &str = "running-";

pub struct Writer {
    settings: Settings,
    dir: PathBuf,
    /// The gaps that have yet to be written: by reason and owner, how many events are known to be
    /// lost. The owner is empty if they may be anyone's.
    gaps: BTreeMap<(&'static str, String), u64>,
    /// Locked while this controller runs, and removed once all its events are written. So a file
    /// that nobody has locked shows that a controller died, perhaps with events in its queue.
    lock_file: Option<NamedTempFile>,
    has_opened: bool,
    is_closed: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {source}", path.display())]
pub struct WriterError {
    path: PathBuf,
    source: Error,
}

impl From<WriterError> for Failure {
    fn from(error: WriterError) -> Self {
        let message = format!("the controller {error}. Have the operator check that file");
        Self::new(ErrorReason::Internal, message)
    }
}

impl Writer {
    pub fn new(settings: &Settings, dir: PathBuf) -> Self {
        let (settings, gaps) = (settings.clone(), BTreeMap::new());
        Self { settings, dir, gaps, lock_file: None, has_opened: false, is_closed: false }
    }

    pub fn write(&mut self, batch: Batch) -> Result<(), WriterError> {
        if self.is_closed {
            return Ok(());
        }
        for (owner, share) in batch.owners.iter().filter(|(_, share)| share.dropped > 0) {
            tracing::warn!(owner, events = share.dropped, "the history's queue was full");
            self.note_gap("queue_full", owner, share.dropped);
        }
        self.expire_damaged_file();
        let written = self.recovering(|writer| {
            let mut database = writer.open()?;
            writer.take_lock_file()?;
            let gaps = Vec::from_iter(writer.gap_entries());
            database::write(&mut database, batch.entries.iter().chain(&gaps), &writer.settings)?;
            writer.gaps.clear();
            Ok(())
        });
        for entry in batch.entries.iter().filter(|_| written.is_err()) {
            self.note_gap("write_failed", &entry.event.owner, 1);
        }
        written
    }

    pub fn with_database<T>(
        &mut self,
        read: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, WriterError> {
        self.recovering(|writer| Ok(read(&writer.open()?)?))
    }

    pub fn unwritten_gaps(&self) -> Vec<HistoryEvent> {
        self.gap_entries().map(|entry| entry.event).collect()
    }

    /// If a gap is still unwritten, the lock file stays, and the next start records a gap.
    pub fn close(&mut self) {
        self.is_closed = true;
        if let Some(file) = self.lock_file.take().filter(|_| !self.gaps.is_empty()) {
            drop(file.keep());
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn note_gap(&mut self, reason: &'static str, owner: &str, events: u64) {
        *self.gaps.entry((reason, owner.to_owned())).or_default() += events;
    }

    fn gap_entries(&self) -> impl Iterator<Item = Entry> {
        self.gaps.iter().map(|((reason, owner), count)| Entry::gap(reason, owner, *count, None))
    }

    fn expire_damaged_file(&self) {
        let path = self.dir.join(DAMAGED_FILE);
        let modified = fs::metadata(&path).and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > self.settings.retention)) {
            drop(fs::remove_file(path));
        }
    }

    /// If the file is damaged, sets it aside and does the work again with a new one.
    fn recovering<T>(
        &mut self,
        work: impl Fn(&mut Self) -> Result<T, Error>,
    ) -> Result<T, WriterError> {
        let path = self.dir.join(FILE);
        let result = match work(self) {
            Err(error) if error.is_damage() => {
                let kept = self.dir.join(DAMAGED_FILE);
                tracing::error!(%error, kept = %kept.display(), "history damaged; starting anew");
                self.note_gap("damaged", "", 0);
                fs::rename(&path, kept).map_err(Error::from).and_then(|()| work(self))
            }
            result => result,
        };
        result.map_err(|source| WriterError { path, source })
    }

    /// Opens the file anew each time, so that all controllers notice when it is replaced.
    fn open(&mut self) -> Result<Connection, Error> {
        disk::create_dir(&self.dir, 0o700).map_err(io::Error::other)?;
        let (database, is_new) = database::open(&self.dir.join(FILE))?;
        if mem::replace(&mut self.has_opened, true) && is_new {
            self.note_gap("damaged", "", 0);
        }
        Ok(database)
    }

    /// Also looks for the lock files of controllers that have died.
    fn take_lock_file(&mut self) -> io::Result<()> {
        if !self.lock_file.as_ref().is_some_and(|file| file.path().exists()) {
            let mut file = NamedTempFile::with_prefix_in(LOCK_PREFIX, &self.dir)?;
            file.as_file().lock()?;
            // Until here it is empty, so that no other controller takes it for a dead one's.
            file.write_all(b"\n")?;
            self.lock_file = Some(file);
        }
        let own = self.lock_file.as_ref().map(|file| file.path().to_owned());
        for entry in fs::read_dir(&self.dir)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(LOCK_PREFIX)
                && own.as_ref().and_then(|own| own.file_name()) != Some(&entry.file_name())
                && entry.metadata().is_ok_and(|metadata| metadata.len() > 0)
                && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
                && fs::remove_file(entry.path()).is_ok()
            {
                self.note_gap("unclean_exit", "", 0);
            }
        }
        Ok(())
    }
}
