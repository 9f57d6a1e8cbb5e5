//! Packs a local tree as a tar archive. This blocks, so it runs on a thread of its own.

use std::{
    cell::Cell,
    fs::{self, File},
    io::{self, BufReader, BufWriter, Cursor, Read, Write},
    mem::ManuallyDrop,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use sandgate_proto::limits::CHUNK_BYTES;
use tar::{Builder, EntryType, Header};
use tokio::sync::mpsc;
use walkdir::WalkDir;

use super::{PERMISSION_BITS, Progress, record_failure, special_file_error};
use crate::{Error, Result};

/// Sends the archive in chunks, each with the progress so far. Returns the entries that could not
/// be read. If a file fails after its header was sent, this fails with that file's path instead.
pub(super) fn pack(
    root: &Path,
    skipped: &[PathBuf],
    chunks: mpsc::Sender<(Bytes, Progress)>,
) -> Result<(Progress, Vec<Error>)> {
    let progress = Cell::new(Progress::default());
    let mut writer =
        BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter { chunks, progress: &progress });
    // A dropped builder writes the end marker, whose zeros could complete a file that failed.
    let mut archive = ManuallyDrop::new(Builder::new(&mut writer));
    let mut failures = Vec::new();
    let walk = WalkDir::new(root).into_iter();
    for found in walk.filter_entry(|found| !skipped.iter().any(|path| path == found.path())) {
        let (path, opened) = match found {
            Ok(found) => (found.path().to_owned(), Entry::open(found.path(), found.depth() == 0)),
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                (path, Err(error.into_io_error().unwrap_or(io::ErrorKind::Other.into())))
            }
        };
        let read_error = |error| Error::local("read", &path, error);
        match opened {
            Ok(entry) => {
                let name = Path::new(".").join(path.strip_prefix(root).unwrap_or(&path));
                entry.append(&mut archive, &name, &progress).map_err(read_error)?;
                progress.update(|so_far| Progress { entries: so_far.entries + 1, ..so_far });
            }
            Err(error) => record_failure(&mut failures, read_error(error))?,
        }
    }
    let finished = archive.finish().and_then(|()| writer.flush());
    finished.map_err(|error| Error::Disconnected(error.to_string()))?;
    Ok((progress.get(), failures))
}

struct Entry {
    header: Header,
    content: Content,
}

enum Content {
    Directory,
    Link(PathBuf),
    File(Box<dyn Read>),
}

impl Entry {
    fn open(path: &Path, follow_link: bool) -> io::Result<Self> {
        let metadata = if follow_link { fs::metadata(path) } else { fs::symlink_metadata(path) }?;
        let (kind, size, content) = if metadata.is_dir() {
            (EntryType::Directory, 0, Content::Directory)
        } else if metadata.is_symlink() {
            (EntryType::Symlink, 0, Content::Link(fs::read_link(path)?))
        } else if metadata.is_file() {
            let (size, reader) = open_file(path, metadata.len())?;
            (EntryType::Regular, size, Content::File(reader))
        } else {
            return Err(special_file_error());
        };
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(metadata.permissions().mode() & PERMISSION_BITS);
        Ok(Self { header, content })
    }

    fn append(
        mut self,
        archive: &mut Builder<impl Write>,
        name: &Path,
        progress: &Cell<Progress>,
    ) -> io::Result<()> {
        let header = &mut self.header;
        match self.content {
            Content::Directory => archive.append_data(header, name, io::empty()),
            // `append_link` would normalise a short target, such as `a//b`.
            Content::Link(target) => {
                match header.set_link_name_literal(target.as_os_str().as_bytes()) {
                    Ok(()) => archive.append_data(header, name, io::empty()),
                    Err(_too_long) => archive.append_link(header, name, target),
                }
            }
            Content::File(reader) => {
                let reader = reader.take(header.size()?);
                archive.append_data(header, name, ExactReader { reader, progress })
            }
        }
    }
}

/// Returns the file's size and content. A small file is read now, so that its size is exact.
fn open_file(path: &Path, stated_size: u64) -> io::Result<(u64, Box<dyn Read>)> {
    let (mut file, chunk) = (File::open(path)?, CHUNK_BYTES as u64);
    let mut head = Vec::with_capacity(stated_size.min(chunk) as usize);
    let head_size = (&mut file).take(chunk).read_to_end(&mut head)? as u64;
    if head_size < chunk {
        return Ok((head_size, Box::new(Cursor::new(head))));
    }
    match file.metadata()?.len() {
        size if size < head_size => Err(size_changed()),
        size => {
            let rest = BufReader::with_capacity(CHUNK_BYTES, file);
            Ok((size, Box::new(Cursor::new(head).chain(rest))))
        }
    }
}

fn size_changed() -> io::Error {
    io::Error::other("its size changed while it was read; copy it again")
}

/// Fails if the file ends before the size that its header states.
struct ExactReader<'a> {
    reader: io::Take<Box<dyn Read>>,
    progress: &'a Cell<Progress>,
}

impl Read for ExactReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        if length == 0 && self.reader.limit() > 0 {
            return Err(size_changed());
        }
        self.progress.update(|so_far| Progress { bytes: so_far.bytes + length as u64, ..so_far });
        Ok(length)
    }
}

struct ChunkWriter<'a> {
    chunks: mpsc::Sender<(Bytes, Progress)>,
    progress: &'a Cell<Progress>,
}

impl Write for ChunkWriter<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let length = data.len().min(CHUNK_BYTES);
        let chunk = (Bytes::copy_from_slice(&data[..length]), self.progress.get());
        self.chunks.blocking_send(chunk).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
