//! The fast path: the controller listens in a directory of its own that the sandbox mounts
//! read-only, and the guest dials it. No path that a sandbox can change is ever followed.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::{net::UnixListener, time::timeout};

use crate::{
    disk,
    model::SandboxId,
    runtime::{Container, GuestStream, Record},
};

pub const GUEST_DIR: &str = "/.sandgate/link";
pub const HOSTS: &str = "/etc/hosts";
pub const HOSTNAME: &str = "sandbox";
const SOCKET: &str = "socket";
/// The guest dials every 200 ms, unless another controller holds its link.
const DIAL_WAIT: Duration = Duration::from_millis(700);
/// A directory is made before its container, so a young one may yet get it.
const ORPHANED_AFTER: Duration = Duration::from_secs(300);

pub fn guest_socket() -> String {
    format!("{GUEST_DIR}/{SOCKET}")
}

pub fn hosts_file(dir: &str) -> String {
    format!("{dir}/hosts")
}

pub struct DialDirs {
    root: PathBuf,
    enabled: AtomicBool,
    /// Bound before a start, so that the guest's first dial succeeds.
    expected: Mutex<HashMap<SandboxId, UnixListener>>,
}

impl DialDirs {
    pub fn new(state_dir: &Path, enabled: bool) -> Self {
        let root = fs::canonicalize(state_dir).unwrap_or_else(|_| state_dir.into()).join("links");
        // Podman joins a mount's options with these.
        let is_plain = root.to_str().is_some_and(|path| !path.contains([',', ':']));
        Self { root, enabled: (enabled && is_plain).into(), expected: Mutex::default() }
    }

    pub fn enabled(&self) -> bool {
        self.enabled.load(Ordering::Relaxed)
    }

    pub fn disable(&self) {
        self.enabled.store(false, Ordering::Relaxed);
    }

    fn dir(&self, id: &SandboxId) -> PathBuf {
        self.root.join(id.as_str())
    }

    /// None if the sandbox has none, or has one in another controller's state directory.
    fn own_dir(&self, record: &Record) -> Option<PathBuf> {
        let dir = self.dir(&record.id);
        (record.dial_dir.as_deref() == dir.to_str()).then_some(dir)
    }

    pub fn create(&self, id: &SandboxId) -> Result<String, Failure> {
        let dir = self.dir(id).to_string_lossy().into_owned();
        write_dir(&dir).inspect_err(|_| self.remove(id))?;
        Ok(dir)
    }

    pub fn expect(&self, record: &Record) {
        if let Some(listener) = self.listen(record) {
            self.expected.lock().unwrap().insert(record.id.clone(), listener);
        }
    }

    /// None leaves it to the bridge.
    pub async fn accept(&self, container: &Container) -> Option<GuestStream> {
        let expected = self.expected.lock().unwrap().remove(&container.record.id);
        let listener = expected.or_else(|| self.listen(&container.record))?;
        let guest = async {
            loop {
                let (stream, _) = listener.accept().await.ok()?;
                // The workload can dial this socket too, but is not PID 1.
                if stream.peer_cred().ok()?.pid() == container.host_pid {
                    return Some(stream.into_split());
                }
            }
        };
        let (reader, writer) = timeout(DIAL_WAIT, guest).await.ok()??;
        Some(GuestStream { reader: Box::pin(reader), writer: Box::pin(writer), dialled: true })
    }

    fn listen(&self, record: &Record) -> Option<UnixListener> {
        let dir = self.own_dir(record).filter(|_| self.enabled())?;
        bind(&dir).inspect_err(|error| tracing::debug!(%error, "no shared socket")).ok()
    }

    /// What cannot be removed now is left to the sweep.
    pub fn remove(&self, id: &SandboxId) {
        self.expected.lock().unwrap().remove(id);
        drop(fs::remove_dir_all(self.dir(id)));
    }

    pub fn sweep(&self, is_live: impl Fn(&str) -> bool) {
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|metadata| metadata.modified()).ok();
            if age.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > ORPHANED_AFTER)
                && let Some(id) = entry.file_name().to_str().filter(|id| !is_live(id))
                && let Ok(id) = SandboxId::parse(id)
            {
                self.remove(&id);
            }
        }
    }
}

/// A stopped sandbox cannot start without the directory that it mounts, which stays at the path
/// that it had even if the state directory has moved.
pub fn restore(record: &Record) -> Result<(), Failure> {
    // A full disk leaves an empty file.
    let is_whole = |dir: &str| fs::metadata(hosts_file(dir)).is_ok_and(|file| file.len() > 0);
    let missing = record.dial_dir.as_ref().filter(|dir| !is_whole(dir));
    missing.map_or(Ok(()), |dir| write_dir(dir))
}

fn write_dir(dir: &str) -> Result<(), Failure> {
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
        let hosts = format!("127.0.0.1\tlocalhost {HOSTNAME}\n::1\tlocalhost ip6-localhost\n");
        fs::write(hosts_file(dir), hosts)?;
        fs::set_permissions(hosts_file(dir), Permissions::from_mode(0o644))
    };
    write().map_err(|error| {
        disk::Error::new("write the sandbox's mount", Path::new(dir), error)
            .into_failure(ErrorReason::StartFailed)
    })
}

fn bind(dir: &Path) -> io::Result<UnixListener> {
    // Through a descriptor, since a socket's path may have only 107 bytes.
    let dir = File::open(dir)?;
    let path = format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd());
    drop(fs::remove_file(&path));
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_file_that_was_left_empty_is_written_again() {
        let state = tempfile::tempdir().unwrap();
        let mut record = Record::new(SandboxId::random());
        let dir = DialDirs::new(state.path(), true).create(&record.id).unwrap();
        fs::write(hosts_file(&dir), "").unwrap();
        record.dial_dir = Some(dir.clone());
        restore(&record).unwrap();
        assert!(fs::read_to_string(hosts_file(&dir)).unwrap().contains("localhost"));
    }
}
