//! A Python process that runs `driver.py`, and the socket to it. That file describes the protocol.

use std::{
    collections::BTreeMap,
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::fd::AsFd,
};

use bytes::{Buf, BytesMut};
use futures_util::{FutureExt, future::Shared};
use prost::Message as _;
use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    process::WaitStatus,
};
use sandgate_proto::{
    Failure,
    limits::{MAX_CELL_ERROR_BYTES, MAX_RESULT_BYTES},
    v1::{Cell, CellError, CellResult, ErrorReason, ExecRequest},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::UnixStream,
    sync::oneshot,
};

use crate::{
    process::{
        command::Command,
        launch::{Launched, cannot_start},
        running::Running,
        stdio::CommandEnds,
        tree::ProcessTree,
    },
    sys,
    users::User,
};

/// The driver comes in a variable, which keeps it out of `ps` and needs no writable file.
const DRIVER_VARIABLE: &str = "SANDGATE_DRIVER";
const BOOTSTRAP: &str = "import os, sys; \
    sys.version_info >= (3, 8) or sys.exit('Running code needs Python 3.8 or newer.'); \
    exec(compile(os.environ.pop('SANDGATE_DRIVER'), '<sandgate>', 'exec'), {})";
const HEADER_BYTES: usize = 5;

/// What the first cell of a context chooses.
pub struct Settings {
    pub program: String,
    cwd: String,
    env: BTreeMap<String, String>,
}

impl Settings {
    pub fn new(cell: &Cell, command: &Command) -> Self {
        let program = if cell.interpreter.is_empty() { "python3" } else { &cell.interpreter };
        Self { program: program.to_owned(), cwd: command.cwd.clone(), env: command.env.clone() }
    }

    /// The first field to which a later cell gives another value.
    pub fn conflict(&self, cell: &Cell, command: &Command) -> Option<&'static str> {
        let differences = [
            ("cell.interpreter", !cell.interpreter.is_empty() && cell.interpreter != self.program),
            ("cwd", !command.cwd.is_empty() && command.cwd != self.cwd),
            ("env", !command.env.is_empty() && command.env != self.env),
        ];
        differences.into_iter().find_map(|(field, differs)| differs.then_some(field))
    }

    fn command(&self) -> Result<Command, Failure> {
        let mut env = self.env.clone();
        env.insert(DRIVER_VARIABLE.to_owned(), include_str!("driver.py").to_owned());
        // `-u` also turns off the C library's buffers, so no output is left behind in them.
        let argv = [&self.program, "-u", "-c", BOOTSTRAP].map(String::from).into();
        Command::parse(ExecRequest { argv, cwd: self.cwd.clone(), env, ..Default::default() })
    }
}

#[derive(Clone)]
pub struct Process {
    pub pid: i32,
    pub tree: ProcessTree,
    status: Shared<oneshot::Receiver<WaitStatus>>,
}

impl Process {
    pub fn is_alive(&self) -> bool {
        self.status.clone().now_or_never().is_none()
    }

    async fn ended(&self) -> Option<WaitStatus> {
        self.status.clone().await.ok()
    }

    pub fn interrupt(&self) {
        sys::kill(self.pid, libc::SIGINT);
    }

    pub fn interrupt_group(&self) {
        sys::kill(-self.pid, libc::SIGINT);
    }

    /// Kills it with all that it started.
    pub async fn kill(&self) -> Option<WaitStatus> {
        self.tree.signal(libc::SIGKILL).await;
        self.ended().await
    }
}

pub enum Message {
    Started,
    Result(CellResult),
    Ended(Option<CellError>),
}

pub struct Interpreter {
    pub process: Process,
    /// How many cells have begun.
    pub cells: u32,
    socket: UnixStream,
    received: BytesMut,
}

