//! An error that does not yet name its path, and the API's reason for each errno.

use std::io;

use rustix::{fs::FileType, io::Errno};
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, FileError},
};

/// A message shows only this much of a path, so that all of an upload's failures fit one response.
const SHOWN_PATH_BYTES: usize = 200;

pub type Result<T> = std::result::Result<T, PathError>;

#[derive(Debug)]
pub struct PathError(Failure);

impl PathError {
    pub fn new(reason: ErrorReason, problem: impl Into<String>) -> Self {
        Self(Failure::new(reason, problem))
    }

    pub fn invalid(field: &str, problem: impl Into<String>) -> Self {
        Self::new(ErrorReason::InvalidArgument, problem).with("field", field)
    }

    pub fn too_large(limit_bytes: u64, remedy: &str) -> Self {
        Self::new(ErrorReason::FileTooLarge, format!("larger than {limit_bytes} bytes; {remedy}"))
            .with("limit_bytes", limit_bytes)
    }

    pub fn with(self, key: &str, value: impl ToString) -> Self {
        Self(self.0.with(key, value))
    }

    pub fn is_not_found(&self) -> bool {
        self.0.reason == ErrorReason::FileNotFound && !self.0.metadata.contains_key("path")
    }

    pub fn with_remedy(mut self, remedy: &str) -> Self {
        self.0.message = format!("{}; {remedy}", self.0.message);
        self
    }

    /// For an error that is about another path than the request's.
    pub fn about(self, path: &str) -> Self {
        Self(self.at(path))
    }

    /// Names the path, unless `about` has named one.
    pub fn at(mut self, path: &str) -> Failure {
        if self.0.metadata.contains_key("path") {
            return self.0;
        }
        let start = path.ceil_char_boundary(path.len().saturating_sub(SHOWN_PATH_BYTES));
        let dots = if start > 0 { "..." } else { "" };
        self.0.message = format!("'{dots}{}': {}", &path[start..], self.0.message);
        self.0.with("path", path)
    }

    pub fn of_entry(self, path: &str) -> FileError {
        let failure = self.at(path);
        FileError { reason: failure.reason.into(), message: failure.message }
    }
}

impl From<Errno> for PathError {
    fn from(errno: Errno) -> Self {
        use ErrorReason::*;
        let (reason, problem) = match errno {
            Errno::NOENT => (FileNotFound, "no such file or directory"),
            Errno::ACCESS | Errno::PERM => {
                (FilePermissionDenied, "permission denied to the sandbox's user")
            }
            Errno::ROFS => {
                (FilePermissionDenied, "the filesystem is read-only; use the working directory")
            }
            Errno::ISDIR => (IsDirectory, "is a directory"),
            Errno::NOTDIR => (NotADirectory, "it, or a part of it, is not a directory"),
            Errno::NOSPC | Errno::DQUOT => (NoSpace, "the disk is full; remove some files"),
            Errno::LOOP => (FileIo, "too many levels of symbolic links"),
            Errno::NAMETOOLONG => return Self::invalid("path", "a name in it is too long"),
            other => return Self::new(FileIo, other.to_string()),
        };
        Self::new(reason, problem)
    }
}

impl From<io::Error> for PathError {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(errno) => errno.into(),
            None => Self::new(ErrorReason::FileIo, error.to_string()),
        }
    }
}

pub fn require_regular(kind: FileType) -> Result<()> {
    match kind {
        FileType::RegularFile => Ok(()),
        FileType::Directory => Err(Errno::ISDIR.into()),
        _ => Err(PathError::new(ErrorReason::NotAFile, "is a device, pipe or socket, not a file")),
    }
}
