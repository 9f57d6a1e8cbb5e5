//! The pipes or the terminal between the guest and a command.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use rustix::{
    fs::{Mode, OFlags},
    io::ioctl_fionbio,
    pipe::{PipeFlags, pipe_with},
    pty::{self, OpenptFlags},
    termios::{Winsize, tcsetwinsize},
};
use tokio::io::{Interest, unix::AsyncFd};

use super::command::{Command, OutputMode};
use crate::sys;

/// The guest's end of a pipe or a terminal.
pub type End = Arc<AsyncFd<OwnedFd>>;

pub struct GuestEnds {
    pub stdin: Option<End>,
    pub stdout: End,
    pub stderr: Option<End>,
    pub terminal: Option<End>,
}

pub struct CommandEnds {
    /// None for `/dev/null`.
    pub stdin: Option<OwnedFd>,
    pub stdout: OwnedFd,
    /// None for the same as stdout.
    pub stderr: Option<OwnedFd>,
}

impl CommandEnds {
    pub fn outputs(&self) -> [BorrowedFd<'_>; 2] {
        [self.stdout.as_fd(), self.stderr.as_ref().unwrap_or(&self.stdout).as_fd()]
    }
}

pub fn open(command: &Command) -> io::Result<(GuestEnds, CommandEnds)> {
    if let OutputMode::Terminal(size) = command.output_mode {
        return open_terminal(size);
    }
    let has_input = command.keep_stdin_open || !command.stdin.is_empty();
    let stdin = has_input.then(input_pipe).transpose()?.unzip();
    let stdout = output_pipe()?;
    let stderr =
        matches!(command.output_mode, OutputMode::Split).then(output_pipe).transpose()?.unzip();
    Ok((
        GuestEnds { stdin: stdin.0, stdout: stdout.0, stderr: stderr.0, terminal: None },
        CommandEnds { stdin: stdin.1, stdout: stdout.1, stderr: stderr.1 },
    ))
}

fn input_pipe() -> io::Result<(End, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    Ok((register(writer, Interest::WRITABLE)?, reader))
}

fn output_pipe() -> io::Result<(End, OwnedFd)> {
    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    Ok((register(reader, Interest::READABLE)?, writer))
}

fn open_terminal(size: Winsize) -> io::Result<(GuestEnds, CommandEnds)> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&master)?;
    tcsetwinsize(&master, size)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(pty::ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    let master = register(master, Interest::READABLE | Interest::WRITABLE)?;
    Ok((
        GuestEnds {
            stdin: Some(master.clone()),
            stdout: master.clone(),
            stderr: None,
            terminal: Some(master),
        },
        CommandEnds { stdin: Some(terminal.try_clone()?), stdout: terminal, stderr: None },
    ))
}

fn register(end: OwnedFd, interest: Interest) -> io::Result<End> {
    ioctl_fionbio(end.as_fd(), true)?;
    Ok(Arc::new(sys::register(end, interest)?))
}
