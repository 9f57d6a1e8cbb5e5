//! PutFiles.

use std::{io::Write, path::PathBuf, sync::Arc};

use rustix::{
    fs::{self, FileType},
    io::Errno,
};
use sandgate_proto::{
    Failure,
    v1::{EntryHeader, EntryPart, ErrorReason, FileKind, PutFailure, PutFilesResponse},
};

use super::{
    Shared,
    dir_entry::{DirEntryRef, NEW_DIRECTORY_MODE},
    error::{PathError, Result},
    limits::{MAX_PUT_FAILURES, MAX_READ_ONLY_DIRECTORIES},
    paths::{PERMISSION_BITS, join, kind_of, resolve},
    staged_file::{Published, ReadOnlyFile, StagedFile, publish_link},
    time_slices::yield_if_due,
};

const OWNER_ALL: u32 = 0o700;
const OWNER_WRITE: u32 = 0o200;

pub struct Upload {
    shared: Arc<Shared>,
    /// The entry whose last part has not come.
    open: Option<(EntryHeader, Result<Pending>)>,
    /// That entry's position.
    index: u64,
    /// These stay writable until the upload ends, so that their content can be written.
    read_only_directories: Vec<(u64, EntryHeader)>,
    /// A tree whose top is a link has nothing below it.
    top_link: Option<PathBuf>,
    response: PutFilesResponse,
}

enum Pending {
    File(StagedFile),
    Directory,
    Link,
}

