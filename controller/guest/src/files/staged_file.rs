//! A file's new content, kept in a temporary file until it is whole.
//!
//! A rename then replaces the old file. If a rename would lose the file's owner, hard links or
//! attributes, or cannot be done (at a mount, or in another user's directory), the content is
//! copied into the old file instead.

use std::{
    fs::File,
    io::{self, Seek},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{self, Access, AtFlags, CWD, FallocateFlags, FileType, Gid, Mode, OFlags, Stat, Uid},
    io::Errno,
    rand::{GetRandomFlags, getrandom},
};
use tokio::sync::MutexGuard;

use super::{
    dir_entry::{DirEntryRef, open_directory},
    error::{Result, require_regular},
    paths::{PERMISSION_BITS, SAFE_OPEN, from_bytes, kind_of},
};

const NEW_FILE_MODE: u32 = 0o644;

/// For the temporary file, if it cannot be created in the target's own directory.
const TEMPORARY_DIRECTORIES: [&str; 2] = ["/tmp", "/dev/shm"];

/// Held to publish a file, and for the whole of an edit. One for all files, since a file may have
/// any number of names.
pub type WriteLock<'a> = MutexGuard<'a, ()>;

#[derive(Clone, Copy, PartialEq)]
pub enum ReadOnlyFile {
    Refuse,
    Replace,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Published {
    Atomically,
    InPlace,
}

pub struct StagedFile {
    entry: DirEntryRef,
    file: File,
    /// Set while the temporary file has a name, which is removed on drop.
    temporary_name: Option<String>,
    is_elsewhere: bool,
}

impl StagedFile {
    pub fn begin(entry: DirEntryRef, read_only: ReadOnlyFile) -> Result<Self> {
        let exists = replaced_file(&entry)?.is_some();
        if exists && read_only == ReadOnlyFile::Refuse {
            fs::accessat(&entry.dir, &entry.name[..], Access::WRITE_OK, AtFlags::empty())?;
        }
        let ((file, temporary_name), is_elsewhere) = match create(entry.dir.as_fd()) {
            Ok(created) => (created, false),
            Err(errno) if exists => ((create_elsewhere().ok_or(errno)?, None), true),
            Err(errno) => return Err(errno.into()),
        };
        Ok(Self { entry, file: file.into(), temporary_name, is_elsewhere })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Never pauses, so a cancelled call cannot leave half a file.
    pub fn publish(mut self, mode: Option<u32>, _lock: &WriteLock) -> Result<Published> {
        let Some(old) = replaced_file(&self.entry)? else {
            let mode = mode.unwrap_or(NEW_FILE_MODE);
            // A link saves the rename, but needs a file with no name, and a name that is free.
            let is_linked = self.temporary_name.is_none()
                && fs::fchmod(&self.file, Mode::from_raw_mode(mode)).is_ok()
                && self.link_as(&self.entry.name).is_ok();
            if !is_linked {
                self.rename_over(mode, None)?;
            }
            return Ok(Published::Atomically);
        };
        let old_mode = old.st_mode & PERMISSION_BITS;
        let can_rename = !self.is_elsewhere && old.st_nlink == 1 && !has_attributes(&self.entry);
        if can_rename && self.rename_over(mode.unwrap_or(old_mode), Some(&old)).is_ok() {
            return Ok(Published::Atomically);
        }
        self.copy_over(mode.filter(|&mode| mode != old_mode), &old)?;
        Ok(Published::InPlace)
    }

    fn rename_over(&mut self, mode: u32, old: Option<&Stat>) -> Result<()> {
        let name = match self.temporary_name.clone() {
            Some(name) => name,
            None => self.give_name()?,
        };
        if let Some(old) = old {
            fs::fchown(
                &self.file,
                Some(Uid::from_raw(old.st_uid)),
                Some(Gid::from_raw(old.st_gid)),
            )?;
        }
        fs::fchmod(&self.file, Mode::from_raw_mode(mode))?;
        fs::renameat(&self.entry.dir, name, &self.entry.dir, &self.entry.name[..])?;
        self.temporary_name = None;
        Ok(())
    }

    fn link_as(&self, name: &[u8]) -> rustix::io::Result<()> {
        fs::linkat(CWD, proc_path(&self.file), &self.entry.dir, name, AtFlags::SYMLINK_FOLLOW)
    }

    fn give_name(&mut self) -> Result<String> {
        let (name, dir) = (temporary_name()?, &self.entry.dir);
        if self.link_as(name.as_bytes()).is_ok() {
            self.temporary_name = Some(name.clone());
            return Ok(name);
        }
        // No /proc, or a security module forbids the link.
        let mut named = File::from(create_named(dir.as_fd(), &name)?);
        self.temporary_name = Some(name.clone());
        self.file.rewind()?;
        io::copy(&mut self.file, &mut named)?;
        self.file = named;
        Ok(name)
    }

    fn copy_over(&mut self, new_mode: Option<u32>, old: &Stat) -> Result<()> {
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | SAFE_OPEN;
        let mut target =
            File::from(fs::openat(&self.entry.dir, &self.entry.name[..], flags, Mode::empty())?);
        // What can fail comes first, while the old content is still there.
        let size = self.file.metadata()?.len();
        if let Err(errno @ (Errno::NOSPC | Errno::DQUOT)) =
            fs::fallocate(&target, FallocateFlags::KEEP_SIZE, 0, size)
        {
            return Err(errno.into());
        }
        if let Some(mode) = new_mode {
            fs::fchmod(&target, Mode::from_raw_mode(mode))?;
        }
        self.file.rewind()?;
        io::copy(&mut self.file, &mut target)?;
        if size < old.st_size as u64 {
            target.set_len(size)?;
        }
        Ok(())
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary_name {
            let _ = fs::unlinkat(&self.entry.dir, name, AtFlags::empty());
        }
    }
}

/// Replaces the entry with a link, unless the entry is a directory.
pub fn publish_link(entry: &DirEntryRef, target: &[u8]) -> Result<()> {
    let name = temporary_name()?;
    fs::symlinkat(target, &entry.dir, &name)?;
    fs::renameat(&entry.dir, &name, &entry.dir, &entry.name[..]).map_err(|errno| {
        let _ = fs::unlinkat(&entry.dir, &name, AtFlags::empty());
        errno.into()
    })
}

/// The file that is being replaced. A link here was not meant to be followed, and counts as no file.
fn replaced_file(entry: &DirEntryRef) -> Result<Option<Stat>> {
    let old = entry.status()?.filter(|status| kind_of(status) != FileType::Symlink);
    old.map(|status| require_regular(kind_of(&status)).map(|()| status)).transpose()
}

/// Whether the file has an access list or a user's extended attributes.
fn has_attributes(entry: &DirEntryRef) -> bool {
    let path = Path::new(&proc_path(&entry.dir)).join(from_bytes(&entry.name));
    let mut names = [0; 1024];
    match fs::llistxattr(path, &mut names[..]) {
        Ok(len) => names[..len]
            .split(|&byte| byte == 0)
            .any(|name| name.starts_with(b"user.") || name == b"system.posix_acl_access"),
        Err(errno) => errno == Errno::RANGE,
    }
}

/// Creates a file with no name if the filesystem can, so that a killed guest leaves nothing behind.
fn create(dir: BorrowedFd) -> rustix::io::Result<(OwnedFd, Option<String>)> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    if let Ok(file) = fs::openat(dir, ".", flags, Mode::RUSR | Mode::WUSR) {
        return Ok((file, None));
    }
    let name = temporary_name()?;
    Ok((create_named(dir, &name)?, Some(name)))
}

fn create_named(dir: BorrowedFd, name: &str) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
    fs::openat(dir, name, flags, Mode::RUSR | Mode::WUSR)
}

fn create_elsewhere() -> Option<OwnedFd> {
    TEMPORARY_DIRECTORIES.iter().find_map(|path| {
        let dir = open_directory(Path::new(path)).ok()?;
        let (file, name) = create(dir.as_fd()).ok()?;
        if let Some(name) = name {
            fs::unlinkat(&dir, name, AtFlags::empty()).ok()?;
        }
        Some(file)
    })
}

fn temporary_name() -> rustix::io::Result<String> {
    let mut random = [0; 8];
    getrandom(&mut random[..], GetRandomFlags::empty())?;
    Ok(format!(".sandgate-{:016x}", u64::from_ne_bytes(random)))
}

fn proc_path(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
