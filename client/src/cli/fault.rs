//! How a verb fails, and the exit code for it.

use std::io;

use serde_json::json;

use super::output;
use crate::{Error, ErrorReason};

pub mod code {
    pub const FAILED: u8 = 1;
    /// As docker: the fault is Sandgate's or its caller's, not the command's.
    pub const OWN_FAULT: u8 = 125;
    pub const CANNOT_RUN: u8 = 126;
    /// As a shell reports a death by SIGPIPE.
    pub const CLOSED_PIPE: u8 = 141;
}

pub type Outcome<T = ()> = Result<T, Fault>;

#[derive(Debug)]
pub enum Fault {
    Client(Error),
    Message(String),
    /// All has been said; only the exit code is left.
    Exit(u8),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::Exit(code::CLOSED_PIPE),
            _ => Self::Message(error.to_string()),
        }
    }
}

impl Fault {
    /// Prints it on stderr, and gives the exit code.
    pub fn report(self, as_json: bool, usual_code: u8) -> u8 {
        match self {
            Self::Exit(code) => return code,
            Self::Client(Error::Incomplete(failures)) => {
                for failure in failures {
                    Self::Client(failure).report(as_json, usual_code);
                }
            }
            Self::Client(error) => {
                if as_json {
                    output::json_diagnostic(&json!({ "error": {
                        "reason": error.reason().map(ErrorReason::name),
                        "message": error.to_string(),
                        "metadata": error.api().map(|api| &api.failure.metadata),
                        "request_id": error.request_id(),
                    }}));
                } else {
                    output::remark(&error.to_string());
                }
                if error.reason() == Some(ErrorReason::SpawnFailed) {
                    return code::CANNOT_RUN;
                }
            }
            Self::Message(message) if as_json => output::json_diagnostic(&json!({ "error": {
                "reason": null, "message": message, "metadata": null, "request_id": null,
            }})),
            Self::Message(message) => output::remark(&message),
        }
        usual_code
    }
}

/// For a verb with several targets: each failure is told, and the others still get their turn.
pub struct Tally {
    json: bool,
    has_failed: bool,
}

impl Tally {
    pub fn new(json: bool) -> Self {
        Self { json, has_failed: false }
    }

    pub fn keep<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        let report = |fault: Fault| {
            fault.report(self.json, code::FAILED);
            self.has_failed = true;
        };
        outcome.map_err(report).ok()
    }

    pub fn finish(self) -> Outcome {
        if self.has_failed { Err(Fault::Exit(code::FAILED)) } else { Ok(()) }
    }
}
