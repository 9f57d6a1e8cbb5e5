//! Where an entry is written: an open directory, and a name in it.

use std::{
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Component, Path},
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat},
    io::Errno,
};
use sandgate_proto::v1::ErrorReason;

use super::{
    error::{PathError, Result},
    limits::{MAX_DEPTH, MAX_LINK_HOPS, MAX_PATH_BYTES},
    paths::{from_bytes, kind_of},
};
use crate::own_proc;

pub const NEW_DIRECTORY_MODE: u32 = 0o755;

/// Enough to work in a directory, even one that cannot be listed.
const AS_HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct DirEntryRef {
    pub dir: OwnedFd,
    pub name: Vec<u8>,
}

impl DirEntryRef {
    /// Makes the parents that are missing.
    pub fn of(path: &Path) -> Result<Self> {
        let (parent, name) = split(path.as_os_str().as_bytes())?;
        Ok(Self { dir: open_or_make_all(parent)?, name: name.to_vec() })
    }

    /// An entry of a tree, reached through neither `..` nor a link.
    pub fn below(top: &Path, relative: &[u8]) -> Result<Self> {
        let names: Vec<_> = relative.split(|&byte| byte == b'/').collect();
        if names.iter().any(|name| matches!(*name, b"" | b"." | b"..") || name.contains(&0)) {
            let problem = "an entry of a tree needs plain names: not empty, `.` or `..`";
            return Err(PathError::invalid("relative_path", problem));
        }
        let (name, parents) = names.split_last().expect("a split gives at least one part");
        if parents.len() > MAX_DEPTH || relative.len() > MAX_PATH_BYTES {
            let problem = format!("deeper than {MAX_DEPTH} directories or {MAX_PATH_BYTES} bytes");
            return Err(PathError::new(ErrorReason::LimitExceeded, problem));
        }
        let mut dir = open_or_make_all(top)?;
        for parent in parents {
            dir = open_or_make(dir.as_fd(), parent, OFlags::NOFOLLOW)?;
        }
        Ok(Self { dir, name: name.to_vec() })
    }

    /// The entry that this entry's chain of links ends at, which need not exist.
    pub fn follow_links(mut self) -> Result<Self> {
        for _ in 0..MAX_LINK_HOPS {
            let target = match fs::readlinkat(&self.dir, &self.name[..], Vec::new()) {
                Ok(target) => target,
                Err(Errno::INVAL | Errno::NOENT) => return Ok(self),
                Err(errno) => return Err(errno.into()),
            };
            let (parent, name) = split(target.as_bytes())?;
            let dir = own_proc::open(&self.dir, parent, AS_HANDLE)?;
            self = Self { dir, name: name.to_vec() };
        }
        Err(Errno::LOOP.into())
    }

    pub fn status(&self) -> Result<Option<Stat>> {
        match fs::statat(&self.dir, &self.name[..], AtFlags::SYMLINK_NOFOLLOW) {
            Ok(status) => Ok(Some(status)),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Makes the directory if it is missing. Returns its status if it existed.
    pub fn ensure_directory(&self) -> Result<Option<Stat>> {
        match self.status()? {
            Some(status) if kind_of(&status) == FileType::Directory => Ok(Some(status)),
            Some(_) => Err(Errno::NOTDIR.into()),
            None => Ok(make_directory(self.dir.as_fd(), &self.name).map(|()| None)?),
        }
    }

    pub fn set_mode(&self, mode: u32) -> Result<()> {
        Ok(fs::chmodat(&self.dir, &self.name[..], Mode::from_raw_mode(mode), AtFlags::empty())?)
    }
}

fn split(path: &[u8]) -> Result<(&Path, &[u8])> {
    let (parent, name) = path.split_at(memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1));
    if matches!(name, b"" | b"." | b"..") {
        return Err(Errno::ISDIR.into());
    }
    Ok((from_bytes(if parent.is_empty() { b"." } else { parent }), name))
}

pub fn open_directory(path: &Path) -> rustix::io::Result<OwnedFd> {
    own_proc::open(CWD, path, AS_HANDLE)
}

fn open_or_make_all(path: &Path) -> rustix::io::Result<OwnedFd> {
    match open_directory(path) {
        Err(Errno::NOENT) => {}
        opened => return opened,
    }
    let mut dir: Option<OwnedFd> = None;
    for name in path.components().map(Component::as_os_str) {
        let parent = dir.as_ref().map_or(CWD, AsFd::as_fd);
        dir = Some(open_or_make(parent, name.as_bytes(), OFlags::empty())?);
    }
    dir.ok_or(Errno::NOENT)
}

fn open_or_make(dir: BorrowedFd, name: &[u8], flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let open = || own_proc::open(dir, name, AS_HANDLE | flags);
    match open() {
        Err(Errno::NOENT) => make_directory(dir, name).and_then(|()| open()),
        opened => opened,
    }
}

fn make_directory(dir: BorrowedFd, name: &[u8]) -> rustix::io::Result<()> {
    match fs::mkdirat(dir, name, Mode::from_raw_mode(NEW_DIRECTORY_MODE)) {
        // Another call was quicker.
        Err(Errno::EXIST) => return Ok(()),
        made => made?,
    }
    // Gives back what the umask took, and keeps an inherited set-group-ID bit.
    let mode = fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
    if mode & NEW_DIRECTORY_MODE != NEW_DIRECTORY_MODE {
        fs::chmodat(dir, name, Mode::from_raw_mode(mode | NEW_DIRECTORY_MODE), AtFlags::empty())?;
    }
    Ok(())
}
