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
    draft::{Draft, ReadOnlyFile, publish_link},
    fault::{Fault, Result},
    limits::{MAX_PUT_FAILURES, MAX_READ_ONLY_DIRECTORIES},
    paths::{PERMISSION_BITS, join, kind_of, resolve},
    place::{NEW_DIRECTORY_MODE, Place},
    turns::pause,
};

const OWNER_ALL: u32 = 0o700;
const OWNER_WRITE: u32 = 0o200;

pub struct Upload {
    shared: Arc<Shared>,
    /// The entry whose last part has not come.
    open: Option<(EntryHeader, Result<Pending>)>,
    /// That entry's position.
    index: u64,
    /// They stay writable until their content is in.
    read_only_directories: Vec<(u64, EntryHeader)>,
    /// A tree whose top is a link has nothing below it.
    top_link: Option<PathBuf>,
    response: PutFilesResponse,
}

enum Pending {
    File(Draft),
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

    pub async fn take(mut self, parts: Vec<EntryPart>) -> std::result::Result<Self, Failure> {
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
                pending = Err(Fault::new(error.reason(), "the sender gave it up"));
            }
            if part.last {
                let outcome = match pending {
                    Ok(pending) => self.complete(&header, pending).await,
                    Err(fault) => Err(fault),
                };
                match outcome {
                    Ok(()) => self.response.written += 1,
                    Err(fault) => self.record(self.index, &header, fault)?,
                }
                self.index += 1;
            } else {
                self.open = Some((header, pending));
            }
            pause().await;
        }
        Ok(self)
    }

    /// Whether [`Self::finish`] touches the filesystem.
    pub fn has_work_left(&self) -> bool {
        self.open.is_some() || !self.read_only_directories.is_empty()
    }

    pub async fn finish(mut self) -> std::result::Result<PutFilesResponse, Failure> {
        if let Some((header, _)) = self.open.take() {
            let fault = Fault::invalid("parts", "the upload ended before its last part");
            self.record(self.index, &header, fault)?;
        }
        // Inner ones first: an outer one may no longer let us in.
        while let Some((index, header)) = self.read_only_directories.pop() {
            if let Err(fault) = self.place(&header).and_then(|place| place.set_mode(header.mode()))
            {
                self.response.written -= 1;
                self.record(index, &header, fault)?;
            }
            pause().await;
        }
        self.response.failures.sort_unstable_by_key(|failure| failure.index);
        Ok(self.response)
    }

    fn begin(&self, header: &EntryHeader) -> Result<Pending> {
        if header.mode() > PERMISSION_BITS {
            return Err(Fault::invalid("mode", "a mode has only permission bits, such as 0o644"));
        }
        match FileKind::try_from(header.kind) {
            Ok(FileKind::Unspecified | FileKind::File) => {
                // So that a tree with read-only files, such as git's objects, can be sent again.
                let resent = !header.relative_path.is_empty()
                    && header.mode.is_some_and(|mode| mode & OWNER_WRITE == 0);
                let read_only = if resent { ReadOnlyFile::Replace } else { ReadOnlyFile::Refuse };
                Draft::begin(self.place(header)?, read_only).map(Pending::File)
            }
            Ok(FileKind::Directory) => Ok(Pending::Directory),
            Ok(FileKind::Symlink) => {
                if header.link_target.is_empty() || header.link_target.contains(&0) {
                    return Err(Fault::invalid("link_target", "a link needs a target without NUL"));
                }
                Ok(Pending::Link)
            }
            _ => Err(Fault::invalid("kind", "only files, directories and links can be written")),
        }
    }

    async fn complete(&mut self, header: &EntryHeader, pending: Pending) -> Result<()> {
        match pending {
            Pending::File(draft) => draft.publish(header.mode, &self.shared.writing.lock().await),
            Pending::Directory => self.put_directory(header),
            Pending::Link => {
                let _turn = self.shared.writing.lock().await;
                publish_link(&self.place(header)?, &header.link_target)?;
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
            return Err(Fault::new(ErrorReason::LimitExceeded, problem));
        }
        let place = self.place(header)?;
        let old_mode = place.ensure_directory()?.map(|old| old.st_mode & PERMISSION_BITS);
        if header.mode.is_some() && old_mode != Some(mode | OWNER_ALL) {
            place.set_mode(mode | OWNER_ALL)?;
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

    fn place(&self, header: &EntryHeader) -> Result<Place> {
        let top = self.top(header)?;
        if !header.relative_path.is_empty() {
            if self.top_link.as_ref() == Some(&top) {
                return Err(Errno::NOTDIR.into());
            }
            return Place::below(&top, &header.relative_path);
        }
        match header.kind() {
            FileKind::Symlink => Place::of(&top),
            FileKind::Directory => Place::of(top.components().as_path())?.follow_links(),
            _ => Place::of(&top)?.follow_links(),
        }
    }

    fn record(
        &mut self,
        index: u64,
        header: &EntryHeader,
        fault: Fault,
    ) -> std::result::Result<(), Failure> {
        let error = fault.of_entry(&join(&header.path, &header.relative_path));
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
        Pending::File(draft) => draft.file().write_all(data)?,
        _ if data.is_empty() => {}
        _ => return Err(Fault::invalid("data", "a directory or a link has no data")),
    }
    Ok(pending)
}
