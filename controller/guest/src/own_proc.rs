//! Keeps the guest's own entries in /proc from a file call of another user.
//!
//! The kernel checks such a call as its user, except here: a thread may always look into its own
//! process, and so could reach the descriptors that the guest holds for other users.

use std::{
    fs,
    os::fd::{AsFd, AsRawFd},
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{PROC_SUPER_MAGIC, fstatfs},
    io::{Errno, Result},
};

use crate::users;

/// As in Linux.
const MAX_LINKS: usize = 40;

/// Follows the path's links by hand, to see whether it passes through the guest's entries.
pub fn check_path(path: &Path) -> Result<()> {
    if !users::is_switched() {
        return Ok(());
    }
    let (mut reached, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    while let Some(name) = rest.components().next() {
        match name {
            Component::ParentDir => _ = reached.pop(),
            name => reached.push(name),
        }
        rest = rest.components().skip(1).collect();
        if is_own(&reached) {
            return Err(Errno::ACCESS);
        }
        if let Ok(target) = fs::read_link(&reached) {
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::LOOP);
            }
            reached.pop();
            rest = target.join(rest);
        }
    }
    Ok(())
}

/// For what a walk has opened, and for a path whose links have changed since they were checked.
pub fn check_open(file: impl AsFd) -> Result<()> {
    if !users::is_switched() || fstatfs(&file)?.f_type != PROC_SUPER_MAGIC {
        return Ok(());
    }
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()));
    if path.is_ok_and(|path| !is_own(&path)) { Ok(()) } else { Err(Errno::ACCESS) }
}

/// Each of the guest's threads has an entry too.
fn is_own(path: &Path) -> bool {
    let entry = path.strip_prefix("/proc").ok().and_then(|below| below.iter().next());
    entry.is_some_and(|entry| Path::new("/proc/self/task").join(entry).exists())
}
