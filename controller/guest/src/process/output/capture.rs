//! Capture: small output is sent whole, and large output goes to a file and gets a preview.

use std::{
    fs::{self, File},
    io::{self, Write},
    mem,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use memchr::{memchr_iter, memrchr_iter};
use sandgate_proto::v1::{self, Exit, GapCause};

use super::{Channel, Piece, utf8};
use crate::{
    limits::{DEFAULT_CAPTURE_BYTES, PREVIEW_BYTES, PREVIEW_LINES},
    own_proc,
    users::User,
};

pub struct Capture {
    path: PathBuf,
    user: User,
    max_inline_bytes: u64,
    max_file_bytes: u64,
    /// The output, until it is too large and the file is opened.
    held: Vec<u8>,
    file: Option<File>,
    preview: Preview,
    truncated: bool,
}

impl Capture {
    pub fn new(capture: &v1::Capture, working_dir: &Path, user: User) -> Self {
        Self {
            path: working_dir.join(&capture.path),
            user,
            max_inline_bytes: capture.max_inline_bytes,
            max_file_bytes: capture.max_capture_bytes.unwrap_or(DEFAULT_CAPTURE_BYTES),
            held: Vec::new(),
            file: None,
            preview: Preview::default(),
            truncated: false,
        }
    }

    pub fn needs_file(&self, data: &[u8]) -> bool {
        self.file.is_some() || (self.held.len() + data.len()) as u64 > self.max_inline_bytes
    }

    /// False if `data` needs the file, and the file cannot be created.
    pub fn take(&mut self, data: &[u8]) -> bool {
        if self.file.is_some() {
            self.write(data);
        } else if !self.needs_file(data) {
            self.held.extend_from_slice(data);
        } else {
            let Ok(Ok(file)) = self.user.act(|| create(&self.path)) else { return false };
            self.file = Some(file);
            let all = [&mem::take(&mut self.held), data].concat();
            self.write(&all);
        }
        true
    }

    /// Returns `max_inline_bytes` and the output so far.
    pub fn give_up(&mut self) -> (u64, Vec<u8>) {
        (self.max_inline_bytes, mem::take(&mut self.held))
    }

    fn write(&mut self, mut data: &[u8]) {
        let Some(file) = self.file.as_mut().filter(|_| !self.truncated) else { return };
        let room = self.max_file_bytes - self.preview.length;
        if data.len() as u64 > room {
            self.truncated = true;
            data = &data[..utf8::whole_characters(&data[..room as usize]).0];
        }
        while !data.is_empty() {
            let Ok(length @ 1..) = file.write(data) else {
                // The disk is full.
                self.truncated = true;
                return;
            };
            self.preview.push(&data[..length]);
            data = &data[length..];
        }
    }

    pub fn finish(self) -> (Vec<Piece>, Exit) {
        let captured = self.file.is_some();
        let pieces = if captured { self.preview.finish() } else { vec![stdout(&self.held)] };
        (pieces, Exit { captured, truncated: self.truncated, ..Exit::default() })
    }
}

fn create(path: &Path) -> io::Result<File> {
    own_proc::check_path(path)?;
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    // Opening a named pipe would otherwise block the whole guest.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().write(true).create(true).custom_flags(flags).open(path)?;
    // This fails on all but a regular file.
    file.set_len(0)?;
    Ok(file)
}

fn stdout(data: &[u8]) -> Piece {
    Piece::Data(Channel::Stdout, Bytes::copy_from_slice(data))
}

/// Both ends of the file.
#[derive(Default)]
struct Preview {
    first: Vec<u8>,
    last: Vec<u8>,
    length: u64,
    newlines: u64,
}

impl Preview {
    fn push(&mut self, data: &[u8]) {
        self.first.extend(data.iter().take(PREVIEW_BYTES - self.first.len()));
        self.last.extend(&data[data.len().saturating_sub(PREVIEW_BYTES)..]);
        self.last.drain(..self.last.len().saturating_sub(PREVIEW_BYTES));
        self.length += data.len() as u64;
        self.newlines += count_newlines(data);
    }

    fn finish(self) -> Vec<Piece> {
        let head = match memchr_iter(b'\n', &self.first).nth(PREVIEW_LINES - 1) {
            Some(newline) => &self.first[..=newline],
            None => &self.first[..utf8::whole_characters(&self.first).0],
        };
        let after_head = self.length - head.len() as u64;
        let rest = &self.last[self.last.len() - after_head.min(self.last.len() as u64) as usize..];
        let without_final_newline = rest.strip_suffix(b"\n").unwrap_or(rest);
        let tail = match memrchr_iter(b'\n', without_final_newline).nth(PREVIEW_LINES - 1) {
            Some(newline) => &rest[newline + 1..],
            None if rest.len() as u64 == after_head => rest,
            None => &rest[utf8::leading_continuation(rest, utf8::MAX_CONTINUATION)..],
        };
        // The first newline in the gap may end a line of which the head shows a part.
        let lines = (self.newlines - count_newlines(head) - count_newlines(tail))
            .saturating_sub(u64::from(!head.ends_with(b"\n")));
        let length = after_head - tail.len() as u64;
        vec![stdout(head), Piece::Gap { length, cause: GapCause::Captured, lines }, stdout(tail)]
    }
}

fn count_newlines(data: &[u8]) -> u64 {
    memchr_iter(b'\n', data).count() as u64
}
