//! Reads a local file or tree into the messages of an upload. It blocks, so it has its own thread.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use sandgate_proto::{
    limits::CHUNK_BYTES,
    v1::{self, ErrorReason, FileKind},
};
use tokio::sync::mpsc;
use walkdir::WalkDir;

use super::{Observer, Progress, broken, note_failure, packer::Packer};
use crate::{Error, Result, error::required};

#[derive(Clone)]
pub(super) struct Source {
    pub sandbox_id: String,
    pub local: PathBuf,
    pub remote: String,
    pub observer: Observer,
}

#[derive(Default)]
pub(super) struct Sent {
    progress: Progress,
    /// Each entry's place in the tree; None if it was given up here, with a failure of its own.
    entries: Vec<Option<PathBuf>>,
    failures: Vec<Error>,
}

struct Upload<'a> {
    source: &'a Source,
    sender: mpsc::Sender<v1::PutFilesRequest>,
    packer: Packer,
    sent: Sent,
}

impl Source {
    pub fn send(&self, sender: mpsc::Sender<v1::PutFilesRequest>) -> Result<Sent> {
        let packer = Packer::new(&self.sandbox_id);
        let mut upload = Upload { source: self, sender, packer, sent: Sent::default() };
        for entry in WalkDir::new(&self.local) {
            let outcome = match entry {
                Ok(entry) => upload.entry(entry.path(), entry.depth() == 0),
                Err(error) => {
                    let path = error.path().unwrap_or(&self.local).to_owned();
                    let cause = error.into_io_error().unwrap_or(io::ErrorKind::Other.into());
                    Err(Error::local("read", &path, cause))
                }
            };
            match outcome {
                Err(error @ Error::Local { .. }) => note_failure(&mut upload.sent.failures, error)?,
                other => other?,
            }
        }
        let last = upload.packer.flush();
        upload.send(last)?;
        Ok(upload.sent)
    }
}

impl Upload<'_> {
    fn entry(&mut self, path: &Path, is_root: bool) -> Result<()> {
        let unreadable = |error| Error::local("read", path, error);
        let metadata = if is_root { fs::metadata(path) } else { fs::symlink_metadata(path) };
        let metadata = metadata.map_err(unreadable)?;
        let relative = path.strip_prefix(&self.source.local).unwrap_or(Path::new(""));
        let mut header = v1::EntryHeader {
            path: self.source.remote.clone(),
            relative_path: bytes_of(relative),
            mode: Some(metadata.permissions().mode() & 0o777),
            ..Default::default()
        };
        let mut file = None;
        if metadata.is_dir() {
            header.set_kind(FileKind::Directory);
        } else if metadata.is_symlink() {
            header.set_kind(FileKind::Symlink);
            header.link_target = bytes_of(&fs::read_link(path).map_err(unreadable)?);
        } else if metadata.is_file() {
            header.set_kind(FileKind::File);
            file = Some(File::open(path).map_err(unreadable)?);
        } else {
            return Err(unreadable(io::Error::other("it is a device, pipe or socket")));
        }

        let mut header = Some(header);
        loop {
            let data = match file.as_mut().map(|file| read_chunk(file, metadata.len())) {
                None => Bytes::new(),
                Some(Ok(data)) => data,
                Some(Err(error)) => {
                    self.give_up(header, &error)?;
                    return Err(unreadable(error));
                }
            };
            let last = data.len() < CHUNK_BYTES;
            self.sent.progress.bytes += data.len() as u64;
            self.sent.progress.entries += u64::from(last);
            self.push(v1::EntryPart { header: header.take(), data, last, error: None })?;
            if last {
                self.sent.entries.push(Some(relative.to_owned()));
                return Ok(());
            }
        }
    }

    /// Tells the sandbox to drop what it has of the entry.
    fn give_up(&mut self, header: Option<v1::EntryHeader>, cause: &io::Error) -> Result<()> {
        self.sent.entries.push(None);
        let error =
            v1::FileError { reason: ErrorReason::FileIo.into(), message: cause.to_string() };
        self.push(v1::EntryPart { header, data: Bytes::new(), last: true, error: Some(error) })
    }

    fn push(&mut self, part: v1::EntryPart) -> Result<()> {
        self.packer.push(part).map_or(Ok(()), |message| self.send(message))
    }

    fn send(&self, message: v1::PutFilesRequest) -> Result<()> {
        let sent = self.sender.blocking_send(message);
        sent.map_err(|_| Error::Disconnected("the upload ended early".to_owned()))?;
        (self.source.observer)(self.sent.progress);
        Ok(())
    }
}

impl Sent {
    /// Joins the sandbox's failures to the local ones.
    pub fn conclude(
        mut self,
        response: v1::PutFilesResponse,
        remote: &str,
    ) -> Result<(Progress, Vec<Error>)> {
        let answered = response.written.saturating_add(response.failures.len() as u64);
        if answered != self.entries.len() as u64 {
            return Err(broken("no answer for some of the entries"));
        }
        for failure in response.failures {
            let entry = usize::try_from(failure.index).ok().and_then(|at| self.entries.get(at));
            if let Some(relative) = entry.ok_or_else(|| broken("a failure of no entry"))? {
                let path = super::local_dir::below(Path::new(remote), relative);
                let error = required(failure.error, "error")?;
                self.failures.push(Error::of_entry(path.display(), error));
            }
        }
        Ok((self.progress, self.failures))
    }
}

fn read_chunk(file: &mut File, size_hint: u64) -> io::Result<Bytes> {
    let mut data = Vec::with_capacity(size_hint.min(CHUNK_BYTES as u64) as usize);
    file.take(CHUNK_BYTES as u64).read_to_end(&mut data)?;
    Ok(data.into())
}

fn bytes_of(path: &Path) -> Bytes {
    Bytes::copy_from_slice(path.as_os_str().as_bytes())
}
