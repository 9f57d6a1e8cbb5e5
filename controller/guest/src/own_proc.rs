//! Keeps the guest's own entries in /proc from a file call of another user.
//!
//! The kernel checks such a call as its user, except here: a thread may always look into its own
//! process, and so could reach the descriptors that the guest holds for other users.

use std::{
    ffi::OsString,
    fs,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::OsStringExt,
    },
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat, openat2, readlink},
    io::{Errno, Result},
    path::Arg,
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
        let target = match readlink(&reached, Vec::new()) {
            Ok(target) => OsString::from_vec(target.into_bytes()),
            Err(Errno::INVAL | Errno::NOENT | Errno::NOTDIR) => continue,
            // The kernel might get further than this check can, as in a very deep tree.
            Err(errno) => return Err(errno),
        };
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        reached.pop();
        rest = Path::new(&target).join(rest);
    }
    Ok(())
}

/// As `openat`. It also holds for a walk, and if a link has changed since the path was checked.
pub fn open(dir: impl AsFd, path: impl Arg + Copy, flags: OFlags) -> Result<OwnedFd> {
    if !users::is_switched() {
        return openat(dir, path, flags, Mode::empty());
    }
    let file = match openat2(&dir, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS) {
        // An old kernel, or an old seccomp profile.
        Err(Errno::NOSYS | Errno::PERM) => openat(dir, path, flags, Mode::empty()),
        opened => opened,
    }?;
    if fstatfs(&file)?.f_type != PROC_SUPER_MAGIC {
        return Ok(file);
    }
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    if path.is_ok_and(|path| !is_own(&path)) { Ok(file) } else { Err(Errno::ACCESS) }
}

/// Each of the guest's threads has an entry too.
fn is_own(path: &Path) -> bool {
    let entry = path.strip_prefix("/proc").ok().and_then(|below| below.iter().next());
    entry.is_some_and(|entry| Path::new("/proc/self/task").join(entry).exists())
}
