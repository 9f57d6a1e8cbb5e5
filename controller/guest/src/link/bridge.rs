//! `sandgate-guest bridge`: joins an engine's exec to the guest's socket. It has one thread,
//! since each would count against the sandbox's process limit.

use std::{
    io,
    ops::Range,
    os::{
        fd::{AsFd, BorrowedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, ioctl_fionbio, read, write},
    process::{DumpableBehavior, set_dumpable_behavior},
    stdio,
};

use crate::{limits::BRIDGE_CONNECT_TIMEOUT, sys};

/// What a pipe holds.
const BUFFER_BYTES: usize = 64 << 10;
const CONNECT_INTERVAL: Duration = Duration::from_millis(2);

/// Copies both ways until either side ends.
pub fn run(socket_name: &str) -> io::Result<()> {
    // The link's secret passes through here.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    sys::block_signals();
    let socket = connect(socket_name)?;
    // Services share the abstract sockets, so one could take the name of a guest that is starting.
    if sys::peer_pid(socket.as_fd())? == 0 {
        return Err(io::Error::other("another container listens on the guest's socket"));
    }
    for descriptor in [stdio::stdin(), stdio::stdout(), socket.as_fd()] {
        ioctl_fionbio(descriptor, true)?;
    }
    let mut ways = [
        Direction::new(stdio::stdin(), socket.as_fd()),
        Direction::new(socket.as_fd(), stdio::stdout()),
    ];
    loop {
        let mut waits = ways.each_ref().map(Direction::waits_for);
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        for (way, wait) in ways.iter_mut().zip(waits) {
            if !wait.revents().is_empty() && !way.advance() {
                return Ok(());
            }
        }
    }
}

/// The guest may be just starting.
fn connect(socket_name: &str) -> io::Result<UnixStream> {
    let address = SocketAddr::from_abstract_name(socket_name)?;
    let deadline = Instant::now() + BRIDGE_CONNECT_TIMEOUT;
    loop {
        match UnixStream::connect_addr(&address) {
            Ok(socket) => return Ok(socket),
            Err(_) if Instant::now() < deadline => thread::sleep(CONNECT_INTERVAL),
            Err(error) => return Err(io::Error::other(format!("no guest listens: {error}"))),
        }
    }
}

struct Direction<'a> {
    from: BorrowedFd<'a>,
    to: BorrowedFd<'a>,
    buffer: Vec<u8>,
    unwritten: Range<usize>,
}

impl<'a> Direction<'a> {
    fn new(from: BorrowedFd<'a>, to: BorrowedFd<'a>) -> Self {
        Self { from, to, buffer: vec![0; BUFFER_BYTES], unwritten: 0..0 }
    }

    fn waits_for(&self) -> PollFd<'a> {
        if self.unwritten.is_empty() {
            PollFd::from_borrowed_fd(self.from, PollFlags::IN)
        } else {
            PollFd::from_borrowed_fd(self.to, PollFlags::OUT)
        }
    }

    /// False once this direction has ended.
    fn advance(&mut self) -> bool {
        if self.unwritten.is_empty() {
            match read(self.from, &mut self.buffer[..]) {
                Ok(0) => return false,
                Ok(length) => self.unwritten = 0..length,
                Err(error) => return error == Errno::AGAIN,
            }
        }
        match write(self.to, &self.buffer[self.unwritten.clone()]) {
            Ok(length) => self.unwritten.start += length,
            Err(error) => return error == Errno::AGAIN,
        }
        true
    }
}
