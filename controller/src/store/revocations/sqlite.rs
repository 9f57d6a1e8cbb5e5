//! The revocations of the controllers that share a state directory.

use std::{
    collections::HashMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use sandgate_proto::{Failure, v1::ErrorReason};

use super::{RevocationStore, StoredList, revocations_damaged, revocations_unreachable};
use crate::disk;

/// How long to wait for another writer's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(4);

const SET_UP: &str = "
    PRAGMA temp_store = MEMORY;
    CREATE TABLE IF NOT EXISTS lists (
        key TEXT PRIMARY KEY,
        revision TEXT NOT NULL,
        list TEXT NOT NULL
    ) STRICT";

/// The first write creates the file. Each operation opens the file anew, so all controllers notice
/// when it is removed or replaced.
pub struct SqliteRevocations {
    path: PathBuf,
    /// Has an empty file for each list. It is outside `records`, which an operator may remove.
    markers: PathBuf,
}

impl SqliteRevocations {
    pub fn new(state_dir: &Path) -> Self {
        let path = state_dir.join("records/revocations.db");
        Self { path, markers: state_dir.join("revocation-markers") }
    }

    /// With no file, and unless it `creates` one, the result is an empty store's: the default.
    async fn run<T: Default + Send + 'static>(
        &self,
        creates: bool,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let path = self.path.clone();
        let result = disk::run_blocking(move || {
            if !creates && matches!(path.try_exists(), Ok(false)) {
                return Ok(T::default());
            }
            let database = Connection::open(path)?;
            database.busy_timeout(BUSY_TIMEOUT)?;
            database.execute_batch(SET_UP)?;
            work(&database)
        });
        result.await.map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                self.damaged("is damaged")
            }
            Some(ErrorCode::DiskFull) => {
                write_failed(disk::Error::new("write", &self.path, ErrorKind::StorageFull.into()))
            }
            _ => revocations_unreachable(format!("{}: {error}", self.path.display())),
        })
    }
}

fn write_failed(error: disk::Error) -> Failure {
    error.into_failure(ErrorReason::Internal)
}

#[async_trait]
impl RevocationStore for SqliteRevocations {
    async fn revisions(&self) -> Result<HashMap<String, String>, Failure> {
        self.run(false, |database| {
            let mut select = database.prepare("SELECT key, revision FROM lists")?;
            select.query_map([], |row| <(String, String)>::try_from(row))?.collect()
        })
        .await
    }

    async fn get(&self, key: &str) -> Result<Option<StoredList>, Failure> {
        let key = [key.to_owned()];
        self.run(false, move |database| {
            let select = "SELECT list, revision FROM lists WHERE key = ?1";
            database
                .query_row(select, key, |row| {
                    Ok(StoredList { text: row.get(0)?, revision: row.get(1)? })
                })
                .optional()
        })
        .await
    }

    async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<&str>,
        text: String,
    ) -> Result<bool, Failure> {
        let dir = disk::parent(&self.path).to_owned();
        disk::run_blocking(move || disk::create_dir(&dir, 0o700)).await.map_err(write_failed)?;
        // Random, since a counter would repeat after a restore from a backup.
        let revision = hex::encode(rand::random::<[u8; 8]>());
        let (key, expected) = (key.to_owned(), expected.map(str::to_owned));
        let insert = "INSERT OR IGNORE INTO lists VALUES (?1, ?2, ?3)";
        let update = "UPDATE lists SET revision = ?2, list = ?3 WHERE key = ?1 AND revision = ?4";
        let written = self.run(true, move |database| match expected {
            None => database.execute(insert, (key, revision, text)),
            Some(expected) => database.execute(update, (key, revision, text, expected)),
        });
        Ok(written.await? == 1)
    }

    async fn mark(&self, key: &str) -> Result<(), Failure> {
        let path = self.markers.join(key);
        let write = move || {
            disk::create_dir(disk::parent(&path), 0o700)?;
            disk::read_or_create(&path, b"", disk::PRIVATE)
        };
        disk::run_blocking(write).await.map(drop).map_err(write_failed)
    }

    async fn marked(&self) -> Result<Vec<String>, Failure> {
        let dir = self.markers.clone();
        let names = disk::run_blocking(move || -> std::io::Result<Vec<String>> {
            let entries = fs::read_dir(dir)?;
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        match names.await {
            // A name with a dot is a marker that was being written.
            Ok(names) => Ok(names.into_iter().filter(|name| !name.starts_with('.')).collect()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => {
                Err(revocations_unreachable(disk::Error::new("read", &self.markers, error)))
            }
        }
    }

    fn damaged(&self, problem: &str) -> Failure {
        let how_to_clear = format!("remove both it and {}", self.markers.display());
        revocations_damaged(problem, &self.path.display().to_string(), &how_to_clear)
    }
}
