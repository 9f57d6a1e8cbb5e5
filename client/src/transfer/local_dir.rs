//! A directory held by its descriptor. Each operation takes one name and follows no link, so
//! nothing below it can lead elsewhere, not even if it changes meanwhile.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawMode},
    io::Errno,
};

use crate::transport::unique_id;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Clone)]
pub(super) struct LocalDir(Arc<OwnedFd>);

/// An entry under a temporary name. It is removed unless it is put in its place.
pub(super) struct Staged {
    directory: LocalDir,
    name: Option<OsString>,
}

impl LocalDir {
    /// For a path that the caller named, whose links are the caller's own.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(Arc::new(fs::openat(CWD, path, DIRECTORY, Mode::empty())?)))
    }

    pub fn child(&self, name: &OsStr) -> io::Result<Self> {
        match fs::openat(&self.0, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()) {
            Ok(child) => Ok(Self(Arc::new(child))),
            Err(_) if self.kind_of(name) == Some(FileType::Symlink) => Err(link_in_the_way()),
            Err(error) => Err(error.into()),
        }
    }

    /// Also says whether it is new.
    pub fn make_child(&self, name: &OsStr) -> io::Result<(Self, bool)> {
        let is_new = match fs::mkdirat(&self.0, name, Mode::RWXU) {
            Ok(()) => true,
            Err(Errno::EXIST) => false,
            Err(error) => return Err(error.into()),
        };
        Ok((self.child(name)?, is_new))
    }

    pub fn descend(&self, relative: &Path) -> io::Result<Self> {
        relative.iter().try_fold(self.clone(), |directory, name| directory.child(name))
    }

    pub fn kind_of(&self, name: &OsStr) -> Option<FileType> {
        let found = fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(FileType::from_raw_mode(found.st_mode))
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        Ok(fs::fchmod(&self.0, Mode::from_raw_mode(mode as RawMode))?)
    }

    pub fn stage_file(&self) -> io::Result<(Staged, File)> {
        let name = temporary_name();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.0, &name, flags, Mode::RUSR | Mode::WUSR)?;
        Ok((Staged { directory: self.clone(), name: Some(name) }, file.into()))
    }

    pub fn stage_link(&self, target: &OsStr) -> io::Result<Staged> {
        let name = temporary_name();
        fs::symlinkat(target, &self.0, &name)?;
        Ok(Staged { directory: self.clone(), name: Some(name) })
    }
}

impl Staged {
    /// Replaces a file or a link of that name, and never a directory.
    pub fn place(mut self, name: &OsStr) -> io::Result<()> {
        if let Some(staged) = &self.name {
            fs::renameat(&self.directory.0, staged, &self.directory.0, name)?;
        }
        self.name = None;
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::unlinkat(&self.directory.0, name, AtFlags::empty());
        }
    }
}

fn temporary_name() -> OsString {
    format!(".sandgate-{}", unique_id()).into()
}

pub(super) fn link_in_the_way() -> io::Error {
    io::Error::other(
        "a link is in the way, and a download follows none; remove it or name its target",
    )
}

/// `root.join(relative)`, without the slash that an empty `relative` would add.
pub(super) fn below(root: &Path, relative: &Path) -> PathBuf {
    if relative.as_os_str().is_empty() { root.to_owned() } else { root.join(relative) }
}
