//! The working directory as a tar archive, for a fork on a platform that cannot save an image.
//! Unlike GetFiles and PutFiles, it keeps times, hard links and owners, and leaves nothing out.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use rustix::fs::{AtFlags, FileType, Stat, fstat, readlinkat, statat};
use sandgate_proto::{Failure, limits::CHUNK_BYTES, v1::ErrorReason};
use tar::{Archive, Builder, EntryType, Header};
use tokio::sync::{mpsc, oneshot};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{
    error::{PathError, Result},
    paths::{PERMISSION_BITS, from_bytes, kind_of, open_entry},
    walk::{Step, Walk},
};
use crate::users::can_set_owners;

/// The working directory, without the mounts that a fork shares with its parent.
pub struct Tree {
    top: PathBuf,
    /// Absolute, and free of links.
    shared: Vec<PathBuf>,
}

impl Tree {
    pub fn new(working_dir: &Path, shared: &[String]) -> std::result::Result<Self, Failure> {
        let top = fs::canonicalize(working_dir)
            .map_err(|error| PathError::from(error).at(&working_dir.to_string_lossy()))?;
        if top.parent().is_none() {
            let message = "here a fork copies only the working directory, and this sandbox's is /: \
                           create the sandbox with another `working_dir`";
            return Err(Failure::new(ErrorReason::Unsupported, message));
        }
        Ok(Self { top, shared: shared.iter().flat_map(fs::canonicalize).collect() })
    }

    pub fn read(self) -> impl Stream<Item = std::result::Result<Bytes, Failure>> {
        let (sender, mut chunks) = mpsc::channel(1);
        let packed = on_thread(move || {
            self.pack(BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender)))
        });
        let failure = stream::once(packed).filter_map(async |packed| packed.err().map(Err));
        stream::poll_fn(move |context| chunks.poll_recv(context)).map(Ok).chain(failure)
    }

    pub async fn replace(
        self,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static,
    ) -> std::result::Result<(), Failure> {
        let archive = SyncIoBridge::new(StreamReader::new(archive));
        on_thread(move || self.unpack(archive).map_err(|error| self.failure(error, b""))).await
    }

    fn is_shared(&self, path: &Path) -> bool {
        self.shared.iter().any(|mount| path.starts_with(mount))
    }

    /// Such a directory exists in a fork already, and may belong to root.
    fn holds_shared(&self, path: &Path) -> bool {
        self.shared.iter().any(|mount| mount.starts_with(path))
    }

    fn failure(&self, error: impl Into<PathError>, below: &[u8]) -> Failure {
        error.into().at(&self.top.join(from_bytes(below)).to_string_lossy())
    }

    fn pack(&self, output: impl Write) -> std::result::Result<(), Failure> {
        let mut walk = Walk::open(&self.top).map_err(|error| self.failure(error, b""))?;
        let mut packer = Packer { archive: Builder::new(output), linked: HashMap::new() };
        while let Some(step) = walk.step() {
            let path = self.top.join(from_bytes(walk.path()));
            let packed = match step {
                Step::Entry(_) if self.is_shared(&path) => continue,
                Step::Entry(_) if self.holds_shared(&path) => walk.enter().map_err(Into::into),
                Step::Entry(_) => packer.add(&mut walk),
                Step::Failed(errno) => Err(errno.into()),
                Step::Left => continue,
            };
            // A running command may have removed the entry.
            if let Some(error) = packed.err().filter(|error| !error.is_not_found()) {
                let error = error.with_remedy("a fork must be able to read every file");
                return Err(self.failure(error, walk.path()));
            }
        }
        let finished = packer.archive.into_inner().and_then(|mut output| output.flush());
        finished.map_err(|error| self.failure(error, b""))
    }

    fn unpack(&self, input: impl Read) -> io::Result<()> {
        self.clear(&self.top)?;
        let mut archive = Archive::new(input);
        archive.set_preserve_permissions(true);
        archive.set_preserve_ownerships(can_set_owners());
        archive.unpack(&self.top).map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull => rustix::io::Errno::NOSPC.into(),
            _ => error,
        })
    }

    /// Removes the image's files, of which the parent may have removed some.
    fn clear(&self, directory: &Path) -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let (entry, path) = entry.map(|entry| (entry.file_type(), entry.path()))?;
            if self.is_shared(&path) {
                continue;
            } else if !entry?.is_dir() {
                fs::remove_file(path)?;
            } else if self.holds_shared(&path) {
                self.clear(&path)?;
            } else {
                fs::set_permissions(&path, Permissions::from_mode(0o700))?;
                self.clear(&path)?;
                // An image's VOLUME is a mount, which stays.
                match fs::remove_dir(path) {
                    Err(error) if is_or_holds_mount(&error) => {}
                    removed => removed?,
                }
            }
        }
        Ok(())
    }
}

