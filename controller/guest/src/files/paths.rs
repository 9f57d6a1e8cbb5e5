//! From a request's path to an open file, and from a file's status to its description.

use std::{
    ffi::OsStr,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use prost_types::Timestamp;
use rustix::{
    fs::{self, AtFlags, CWD, FileType, OFlags, Stat},
    io::Errno,
    path::Arg,
};
use sandgate_proto::v1::{FileInfo, FileKind};

use super::{
    error::{PathError, Result, require_regular},
    limits::MAX_PATH_BYTES,
};
use crate::own_proc;

pub const PERMISSION_BITS: u32 = 0o7777;

/// If the path turns out to be a pipe or a terminal, opening it neither blocks nor takes the terminal.
pub const SAFE_OPEN: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Call it as the request's user.
pub fn resolve(working_dir: &Path, path: &str) -> Result<PathBuf> {
    if path.is_empty() {
        return Err(PathError::invalid("path", "the path is empty; `.` is the working directory"));
    }
    if path.contains('\0') {
        return Err(PathError::invalid("path", "a path cannot hold NUL"));
    }
    if path.len() > MAX_PATH_BYTES {
        return Err(PathError::invalid("path", format!("longer than {MAX_PATH_BYTES} bytes")));
    }
    let resolved = working_dir.join(path);
    own_proc::check_path(&resolved)?;
    Ok(resolved)
}

/// An agent's tools may put `/` before a relative path. The error then names the file that was meant.
pub fn suggest(error: PathError, working_dir: &Path, path: &str) -> PathError {
    let meant = working_dir.join(path.trim_start_matches('/'));
    if !(error.is_not_found() && path.starts_with('/') && meant.exists()) {
        return error;
    }
    let meant = meant.to_string_lossy();
    error.with_remedy(&format!("did you mean '{meant}'?")).with("suggested_path", meant)
}

pub fn from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The path that a result shows for `below` in the directory `top`.
pub fn join(top: &str, below: &[u8]) -> String {
    let slash = if top.ends_with('/') || below.is_empty() { "" } else { "/" };
    [top, slash, &String::from_utf8_lossy(below)].concat()
}

pub fn kind_of(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

pub fn wire_kind(kind: FileType) -> FileKind {
    match kind {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Directory,
        FileType::Symlink => FileKind::Symlink,
        _ => FileKind::Other,
    }
}

/// Checks the type first, since merely opening a pipe or a device has effects.
pub fn open_regular(path: &Path) -> Result<(OwnedFd, Stat)> {
    let status = fs::stat(path)?;
    require_regular(kind_of(&status))?;
    Ok((own_proc::open(CWD, path, OFlags::RDONLY | SAFE_OPEN)?, status))
}

/// Opens what a walk has just seen to be a regular file.
pub fn open_entry(dir: BorrowedFd, name: &[u8]) -> rustix::io::Result<OwnedFd> {
    own_proc::open(dir, name, OFlags::RDONLY | OFlags::NOFOLLOW | SAFE_OPEN)
}

pub fn describe(path: String, status: &Stat) -> FileInfo {
    FileInfo {
        path,
        kind: wire_kind(kind_of(status)).into(),
        size: status.st_size as u64,
        mode: status.st_mode & PERMISSION_BITS,
        uid: status.st_uid,
        gid: status.st_gid,
        modified_at: Some(Timestamp {
            seconds: status.st_mtime,
            nanos: status.st_mtime_nsec as i32,
        }),
        ..Default::default()
    }
}

/// Describes a link itself, with its target.
pub fn describe_entry(
    dir: impl AsFd,
    name: impl Arg + Copy,
    shown: String,
) -> std::result::Result<FileInfo, Errno> {
    let status = fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let mut info = describe(shown, &status);
    if kind_of(&status) == FileType::Symlink {
        info.link_target = fs::readlinkat(&dir, name, Vec::new())?.to_string_lossy().into_owned();
        if let Ok(target) = fs::statat(&dir, name, AtFlags::empty()) {
            info.set_target_kind(wire_kind(kind_of(&target)));
        }
    }
    Ok(info)
}

pub fn stat(path: &Path, shown: String, follow_links: bool) -> Result<FileInfo> {
    if follow_links {
        return Ok(describe(shown, &fs::stat(path)?));
    }
    Ok(describe_entry(CWD, path, shown)?)
}
