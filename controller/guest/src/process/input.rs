//! A command's stdin. Nothing is queued here: a write holds the lock until the command has
//! taken its bytes, and the count of those makes a retry exact.

use std::io;

use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr};
use sandgate_proto::{Failure, v1::ErrorReason};

use super::stdio::End;

#[derive(Default)]
pub struct Input {
    /// None once closed.
    end: Option<End>,
    written: u64,
    /// The last byte written was not a newline.
    mid_line: bool,
}

impl Input {
    pub fn new(end: Option<End>) -> Self {
        Self { end, ..Self::default() }
    }

    /// Returns how much input the command has had. If dropped midway, it can be called again.
    pub async fn write(
        &mut self,
        offset: Option<u64>,
        data: &[u8],
        close: bool,
        exited: impl Future<Output = ()>,
    ) -> Result<u64, Failure> {
        let Some(known) = self.written.checked_sub(offset.unwrap_or(self.written)) else {
            return Err(if self.end.is_some() { self.out_of_range() } else { closed() });
        };
        let data = usize::try_from(known).ok().and_then(|known| data.get(known..));
        let data = data.unwrap_or_default();
        let goal = self.written + data.len() as u64;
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
            self.written += length as u64;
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
        let message = format!("the command has had {written} bytes of input; write on from there");
        Failure::new(ErrorReason::OffsetOutOfRange, message)
    }
}

fn closed() -> Failure {
    let message = "the command takes no more input: it has ended or closed its stdin, or it was \
                   started without `keep_stdin_open`";
    Failure::new(ErrorReason::StdinClosed, message)
}
