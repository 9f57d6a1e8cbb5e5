//! The tar archive for the engine: the new Dockerfile, and beside it the files that it copies.

use std::{
    ffi::OsStr,
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
    time::SystemTime,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use sandgate_proto::{limits::CHUNK_BYTES, v1::FileKind};
use tar::{Builder, EntryType, Header};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::{
    context::{Context, Entry},
    copy::{CONTEXT_DIR, Files, chmod_dir},
    ignore::Verdict,
};
use crate::{disk, runtime::DOCKERFILE_PATH};

pub fn archive(
    dockerfile: String,
    files: Files,
    context: Context,
) -> BoxStream<'static, io::Result<Bytes>> {
    Box::pin(async_stream::try_stream! {
        let (writer, reader) = tokio::io::duplex(CHUNK_BYTES);
        let writer = BufWriter::with_capacity(CHUNK_BYTES, SyncIoBridge::new(writer));
        let writing = tokio::spawn(disk::run_blocking(move || write(writer, &dockerfile, files, &context)));
        let mut chunks = ReaderStream::with_capacity(reader, CHUNK_BYTES);
        while let Some(chunk) = chunks.next().await {
            yield chunk?;
        }
        writing.await??;
    })
}

fn write(output: impl Write, dockerfile: &str, files: Files, context: &Context) -> io::Result<()> {
    // The engines' caches ignore times. This one is later than any in the base image, as `make` expects.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let mut tar = Writer { tar: Builder::new(output), context, now };
    tar.text(DOCKERFILE_PATH, 0o600, dockerfile)?;
    for (path, mode, text) in &files.inline {
        tar.text(path, *mode, text)?;
    }
    tar.directory(CONTEXT_DIR)?;
    for (path, entry) in &context.entries {
        tar.entry(CONTEXT_DIR, path, entry, entry.mode)?;
    }
    for (mode, mut sources) in files.chmods {
        let root = chmod_dir(mode);
        tar.directory(&root)?;
        for (path, entry) in &context.entries {
            if sources.judge(path).map_err(io::Error::other)? != Verdict::Kept {
                tar.entry(&root, path, entry, mode)?;
            }
        }
    }
    tar.tar.into_inner()?.flush()
}

struct Writer<'a, W: Write> {
    tar: Builder<W>,
    context: &'a Context,
    now: u64,
}

impl<W: Write> Writer<'_, W> {
    fn header(&self, kind: EntryType, mode: u32, size: u64) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_mtime(self.now);
        header.set_uid(0);
        header.set_gid(0);
        header
    }

    fn text(&mut self, path: &str, mode: u32, text: &str) -> io::Result<()> {
        let mut header = self.header(EntryType::Regular, mode, text.len() as u64);
        self.tar.append_data(&mut header, path, text.as_bytes())
    }

    fn directory(&mut self, path: &str) -> io::Result<()> {
        self.tar.append_data(&mut self.header(EntryType::Directory, 0o755, 0), path, io::empty())
    }

    fn entry(&mut self, root: &str, path: &[u8], entry: &Entry, mode: u32) -> io::Result<()> {
        let path = Path::new(root).join(OsStr::from_bytes(path));
        let kind = match entry.kind {
            FileKind::Directory => EntryType::Directory,
            FileKind::Symlink => EntryType::Symlink,
            _ => EntryType::Regular,
        };
        let mut header = self.header(kind, mode, entry.size);
        // The library's `append_link` would normalise a short target, such as `a//b`.
        if kind.is_symlink() && header.set_link_name_literal(&entry.link_target).is_err() {
            return self.tar.append_link(&mut header, path, OsStr::from_bytes(&entry.link_target));
        }
        let mut content = &self.context.content;
        content.seek(SeekFrom::Start(entry.offset))?;
        self.tar.append_data(&mut header, path, content.take(entry.size))
    }
}
