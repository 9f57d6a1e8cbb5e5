//! GetFiles.

use std::{
    iter::Enumerate,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    vec,
};

use bytes::Bytes;
use rustix::fs::{self, AtFlags, FileType, Stat};
use sandgate_proto::{
    limits::CHUNK_BYTES,
    v1::{EntryHeader, EntryPart, GetFilesRequest, GetFilesResponse},
};

use super::{
    Shared,
    error::{PathError, Result, require_regular},
    limits::ITEM_OVERHEAD_BYTES,
    paths::{PERMISSION_BITS, join, kind_of, open_entry, open_regular, resolve, wire_kind},
    time_slices::yield_if_due,
    walk::{Step, Walk},
    window::fill,
};

pub struct Download {
    shared: Arc<Shared>,
    paths: Enumerate<vec::IntoIter<String>>,
    recursive: bool,
    /// The bytes of each file that are sent.
    range: Range<u64>,
    /// With the header of its top.
    tree: Option<(Walk, EntryHeader)>,
    file: Option<OpenFile>,
}

struct OpenFile {
    file: OwnedFd,
    shown: String,
    offset: u64,
}

impl Download {
    pub fn new(shared: Arc<Shared>, request: GetFilesRequest) -> Self {
        let paths = request.paths.into_iter().enumerate();
        // No file has bytes past the largest offset that Linux takes.
        let end = request.offset.saturating_add(request.length.unwrap_or(u64::MAX));
        let end = end.min(i64::MAX as u64);
        let range = request.offset.min(end)..end;
        Self { shared, paths, recursive: request.recursive, range, tree: None, file: None }
    }

    /// One message, and the download if more may follow.
    pub async fn next_message(mut self) -> (GetFilesResponse, Option<Self>) {
        let mut message = GetFilesResponse::default();
        let mut message_bytes = 0;
        while message_bytes < CHUNK_BYTES {
            let Some(part) = self.next_part(CHUNK_BYTES - message_bytes) else {
                return (message, None);
            };
            message_bytes += prost::Message::encoded_len(&part) + ITEM_OVERHEAD_BYTES;
            message.parts.push(part);
            yield_if_due().await;
        }
        (message, Some(self))
    }

    fn next_part(&mut self, room: usize) -> Option<EntryPart> {
        if let Some(file) = self.file.take() {
            return Some(self.read_on(file, None, room));
        }
        let (header, opened) = self.next_in_tree().or_else(|| self.next_path())?;
        let shown = join(&header.path, &header.relative_path);
        Some(match opened {
            Ok(Some(file)) => {
                // Asking for one byte more than the file has finds its end in the same part.
                let room = room.min(usize::try_from(header.size + 1).unwrap_or(room));
                self.read_on(OpenFile { file, shown, offset: self.range.start }, Some(header), room)
            }
            Ok(None) => EntryPart { header: Some(header), last: true, ..EntryPart::default() },
            Err(error) => failed(Some(header), error, &shown),
        })
    }

    fn read_on(
        &mut self,
        mut open: OpenFile,
        header: Option<EntryHeader>,
        room: usize,
    ) -> EntryPart {
        let mut data = Vec::with_capacity((self.range.end - open.offset).min(room as u64) as usize);
        match fill(open.file.as_fd(), &mut data, &mut open.offset) {
            Ok(file_ended) => {
                let last = file_ended || open.offset >= self.range.end;
                self.file = (!last).then_some(open);
                EntryPart { header, data: data.into(), last, error: None }
            }
            Err(errno) => failed(header, errno.into(), &open.shown),
        }
    }

    fn next_path(&mut self) -> Option<(EntryHeader, Result<Option<OwnedFd>>)> {
        let (index, path) = self.paths.next()?;
        let mut header = EntryHeader { path, index: index as u32, ..EntryHeader::default() };
        let opened = self.open_path(&mut header);
        Some((header, opened))
    }

    fn open_path(&mut self, header: &mut EntryHeader) -> Result<Option<OwnedFd>> {
        let path = resolve(&self.shared.working_dir, &header.path)?;
        if self.recursive
            && let status = fs::stat(&path)?
            && kind_of(&status) == FileType::Directory
        {
            self.tree = Some((Walk::open(&path)?, header.clone()));
            fill_in(header, &status);
            return Ok(None);
        }
        let (file, status) = open_regular(&path)?;
        fill_in(header, &status);
        Ok(Some(file))
    }

    fn next_in_tree(&mut self) -> Option<(EntryHeader, Result<Option<OwnedFd>>)> {
        let (walk, top) = self.tree.as_mut()?;
        while let Some(step) = walk.step() {
            let relative_path = Bytes::copy_from_slice(walk.path());
            let mut header = EntryHeader { relative_path, ..top.clone() };
            let opened = match step {
                Step::Entry(_) => open_in_tree(walk, &mut header),
                Step::Failed(errno) => Err(errno.into()),
                Step::Left => continue,
            };
            return Some((header, opened));
        }
        self.tree = None;
        None
    }
}

fn open_in_tree(walk: &mut Walk, header: &mut EntryHeader) -> Result<Option<OwnedFd>> {
    let status = fs::statat(walk.dir(), walk.name(), AtFlags::SYMLINK_NOFOLLOW)?;
    fill_in(header, &status);
    match kind_of(&status) {
        FileType::Directory => walk.enter()?,
        FileType::Symlink => {
            let target = fs::readlinkat(walk.dir(), walk.name(), Vec::new())?;
            header.link_target = target.into_bytes().into();
        }
        kind => {
            require_regular(kind)?;
            return Ok(Some(open_entry(walk.dir(), walk.name())?));
        }
    }
    Ok(None)
}

fn fill_in(header: &mut EntryHeader, status: &Stat) {
    header.set_kind(wire_kind(kind_of(status)));
    header.mode = Some(status.st_mode & PERMISSION_BITS);
    if kind_of(status) == FileType::RegularFile {
        header.size = status.st_size as u64;
    }
}

fn failed(header: Option<EntryHeader>, error: PathError, shown: &str) -> EntryPart {
    EntryPart { header, data: Bytes::new(), last: true, error: Some(error.of_entry(shown)) }
}
