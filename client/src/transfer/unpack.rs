//! Unpacks a downloaded tar archive, whose names and modes come from the untrusted sandbox. This
//! blocks, so it runs on a thread of its own.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use bytes::{Buf, Bytes};
use sandgate_proto::{limits::CHUNK_BYTES, v1};
use tar::{Archive, Entry, EntryType};

use super::{
    PERMISSION_BITS, Progress, ProgressCallback, entry_path, finish_tree,
    local_dir::{self, LocalDir},
    record_failure, special_file_error,
};
use crate::{Error, Result, error::required};

const OWNER_BITS: u32 = 0o700;

pub(super) struct Unpacker {
    local: PathBuf,
    remote: PathBuf,
    on_progress: ProgressCallback,
    progress: Progress,
    buffer: Vec<u8>,
    /// The modes of new directories that their owner may not fill, to be set at the end. They are
    /// kept across attempts, since a later attempt finds those directories already there.
    final_modes: BTreeMap<PathBuf, u32>,
}

#[derive(Default)]
struct Failures {
    errors: Vec<Error>,
    /// The entries that the sandbox could not read. Their content in the archive is not real.
    unreadable: BTreeSet<PathBuf>,
}

impl Unpacker {
    pub fn new(local: &Path, remote: &str, on_progress: ProgressCallback) -> Self {
        Self {
            local: local.to_owned(),
            remote: remote.into(),
            on_progress,
            progress: Progress::default(),
            buffer: vec![0; CHUNK_BYTES],
            final_modes: BTreeMap::new(),
        }
    }

    pub fn unpack(
        &mut self,
        messages: impl Iterator<Item = v1::GetArchiveResponse>,
    ) -> Result<Progress> {
        self.progress = Progress::default();
        let (failures, remote) = (RefCell::default(), self.remote.clone());
        let mut reader =
            ArchiveReader { messages, data: Bytes::new(), remote, failures: &failures };
        let mut archive = Archive::new(&mut reader);
        let mut entries =
            archive.entries().map_err(bad_archive)?.map(|entry| entry.map_err(bad_archive));

        let root_entry = entries.next().transpose()?;
        let root_entry = root_entry.filter(|entry| entry.header().entry_type().is_dir());
        self.unpack_tree(&required(root_entry, "root directory")?, entries, &failures)?;
        // Read to the end of the call, which may still bring failures.
        while reader.receive()? {}
        finish_tree(self.progress, failures.take().errors)
    }

    fn unpack_tree<'a, R: Read + 'a>(
        &mut self,
        root_entry: &Entry<R>,
        entries: impl Iterator<Item = Result<Entry<'a, R>>>,
        failures: &RefCell<Failures>,
    ) -> Result<()> {
        let local = self.local.clone();
        let write_error =
            |name: &Path, error| Error::local("write", &entry_path(&local, name), error);
        let root = local_dir::make_root(&local).and_then(|(root, is_new)| {
            self.init_directory(&root, is_new, Path::new(""), root_entry).map(|()| root)
        });
        let root = root.map_err(|error| write_error(Path::new(""), error))?;
        self.report(1, 0);

        let mut last_parent = None;
        for entry in entries {
            let mut entry = entry?;
            let name = checked_name(&entry.path_bytes())?;
            let is_unreadable = || failures.borrow().unreadable.contains(&name);
            let parent = open_parent(&root, &name, &mut last_parent);
            match parent
                .and_then(|parent| self.write_entry(parent, &name, &mut entry, is_unreadable))
            {
                Ok(()) => self.report(1, 0),
                Err(_) if is_unreadable() => {}
                Err(error) => {
                    record_failure(&mut failures.borrow_mut().errors, write_error(&name, error))?;
                }
            }
        }
        // The deepest come first, while their parents can still be entered.
        for (name, &mode) in self.final_modes.iter().rev() {
            if let Err(error) = root.descend(name).and_then(|directory| directory.set_mode(mode)) {
                record_failure(&mut failures.borrow_mut().errors, write_error(name, error))?;
            }
        }
        Ok(())
    }

