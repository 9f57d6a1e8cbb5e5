//! GetArchive: turns the entries that a guest sends into a tar stream.

use std::{mem, time::SystemTime};

use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use sandgate_proto::{
    limits::CHUNK_BYTES,
    v1::{
        ArchiveFailure, EntryHeader, EntryPart, ErrorReason, FileError, FileKind,
        GetArchiveResponse,
    },
};
use tar::{EntryType, Header};

use crate::{api::Replies, link::entry_failure};

const BLOCK_BYTES: usize = 512;
/// A tar header states the size before the data, but a file may change while it is read, and those
/// in /proc state no size. So a file is held back up to this size, and then has the size read.
const MAX_HELD_BYTES: usize = 1 << 20;

pub fn pack(mut parts: Replies<EntryPart>) -> Replies<GetArchiveResponse> {
    let messages = async_stream::try_stream! {
        let mut packer = Packer::default();
        while let Some(part) = parts.try_next().await? {
            if let (Some(header), Some(error)) = (&part.header, &part.error)
                && header.relative_path.is_empty()
            {
                Err(entry_failure(error.clone(), &header.path))?;
            }
            packer.add(part);
            while let Some(message) = packer.full_message() {
                yield message;
            }
        }
        packer.data.extend([0; 2 * BLOCK_BYTES]);
        yield packer.take_message();
    };
    messages.boxed()
}

#[derive(Default)]
struct Packer {
    data: Vec<u8>,
    failures: Vec<ArchiveFailure>,
    failure_bytes: usize,
    /// Zeros that the archive still owes to the last entry. They can be too many to hold.
    padding: u64,
    entry: EntryHeader,
    /// The entry's data, until its tar header is written.
    held: Vec<u8>,
    /// How much data the entry's tar header still calls for. None until that header is written.
    owed: Option<u64>,
}

impl Packer {
    fn add(&mut self, part: EntryPart) {
        if let Some(header) = part.header {
            (self.entry, self.owed) = (header, None);
            self.held.clear();
        }
        let mut error = part.error;
        if self.owed.is_some() {
            self.append_data(&part.data);
        } else if error.is_none() {
            self.held.extend_from_slice(&part.data);
            let read = self.held.len() as u64;
            if part.last || self.held.len() > MAX_HELD_BYTES {
                if !part.last && self.entry.size < read {
                    error = Some(self.changed("it is larger than its stated size"));
                }
                self.entry.size = if part.last { read } else { self.entry.size.max(read) };
                self.append_header();
                let held = mem::take(&mut self.held);
                self.append_data(&held);
            }
        }
        if let (true, Some(owed)) = (part.last, self.owed) {
            error = error.or((owed > 0).then(|| self.changed("it shrank while it was read")));
            self.padding = owed.saturating_add(self.entry.size.wrapping_neg() % BLOCK_BYTES as u64);
        }
        if error.is_some() {
            let failure = ArchiveFailure { name: self.name().to_vec().into(), error };
            self.failure_bytes += failure.encoded_len();
            self.failures.push(failure);
        }
    }

    fn changed(&self, how: &str) -> FileError {
        let name = String::from_utf8_lossy(self.name());
        let message = format!("'{name}': {how}; download it again, or by itself with GetFiles");
        FileError { reason: ErrorReason::FileIo.into(), message }
    }

    fn name(&self) -> &[u8] {
        match (&self.entry.relative_path[..], self.entry.kind()) {
            (b"", FileKind::Directory) => b".",
            (b"", _) => self.entry.path.rsplit('/').next().unwrap_or_default().as_bytes(),
            (name, _) => name,
        }
    }

    fn append_header(&mut self) {
        let mut header = Header::new_gnu();
        header.set_entry_type(match self.entry.kind() {
            FileKind::Directory => EntryType::Directory,
            FileKind::Symlink => EntryType::Symlink,
            _ => EntryType::Regular,
        });
        if !header.entry_type().is_file() {
            self.entry.size = 0;
        }
        header.set_mode(self.entry.mode());
        header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        let (name, fields) = (self.name().to_vec(), header.as_old_mut());
        set_text(&mut self.data, &mut fields.name, &name, EntryType::GNULongName);
        set_text(
            &mut self.data,
            &mut fields.linkname,
            &self.entry.link_target,
            EntryType::GNULongLink,
        );
        append_block(&mut self.data, header, self.entry.size);
        self.owed = Some(self.entry.size);
    }

    /// What a file has grown by since it was opened is left out.
    fn append_data(&mut self, data: &[u8]) {
        let owed = self.owed.get_or_insert(0);
        let length = (*owed).min(data.len() as u64);
        self.data.extend_from_slice(&data[..length as usize]);
        *owed -= length;
    }

    fn full_message(&mut self) -> Option<GetArchiveResponse> {
        let zeros = self.padding.min(CHUNK_BYTES as u64);
        self.data.resize(self.data.len() + zeros as usize, 0);
        self.padding -= zeros;
        (self.data.len() + self.failure_bytes >= CHUNK_BYTES).then(|| self.take_message())
    }

    fn take_message(&mut self) -> GetArchiveResponse {
        self.failure_bytes = 0;
        let (data, failures) = (mem::take(&mut self.data), mem::take(&mut self.failures));
        GetArchiveResponse { data: data.into(), failures }
    }
}

/// Fills a header's field. Text that does not fit goes into an entry of its own, as in GNU tar.
/// The library's own setters would normalize a link's target.
fn set_text(archive: &mut Vec<u8>, field: &mut [u8; 100], text: &[u8], long_form: EntryType) {
    let fitting = text.len().min(field.len());
    field[..fitting].copy_from_slice(&text[..fitting]);
    if fitting < text.len() {
        let mut header = Header::new_gnu();
        header.set_entry_type(long_form);
        header.set_mode(0o644);
        header.as_old_mut().name[..13].copy_from_slice(b"././@LongLink");
        append_block(archive, header, text.len() as u64 + 1);
        archive.extend_from_slice(text);
        archive.resize(archive.len() + BLOCK_BYTES - text.len() % BLOCK_BYTES, 0);
    }
}

fn append_block(archive: &mut Vec<u8>, mut header: Header, size: u64) {
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header.set_cksum();
    archive.extend_from_slice(header.as_bytes());
}
