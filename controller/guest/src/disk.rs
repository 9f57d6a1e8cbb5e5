//! How full the sandbox's disk is.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, ReadDir},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{FsWord, StatVfsMountFlags, statfs, statvfs};

use crate::workers;

/// A write fails before the last block is taken.
const FULL_BELOW_BYTES: u64 = 1 << 20;
const ENTRIES_PER_JOB: usize = 2000;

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
    let mut walk = Walk {
        device: fs::metadata(&directory).ok()?.dev(),
        unread: vec![directory],
        entries: None,
        linked: HashSet::new(),
        bytes: 0,
    };
    while walk.entries.is_some() || !walk.unread.is_empty() {
        walk = workers::run(move || walk.advance()).await;
    }
    Some(walk.bytes)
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
    device: u64,
    unread: Vec<PathBuf>,
    entries: Option<ReadDir>,
    /// The inodes with several names, each of which counts once.
    linked: HashSet<u64>,
    bytes: u64,
}

impl Walk {
    fn advance(mut self) -> Self {
        for _ in 0..ENTRIES_PER_JOB {
            let Some(Ok(entry)) = self.entries.as_mut().and_then(Iterator::next) else {
                self.entries = None;
                let Some(directory) = self.unread.pop() else { break };
                self.entries = fs::read_dir(directory).ok();
                continue;
            };
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() {
                if metadata.dev() != self.device {
                    continue;
                }
                self.unread.push(entry.path());
            } else if metadata.nlink() > 1 && !self.linked.insert(metadata.ino()) {
                continue;
            }
            self.bytes += metadata.blocks() * 512;
        }
        self
    }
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
