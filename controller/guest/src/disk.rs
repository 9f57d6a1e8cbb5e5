//! How full the sandbox's disk is.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, ReadDir},
    io::{self, ErrorKind::NotFound},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{
    AtFlags, CWD, FileType, FsWord, StatVfsMountFlags, Statx, StatxAttributes, StatxFlags, statfs,
    statvfs, statx,
};

use crate::workers;

/// A write fails before the last block is taken.
const FULL_BELOW_BYTES: u64 = 1 << 20;
const ENTRIES_PER_JOB: usize = 2000;

/// Seconds and nanoseconds since 1970.
type Time = (i64, u32);

pub fn is_full(directory: &Path) -> bool {
    statvfs(directory).is_ok_and(|disk| {
        let (size, free) = (disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize);
        let no_space = free < FULL_BELOW_BYTES.min(size / 100);
        let no_inodes = disk.f_files > 0 && disk.f_ffree == 0;
        !disk.f_flag.contains(StatVfsMountFlags::RDONLY) && (no_space || no_inodes)
    })
}

/// The space taken below `directory` on its own filesystem, as `du -x` counts it.
pub async fn used_bytes(directory: PathBuf) -> Option<u64> {
    Some(Walk::run(directory, Time::default()).await?.bytes)
}

/// The space that the container's own layer takes. None if that cannot be seen from inside.
///
/// An overlay copies a changed file and all its parents into that layer, which gives each a new
/// ctime. So the walk skips whatever is older than the container, and never reads the image.
pub async fn layer_bytes(created_at: Time) -> Option<u64> {
    workers::run(move || image_is_older_than(created_at)).await.filter(|is_older| *is_older)?;
    let walk = Walk::run("/".into(), created_at).await?;
    walk.is_complete.then_some(walk.bytes)
}

/// An engine that maps users may have made a copy of the whole image for this container.
fn image_is_older_than(created_at: Time) -> Option<bool> {
    let overlays = [libc::OVERLAYFS_SUPER_MAGIC, libc::FUSE_SUPER_MAGIC].map(|id| id as FsWord);
    let is_overlay = overlays.contains(&statfs("/").ok()?.f_type);
    let mut top = fs::read_dir("/").ok()?.flatten().filter_map(|entry| status(&entry.path()).ok());
    Some(is_overlay && top.any(|entry| !is_mount(&entry) && ctime(&entry) < created_at))
}

/// The space of open files that have no name, such as temporary ones, which no walk finds.
pub fn unlinked_bytes() -> u64 {
    let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    let processes = entries("/proc".into());
    let descriptors = processes.flat_map(|process| entries(process.path().join("fd")));
    let files = descriptors.filter_map(|descriptor| {
        let path = descriptor.path();
        let is_unlinked =
            fs::read_link(&path).ok()?.as_os_str().as_bytes().ends_with(b" (deleted)");
        // A tmpfs counts as memory.
        let is_on_disk = is_unlinked && statfs(&path).ok()?.f_type != libc::TMPFS_MAGIC as FsWord;
        let metadata = is_on_disk.then(|| fs::metadata(&path).ok())??;
        Some(((metadata.dev(), metadata.ino()), metadata.blocks() * 512))
    });
    files.collect::<HashMap<_, _>>().values().sum()
}

struct Walk {
    device: (u32, u32),
    changed_since: Time,
    unread: Vec<PathBuf>,
    entries: Option<ReadDir>,
    /// The inodes with several names, each of which counts once.
    linked: HashSet<u64>,
    bytes: u64,
    is_complete: bool,
}

impl Walk {
    async fn run(directory: PathBuf, changed_since: Time) -> Option<Self> {
        let mut walk = Self {
            device: device(&statx(CWD, &directory, AtFlags::empty(), StatxFlags::TYPE).ok()?),
            changed_since,
            unread: vec![directory],
            entries: None,
            linked: HashSet::new(),
            bytes: 0,
            is_complete: true,
        };
        while walk.entries.is_some() || !walk.unread.is_empty() {
            walk = workers::run(move || walk.advance()).await;
        }
        Some(walk)
    }

    fn advance(mut self) -> Self {
        for _ in 0..ENTRIES_PER_JOB {
            let outcome = match self.entries.as_mut().and_then(Iterator::next) {
                Some(entry) => entry.and_then(|entry| self.count(entry.path())),
                None => {
                    self.entries = None;
                    let Some(directory) = self.unread.pop() else { break };
                    fs::read_dir(directory).map(|entries| self.entries = Some(entries))
                }
            };
            self.is_complete &= outcome.err().is_none_or(|error| error.kind() == NotFound);
        }
        self
    }

    fn count(&mut self, path: PathBuf) -> io::Result<()> {
        let entry = status(&path)?;
        if is_mount(&entry) || ctime(&entry) < self.changed_since {
            return Ok(());
        }
        if FileType::from_raw_mode(entry.stx_mode.into()).is_dir() {
            // Linux marks mounts only since 5.8.
            if device(&entry) != self.device {
                return Ok(());
            }
            self.unread.push(path);
        } else if entry.stx_nlink > 1 && !self.linked.insert(entry.stx_ino) {
            return Ok(());
        }
        self.bytes += entry.stx_blocks * 512;
        Ok(())
    }
}

/// Never from the kernel's cache, which on fuse-overlayfs misses that a parent was copied.
fn status(path: &Path) -> io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
    Ok(statx(CWD, path, flags, StatxFlags::BASIC_STATS)?)
}

fn is_mount(entry: &Statx) -> bool {
    entry.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

fn device(entry: &Statx) -> (u32, u32) {
    (entry.stx_dev_major, entry.stx_dev_minor)
}

fn ctime(entry: &Statx) -> Time {
    (entry.stx_ctime.tv_sec, entry.stx_ctime.tv_nsec)
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::symlink, process::Command};

    use super::*;

    #[tokio::test]
    async fn space_is_counted_as_du_counts_it() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::write(root.join("a/b/data"), vec![1; 100_000]).unwrap();
        fs::hard_link(root.join("a/b/data"), root.join("twin")).unwrap();
        fs::File::create(root.join("sparse")).unwrap().set_len(1 << 30).unwrap();
        symlink("/usr", root.join("link")).unwrap();
        for number in 0..ENTRIES_PER_JOB {
            fs::write(root.join(format!("a/{number}")), "x").unwrap();
        }
        let du = Command::new("du").arg("-sk").arg(root).output().unwrap().stdout;
        let kibibytes: u64 =
            str::from_utf8(&du).unwrap().split('\t').next().unwrap().parse().unwrap();
        let own_bytes = fs::metadata(root).unwrap().blocks() * 512;
        let bytes = used_bytes(root.to_owned()).await.unwrap() + own_bytes;
        assert_eq!(bytes.div_ceil(1024), kibibytes);
    }
}
