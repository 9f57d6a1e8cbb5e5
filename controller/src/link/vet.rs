//! A guest's errors are untrusted: it may speak of its own files and processes, and of nothing else.

use std::error::Error;

use sandgate_proto::{Failure, v1::ErrorReason};
use tonic::{Code, Status};

const MAX_METADATA_ENTRIES: usize = 4;
const MAX_METADATA_KEY_BYTES: usize = 32;

pub enum Verdict {
    /// The guest answered, well or badly.
    Answered(Failure),
    /// The stream or the link broke.
    Broken,
}

pub fn vet(status: &Status) -> Verdict {
    match Failure::from_status(status) {
        Some(mut failure) if is_a_guests_to_give(failure.reason) => {
            let entries = failure.metadata.into_iter();
            let entries = entries.filter(|(key, _)| key.len() <= MAX_METADATA_KEY_BYTES);
            failure.metadata = entries.take(MAX_METADATA_ENTRIES).collect();
            Verdict::Answered(failure)
        }
        None if status.source().is_some() => Verdict::Broken,
        None if status.code() == Code::Unimplemented => Verdict::Answered(Failure::new(
            ErrorReason::Unsupported,
            "this sandbox's guest is of an older release, without this call: create a new sandbox",
        )),
        _ => Verdict::Answered(Failure::new(
            ErrorReason::GuestProtocol,
            format!(
                "the sandbox's guest broke the protocol ({:?}): destroy the sandbox, and create a new one",
                status.code()
            ),
        )),
    }
}

fn is_a_guests_to_give(reason: ErrorReason) -> bool {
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
            | Internal
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(status: Status) -> Option<ErrorReason> {
        match vet(&status) {
            Verdict::Answered(failure) => Some(failure.reason),
            Verdict::Broken => None,
        }
    }

    #[test]
    fn a_guest_cannot_speak_for_the_controller() {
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
