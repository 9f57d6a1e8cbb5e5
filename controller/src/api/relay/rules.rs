//! What each stream from a guest must look like, so that no client need check it.

use std::time::Duration;

use prost::Message;
use sandgate_proto::{
    limits::{MAX_CELL_ERROR_BYTES, MAX_CELL_RESULTS_BYTES, MIN_RESULT_BYTES},
    v1::{
        CellError, CellResult, EntryHeader, ExecRequest, ForwardPortResponse, GetFilesRequest,
        GetFilesResponse, ProcessEvent, process_event::Event,
    },
};
use tokio::time::Instant;

use crate::api::limits::{
    CAPTURE_PREVIEW_BYTES, FAST_CALL_TIMEOUT, FILE_CALL_TIMEOUT, MAX_GAPS, MAX_NAME_BYTES,
};

/// What the guest did wrong, to follow "the sandbox's guest".
pub type Violation = &'static str;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Unfinished,
    MayEnd,
    MustEnd,
}

pub trait Rules: Send + 'static {
    type Message: Send + 'static;

    /// How long to wait for the next message.
    fn timeout(&self) -> Option<Duration>;
    fn check(&mut self, message: &Self::Message) -> Result<(), Violation>;
    fn progress(&self) -> Progress;
}

/// `started`, output in order and within the cap, and one `exit`. A cell's results are within
/// their cap too, and only the exit follows its error.
#[derive(Default)]
pub struct CommandRules {
    pub command_timeout: Option<Duration>,
    /// The command does not wait for this stream, which may so have any number of gaps.
    pub is_passive: bool,
    /// Of the next output or gap.
    offset: u64,
    output_left: Option<u64>,
    result_bytes_left: u64,
    gaps: usize,
    has_cell_error: bool,
    started: Option<Instant>,
    progress: Progress,
}

impl CommandRules {
    pub fn for_exec(request: &ExecRequest) -> Self {
        let timeout = request.timeout.and_then(|timeout| Duration::try_from(timeout).ok());
        let inline = request.capture.as_ref().map(|capture| capture.max_inline_bytes);
        Self {
            command_timeout: timeout.filter(|timeout| !timeout.is_zero()),
            output_left: (inline.map(|bytes| bytes.max(CAPTURE_PREVIEW_BYTES)))
                .or(request.max_output_bytes),
            result_bytes_left: (request.cell.as_ref())
                .map_or(0, |cell| cell.max_result_bytes.unwrap_or(MAX_CELL_RESULTS_BYTES)),
            ..Self::for_attach(request.output_offset)
        }
    }

    /// Only Exec's request says what cap and timeout the command has.
    pub fn for_attach(offset: u64) -> Self {
        Self { offset, result_bytes_left: MAX_CELL_RESULTS_BYTES, ..Self::default() }
    }

    fn advance(&mut self, offset: u64, length: u64) -> Result<(), Violation> {
        let end = offset.checked_add(length).filter(|_| offset == self.offset);
        self.offset = end.ok_or("sent a command's output at the wrong offset")?;
        Ok(())
    }
}

impl Rules for CommandRules {
    type Message = ProcessEvent;

    fn timeout(&self) -> Option<Duration> {
        let Some(started) = self.started else { return Some(FAST_CALL_TIMEOUT) };
        let left = self.command_timeout?.saturating_sub(started.elapsed());
        Some(left.saturating_add(FAST_CALL_TIMEOUT))
    }

