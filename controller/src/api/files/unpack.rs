//! PutArchive: turns a tar stream into the entries that a guest takes.

use std::{
    cell::Cell,
    io::{self, Read},
    mem, thread,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use sandgate_proto::{
    Failure,
    limits::{CHUNK_BYTES, MAX_UNARY_DATA_BYTES},
    v1::{
        ArchiveFailure, EntryHeader, EntryPart, ErrorReason, FileError, FileKind,
        PutArchiveResponse, PutFilesRequest, PutFilesResponse,
    },
};
use tar::{Archive, Entry, EntryType};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tonic::Status;

use crate::api::Replies;

/// One entry's headers, with its long name and attributes, which the library holds in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// A guest reports a failure by the entry's position, so the names are kept. Past this size a
/// failure has no `name`, and only its message has the path.
const MAX_KEPT_NAME_BYTES: usize = 16 << 20;
const MAX_FAILURES: usize = 10_000;
const SPARSE: &str = "is packed as a sparse file; pack it without `--sparse`";

type Requests = ReceiverStream<Result<PutFilesRequest, Status>>;

/// Gives the requests for the guest and, once they have ended, what is needed to read its answer.
pub fn unpack(
    path: String,
    archive: Replies<Bytes>,
) -> Result<(Requests, oneshot::Receiver<Index>), Failure> {
    let (sender, requests) = mpsc::channel(1);
    let (index_sender, index) = oneshot::channel();
    let (runtime, unwanted) = (Handle::current(), sender.clone());
    let archive = archive.take_until(Box::pin(async move { unwanted.closed().await }));
    // A thread of its own: slow uploads must not use up the pool that name lookups also need.
    let spawned = thread::Builder::new().spawn(move || {
        let reader = StreamReader::new(archive.map_err(io::Error::other));
        let mut unpacker =
            Unpacker { path, sender, parts: Vec::new(), part_bytes: 0, index: Index::default() };
        match unpacker.read_archive(SyncIoBridge::new_with_handle(reader, runtime)) {
            Ok(()) => _ = index_sender.send(unpacker.index),
            Err(error) => _ = unpacker.sender.blocking_send(Err(to_status(error))),
        }
    });
    spawned.map_err(|error| {
        Failure::new(ErrorReason::Overloaded, format!("no thread is free for an archive: {error}"))
    })?;
    Ok((ReceiverStream::new(requests), index))
}

fn to_status(error: io::Error) -> Status {
    error.downcast().unwrap_or_else(|error| {
        let problem = format!("is not a whole, uncompressed tar archive: {error}");
        Failure::invalid("data", problem).into()
    })
}

#[derive(Default)]
pub struct Index {
    sent: u64,
    /// The names of the entries that were sent, each ended by NUL.
    names: Vec<u8>,
    /// The entries that were not sent, each with the number of entries sent before it.
    refused: Vec<(u64, ArchiveFailure)>,
    refused_bytes: usize,
}

impl Index {
    pub fn complete(self, answer: PutFilesResponse) -> Result<PutArchiveResponse, Failure> {
        let mut failures = self.refused;
        let mut names = (0..).zip(self.names.split(|byte| *byte == 0));
        for failure in answer.failures {
            let name = names.find(|(index, _)| *index == failure.index).unwrap_or_default().1;
            let name = Bytes::copy_from_slice(name);
            failures.push((failure.index, ArchiveFailure { name, error: failure.error }));
        }
        failures.sort_by_key(|(index, _)| *index);
        let failures: Vec<_> = failures.into_iter().map(|(_, failure)| failure).collect();
        check_failures(failures.len(), failures.iter().map(Message::encoded_len).sum())?;
        let PutFilesResponse { written, written_in_place, .. } = answer;
        Ok(PutArchiveResponse { written, failures, written_in_place })
    }
}

fn check_failures(count: usize, bytes: usize) -> Result<(), Failure> {
    if count <= MAX_FAILURES && bytes <= MAX_UNARY_DATA_BYTES {
        return Ok(());
    }
    let message =
        format!("{count} entries failed, too many to list; send a part of the archive to see why");
    Err(Failure::new(ErrorReason::LimitExceeded, message))
}

struct Unpacker {
    path: String,
    sender: mpsc::Sender<Result<PutFilesRequest, Status>>,
    /// The next request.
    parts: Vec<EntryPart>,
    part_bytes: usize,
    index: Index,
}

impl Unpacker {
    fn read_archive(&mut self, mut input: impl Read) -> io::Result<()> {
        let allowed = Cell::new(MAX_HEADER_BYTES);
        for entry in Archive::new(Bounded { input: &mut input, allowed: &allowed }).entries()? {
            allowed.set(u64::MAX);
            let entry = entry?;
            // The library skips what is left of an entry when it reads the next headers.
            let stored_bytes = match entry.header().entry_type() {
                EntryType::GNUSparse => entry.header().entry_size()?,
                _ => entry.size(),
            };
            let was_read = self.read_entry(entry)?;
            allowed.set(MAX_HEADER_BYTES.saturating_add(if was_read { 0 } else { stored_bytes }));
        }
        // Zeros follow the end marker. Reading them lets the caller finish sending.
        io::copy(&mut input, &mut io::sink())?;
        self.flush()
    }

    /// Returns whether the entry's data was read.
    fn read_entry(&mut self, mut entry: Entry<impl Read>) -> io::Result<bool> {
        // `git archive` begins with a global header, which is no entry.
        if entry.header().entry_type().is_pax_global_extensions() {
            return Ok(false);
        }
        let name = entry.path_bytes().into_owned();
        let header = match self.header_of(&mut entry, &name) {
            Ok(header) => header,
            Err(problem) => return self.refuse(name, problem).map(|()| false),
        };
        if self.index.names.len() < MAX_KEPT_NAME_BYTES {
            self.index.names.extend(name.into_iter().chain([0]));
        }
        self.index.sent += 1;
        let (mut header, mut left) = (Some(header), entry.size());
        while header.is_some() || left > 0 {
            let mut data = vec![0; left.min(CHUNK_BYTES as u64) as usize];
            entry.read_exact(&mut data)?;
            left -= data.len() as u64;
            let part = EntryPart {
                header: header.take(),
                data: data.into(),
                last: left == 0,
                error: None,
            };
            self.part_bytes += part.encoded_len();
            self.parts.push(part);
            if self.part_bytes >= CHUNK_BYTES {
                self.flush()?;
            }
        }
        Ok(true)
    }

    fn header_of(
        &self,
        entry: &mut Entry<impl Read>,
        name: &[u8],
    ) -> Result<EntryHeader, &'static str> {
        let kind = match entry.header().entry_type() {
            EntryType::GNUSparse => return Err(SPARSE),
            EntryType::Regular if is_pax_sparse(entry) => return Err(SPARSE),
            EntryType::Regular | EntryType::Continuous => FileKind::File,
            EntryType::Directory => FileKind::Directory,
            EntryType::Symlink => FileKind::Symlink,
            EntryType::Link => {
                return Err("is a hard link; pack it as a file, as `tar --hard-dereference` does");
            }
            _ => {
                return Err(
                    "is a device or a pipe; only files, directories and links can be written",
                );
            }
        };
        let names: Vec<_> =
            name.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
        if name.starts_with(b"/") || name.contains(&0) || names.contains(&&b".."[..]) {
            return Err("the name must be relative, without `..` or NUL");
        }
        Ok(EntryHeader {
            path: self.path.clone(),
            relative_path: names.join(&b'/').into(),
            kind: kind.into(),
            mode: entry.header().mode().ok().map(|mode| mode & 0o7777),
            link_target: entry.link_name_bytes().unwrap_or_default().into_owned().into(),
            ..Default::default()
        })
    }

    fn refuse(&mut self, name: Vec<u8>, problem: &str) -> io::Result<()> {
        let message = format!("'{}': {problem}", String::from_utf8_lossy(&name));
        let error = Some(FileError { reason: ErrorReason::InvalidArgument.into(), message });
        let (failure, index) = (ArchiveFailure { name: name.into(), error }, &mut self.index);
        index.refused_bytes += failure.encoded_len();
        index.refused.push((index.sent, failure));
        check_failures(index.refused.len(), index.refused_bytes)
            .map_err(|failure| io::Error::other(Status::from(failure)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.part_bytes = 0;
        let request = PutFilesRequest { parts: mem::take(&mut self.parts), ..Default::default() };
        self.sender.blocking_send(Ok(request)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// The library takes such an entry for a plain file, though its data is a map and fragments.
fn is_pax_sparse(entry: &mut Entry<impl Read>) -> bool {
    let mut extensions = entry.pax_extensions().into_iter().flatten().flatten().flatten();
    extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse."))
}

/// Fails where the library would not: at headers of any size, and at an archive that just stops.
struct Bounded<'a, R> {
    input: R,
    allowed: &'a Cell<u64>,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            return Err(io::Error::other("it stops before its end marker"));
        }
        let too_long =
            || io::Error::other(format!("an entry's headers pass {MAX_HEADER_BYTES} bytes"));
        self.allowed.set(self.allowed.get().checked_sub(length as u64).ok_or_else(too_long)?);
        Ok(length)
    }
}
