//! The history's SQLite file: its format, and the statements that change it.

use std::{fs::OpenOptions, io, os::unix::fs::OpenOptionsExt, path::Path, time::SystemTime};

use prost::Message;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, TransactionBehavior};
use sandgate_proto::v1::{HistoryEvent, HistoryKind};

use super::{
    Settings,
    entry::{Entry, is_running, merge, micros},
    limits::BUSY_TIMEOUT,
    size_limit,
};
use crate::disk;

const VERSION: i64 = 1;

/// Temporary data stays in memory, since only the state directory may be writable. An event that
/// is removed is overwritten, since it may hold a command's text.
const SET_UP: &str = "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON;";

/// `event` is a HistoryEvent in protobuf, and the other columns repeat what queries need of it.
/// `time` is in microseconds, raised until it is unique. It is the row's id, so each index ends
/// with it. A gap has no sandbox, and no owner if it may concern any.
const SCHEMA: &str = "
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS events (
        time INTEGER PRIMARY KEY,
        sandbox_id TEXT NOT NULL,
        sandbox_name TEXT NOT NULL,
        owner TEXT NOT NULL,
        identity TEXT NOT NULL,
        class INTEGER NOT NULL,
        key TEXT,
        running INTEGER NOT NULL,
        event BLOB NOT NULL
    ) STRICT;
    CREATE INDEX IF NOT EXISTS by_sandbox_id ON events (sandbox_id);
    CREATE INDEX IF NOT EXISTS by_sandbox_name ON events (sandbox_name);
    CREATE INDEX IF NOT EXISTS by_identity ON events (identity);
    CREATE INDEX IF NOT EXISTS by_owner ON events (owner);
    CREATE INDEX IF NOT EXISTS by_owner_sandbox_id ON events (owner, sandbox_id);
    CREATE INDEX IF NOT EXISTS by_owner_sandbox_name ON events (owner, sandbox_name);
    CREATE INDEX IF NOT EXISTS by_key ON events (sandbox_id, key) WHERE key IS NOT NULL;
    CREATE INDEX IF NOT EXISTS by_running ON events (sandbox_id) WHERE running = 1;
    PRAGMA user_version = 1;
    COMMIT;";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it has version {0}, and this release reads version {VERSION}")]
    Version(i64),
}

impl Error {
    pub fn is_damage(&self) -> bool {
        let Self::Sqlite(error) = self else { return false };
        let code = error.sqlite_error_code();
        matches!(code, Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
    }
}

/// Also returns whether the file was missing or empty.
pub fn open(path: &Path) -> Result<(Connection, bool), Error> {
    // SQLite would make the file readable to all.
    if !path.exists() {
        OpenOptions::new().append(true).create(true).mode(disk::PRIVATE).open(path)?;
    }
    let database = Connection::open(path)?;
    database.busy_timeout(BUSY_TIMEOUT)?;
    database.execute_batch(SET_UP)?;
    let version: i64 = database.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    match version {
        0 => database.execute_batch(SCHEMA)?,
        VERSION => {}
        later => return Err(Error::Version(later)),
    }
    Ok((database, version == 0))
}

/// Stores the entries and applies the limits, all or nothing.
pub fn write<'a>(
    database: &mut Connection,
    entries: impl Iterator<Item = &'a Entry>,
    settings: &Settings,
) -> rusqlite::Result<()> {
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    store(&transaction, entries)?;
    let retention = i64::try_from(settings.retention.as_micros()).unwrap_or(i64::MAX);
    let oldest = micros(SystemTime::now().into()).saturating_sub(retention);
    transaction.execute("DELETE FROM events WHERE time < ?1", [oldest])?;
    store(&transaction, &size_limit::apply(&transaction, settings.max_size)?)?;
    transaction.commit()
}

fn store<'a>(
    database: &Connection,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> rusqlite::Result<()> {
    let mut find = database.prepare(
        "SELECT time, event FROM events INDEXED BY by_key
         WHERE sandbox_id = ?1 AND key = ?2 ORDER BY time DESC LIMIT 1",
    )?;
    let mut update = database
        .prepare("UPDATE events SET identity = ?2, running = ?3, event = ?4 WHERE time = ?1")?;
    let mut update = |time: i64, event: &HistoryEvent| {
        update.execute((time, &event.identity, is_running(event), event.encode_to_vec()))
    };
    let mut insert = database
        .prepare("INSERT OR IGNORE INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)")?;
    // The times that the last insert found taken. An upload's events all have one time.
    let mut taken = 0..0;
    for entry @ Entry { key, event } in entries {
        let HistoryEvent { sandbox_id: id, sandbox_name: name, owner, identity, .. } = event;
        let row = find.query_row((id, key), |row| <(i64, Vec<u8>)>::try_from(row));
        if let Some((time, bytes)) = row.optional()?
            && let Ok(stored) = HistoryEvent::decode(&*bytes)
            && let Some(merged) = merge(&stored, event)
        {
            if merged != stored {
                update(time, &merged)?;
            }
            continue;
        }
        let (class, running, bytes) =
            (entry.class() as i64, is_running(event), event.encode_to_vec());
        let wanted = micros(event.time.unwrap_or_default());
        let mut time = if taken.contains(&wanted) { taken.end } else { wanted };
        while insert.execute((time, id, name, owner, identity, class, key, running, &bytes))? == 0 {
            time += 1;
        }
        taken = wanted..time + 1;

        // In case the end of a command was among the events that were lost.
        if matches!(event.kind(), HistoryKind::Stopped | HistoryKind::Destroyed) {
            for (time, command) in
                running_where(database, "sandbox_id = ?1 AND time < ?2", (id, time))?
            {
                update(time, &HistoryEvent { outcome_unknown: true, ..command.event })?;
            }
        }
    }
    Ok(())
}

pub fn running_commands(database: &Connection) -> rusqlite::Result<Vec<Entry>> {
    Ok(running_where(database, "TRUE", [])?.into_iter().map(|(_, entry)| entry).collect())
}

fn running_where(
    database: &Connection,
    condition: &str,
    values: impl Params,
) -> rusqlite::Result<Vec<(i64, Entry)>> {
    let mut select = database.prepare(&format!(
        "SELECT time, key, event FROM events INDEXED BY by_running
         WHERE running = 1 AND {condition}"
    ))?;
    let mut entries = Vec::new();
    for row in select.query_map(values, |row| <(i64, Option<String>, Vec<u8>)>::try_from(row))? {
        let (time, key, bytes) = row?;
        entries.extend(HistoryEvent::decode(&*bytes).map(|event| (time, Entry { key, event })));
    }
    Ok(entries)
}
