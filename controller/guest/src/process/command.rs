//! An ExecRequest, checked.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use bytes::Bytes;
use rustix::{
    rand::{GetRandomFlags, getrandom},
    termios::Winsize,
};
use sandgate_proto::{
    Failure,
    limits::{MAX_CELL_RESULTS_BYTES, MAX_UNARY_DATA_BYTES},
    v1::{Capture, Cell, ErrorReason, ExecRequest, TerminalSize},
};

use crate::limits::{
    LISTED_COMMAND_BYTES, MAX_DISCONNECT_GRACE, MAX_INLINE_BYTES, MAX_PROCESS_ID_BYTES,
};

#[derive(Debug)]
pub struct Command {
    pub id: String,
    pub line: CommandLine,
    pub cwd: String,
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    pub stdin: Bytes,
    pub keep_stdin_open: bool,
    pub output_mode: OutputMode,
    pub output_limit: OutputLimit,
    /// How long the command lives with no stream attached. None if it is detached.
    pub grace: Option<Duration>,
    pub user: String,
    pub prefer_bash: Option<bool>,
    pub boot_id: String,
    pub output_offset: u64,
    /// The entrypoint or a check of `ready`. It is not activity, and the table never retires it.
    pub is_startup: bool,
}

#[derive(Debug, Hash)]
pub enum CommandLine {
    Shell(String),
    Argv(Vec<String>),
    Cell(Cell),
}

#[derive(Clone, Copy, Debug)]
pub enum OutputMode {
    Split,
    Merged,
    Terminal(Winsize),
}

#[derive(Debug)]
pub enum OutputLimit {
    Unlimited,
    Capped(u64),
    Captured(Capture),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retention {
    /// Only its share of the replay budget, since no caller is going to send the request again.
    Share,
    /// All of it, since Run reads it from the start on each attempt.
    All,
    /// All that the caller has not acknowledged, by sending Exec again with `output_offset`.
    Unacknowledged,
}

impl Command {
    pub fn parse(request: ExecRequest) -> Result<Self, Failure> {
        refuse_nul("command", [&request.command])?;
        refuse_nul("argv", &request.argv)?;
        refuse_nul("cwd", [&request.cwd])?;
        refuse_nul("env", request.env.iter().flat_map(|(name, value)| [name, value]))?;
        if request.env.keys().any(|name| name.is_empty() || name.contains('=')) {
            return Err(Failure::invalid("env", "a name cannot be empty or contain `=`"));
        }
        let timeout = duration("timeout", request.timeout)?;
        if timeout == Some(Duration::ZERO) {
            return Err(Failure::invalid("timeout", "must be positive; leave it out for none"));
        }
        let grace = duration("disconnect_grace", request.disconnect_grace)?.unwrap_or_default();
        if grace > MAX_DISCONNECT_GRACE {
            let problem = "is at most ten minutes; set `detach` to let the command run on";
            return Err(Failure::invalid("disconnect_grace", problem));
        }
        let output_mode = match request.terminal {
            Some(size) => OutputMode::Terminal(window("terminal", size)?),
            None if request.merge_output || request.capture.is_some() => OutputMode::Merged,
            None => OutputMode::Split,
        };
        check_cell(&request)?;
        Ok(Self {
            output_mode,
            output_limit: output_limit(&request)?,
            id: match request.process_id {
                id if id.is_empty() => generate_id()?,
                id => check_id(&id).map(|()| id)?,
            },
            line: match (request.command.is_empty(), request.argv.is_empty(), request.cell) {
                (false, true, None) => CommandLine::Shell(request.command),
                (true, false, None) => CommandLine::Argv(request.argv),
                (true, true, Some(cell)) => CommandLine::Cell(cell),
                _ => {
                    return Err(Failure::invalid("command", "set either this or `argv` or `cell`"));
                }
            },
            cwd: request.cwd,
            env: request.env,
            timeout,
            stdin: request.stdin,
            keep_stdin_open: request.keep_stdin_open,
            grace: (!request.detach).then_some(grace),
            user: request.user,
            prefer_bash: request.prefer_bash,
            boot_id: request.boot_id,
            output_offset: request.output_offset,
            is_startup: false,
        })
    }

    /// Tells a repeated request from another command with the same id. `env` is left out, since
    /// a caller may repeat a command with a fresh credential.
    pub fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((&self.line, &self.cwd, &self.user))
    }