impl Upload {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            open: None,
            index: 0,
            read_only_directories: Vec::new(),
            top_link: None,
            response: PutFilesResponse::default(),
        }
    }

    pub async fn write_parts(
        mut self,
        parts: Vec<EntryPart>,
    ) -> std::result::Result<Self, Failure> {
        for part in parts {
            let (header, mut pending) = match (self.open.take(), part.header) {
                (Some(open), None) => open,
                (None, Some(header)) => {
                    let pending = self.begin(&header);
                    (header, pending)
                }
                _ => {
                    let problem =
                        "an entry has one header, in its first part, and ends with `last`";
                    return Err(Failure::invalid("parts", problem));
                }
            };
            pending = pending.and_then(|pending| append(pending, &part.data));
            if let Some(error) = part.error {
                pending = Err(PathError::new(error.reason(), "the sender abandoned it"));
            }
            if part.last {
                let outcome = match pending {
                    Ok(pending) => self.complete(&header, pending).await,
                    Err(error) => Err(error),
                };
                match outcome {
                    Ok(()) => self.response.written += 1,
                    Err(error) => self.add_failure(self.index, &header, error)?,
                }
                self.index += 1;
            } else {
                self.open = Some((header, pending));
            }
            yield_if_due().await;
        }
        Ok(self)
    }

    /// Whether [`Self::finish`] touches the filesystem.
    pub fn has_work_left(&self) -> bool {
        self.open.is_some() || !self.read_only_directories.is_empty()
    }

    pub async fn finish(mut self) -> std::result::Result<PutFilesResponse, Failure> {
        if let Some((header, _)) = self.open.take() {
            let error = PathError::invalid("parts", "the upload ended before its last part");
            self.add_failure(self.index, &header, error)?;
        }
        // Inner directories first, since an outer one may then deny access.
        while let Some((index, header)) = self.read_only_directories.pop() {
            if let Err(error) =
                self.dir_entry(&header).and_then(|entry| entry.set_mode(header.mode()))
            {
                self.response.written -= 1;
                self.add_failure(index, &header, error)?;
            }
            yield_if_due().await;
        }
        self.response.failures.sort_unstable_by_key(|failure| failure.index);
        Ok(self.response)
    }

    fn begin(&self, header: &EntryHeader) -> Result<Pending> {
        if header.mode() > PERMISSION_BITS {
            return Err(PathError::invalid(
                "mode",
                "a mode has only permission bits, such as 0o644",
            ));
        }
        match FileKind::try_from(header.kind) {
            Ok(FileKind::Unspecified | FileKind::File) => {
                // So that a tree with read-only files, such as git's objects, can be sent again.
                let resent = !header.relative_path.is_empty()
                    && header.mode.is_some_and(|mode| mode & OWNER_WRITE == 0);
                let read_only = if resent { ReadOnlyFile::Replace } else { ReadOnlyFile::Refuse };
                StagedFile::begin(self.dir_entry(header)?, read_only).map(Pending::File)
            }
            Ok(FileKind::Directory) => Ok(Pending::Directory),
            Ok(FileKind::Symlink) => {
                if header.link_target.is_empty() || header.link_target.contains(&0) {
                    return Err(PathError::invalid(
                        "link_target",
                        "a link needs a target without NUL",
                    ));
                }
                Ok(Pending::Link)
            }
            _ => {
                Err(PathError::invalid("kind", "only files, directories and links can be written"))
            }
        }
    }

    async fn complete(&mut self, header: &EntryHeader, pending: Pending) -> Result<()> {
        match pending {
            Pending::File(staged) => {
                let published = staged.publish(header.mode, &self.shared.writing.lock().await)?;
                self.response.written_in_place += u64::from(published == Published::InPlace);
                Ok(())
            }
            Pending::Directory => self.put_directory(header),
            Pending::Link => {
                let _lock = self.shared.writing.lock().await;
                publish_link(&self.dir_entry(header)?, &header.link_target)?;
                if header.relative_path.is_empty() {
                    self.top_link = Some(self.top(header)?);
                }
                Ok(())
            }
        }
    }

    fn put_directory(&mut self, header: &EntryHeader) -> Result<()> {
        let mode = header.mode.unwrap_or(NEW_DIRECTORY_MODE);
        let read_only = mode & OWNER_ALL != OWNER_ALL;
        // A tree that is put into /tmp or the working directory does not change who may use it.
        if header.relative_path.is_empty()
            && let Ok(top) = fs::stat(self.top(header)?)
            && kind_of(&top) == FileType::Directory
            && !(read_only && top.st_mode & PERMISSION_BITS == mode)
        {
            return Ok(());
        }
        if read_only && self.read_only_directories.len() == MAX_READ_ONLY_DIRECTORIES {
            let problem = format!("more than {MAX_READ_ONLY_DIRECTORIES} read-only directories");
            return Err(PathError::new(ErrorReason::LimitExceeded, problem));
        }
        let entry = self.dir_entry(header)?;
        let old_mode = entry.ensure_directory()?.map(|old| old.st_mode & PERMISSION_BITS);
        if header.mode.is_some() && old_mode != Some(mode | OWNER_ALL) {
            entry.set_mode(mode | OWNER_ALL)?;
        }
        if read_only {
            // Copied, since a slice would keep its whole message in memory.
            let relative_path = header.relative_path.to_vec().into();
            self.read_only_directories
                .push((self.index, EntryHeader { relative_path, ..header.clone() }));
        }
        Ok(())
    }

    fn top(&self, header: &EntryHeader) -> Result<PathBuf> {
        resolve(&self.shared.working_dir, &header.path)
    }

    fn dir_entry(&self, header: &EntryHeader) -> Result<DirEntryRef> {
        let top = self.top(header)?;
        if !header.relative_path.is_empty() {
            if self.top_link.as_ref() == Some(&top) {
                return Err(Errno::NOTDIR.into());
            }
            return DirEntryRef::below(&top, &header.relative_path);
        }
        match header.kind() {
            FileKind::Symlink => DirEntryRef::of(&top),
            FileKind::Directory => DirEntryRef::of(top.components().as_path())?.follow_links(),
            _ => DirEntryRef::of(&top)?.follow_links(),
        }
    }

    fn add_failure(
        &mut self,
        index: u64,
        header: &EntryHeader,
        error: PathError,
    ) -> std::result::Result<(), Failure> {
        let error = error.of_entry(&join(&header.path, &header.relative_path));
        if self.response.failures.len() == MAX_PUT_FAILURES {
            let problem =
                format!("more than {MAX_PUT_FAILURES} entries failed, last {}", error.message);
            return Err(Failure::new(ErrorReason::LimitExceeded, problem));
        }
        self.response.failures.push(PutFailure { index, error: Some(error) });
        Ok(())
    }
}

fn append(pending: Pending, data: &[u8]) -> Result<Pending> {
    match &pending {
        Pending::File(staged) => staged.file().write_all(data)?,
        _ if data.is_empty() => {}
        _ => return Err(PathError::invalid("data", "a directory or a link has no data")),
    }
    Ok(pending)
}
