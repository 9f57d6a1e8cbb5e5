//! A command's stdin. Nothing is queued here: a write holds the lock until the command has
//! taken its bytes, and a byte count for each writer lets a retry skip what has arrived.

use std::{collections::VecDeque, io};

use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr};
use sandgate_proto::{Failure, v1::ErrorReason};

use super::stdio::End;
use crate::limits::MAX_REMEMBERED_WRITERS;

#[derive(Default)]
pub struct Input {
    /// None once closed.
    end: Option<End>,
    /// The latest writer, and how much the command has had from it.
    writer: u64,
    written: u64,
    /// The same pair for each earlier writer, oldest first.
    earlier: VecDeque<(u64, u64)>,
    /// The last byte written was not a newline.
    mid_line: bool,
}

impl Input {
    pub fn new(end: Option<End>) -> Self {
        Self { end, ..Self::default() }
    }

    /// Returns how much the writer has given. If dropped midway, it can be called again.
    pub async fn write(
        &mut self,
        writer: u64,
        offset: Option<u64>,
        data: &[u8],
        close: bool,
        exited: impl Future<Output = ()>,
    ) -> Result<u64, Failure> {
        self.switch_writer(writer, offset);
        let Some(known) = self.written.checked_sub(offset.unwrap_or(self.written)) else {
            return Err(if self.end.is_some() { self.out_of_range() } else { closed() });
        };
        let data = usize::try_from(known).ok().and_then(|known| data.get(known..));
        let data = data.unwrap_or_default();
        let goal = self.written.checked_add(data.len() as u64).ok_or_else(too_far)?;
        let writing = async {
            if self.write_all(data).await.is_ok() && close {
                let written = self.written;
                let _ = self.write_all(&self.end_of_file_keys()).await;
                self.written = written;
            }
        };
        // A background child may hold the pipe open and never read it.
        tokio::select! {
            biased;
            () = writing => {}
            () = exited => {}
        }
        if close || self.written < goal {
            self.close();
        }
        if self.written < goal { Err(closed()) } else { Ok(self.written) }
    }

    pub fn close(&mut self) {
        self.end = None;
    }

    fn switch_writer(&mut self, writer: u64, offset: Option<u64>) {
        if writer == self.writer {
            return;
        }
        self.earlier.push_back((self.writer, self.written));
        let index = self.earlier.iter().position(|&(earlier, _)| earlier == writer);
        self.writer = writer;
        self.written = match index.and_then(|index| self.earlier.remove(index)) {
            Some((_, written)) => written,
            None if self.earlier.len() < MAX_REMEMBERED_WRITERS => 0,
            // This writer may have been forgotten, so its own offset is trusted.
            None => {
                // Writer 0 stays, since a repeated Exec sends its input again from the start.
                self.earlier.remove(usize::from(self.earlier[0].0 == 0));
                offset.unwrap_or(0)
            }
        };
    }

    async fn write_all(&mut self, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            let end = self.end.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
            let mut ready = end.writable().await?;
            let hung_up = ready.ready().is_write_closed();
            let length = match ready.try_io(|end| Ok(rustix::io::write(end, data)?)) {
                Ok(length) => length?,
                // A terminal that nobody holds stays ready, and takes nothing.
                Err(_) if hung_up => return Err(io::ErrorKind::BrokenPipe.into()),
                Err(_) => continue,
            };
            self.written = self.written.saturating_add(length as u64);
            self.mid_line = !matches!(data[..length].last(), Some(b'\n' | b'\r'));
            data = &data[length..];
        }
        Ok(())
    }

    /// A terminal cannot be half closed, so its input ends as a person would end it: with
    /// Ctrl-D, and one more before it to hand over an unfinished line. None for a pipe.
    fn end_of_file_keys(&self) -> Vec<u8> {
        let Some(modes) = self.end.as_ref().and_then(|end| tcgetattr(end).ok()) else {
            return Vec::new();
        };
        let unfinished = self.mid_line && modes.local_modes.contains(LocalModes::ICANON);
        vec![modes.special_codes[SpecialCodeIndex::VEOF]; 1 + usize::from(unfinished)]
    }

    fn out_of_range(&self) -> Failure {
        let written = self.written;
        let message =
            format!("the command has had {written} bytes from this writer; write on from there");
        Failure::new(ErrorReason::OffsetOutOfRange, message)
    }
}

fn too_far() -> Failure {
    let message = "this writer's count would not fit in 64 bits; write from 0 as a new `writer`";
    Failure::new(ErrorReason::OffsetOutOfRange, message)
}

fn closed() -> Failure {
    let message = "the command takes no more input: it has ended or closed its stdin, or it was \
                   started without `keep_stdin_open`";
    Failure::new(ErrorReason::StdinClosed, message)
}