impl Interpreter {
    /// What Python prints as it starts goes to `ends`, which are those of its first cell.
    pub fn start(
        running: &Running,
        settings: &Settings,
        user: &User,
        ends: &CommandEnds,
    ) -> Result<Self, Failure> {
        let (socket, theirs) = UnixStream::pair().map_err(cannot_start)?;
        let (supervisor, theirs) = (&running.supervisor, Some(theirs.as_fd()));
        let tag = supervisor.tags.nth(running.number);
        let pid = match supervisor.launcher.launch(&settings.command()?, ends, theirs, user, tag)? {
            Launched::Running(pid) => pid,
            Launched::NotRun { message, .. } => {
                return Err(Failure::new(ErrorReason::SpawnFailed, message.trim_end()));
            }
        };
        let process = Process {
            pid: pid.as_raw_pid(),
            tree: supervisor.tags.tree(running.number, pid),
            status: supervisor.reaper.status_of(pid).shared(),
        };
        // Its children, such as a pool's workers, go with it. That also closes the socket.
        let watched = process.clone();
        tokio::spawn(async move {
            watched.ended().await;
            watched.kill().await
        });
        Ok(Self { process, cells: 0, socket, received: BytesMut::new() })
    }

    pub async fn send_cell(&mut self, code: &str, ends: &CommandEnds) -> io::Result<()> {
        let frame = [&(code.len() as u32).to_be_bytes(), code.as_bytes()].concat();
        let outputs = ends.outputs();
        let send_with_outputs = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            ancillary.push(SendAncillaryMessage::ScmRights(&outputs));
            Ok(sendmsg(&self.socket, &[IoSlice::new(&frame)], &mut ancillary, SendFlags::NOSIGNAL)?)
        };
        let sent = self.socket.async_io(Interest::WRITABLE, send_with_outputs).await?;
        self.socket.write_all(&frame[sent..]).await
    }

    pub async fn acknowledge(&mut self) -> io::Result<()> {
        self.socket.write_all(b"A").await
    }

    /// Loses nothing when it is dropped.
    pub async fn receive(&mut self) -> io::Result<Message> {
        loop {
            if let Some(message) = take_message(&mut self.received)? {
                return Ok(message);
            }
            if self.socket.read_buf(&mut self.received).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// A context that waits should not keep the room of its largest result.
    pub fn shrink(&mut self) {
        self.received = self.received[..].into();
    }
}

/// A cell can write to the socket too, so this trusts nothing. None if more bytes are needed.
fn take_message(received: &mut BytesMut) -> io::Result<Option<Message>> {
    let Some(mut header) = received.get(..HEADER_BYTES) else { return Ok(None) };
    let (kind, length) = (header.get_u8(), header.get_u32() as usize);
    match (kind, length) {
        (b'S' | b'D', 0) | (b'R', ..=MAX_RESULT_BYTES) | (b'E', ..=MAX_CELL_ERROR_BYTES) => {}
        _ => return Err(io::ErrorKind::InvalidData.into()),
    }
    if received.len() < HEADER_BYTES + length {
        return Ok(None);
    }
    let body = &received.split_to(HEADER_BYTES + length)[HEADER_BYTES..];
    Ok(Some(match kind {
        b'S' => Message::Started,
        b'R' => Message::Result(CellResult::decode(body)?),
        b'E' => Message::Ended(Some(CellError::decode(body)?)),
        _ => Message::Ended(None),
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::seeded(256))]

        #[test]
        fn prop_results_arrive_whole_however_the_bytes_are_split(
            texts in prop::collection::vec(".{0,200}", 0..5),
            step in 1..40_usize,
        ) {
            let mut bytes = Vec::new();
            for text in &texts {
                let text = [("text/plain".to_owned(), text.clone())].into();
                let body = CellResult { text, ..Default::default() }.encode_to_vec();
                bytes.extend([b"R", &(body.len() as u32).to_be_bytes()[..], &body].concat());
            }
            let (mut received, mut taken) = (BytesMut::new(), Vec::new());
            for chunk in bytes.chunks(step) {
                received.extend_from_slice(chunk);
                while let Some(Message::Result(result)) = take_message(&mut received)? {
                    taken.push(result.text["text/plain"].clone());
                }
            }
            prop_assert_eq!((taken, received.len()), (texts, 0));
        }

        #[test]
        fn prop_a_frame_is_waited_for_only_within_its_limit(
            kind in prop::sample::select(&b"SDREx"[..]),
            length in prop_oneof![1..2 * MAX_RESULT_BYTES as u32, any::<u32>()],
        ) {
            let mut received = BytesMut::from_iter([kind].into_iter().chain(length.to_be_bytes()));
            let limit = match kind { b'R' => MAX_RESULT_BYTES, b'E' => MAX_CELL_ERROR_BYTES, _ => 0 };
            prop_assert_eq!(take_message(&mut received).is_err(), length as usize > limit);
        }
    }
}