    fn check(&mut self, message: &ProcessEvent) -> Result<(), Violation> {
        match (&message.event, self.started) {
            (Some(Event::Started(_)), None) => self.started = Some(Instant::now()),
            (Some(Event::Exit(_)), Some(_)) => self.progress = Progress::MustEnd,
            _ if self.has_cell_error => return Err("went on after a cell's error"),
            (Some(Event::Stdout(output) | Event::Stderr(output)), Some(_)) => {
                let length = output.data.len() as u64;
                self.advance(output.offset, length)?;
                if let Some(left) = &mut self.output_left {
                    *left =
                        left.checked_sub(length).ok_or("sent more output than the call allows")?;
                }
            }
            (Some(Event::Gap(gap)), Some(_)) => {
                self.advance(gap.offset, gap.length)?;
                self.gaps += 1;
                if self.gaps > MAX_GAPS && !(self.is_passive && gap.length > 0) {
                    return Err("sent more gaps than a command can have");
                }
            }
            (Some(Event::Result(result)), Some(_)) => {
                self.advance(result.offset, 1)?;
                let offset = CellResult { offset: result.offset, ..Default::default() };
                let bytes = (result.encoded_len() - offset.encoded_len()).max(MIN_RESULT_BYTES);
                self.result_bytes_left = (self.result_bytes_left.checked_sub(bytes as u64))
                    .ok_or("sent more results than the call allows")?;
            }
            (Some(Event::CellError(CellError { offset, name, message, traceback })), Some(_)) => {
                self.advance(*offset, 1)?;
                self.has_cell_error = true;
                if name.len() + message.len() + traceback.len() > MAX_CELL_ERROR_BYTES {
                    return Err("sent a longer error than a cell can have");
                }
            }
            _ => return Err("sent a command's events out of order"),
        }
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}

/// Whole entries, for each path in turn, with names that stay below it.
pub struct DownloadRules {
    paths: usize,
    recursive: bool,
    /// For how many paths an entry has begun.
    answered: usize,
    within_entry: bool,
}

impl DownloadRules {
    pub fn of(request: &GetFilesRequest) -> Self {
        let (paths, recursive) = (request.paths.len(), request.recursive);
        Self { paths, recursive, answered: 0, within_entry: false }
    }

    fn begin(&mut self, header: &EntryHeader) -> Result<(), Violation> {
        let position = header.index as usize + 1;
        let same_tree = self.recursive && position == self.answered;
        if !same_tree && (position != self.answered + 1 || position > self.paths) {
            return Err("sent a file that was not asked for");
        }
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        let below = &header.relative_path;
        if !(below.is_empty() || self.recursive && below.split(|byte| *byte == b'/').all(is_name)) {
            return Err("sent a name that leaves the directory that was asked for");
        }
        if below.len().max(header.link_target.len()) > MAX_NAME_BYTES {
            return Err("sent a name that is longer than any in a tree");
        }
        self.answered = position;
        Ok(())
    }
}

impl Rules for DownloadRules {
    type Message = GetFilesResponse;

    fn timeout(&self) -> Option<Duration> {
        Some(FILE_CALL_TIMEOUT)
    }

    fn check(&mut self, message: &GetFilesResponse) -> Result<(), Violation> {
        for part in &message.parts {
            match (&part.header, self.within_entry) {
                (Some(header), false) => self.begin(header)?,
                (None, true) => {}
                _ => return Err("sent a file's parts out of order"),
            }
            self.within_entry = !part.last;
        }
        Ok(())
    }

    fn progress(&self) -> Progress {
        let whole = self.answered == self.paths && !self.within_entry;
        if whole { Progress::MayEnd } else { Progress::Unfinished }
    }
}

/// Data up to `eof`, so that a broken connection does not pass for a closed one.
#[derive(Default)]
pub struct PortRules {
    open: bool,
    progress: Progress,
}

impl Rules for PortRules {
    type Message = ForwardPortResponse;

    fn timeout(&self) -> Option<Duration> {
        (!self.open).then_some(FAST_CALL_TIMEOUT)
    }

    fn check(&mut self, message: &ForwardPortResponse) -> Result<(), Violation> {
        if self.progress != Progress::Unfinished {
            return Err("sent data on a connection that it had closed");
        }
        self.open = true;
        if message.eof {
            self.progress = Progress::MayEnd;
        }
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}
