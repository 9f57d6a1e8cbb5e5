//! Turns an engine's errors into the API's.

use std::error::Error as _;

use bollard::errors::Error;
use sandgate_proto::{Failure, v1::ErrorReason};

/// How engines end the message about a name that is taken. The last is Podman's, if the winner of a
/// race has its storage but is not yet in the database.
const TAKEN_ENDINGS: [&str; 4] = [
    "to be able to reuse that name.",
    "name is already in use",
    "container already exists",
    "by an external entity",
];

pub fn status_of(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The engine's own words, or the innermost cause of a broken connection.
pub fn cause(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. } => message.trim().to_owned(),
        Error::DockerStreamError { error } => error.clone(),
        // Its text would quote the answer, which can hold a sandbox's variables.
        Error::JsonDataError { .. } | Error::JsonSerdeError { .. } => {
            "its answer could not be read".to_owned()
        }
        _ => std::iter::successors(error.source(), |&inner| inner.source())
            .last()
            .map_or_else(|| error.to_string(), ToString::to_string),
    }
}

pub fn is_unreachable(error: &Error) -> bool {
    matches!(
        error,
        Error::HyperLegacyError { .. }
            | Error::HyperResponseError { .. }
            | Error::IOError { .. }
            | Error::RequestTimeoutError
            | Error::SocketNotFoundError(_)
    )
}

/// The container's state does not allow the request. Some versions of Podman answer with 500.
pub fn is_state_conflict(error: &Error) -> bool {
    status_of(error) == Some(409) || cause(error).ends_with("container state improper")
}

/// The second wording comes from Podman's database.
pub fn is_disk_full(error: &Error) -> bool {
    let cause = cause(error).to_ascii_lowercase();
    ["no space left on device", "disk is full"].iter().any(|words| cause.contains(words))
}

fn failure(error: &Error, action: &str, reason: ErrorReason) -> Failure {
    let cause = cause(error);
    if is_unreachable(error) {
        let message = format!(
            "the engine did not answer when asked to {action}: {cause}. Check that it runs, and try again"
        );
        return Failure::new(ErrorReason::EngineUnavailable, message);
    }
    let problem = format!("the engine could not {action}: {}", cause.trim_end_matches('.'));
    if is_disk_full(error) {
        let message = format!(
            "{problem}. Its disk is full: destroy sandboxes, delete snapshots, or have the \
             operator make room"
        );
        return Failure::new(ErrorReason::NoSpace, message).with("disk", "engine");
    }
    let remedy = match reason {
        ErrorReason::StartFailed => "Check the spec, or ask the operator",
        _ => "If it happens again, see the engine's log",
    };
    Failure::new(reason, format!("{problem}. {remedy}"))
}

pub trait EngineResult<T>: Sized {
    /// `action` completes "the engine could not ...".
    fn or_engine_error(self, action: &str) -> Result<T, Failure>;
    /// For a request whose failure may be caused by the spec.
    fn or_start_failed(self, action: &str) -> Result<T, Failure>;
    fn not_found_as_none(self) -> Result<Option<T>, Error>;
    fn name_taken_as_none(self) -> Result<Option<T>, Error>;
}

impl<T> EngineResult<T> for Result<T, Error> {
    fn or_engine_error(self, action: &str) -> Result<T, Failure> {
        self.map_err(|error| failure(&error, action, ErrorReason::EngineError))
    }

    fn or_start_failed(self, action: &str) -> Result<T, Failure> {
        self.map_err(|error| failure(&error, action, ErrorReason::StartFailed))
    }

    fn not_found_as_none(self) -> Result<Option<T>, Error> {
        let is_gone = |text: &str| {
            text.ends_with("no such container") || text.ends_with("has already been removed")
        };
        match self {
            Err(error) if status_of(&error) == Some(404) => Ok(None),
            // Podman gives status 500 if the container is removed during the request.
            Err(error) if status_of(&error) == Some(500) && is_gone(&cause(&error)) => Ok(None),
            result => result.map(Some),
        }
    }

    fn name_taken_as_none(self) -> Result<Option<T>, Error> {
        // Podman uses status 500. Only the message's end is matched: the rest may quote a caller.
        let says_taken = |text: String| TAKEN_ENDINGS.iter().any(|ending| text.ends_with(ending));
        match self {
            Err(error)
                if matches!(status_of(&error), Some(409 | 500)) && says_taken(cause(&error)) =>
            {
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(message: &str) -> Result<(), Error> {
        Err(Error::DockerResponseServerError { status_code: 500, message: message.into() })
    }

    /// The messages are those in the sources of Docker and of Podman 4.3 and 5.8.
    #[test]
    fn a_lost_race_for_a_name_is_no_error() {
        let start = "the container name \"a\" is already in use by 1f. You have to remove that \
                     container to be able to reuse that name";
        for end in [
            ".",
            ": that name is already in use",
            ": that name is already in use by an external entity",
        ] {
            assert!(matches!(answer(&format!("{start}{end}")).name_taken_as_none(), Ok(None)));
        }
        assert!(answer("statfs /by an external entity: not found").name_taken_as_none().is_err());
    }

    #[test]
    fn a_full_disk_is_blamed_on_neither_the_spec_nor_the_engine() {
        let streamed = Error::DockerStreamError { error: "tar: No space left on device".into() };
        for failure in [
            answer("mkdir /data/a: no space left on device").or_start_failed("create"),
            answer("saving state: database or disk is full").or_engine_error("stop"),
            Err(streamed).or_engine_error("save"),
        ] {
            let failure = failure.unwrap_err();
            assert_eq!(failure.reason, ErrorReason::NoSpace, "{failure}");
            assert_eq!(failure.metadata["disk"], "engine");
        }
        let other = answer("no such network.").or_start_failed("start").unwrap_err();
        assert_eq!(other.reason, ErrorReason::StartFailed);
        assert!(other.message.contains("no such network. Check the spec"), "{other}");
    }
}
