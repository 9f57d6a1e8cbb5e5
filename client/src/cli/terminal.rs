//! This process's own terminal and standard streams.

use std::{
    io::{self, Read},
    os::fd::BorrowedFd,
    thread,
    time::Duration,
};

use bytes::Bytes;
use rustix::{
    io::Errno,
    stdio,
    termios::{self, OptionalActions, Termios},
};
use sandgate_proto::limits::CHUNK_BYTES;
use tokio::sync::mpsc;

/// A parent may have left a shared descriptor non-blocking.
const WOULD_BLOCK_PAUSE: Duration = Duration::from_millis(2);

/// Rows and columns, if a standard stream is a terminal.
pub fn size() -> Option<(u16, u16)> {
    let streams = [stdio::stdout(), stdio::stdin(), stdio::stderr()];
    let size = streams.into_iter().find_map(|stream| termios::tcgetwinsize(stream).ok())?;
    Some(if size.ws_row == 0 || size.ws_col == 0 {
        DEFAULT_SIZE
    } else {
        (size.ws_row, size.ws_col)
    })
}

pub const DEFAULT_SIZE: (u16, u16) = (24, 80);

/// Until this is dropped, each key goes to the sandbox as it is typed, Ctrl-C too.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(stdio::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdio::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdio::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Reads stdin in chunks. A read cannot be cancelled, so it runs on a thread that is never joined.
pub fn read_stdin() -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, receiver) = mpsc::channel(4);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Ok(length) => Ok(Bytes::copy_from_slice(&buffer[..length])),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    thread::sleep(WOULD_BLOCK_PAUSE);
                    continue;
                }
                Err(error) => Err(error),
            };
            if sender.blocking_send(chunk).is_err() {
                return;
            }
        }
    });
    receiver
}

/// Writes unbuffered on another thread, so that a slow reader cannot delay pings or signals.
pub async fn write(stream: BorrowedFd<'static>, data: Bytes) -> io::Result<()> {
    let write_all = move || {
        let mut rest = &data[..];
        while !rest.is_empty() {
            match rustix::io::write(stream, rest) {
                Ok(written) => rest = &rest[written..],
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => thread::sleep(WOULD_BLOCK_PAUSE),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    };
    tokio::task::spawn_blocking(write_all).await?
}