    /// What the command keeps of its output when the sandbox is short of replay memory.
    pub fn retention(&self) -> Retention {
        if self.boot_id.is_empty() || self.grace.is_none_or(|grace| grace.is_zero()) {
            return Retention::Share;
        }
        match &self.output_limit {
            OutputLimit::Capped(bytes)
            | OutputLimit::Captured(Capture { max_inline_bytes: bytes, .. })
                if *bytes <= MAX_UNARY_DATA_BYTES as u64 =>
            {
                Retention::All
            }
            _ => Retention::Unacknowledged,
        }
    }

    /// As ListProcesses shows it.
    pub fn summary(&self) -> String {
        let start = |text: &str| text[..text.floor_char_boundary(LISTED_COMMAND_BYTES)].to_owned();
        match &self.line {
            CommandLine::Shell(text) => start(text),
            CommandLine::Argv(argv) => start(&argv.join(" ")),
            CommandLine::Cell(cell) => start(&cell.code),
        }
    }
}

fn output_limit(request: &ExecRequest) -> Result<OutputLimit, Failure> {
    let Some(capture) = &request.capture else {
        return Ok(request.max_output_bytes.map_or(OutputLimit::Unlimited, OutputLimit::Capped));
    };
    if request.max_output_bytes.is_some() || request.terminal.is_some() {
        return Err(Failure::invalid("capture", "excludes `max_output_bytes` and `terminal`"));
    }
    if capture.path.is_empty() {
        return Err(Failure::invalid("capture.path", "is required"));
    }
    refuse_nul("capture.path", [&capture.path])?;
    if capture.max_inline_bytes > MAX_INLINE_BYTES {
        let problem = format!("is at most {MAX_INLINE_BYTES}");
        return Err(Failure::invalid("capture.max_inline_bytes", problem));
    }
    Ok(OutputLimit::Captured(capture.clone()))
}

fn check_cell(request: &ExecRequest) -> Result<(), Failure> {
    let Some(cell) = &request.cell else { return Ok(()) };
    let has_input = !request.stdin.is_empty() || request.keep_stdin_open;
    if has_input || request.terminal.is_some() || request.capture.is_some() {
        let problem = "excludes `stdin`, `keep_stdin_open`, `terminal` and `capture`";
        return Err(Failure::invalid("cell", problem));
    }
    if cell.max_result_bytes() > MAX_CELL_RESULTS_BYTES {
        let problem = format!("is at most {MAX_CELL_RESULTS_BYTES}");
        return Err(Failure::invalid("cell.max_result_bytes", problem));
    }
    refuse_nul("cell.interpreter", [&cell.interpreter])
}

pub fn check_id(id: &str) -> Result<(), Failure> {
    check_name("process_id", id)
}

pub fn check_name(field: &str, id: &str) -> Result<(), Failure> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    if (1..=MAX_PROCESS_ID_BYTES).contains(&id.len()) && id.bytes().all(allowed) {
        return Ok(());
    }
    let problem = format!("must be 1 to {MAX_PROCESS_ID_BYTES} of `A-Z a-z 0-9 _ . -`");
    Err(Failure::invalid(field, problem))
}

fn generate_id() -> Result<String, Failure> {
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty()).map_err(|error| {
        Failure::new(ErrorReason::Internal, format!("no random bytes for a process id: {error}"))
    })?;
    Ok(format!("{:016x}", u64::from_le_bytes(bytes)))
}

pub fn window(field: &str, size: TerminalSize) -> Result<Winsize, Failure> {
    match (u16::try_from(size.rows), u16::try_from(size.columns)) {
        (Ok(ws_row), Ok(ws_col)) => Ok(Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }),
        _ => Err(Failure::invalid(field, "rows and columns are at most 65535")),
    }
}

fn duration(
    field: &str,
    value: Option<prost_types::Duration>,
) -> Result<Option<Duration>, Failure> {
    let convert = |value| Duration::try_from(value).ok();
    value
        .map(|value| convert(value).ok_or_else(|| Failure::invalid(field, "cannot be negative")))
        .transpose()
}

fn refuse_nul<'a>(field: &str, texts: impl IntoIterator<Item = &'a String>) -> Result<(), Failure> {
    if texts.into_iter().any(|text| text.contains('\0')) {
        return Err(Failure::invalid(field, "cannot contain a NUL byte"));
    }
    Ok(())
}
