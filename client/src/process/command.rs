use std::time::Duration;

use bytes::Bytes;
use sandgate_proto::v1;

use crate::{limits::DISCONNECT_GRACE, transport::proto_duration};

/// A command to run in a sandbox. A string converts to a shell command, and an array to an argv.
#[derive(Clone)]
#[must_use]
pub struct Command(pub(super) v1::ExecRequest);

impl Command {
    /// A command line, which the spec's `shell` runs.
    pub fn shell(command: impl Into<String>) -> Self {
        let mut command = command.into();
        // To the API an empty string means no command, but a shell runs it and succeeds.
        if command.is_empty() {
            command.push(' ');
        }
        Self(v1::ExecRequest { command, ..Default::default() }).disconnect_grace(DISCONNECT_GRACE)
    }

    /// A program and its arguments, run without a shell.
    pub fn argv(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let argv = argv.into_iter().map(Into::into).collect();
        Self(v1::ExecRequest { argv, ..Default::default() }).disconnect_grace(DISCONNECT_GRACE)
    }

    /// A cell of Python, in a context that keeps its variables. A timeout or a cancel interrupts
    /// the cell. A context's first cell chooses its `cwd`, `env` and `interpreter`.
    pub fn python(code: impl Into<String>) -> Self {
        let cell = Some(v1::Cell { code: code.into(), ..Default::default() });
        Self(v1::ExecRequest { cell, ..Default::default() }).disconnect_grace(DISCONNECT_GRACE)
    }

    /// The context of a cell. Default: `default`.
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.0.cell.get_or_insert_default().context = name.into();
        self
    }

    /// The Python of a cell's context, such as `.venv/bin/python`. Default: `python3`.
    pub fn interpreter(mut self, program: impl Into<String>) -> Self {
        self.0.cell.get_or_insert_default().interpreter = program.into();
        self
    }

    /// Whether a command line runs under bash, if the image has it and the spec's `shell` is the
    /// default. Use it for what a model wrote. Default: on under the profile `dev`, else off.
    pub fn prefer_bash(mut self, on: bool) -> Self {
        self.0.prefer_bash = Some(on);
        self
    }

    /// For a caller that shows each [`note`](crate::Process::note) to a model or a person. A cell's
    /// results and its error then have notes, and this command may get the note about a resume.
    pub fn annotate(mut self) -> Self {
        self.0.annotate = true;
        self
    }

    pub fn cwd(mut self, path: impl Into<String>) -> Self {
        self.0.cwd = path.into();
        self
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.env.insert(name.into(), value.into());
        self
    }

    /// After this time, the command and all that it started get TERM, and KILL 2 s later.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = Some(proto_duration(timeout));
        self
    }

    /// The command's input, of any size. Stdin is then closed, unless it is kept open.
    pub fn stdin(mut self, data: impl Into<Bytes>) -> Self {
        self.0.stdin = data.into();
        self
    }

    /// More input follows through [`ProcessControl::write`](crate::ProcessControl::write).
    pub fn keep_stdin_open(mut self) -> Self {
        self.0.keep_stdin_open = true;
        self
    }

    /// Sends stderr as stdout, in the order written.
    pub fn merge_output(mut self) -> Self {
        self.0.merge_output = true;
        self
    }

    /// Runs the command on a terminal, which merges its output.
    pub fn terminal(mut self, rows: u16, columns: u16) -> Self {
        self.0.terminal = Some(v1::TerminalSize { rows: rows.into(), columns: columns.into() });
        self
    }

    /// Keeps the head and the tail of longer output, with a gap between them.
    pub fn max_output_bytes(mut self, bytes: u64) -> Self {
        self.0.max_output_bytes = Some(bytes);
        self
    }

    /// Keeps large output in a file in the sandbox, and sends a preview.
    pub fn capture(mut self, capture: v1::Capture) -> Self {
        self.0.capture = Some(capture);
        self
    }

    /// Default: generated. If the sandbox already has this command under this id, the existing
    /// command is followed and nothing new is run.
    pub fn process_id(mut self, id: impl Into<String>) -> Self {
        self.0.process_id = id.into();
        self
    }

    /// How long the command is kept alive while this client is disconnected. Default: 60 s.
    pub fn disconnect_grace(mut self, grace: Duration) -> Self {
        self.0.disconnect_grace = Some(proto_duration(grace));
        self
    }

    /// The command keeps running when its handle is dropped or this program ends. With more than
    /// 1 MiB of [`stdin`](Self::stdin), `spawn` waits until the command has read it. Until the
    /// handle is first read, the command runs at full speed and its oldest output is dropped.
    pub fn detach(mut self) -> Self {
        self.0.detach = true;
        self
    }
}

impl From<&str> for Command {
    fn from(command: &str) -> Self {
        Self::shell(command)
    }
}

impl From<String> for Command {
    fn from(command: String) -> Self {
        Self::shell(command)
    }
}

impl<const N: usize> From<[&str; N]> for Command {
    fn from(argv: [&str; N]) -> Self {
        Self::argv(argv)
    }
}

/// Leaves out the variables and the input, which may be secrets.
impl std::fmt::Debug for Command {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut shown = formatter.debug_struct("Command");
        shown.field("shell", &self.0.command).field("argv", &self.0.argv).finish_non_exhaustive()
    }
}