fn is_or_holds_mount(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ResourceBusy | io::ErrorKind::DirectoryNotEmpty)
}

struct Packer<W: Write> {
    archive: Builder<W>,
    /// The first name of each file that has several, by device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl<W: Write> Packer<W> {
    /// Pipes, sockets and devices hold no data, and are left out.
    fn add(&mut self, walk: &mut Walk) -> Result<()> {
        let path = from_bytes(walk.path()).to_owned();
        let status = statat(walk.dir(), walk.name(), AtFlags::SYMLINK_NOFOLLOW)?;
        match kind_of(&status) {
            FileType::Directory => {
                walk.enter()?;
                let mut header = header(EntryType::Directory, &fstat(walk.dir())?);
                self.archive.append_data(&mut header, path, io::empty())?;
            }
            FileType::Symlink => {
                let target = readlinkat(walk.dir(), walk.name(), Vec::new())?;
                let mut header = header(EntryType::Symlink, &status);
                // `append_link` tidies the target, so it gets only one that needs a longer header.
                match header.set_link_name_literal(target.as_bytes()) {
                    Ok(()) => self.archive.append_data(&mut header, path, io::empty())?,
                    Err(_) => self.archive.append_link(
                        &mut header,
                        path,
                        from_bytes(target.as_bytes()),
                    )?,
                }
            }
            FileType::RegularFile => {
                self.add_file(path, open_entry(walk.dir(), walk.name())?.into())?
            }
            _ => {}
        }
        Ok(())
    }

    fn add_file(&mut self, path: PathBuf, file: File) -> io::Result<()> {
        // Of the open file, since another user may have replaced the entry since it was listed.
        let status = fstat(&file)?;
        if status.st_nlink > 1 {
            let first = self.linked.entry((status.st_dev, status.st_ino)).or_insert(path.clone());
            if *first != path {
                return self.archive.append_link(
                    &mut header(EntryType::Link, &status),
                    path,
                    first,
                );
            }
        }
        let (mut header, size) = (header(EntryType::Regular, &status), status.st_size as u64);
        header.set_size(size);
        // The file may grow or shrink meanwhile, and the archive must have what the header says.
        self.archive.append_data(&mut header, path, file.chain(io::repeat(0)).take(size))
    }
}

fn header(kind: EntryType, status: &Stat) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_mode(status.st_mode & PERMISSION_BITS);
    header.set_uid(status.st_uid.into());
    header.set_gid(status.st_gid.into());
    header.set_mtime(status.st_mtime.try_into().unwrap_or(0));
    header
}

struct ChunkWriter(mpsc::Sender<Bytes>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts `work` at once. It waits on the link, so it must not take one of the few workers.
fn on_thread<F>(work: F) -> impl Future<Output = std::result::Result<(), Failure>> + use<F>
where
    F: FnOnce() -> std::result::Result<(), Failure> + Send + 'static,
{
    let (sender, outcome) = oneshot::channel();
    let _ = thread::Builder::new().spawn(move || sender.send(work()));
    async {
        outcome.await.unwrap_or_else(|_| {
            let message = "the sandbox has no room for another thread: end some of its processes";
            Err(Failure::new(ErrorReason::LimitExceeded, message))
        })
    }
}
