//! The fast path: the controller listens in a directory of its own that the sandbox mounts
//! read-only, and the guest dials the socket. The controller follows no path that a sandbox can
//! change.

use std::{
    collections::{HashMap, HashSet},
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
/// The files that Docker leaves empty under `NetworkDisabled`, by their names in `/etc`.
pub const ETC_FILES: [&str; 2] = ["hostname", "hosts"];
pub const HOSTNAME: &str = "sandbox";
const SOCKET: &str = "socket";
/// The guest dials every 200 ms, unless another controller holds its link.
const DIAL_TIMEOUT: Duration = Duration::from_millis(700);
/// A directory is created before its container, so the sweep spares recent directories.
const ORPHANED_AFTER: Duration = Duration::from_secs(300);

pub fn guest_socket() -> String {
    format!("{GUEST_DIR}/{SOCKET}")
}

fn hosts_file(dir: &str) -> String {
    format!("{dir}/hosts")
}

pub struct SocketDirs {
    root: PathBuf,
    enabled: AtomicBool,
    /// Bound before a start, so that the guest's first dial succeeds.
    listeners: Mutex<HashMap<SandboxId, UnixListener>>,
}

impl SocketDirs {
    pub fn new(state_dir: &Path, enabled: bool) -> Self {
        let root = fs::canonicalize(state_dir).unwrap_or_else(|_| state_dir.into()).join("links");
        // Podman uses these characters to separate a mount's options.
        let is_plain = root.to_str().is_some_and(|path| !path.contains([',', ':']));
        Self { root, enabled: (enabled && is_plain).into(), listeners: Mutex::default() }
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

    /// None if the sandbox has no directory, or its directory belongs to another controller.
    fn own_dir(&self, record: &Record) -> Option<PathBuf> {
        let dir = self.dir(&record.id);
        (record.dial_dir.as_deref() == dir.to_str()).then_some(dir)
    }

    pub async fn create(&self, id: &SandboxId) -> Result<String, Failure> {
        let dir = self.dir(id).to_string_lossy().into_owned();
        disk::run_blocking(move || {
            write_dir(&dir).inspect_err(|_| drop(fs::remove_dir_all(&dir)))?;
            Ok(dir)
        })
        .await
    }

    pub async fn listen_before_start(&self, record: &Record) {
        if let Some(listener) = self.listen(record).await {
            self.listeners.lock().unwrap().insert(record.id.clone(), listener);
        }
    }

    /// None if the guest does not dial. The caller then uses the bridge.
    pub async fn accept(&self, container: &Container) -> Option<GuestStream> {
        let bound = self.listeners.lock().unwrap().remove(&container.record.id);
        let listener = match bound {
            Some(listener) => listener,
            None => self.listen(&container.record).await?,
        };
        let guest = async {
            loop {
                let (stream, _) = listener.accept().await.ok()?;
                // The workload can dial this socket too, but is not PID 1.
                if stream.peer_cred().ok()?.pid() == container.host_pid {
                    return Some(stream.into_split());
                }
            }
        };
        let (reader, writer) = timeout(DIAL_TIMEOUT, guest).await.ok()??;
        Some(GuestStream { reader: Box::pin(reader), writer: Box::pin(writer), dialled: true })
    }

    async fn listen(&self, record: &Record) -> Option<UnixListener> {
        let dir = self.own_dir(record).filter(|_| self.enabled())?;
        let listener = disk::run_blocking(move || bind(&dir)).await;
        listener.inspect_err(|error| tracing::debug!(%error, "no shared socket")).ok()
    }

    /// The sweep removes a directory that cannot be removed now.
    pub async fn remove(&self, id: &SandboxId) {
        self.listeners.lock().unwrap().remove(id);
        drop(tokio::fs::remove_dir_all(self.dir(id)).await);
    }

    pub async fn sweep(&self, live: HashSet<SandboxId>) {
        for name in disk::entries_older_than(&self.root, ORPHANED_AFTER).await {
            if let Ok(id) = SandboxId::parse(&name)
                && !live.contains(&id)
            {
                self.remove(&id).await;
            }
        }
    }
}

/// Recreates the directory that a stopped sandbox mounts, without which the sandbox cannot start.
/// The mount keeps its old path even if the state directory has moved.
pub async fn restore(record: &Record) -> Result<(), Failure> {
    let Some(dir) = record.dial_dir.clone() else { return Ok(()) };
    disk::run_blocking(move || {
        // A full disk leaves an empty file.
        let is_intact = fs::metadata(hosts_file(&dir)).is_ok_and(|file| file.len() > 0);
        if is_intact { Ok(()) } else { write_dir(&dir) }
    })
    .await
}

fn write_dir(dir: &str) -> Result<(), Failure> {
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
        let hosts = format!("127.0.0.1\tlocalhost {HOSTNAME}\n::1\tlocalhost ip6-localhost\n");
        // `hosts` comes last, since `restore` takes it for proof of the others.
        for (name, text) in ETC_FILES.into_iter().zip([format!("{HOSTNAME}\n"), hosts]) {
            let file = Path::new(dir).join(name);
            fs::write(&file, text)?;
            fs::set_permissions(&file, Permissions::from_mode(0o644))?;
        }
        Ok(())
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

    #[tokio::test]
    async fn a_hosts_file_that_was_left_empty_is_written_again() {
        let state = tempfile::tempdir().unwrap();
        let mut record = Record::new(SandboxId::random());
        let dir = SocketDirs::new(state.path(), true).create(&record.id).await.unwrap();
        fs::write(hosts_file(&dir), "").unwrap();
        record.dial_dir = Some(dir.clone());
        restore(&record).await.unwrap();
        assert!(fs::read_to_string(hosts_file(&dir)).unwrap().contains("localhost"));
    }
}
