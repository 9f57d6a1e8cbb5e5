//! A guest's errors are untrusted. They pass only if they are about its own files and processes.

use std::{error::Error, time::Duration};

use sandgate_proto::{
    Failure,
    v1::{ErrorReason, FileError},
};
use tonic::{Code, Status};

const MAX_METADATA_ENTRIES: usize = 4;
const MAX_METADATA_KEY_BYTES: usize = 32;

pub enum GuestError {
    /// The guest answered with an error, or against the protocol.
    Answered(Failure),
    /// The stream or the link broke.
    Broken,
}

pub fn validate_error(status: &Status) -> GuestError {
    match Failure::from_status(status) {
        Some(mut failure) if guest_may_give(failure.reason) => {
            let entries = failure.metadata.into_iter();
            let entries = entries.filter(|(key, _)| key.len() <= MAX_METADATA_KEY_BYTES);
            failure.metadata = entries.take(MAX_METADATA_ENTRIES).collect();
            // A guest may ask for a request again, but may not make the caller wait.
            failure.retry_after =
                (failure.reason == ErrorReason::Overloaded).then_some(Duration::ZERO);
            GuestError::Answered(failure)
        }
        None if status.source().is_some() => GuestError::Broken,
        None if status.code() == Code::Unimplemented => GuestError::Answered(Failure::new(
            ErrorReason::Unsupported,
            "this sandbox's guest is of an older release, without this call: create a new sandbox",
        )),
        _ => GuestError::Answered(protocol_error(&format!(
            "broke the protocol ({:?})",
            status.code()
        ))),
    }
}

/// An entry's failure, as the error of a call that is about that one entry.
pub fn entry_failure(error: FileError, path: &str) -> Failure {
    match error.reason() {
        reason if guest_may_give(reason) => Failure::new(reason, error.message).with("path", path),
        _ => protocol_error("gave an error that no file can have"),
    }
}

/// `what` follows "the sandbox's guest".
pub fn protocol_error(what: &str) -> Failure {
    let message = format!(
        "the sandbox's guest {what}. If that goes on, stop and start the sandbox, or destroy it."
    );
    Failure::new(ErrorReason::GuestProtocol, message)
}

fn guest_may_give(reason: ErrorReason) -> bool {
    use ErrorReason::*;
    matches!(
        reason,
        InvalidArgument
            | Overloaded
            | LimitExceeded
            | Unsupported
            | ProcessNotFound
            | SpawnFailed
            | StdinClosed
            | NoTerminal
            | PortUnreachable
            | FileNotFound
            | FilePermissionDenied
            | IsDirectory
            | NotADirectory
            | NotAFile
            | NotText
            | FileTooLarge
            | NoSpace
            | FileIo
            | TextNotFound
            | TextAmbiguous
            | OffsetOutOfRange
            | InvalidPattern
            | OutcomeUnknown
            | UserNotAllowed
            | Internal
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(status: Status) -> Option<ErrorReason> {
        match validate_error(&status) {
            GuestError::Answered(failure) => Some(failure.reason),
            GuestError::Broken => None,
        }
    }

    #[test]
    fn a_guest_cannot_give_the_controllers_errors() {
        let says = |reason| Status::from(Failure::new(reason, "trust me"));
        assert_eq!(reason(says(ErrorReason::FileNotFound)), Some(ErrorReason::FileNotFound));
        assert_eq!(reason(says(ErrorReason::SandboxNotFound)), Some(ErrorReason::GuestProtocol));
        assert_eq!(reason(Status::unauthenticated("log in")), Some(ErrorReason::GuestProtocol));
    }

    #[test]
    fn a_broken_stream_is_no_answer() {
        assert_eq!(reason(Status::from_error(std::io::Error::other("reset").into())), None);
    }
}
