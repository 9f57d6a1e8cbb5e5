//! The history's SQLite file: its format, and the statements that change it.

use std::{fs::OpenOptions, io, os::unix::fs::OpenOptionsExt, path::Path, time::SystemTime};

use prost::Message;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};
use sandgate_proto::v1::HistoryEvent;

use super::{
    Settings,
    entry::{Entry, is_running, merge, micros, timestamp},
    limits::BUSY_TIMEOUT,
};
use crate::disk;

const VERSION: i64 = 1;

/// The size limit removes this fraction of the events at a time, so that it runs rarely.
const REMOVED_AT_ONCE: i64 = 20;

/// Temporary data stays in memory, since only the state directory may be writable. An event that
/// is removed is overwritten, since it may hold a command's text.
const SET_UP: &str = "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON;";

/// `event` is a HistoryEvent in protobuf. The other columns repeat what queries need of it. A gap
/// has no owner.
const SCHEMA: &str = "
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS events (
        id INTEGER PRIMARY KEY,
        time INTEGER NOT NULL,
        sandbox_id TEXT NOT NULL,
        sandbox_name TEXT NOT NULL,
        owner TEXT NOT NULL,
        identity TEXT NOT NULL,
        key TEXT,
        running INTEGER NOT NULL,
        event BLOB NOT NULL
    ) STRICT;
    CREATE INDEX IF NOT EXISTS by_time ON events (time);
    CREATE INDEX IF NOT EXISTS by_sandbox_id ON events (sandbox_id, time);
    CREATE INDEX IF NOT EXISTS by_sandbox_name ON events (sandbox_name, time);
    CREATE INDEX IF NOT EXISTS by_owner ON events (owner, time);
    CREATE INDEX IF NOT EXISTS by_identity ON events (identity, time);
    CREATE INDEX IF NOT EXISTS by_key ON events (sandbox_id, key) WHERE key IS NOT NULL;
    CREATE INDEX IF NOT EXISTS by_running ON events (running) WHERE running = 1;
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
    fit(&transaction, settings.max_size)?;
    transaction.commit()
}

fn store<'a>(
    database: &Connection,
    entries: impl IntoIterator<Item = &'a Entry>,
) -> rusqlite::Result<()> {
    let mut find = database.prepare(
        "SELECT id, event FROM events INDEXED BY by_key
         WHERE sandbox_id = ?1 AND key = ?2 ORDER BY id DESC LIMIT 1",
    )?;
    let mut update = database
        .prepare("UPDATE events SET identity = ?2, running = ?3, event = ?4 WHERE id = ?1")?;
    let mut insert =
        database.prepare("INSERT INTO events VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)")?;
    for Entry { key, event } in entries {
        let HistoryEvent { sandbox_id, sandbox_name, owner, identity, .. } = event;
        let row = find.query_row((sandbox_id, key), |row| <(i64, Vec<u8>)>::try_from(row));
        if let Some((id, bytes)) = row.optional()?
            && let Ok(stored) = HistoryEvent::decode(&*bytes)
            && let Some(merged) = merge(&stored, event)
        {
            if merged != stored {
                update.execute((
                    id,
                    &merged.identity,
                    is_running(&merged),
                    merged.encode_to_vec(),
                ))?;
            }
        } else {
            let time = micros(event.time.unwrap_or_default());
            let (running, bytes) = (is_running(event), event.encode_to_vec());
            insert.execute((
                time,
                sandbox_id,
                sandbox_name,
                owner,
                identity,
                key,
                running,
                bytes,
            ))?;
        }
    }
    Ok(())
}

/// Removes the oldest events until the file fits. One gap takes their place.
fn fit(database: &Connection, max_bytes: u64) -> rusqlite::Result<()> {
    const USED_BYTES: &str = "SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    const LAST_TO_REMOVE: &str =
        "SELECT time FROM events ORDER BY time LIMIT 1 OFFSET (SELECT count(*) / ?1 FROM events)";
    let mut removed_until = None;
    while database.query_row(USED_BYTES, [], |row| row.get::<_, i64>(0))? > max_bytes as i64 {
        let last = database.query_row(LAST_TO_REMOVE, [REMOVED_AT_ONCE], |row| row.get(0));
        let Some(last) = last.optional()? else { break };
        database.execute("DELETE FROM events WHERE time <= ?1", [last])?;
        removed_until = Some(timestamp(last));
    }
    match removed_until {
        Some(time) => store(database, [&Entry::gap("size_limit", 0, Some(time))]),
        None => Ok(()),
    }
}

pub fn running_commands(database: &Connection) -> rusqlite::Result<Vec<Entry>> {
    let mut select = database.prepare("SELECT key, event FROM events WHERE running = 1")?;
    let mut entries = Vec::new();
    for row in select.query_map([], |row| <(Option<String>, Vec<u8>)>::try_from(row))? {
        let (key, bytes) = row?;
        entries.extend(HistoryEvent::decode(&*bytes).map(|event| Entry { key, event }));
    }
    Ok(entries)
}
