//! Goes through a tree by descriptor, depth first, never following a link and never holding a
//! directory's names in memory.

use std::{os::fd::BorrowedFd, path::Path};

use rustix::{
    fs::{self, AtFlags, CWD, Dir, FileType, OFlags},
    io::Errno,
    path::Arg,
};
use sandgate_proto::v1::{ErrorReason, Truncation};

use super::{
    error::{PathError, Result},
    limits::MAX_DEPTH,
    paths::kind_of,
};

const AS_DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The walk's current entry. [`Walk::path`] names it.
pub enum Step {
    Entry(FileType),
    /// A directory that was entered, after its content.
    Left,
    /// A directory whose remaining names cannot be read.
    Failed(Errno),
}

pub enum NotEntered {
    TooDeep,
    Refused(Errno),
}

struct Level {
    dir: Dir,
    path_len: usize,
}

pub struct Walk {
    top: Level,
    entered: Vec<Level>,
    path: Vec<u8>,
}

impl Walk {
    pub fn open(top: &Path) -> Result<Self> {
        let dir = open_directory(CWD, top, OFlags::empty())?;
        Ok(Self { top: Level { dir, path_len: 0 }, entered: Vec::new(), path: Vec::new() })
    }

    pub fn step(&mut self) -> Option<Step> {
        loop {
            let level = self.entered.last_mut().unwrap_or(&mut self.top);
            self.path.truncate(level.path_len);
            let entry = match level.dir.read() {
                Some(Ok(entry)) => entry,
                Some(Err(errno)) => return Some(Step::Failed(errno)),
                None => return self.entered.pop().map(|_| Step::Left),
            };
            let name = entry.file_name().to_bytes();
            if name == b"." || name == b".." {
                continue;
            }
            if !self.path.is_empty() {
                self.path.push(b'/');
            }
            self.path.extend_from_slice(name);
            return Some(Step::Entry(match entry.file_type() {
                // Some filesystems give no type in a listing.
                FileType::Unknown => fs::statat(self.dir(), name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |status| kind_of(&status)),
                known => known,
            }));
        }
    }

    /// Descends into the current entry, a directory.
    pub fn enter(&mut self) -> std::result::Result<(), NotEntered> {
        if self.entered.len() >= MAX_DEPTH {
            return Err(NotEntered::TooDeep);
        }
        let dir = open_directory(self.dir(), self.name(), OFlags::NOFOLLOW)
            .map_err(NotEntered::Refused)?;
        self.entered.push(Level { dir, path_len: self.path.len() });
        Ok(())
    }

    /// The directory that is being read.
    pub fn dir(&self) -> BorrowedFd<'_> {
        self.entered.last().unwrap_or(&self.top).dir.fd().expect("a directory has a descriptor")
    }

    /// The current entry's path, relative to the top.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    pub fn name(&self) -> &[u8] {
        &self.path[memchr::memrchr(b'/', &self.path).map_or(0, |slash| slash + 1)..]
    }

    pub fn depth(&self) -> usize {
        self.entered.len()
    }
}

fn open_directory(
    parent: BorrowedFd,
    name: impl Arg + Copy,
    flags: OFlags,
) -> rustix::io::Result<Dir> {
    Dir::new(crate::own_proc::open(parent, name, AS_DIRECTORY | flags)?)
}

impl NotEntered {
    /// Why a search that meets this is incomplete.
    pub fn truncation(self) -> Truncation {
        match self {
            Self::TooDeep => Truncation::Budget,
            Self::Refused(Errno::NOENT) => Truncation::Unspecified,
            Self::Refused(_) => Truncation::Unreadable,
        }
    }
}

impl From<NotEntered> for PathError {
    fn from(cause: NotEntered) -> Self {
        match cause {
            NotEntered::Refused(errno) => errno.into(),
            NotEntered::TooDeep => Self::new(
                ErrorReason::LimitExceeded,
                format!("lies more than {MAX_DEPTH} directories deep; start further down"),
            ),
        }
    }
}