    fn write_entry(
        &mut self,
        parent: &LocalDir,
        name: &Path,
        entry: &mut Entry<impl Read>,
        is_unreadable: impl Fn() -> bool,
    ) -> io::Result<()> {
        let file_name = name.file_name().expect("a checked name");
        match entry.header().entry_type() {
            EntryType::Regular => self.write_file(parent, file_name, entry, is_unreadable),
            EntryType::Directory => {
                let (directory, is_new) = parent.make_child(file_name)?;
                self.init_directory(&directory, is_new, name, entry)
            }
            EntryType::Symlink => {
                let target = entry.link_name_bytes().unwrap_or_default();
                parent.replace_with_link(file_name, OsStr::from_bytes(&target))
            }
            _ => Err(special_file_error()),
        }
    }

    fn write_file(
        &mut self,
        parent: &LocalDir,
        file_name: &OsStr,
        entry: &mut Entry<impl Read>,
        is_unreadable: impl Fn() -> bool,
    ) -> io::Result<()> {
        parent.replace_with_file(file_name, entry.header().mode()? & PERMISSION_BITS, |file| {
            loop {
                let length = entry.read(&mut self.buffer)?;
                if is_unreadable() {
                    return Err(io::Error::other("the sandbox could not read it"));
                } else if length == 0 {
                    return Ok(());
                }
                file.write_all(&self.buffer[..length])?;
                self.report(0, length as u64);
            }
        })
    }

    /// A directory that was already there keeps its mode.
    fn init_directory(
        &mut self,
        directory: &LocalDir,
        is_new: bool,
        name: &Path,
        entry: &Entry<impl Read>,
    ) -> io::Result<()> {
        if !is_new {
            return Ok(());
        }
        let mode = entry.header().mode()? & PERMISSION_BITS;
        if mode & OWNER_BITS != OWNER_BITS {
            self.final_modes.insert(name.to_owned(), mode);
        }
        directory.set_mode(mode | OWNER_BITS)
    }

    fn report(&mut self, entries: u64, bytes: u64) {
        self.progress.entries += entries;
        self.progress.bytes += bytes;
        (self.on_progress)(self.progress);
    }
}

/// Opens an entry's directory, unless it is the same as the last entry's, as it usually is.
fn open_parent<'a>(
    root: &LocalDir,
    name: &Path,
    last: &'a mut Option<(PathBuf, LocalDir)>,
) -> io::Result<&'a LocalDir> {
    let path = name.parent().expect("a checked name");
    let opened = match last.take() {
        Some(opened) if opened.0 == path => opened,
        _ => (path.to_owned(), root.descend(path)?),
    };
    Ok(&last.insert(opened).1)
}

/// Accepts only a path below the destination, and returns it without any `.`.
fn checked_name(bytes: &[u8]) -> Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(bytes));
    let name = entry_path(Path::new(""), path);
    if name.file_name().is_some() && name.components().all(|c| matches!(c, Component::Normal(_))) {
        return Ok(name);
    }
    Err(Error::Protocol(format!("the archive has the path {path:?}, outside the destination")))
}

fn bad_archive(error: io::Error) -> Error {
    let protocol_error = |error| Error::Protocol(format!("cannot read the archive: {error}"));
    error.downcast().unwrap_or_else(protocol_error)
}

/// Reads the archive's bytes out of GetArchive's messages, and records the failures in them.
struct ArchiveReader<'a, M> {
    messages: M,
    data: Bytes,
    remote: PathBuf,
    failures: &'a RefCell<Failures>,
}

impl<M: Iterator<Item = v1::GetArchiveResponse>> ArchiveReader<'_, M> {
    /// Returns false if there is no further message.
    fn receive(&mut self) -> Result<bool> {
        let Some(message) = self.messages.next() else { return Ok(false) };
        let mut failures = self.failures.borrow_mut();
        for failure in message.failures {
            let name = entry_path(Path::new(""), OsStr::from_bytes(&failure.name).as_ref());
            let error = Error::of_entry(entry_path(&self.remote, &name).display(), failure.error);
            record_failure(&mut failures.errors, error)?;
            failures.unreadable.insert(name);
        }
        self.data = message.data;
        Ok(true)
    }
}

impl<M: Iterator<Item = v1::GetArchiveResponse>> Read for ArchiveReader<'_, M> {
    /// Never reports an end of file, which `tar` would take as the end of a file or of the archive.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.data.is_empty() {
            if !self.receive().map_err(io::Error::other)? {
                return Err(io::Error::other("the archive ends before its end marker"));
            }
        }
        let length = buffer.len().min(self.data.len());
        self.data.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
