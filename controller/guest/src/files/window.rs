//! Reads a file of any size through a buffer of a fixed one.

use std::os::fd::BorrowedFd;

use rustix::{
    buffer::spare_capacity,
    io::{Errno, Result, pread},
};

use super::time_slices::yield_if_due;

pub const WINDOW_BYTES: usize = 64 << 10;

pub struct Window {
    buffer: Vec<u8>,
    consumed: usize,
    /// Where in the file the buffer ends.
    offset: u64,
    at_end: bool,
}

impl Window {
    pub fn new(capacity: usize) -> Self {
        Self { buffer: Vec::with_capacity(capacity), consumed: 0, offset: 0, at_end: false }
    }

    /// Reads on until the window is full or holds the file's end.
    pub async fn fill(&mut self, file: BorrowedFd<'_>) -> Result<()> {
        yield_if_due().await;
        if !self.at_end {
            self.buffer.drain(..self.consumed);
            self.consumed = 0;
            self.at_end = fill(file, &mut self.buffer, &mut self.offset)?;
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// No bytes follow those in the window.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    /// Goes back to the start of the same file. A small one is not read again.
    pub fn rewind(&mut self) {
        if self.offset == self.buffer.len() as u64 {
            self.consumed = 0;
        } else {
            self.reset();
        }
    }

    /// Makes ready for another file.
    pub fn reset(&mut self) {
        self.buffer.clear();
        (self.consumed, self.offset, self.at_end) = (0, 0, false);
    }
}

/// Fills the buffer's spare capacity, and tells whether the file ended. A file's stated size is
/// no guide: it may grow, and those in /proc state none.
pub fn fill(file: BorrowedFd, buffer: &mut Vec<u8>, offset: &mut u64) -> Result<bool> {
    while buffer.len() < buffer.capacity() {
        match pread(file, spare_capacity(buffer), *offset) {
            Ok(0) => return Ok(true),
            Ok(count) => *offset += count as u64,
            Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(false)
}

/// How many of the bytes are whole characters. None unless the rest is the start of one more.
pub fn utf8_prefix(bytes: &[u8]) -> Option<usize> {
    match str::from_utf8(bytes) {
        Ok(_) => Some(bytes.len()),
        Err(error) => error.error_len().is_none().then_some(error.valid_up_to()),
    }
}
