//! How a verb fails, and the exit code for it.

use std::io;

use serde_json::json;

use super::output;
use crate::{Error, ErrorReason};

pub mod code {
    pub const FAILED: u8 = 1;
    /// As in docker: Sandgate failed or was called wrongly, and the command did not fail.
    pub const SANDGATE_FAILED: u8 = 125;
    pub const CANNOT_RUN: u8 = 126;
    /// As a shell reports a death by SIGPIPE.
    pub const CLOSED_PIPE: u8 = 141;
}

pub type CliResult<T = ()> = Result<T, CliError>;

#[derive(Debug)]
pub enum CliError {
    Client(Error),
    Message(String),
    /// Exit with this code, and print nothing more.
    Exit(u8),
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}

impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::Exit(code::CLOSED_PIPE),
            _ => Self::Message(error.to_string()),
        }
    }
}

impl CliError {
    pub fn is_sandbox_not_found(&self) -> bool {
        matches!(self, Self::Client(error) if error.reason() == Some(ErrorReason::SandboxNotFound))
    }

    /// Prints the error on stderr, and returns the exit code.
    pub fn report(self, as_json: bool, default_code: u8) -> u8 {
        match self {
            Self::Exit(code) => return code,
            Self::Client(Error::Incomplete(failures)) => {
                for failure in failures {
                    Self::Client(failure).report(as_json, default_code);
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
                    output::message(&error.to_string());
                }
                if error.reason() == Some(ErrorReason::SpawnFailed) {
                    return code::CANNOT_RUN;
                }
            }
            Self::Message(message) if as_json => output::json_diagnostic(&json!({ "error": {
                "reason": null, "message": message, "metadata": null, "request_id": null,
            }})),
            Self::Message(message) => output::message(&message),
        }
        default_code
    }
}

/// For a verb with several targets: prints each target's error, so that the verb can go on.
pub struct ErrorReporter {
    json: bool,
    has_failed: bool,
}

impl ErrorReporter {
    pub fn new(json: bool) -> Self {
        Self { json, has_failed: false }
    }

    pub fn check<T>(&mut self, outcome: CliResult<T>) -> Option<T> {
        let report = |error: CliError| {
            error.report(self.json, code::FAILED);
            self.has_failed = true;
        };
        outcome.map_err(report).ok()
    }

    pub fn finish(self) -> CliResult {
        if self.has_failed { Err(CliError::Exit(code::FAILED)) } else { Ok(()) }
    }
}
