//! A file's next content, kept aside until it is whole.
//!
//! It takes the old file's place by a rename. Where that would change what the file is (its
//! owner, its other names, its attributes) or cannot be done (a mount, a directory that is not
//! ours), it is copied over the old content instead.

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
    fault::{Result, require_regular},
    paths::{CAREFULLY, PERMISSION_BITS, from_bytes, kind_of},
    place::{Place, open_directory},
};

const NEW_FILE_MODE: u32 = 0o644;

/// Where a draft waits if the file's own directory takes none.
const SPOOLS: [&str; 2] = ["/tmp", "/dev/shm"];

/// Held to publish a file, and for the whole of an edit. One for all files, since a file may have
/// any number of names.
pub type WriteTurn<'a> = MutexGuard<'a, ()>;

#[derive(Clone, Copy, PartialEq)]
pub enum ReadOnlyFile {
    Refuse,
    Replace,
}

pub struct Draft {
    place: Place,
    file: File,
    /// Set while the draft has a name of its own, which must not outlast it.
    temporary_name: Option<String>,
    spooled: bool,
}

impl Draft {
    pub fn begin(place: Place, read_only: ReadOnlyFile) -> Result<Self> {
        let exists = replaced_file(&place)?.is_some();
        if exists && read_only == ReadOnlyFile::Refuse {
            fs::accessat(&place.dir, &place.name[..], Access::WRITE_OK, AtFlags::empty())?;
        }
        let ((file, temporary_name), spooled) = match create(place.dir.as_fd()) {
            Ok(created) => (created, false),
            Err(errno) if exists => ((spool().ok_or(errno)?, None), true),
            Err(errno) => return Err(errno.into()),
        };
        Ok(Self { place, file: file.into(), temporary_name, spooled })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Never pauses, so a cancelled call cannot leave half a file.
    pub fn publish(mut self, mode: Option<u32>, _turn: &WriteTurn) -> Result<()> {
        let Some(old) = replaced_file(&self.place)? else {
            return self.take_place(mode.unwrap_or(NEW_FILE_MODE), None);
        };
        let old_mode = old.st_mode & PERMISSION_BITS;
        let can_rename = !self.spooled && old.st_nlink == 1 && !has_attributes(&self.place);
        if can_rename && self.take_place(mode.unwrap_or(old_mode), Some(&old)).is_ok() {
            return Ok(());
        }
        self.copy_over(mode.filter(|&mode| mode != old_mode), &old)
    }

    fn take_place(&mut self, mode: u32, old: Option<&Stat>) -> Result<()> {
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
        fs::renameat(&self.place.dir, name, &self.place.dir, &self.place.name[..])?;
        self.temporary_name = None;
        Ok(())
    }

    fn give_name(&mut self) -> Result<String> {
        let (name, dir) = (temporary_name()?, &self.place.dir);
        if fs::linkat(CWD, proc_path(&self.file), dir, &name, AtFlags::SYMLINK_FOLLOW).is_ok() {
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
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | CAREFULLY;
        let mut target =
            File::from(fs::openat(&self.place.dir, &self.place.name[..], flags, Mode::empty())?);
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

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary_name {
            let _ = fs::unlinkat(&self.place.dir, name, AtFlags::empty());
        }
    }
}

/// Puts a link in the place of whatever is there, unless that is a directory.
pub fn publish_link(place: &Place, target: &[u8]) -> Result<()> {
    let name = temporary_name()?;
    fs::symlinkat(target, &place.dir, &name)?;
    fs::renameat(&place.dir, &name, &place.dir, &place.name[..]).map_err(|errno| {
        let _ = fs::unlinkat(&place.dir, &name, AtFlags::empty());
        errno.into()
    })
}

/// A link that is still at the place was not to be followed, and is replaced like nothing.
fn replaced_file(place: &Place) -> Result<Option<Stat>> {
    let old = place.status()?.filter(|status| kind_of(status) != FileType::Symlink);
    old.map(|status| require_regular(kind_of(&status)).map(|()| status)).transpose()
}

/// Whether the file has an access list or a user's extended attributes.
fn has_attributes(place: &Place) -> bool {
    let path = Path::new(&proc_path(&place.dir)).join(from_bytes(&place.name));
    let mut names = [0; 1024];
    match fs::llistxattr(path, &mut names[..]) {
        Ok(len) => names[..len]
            .split(|&byte| byte == 0)
            .any(|name| name.starts_with(b"user.") || name == b"system.posix_acl_access"),
        Err(errno) => errno == Errno::RANGE,
    }
}

/// Without a name where the filesystem can, so that not even a killed guest leaves it behind.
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

fn spool() -> Option<OwnedFd> {
    SPOOLS.iter().find_map(|path| {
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
