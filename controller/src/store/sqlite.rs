//! The store of the controllers that share a state directory.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use sandgate_proto::{Failure, v1::ErrorReason};

use super::{MutableRecord, Revision, Store, unreadable};
use crate::{disk, model::SandboxId};

/// How long to wait for another writer's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// Temporary data stays in memory, since only the state directory may be writable. A secret that
/// was replaced or removed is overwritten.
const SET_UP: &str = "
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    CREATE TABLE IF NOT EXISTS sandboxes (
        id TEXT PRIMARY KEY,
        revision INTEGER NOT NULL,
        record TEXT NOT NULL
    ) STRICT";

/// The first write creates the file. Each operation opens the file anew, so all controllers notice
/// when it is removed or replaced.
pub struct SqliteStore {
    path: PathBuf,
}

impl SqliteStore {
    pub fn new(state_dir: &Path) -> Self {
        Self { path: state_dir.join("records/sandboxes.db") }
    }

    /// With no file, the result is the default: an empty store's answer.
    async fn run_if_present<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let path = self.path.clone();
        disk::run_blocking(move || match path.try_exists() {
            Ok(false) => Ok(T::default()),
            _ => run(&path, work),
        })
        .await
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn get(&self, id: &SandboxId) -> Result<Option<(MutableRecord, Revision)>, Failure> {
        let key = [id.to_string()];
        let row = self.run_if_present(move |database| {
            let select = "SELECT record, revision FROM sandboxes WHERE id = ?1";
            database.query_row(select, key, |row| <(String, i64)>::try_from(row)).optional()
        });
        let Some((text, revision)) = row.await? else { return Ok(None) };
        let record = MutableRecord::decode(&text).ok_or_else(|| unreadable(id))?;
        Ok(Some((record, Revision(revision))))
    }

    async fn compare_and_swap(
        &self,
        id: &SandboxId,
        expected: Option<Revision>,
        record: &MutableRecord,
    ) -> Result<bool, Failure> {
        let (path, id, text) = (self.path.clone(), id.to_string(), record.encode());
        let write = move |database: &Connection| {
            match expected {
            None => database.execute("INSERT OR IGNORE INTO sandboxes VALUES (?1, 1, ?2)", (id, text)),
            Some(Revision(revision)) => database.execute(
                "UPDATE sandboxes SET record = ?2, revision = ?3 + 1 WHERE id = ?1 AND revision = ?3",
                (id, text, revision),
            ),
        }
        };
        disk::run_blocking(move || {
            disk::create_dir(disk::parent(&path), 0o700)
                .map_err(|error| error.into_failure(ErrorReason::Internal))?;
            Ok(run(&path, write)? == 1)
        })
        .await
    }

    async fn remove(&self, id: &SandboxId) -> Result<(), Failure> {
        let key = [id.to_string()];
        let delete = "DELETE FROM sandboxes WHERE id = ?1";
        self.run_if_present(move |database| database.execute(delete, key).map(drop)).await
    }

    async fn list(&self) -> Result<HashMap<SandboxId, Option<MutableRecord>>, Failure> {
        self.run_if_present(|database| {
            let mut select = database.prepare("SELECT id, record FROM sandboxes")?;
            let mut records = HashMap::new();
            for row in select.query_map([], |row| <(String, String)>::try_from(row))? {
                let (id, text) = row?;
                records.extend(SandboxId::parse(&id).map(|id| (id, MutableRecord::decode(&text))));
            }
            Ok(records)
        })
        .await
    }
}

fn run<T>(
    path: &Path,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T, Failure> {
    let result = Connection::open(path).and_then(|database| {
        database.busy_timeout(BUSY_TIMEOUT)?;
        database.execute_batch(SET_UP)?;
        work(&database)
    });
    result.map_err(|error| {
        let cause = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => io::ErrorKind::StorageFull.into(),
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                io::Error::other("the file is damaged, and must be removed")
            }
            _ => io::Error::other(error),
        };
        disk::Error::new("use", path, cause).into_failure(ErrorReason::Internal)
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use futures_util::future::join_all;

    use super::*;

    fn stopped() -> MutableRecord {
        MutableRecord { stop_requested: true, ..Default::default() }
    }

    #[tokio::test]
    async fn only_a_write_creates_a_file() {
        let (dir, id) = (tempfile::tempdir().unwrap(), SandboxId::random());
        let store = SqliteStore::new(dir.path());
        assert_eq!(store.get(&id).await.unwrap(), None);
        assert!(store.list().await.unwrap().is_empty());
        store.remove(&id).await.unwrap();
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn one_of_many_writers_of_a_revision_wins() {
        let (dir, id, record) = (tempfile::tempdir().unwrap(), SandboxId::random(), stopped());
        let stores = [(); 8].map(|()| SqliteStore::new(dir.path()));
        for _ in 0..3 {
            let expected = stores[0].get(&id).await.unwrap().map(|(_, revision)| revision);
            let writes = stores.iter().map(|store| store.compare_and_swap(&id, expected, &record));
            let results = join_all(writes).await.into_iter().map(Result::unwrap);
            assert_eq!(results.filter(|wrote| *wrote).count(), 1);
        }
        assert_eq!(stores[1].list().await.unwrap(), HashMap::from([(id, Some(record))]));
    }

    #[tokio::test]
    async fn a_damaged_file_is_an_error_until_it_is_removed() {
        let (dir, id) = (tempfile::tempdir().unwrap(), SandboxId::random());
        let store = SqliteStore::new(dir.path());
        store.compare_and_swap(&id, None, &stopped()).await.unwrap();
        fs::write(&store.path, [7; 4096]).unwrap();
        assert!(store.get(&id).await.unwrap_err().message.contains("sandboxes.db: the file is"));
        fs::remove_file(&store.path).unwrap();
        assert!(store.compare_and_swap(&id, None, &stopped()).await.unwrap());
    }
}
