//! Small files that are read whole, and written whole or not at all.

use std::{
    fs::{DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::{Mode, OFlags};
use sandgate_proto::{Failure, v1::ErrorReason};
use tempfile::NamedTempFile;

use crate::model::describe_size;

/// The largest config, policy, key or bundle of certificates.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {source}", path.display())]
pub struct Error {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

impl Error {
    pub fn new(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self { action, path: path.to_owned(), source }
    }

    pub fn is_absent(&self) -> bool {
        self.source.kind() == ErrorKind::NotFound
    }

    /// The error for an API caller. A full disk gives `NoSpace`, and any other cause `reason`.
    pub fn into_failure(self, reason: ErrorReason) -> Failure {
        let problem = format!("the controller {self}");
        if matches!(self.source.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
            let message = format!("{problem}. Its disk is full: have the operator make room");
            return Failure::new(ErrorReason::NoSpace, message).with("disk", "controller");
        }
        Failure::new(reason, format!("{problem}. Have the operator check its disk and permissions"))
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    read_with(path, OFlags::empty())
}

pub fn read_text(path: &Path) -> Result<String, Error> {
    String::from_utf8(read(path)?).map_err(|_| {
        Error::new("read", path, io::Error::other("it is not UTF-8 text; save it as UTF-8"))
    })
}

fn read_with(path: &Path, flags: OFlags) -> Result<Vec<u8>, Error> {
    let read = || {
        // Without NONBLOCK, opening a pipe would wait for a writer.
        let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut contents = Vec::new();
        if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut contents)? as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other(format!("it is over {}", describe_size(MAX_FILE_BYTES))));
        }
        Ok(contents)
    };
    read().map_err(|source| Error::new("read", path, source))
}

/// A reader sees the old contents or the new. A link at `path` is replaced, not followed.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<(), Error> {
    let is_current =
        path.symlink_metadata().is_ok_and(|found| found.permissions().mode() & 0o777 == mode)
            && read_with(path, OFlags::NOFOLLOW).is_ok_and(|found| found == contents);
    if is_current {
        return Ok(());
    }
    let write = || stage(path, contents, mode)?.persist(path).map_err(|failed| failed.error);
    write().map(drop).map_err(|source| Error::new("write", path, source))
}

/// Reads the file, or creates it with the contents `fresh`. Processes that race all get the same
/// contents. A symlink is refused, since other users may be able to write to the directory.
pub fn read_or_create(path: &Path, fresh: &[u8], mode: u32) -> Result<Vec<u8>, Error> {
    match read_with(path, OFlags::NOFOLLOW) {
        Err(error) if error.is_absent() => {}
        found => return found,
    }
    let create = || {
        stage(path, fresh, mode)?.persist_noclobber(path).map_err(|failed| failed.error)?;
        File::open(parent(path))?.sync_all()
    };
    match create() {
        Ok(()) => Ok(fresh.to_vec()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => read_with(path, OFlags::NOFOLLOW),
        Err(source) => Err(Error::new("write", path, source)),
    }
}

/// Runs file I/O on a blocking thread, so that a slow disk does not stall other calls.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Tokio is shutting down, and will drop the calling task.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// The names in a directory that were last modified more than `age` ago.
pub async fn entries_older_than(dir: &Path, age: Duration) -> Vec<String> {
    let dir = dir.to_owned();
    let name_if_old = move |entry: std::fs::DirEntry| {
        let elapsed = entry.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        entry.file_name().into_string().ok().filter(|_| elapsed > age)
    };
    run_blocking(move || {
        std::fs::read_dir(dir).into_iter().flatten().flatten().filter_map(name_if_old).collect()
    })
    .await
}

/// Creates the directory and its parents. An existing directory keeps its mode.
pub fn create_dir(path: &Path, mode: u32) -> Result<(), Error> {
    if path.is_dir() {
        return Ok(());
    }
    let create = || {
        DirBuilder::new().recursive(true).create(parent(path))?;
        DirBuilder::new().recursive(true).mode(mode).create(path)?;
        // The umask may have taken bits away.
        std::fs::set_permissions(path, Permissions::from_mode(mode))
    };
    create().map_err(|source| Error::new("create the directory", path, source))
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn stage(path: &Path, contents: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut staged = NamedTempFile::new_in(parent(path))?;
    staged.write_all(contents)?;
    staged.as_file().set_permissions(Permissions::from_mode(mode))?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, sync::Barrier, thread};

    use super::*;

    #[test]
    fn racing_creators_agree() {
        let dir = tempfile::tempdir().unwrap();
        let (path, start) = (&dir.path().join("key"), &Barrier::new(8));
        let seen: Vec<_> = thread::scope(|scope| {
            let race = |n| {
                scope.spawn(move || {
                    start.wait();
                    read_or_create(path, &[n; 32], PRIVATE).unwrap()
                })
            };
            let racers: Vec<_> = (0..8).map(race).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        assert!(seen.iter().all(|contents| *contents == fs::read(path).unwrap()));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_planted_link_neither_reveals_nor_changes_its_target() {
        let dir = tempfile::tempdir().unwrap();
        let (secret, link) = (dir.path().join("secret"), dir.path().join("link"));
        replace(&secret, b"secret", PRIVATE).unwrap();
        symlink(&secret, &link).unwrap();

        assert!(read_or_create(&link, b"fresh", PUBLIC).is_err());
        replace(&link, b"public", PUBLIC).unwrap();
        assert_eq!(fs::read(&secret).unwrap(), b"secret");
        assert_eq!(secret.metadata().unwrap().permissions().mode() & 0o777, PRIVATE);
    }

    #[test]
    fn an_endless_or_huge_file_is_refused() {
        assert!(read(Path::new("/dev/zero")).unwrap_err().to_string().contains("regular file"));
        let huge = NamedTempFile::new().unwrap();
        huge.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
        assert!(read(huge.path()).unwrap_err().to_string().contains("over 4 MiB"));
    }

    #[test]
    fn a_full_disk_has_a_reason_of_its_own() {
        let reason = |errno: rustix::io::Errno| {
            let error = Error::new("write", Path::new("file"), errno.into());
            error.into_failure(ErrorReason::StartFailed).reason
        };
        assert_eq!(reason(rustix::io::Errno::NOSPC), ErrorReason::NoSpace);
        assert_eq!(reason(rustix::io::Errno::DQUOT), ErrorReason::NoSpace);
        assert_eq!(reason(rustix::io::Errno::ACCESS), ErrorReason::StartFailed);
    }
}
