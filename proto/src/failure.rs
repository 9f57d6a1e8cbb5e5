//! The error that every call carries, and the one place that maps it to a gRPC status.

use std::{collections::BTreeMap, fmt, time::Duration};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::v1::ErrorReason;

const DOMAIN: &str = "sandgate";
const DEFAULT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A status travels in headers, of which some clients accept only 8 KiB. The message stands
/// there twice, once percent-encoded.
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_METADATA_VALUE_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    pub reason: ErrorReason,
    /// Cause and remedy, for a person or a model.
    pub message: String,
    pub metadata: BTreeMap<String, String>,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        let retry_after = reason.is_transient().then_some(DEFAULT_RETRY_DELAY);
        Self { reason, message: message.into(), metadata: BTreeMap::new(), retry_after }
    }

    /// The refusal of a command whose `boot_id` is not the current one.
    pub fn may_have_run(current_boot_id: &str) -> Self {
        let message = "the command may have run: the sandbox has restarted, or has forgotten the \
                       command, since the request's `boot_id`. This attempt ran nothing. Check \
                       the command's effect before you run it again";
        Self::new(ErrorReason::ProcessNotFound, message)
            .with("boot_id", current_boot_id)
            .with("may_have_run", true)
    }

    /// A bad value, refused by its field's name.
    pub fn invalid(field: &str, problem: impl fmt::Display) -> Self {
        Self::new(ErrorReason::InvalidArgument, format!("{field}: {problem}")).with("field", field)
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.metadata.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.retry_after = Some(delay);
        self
    }

    /// None for a status that Sandgate did not make, such as that of a broken connection.
    pub fn from_status(status: &Status) -> Option<Self> {
        let details = status.get_error_details();
        let info = details.error_info().filter(|info| info.domain == DOMAIN)?;
        Some(Self {
            reason: ErrorReason::from_name(&info.reason).unwrap_or(ErrorReason::Unspecified),
            message: status.message().to_owned(),
            metadata: info.metadata.clone().into_iter().collect(),
            retry_after: details.retry_info().and_then(|retry| retry.retry_delay),
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let metadata = failure
            .metadata
            .into_iter()
            .map(|(key, value)| (key, shorten(value, MAX_METADATA_VALUE_BYTES)))
            .collect::<std::collections::HashMap<_, _>>();
        let mut details = ErrorDetails::with_error_info(failure.reason.name(), DOMAIN, metadata);
        if failure.retry_after.is_some() {
            details.set_retry_info(failure.retry_after);
        }
        let message = shorten(failure.message, MAX_MESSAGE_BYTES);
        Status::with_error_details(failure.reason.code(), message, details)
    }
}

/// Cuts from the middle, since a message ends with its remedy.
fn shorten(text: String, max_bytes: usize) -> String {
    const MARK: &str = "...";
    if text.len() <= max_bytes {
        return text;
    }
    let keep = (max_bytes - MARK.len()) / 2;
    let (head, tail) = (text.floor_char_boundary(keep), text.ceil_char_boundary(text.len() - keep));
    format!("{}{MARK}{}", &text[..head], &text[tail..])
}

impl ErrorReason {
    /// Whether the same request may succeed later. Such an error carries a `RetryInfo`.
    pub fn is_transient(self) -> bool {
        use ErrorReason::*;
        matches!(self, Overloaded | ShuttingDown | EngineUnavailable | GuestUnreachable)
    }

    pub fn code(self) -> Code {
        use ErrorReason::*;
        match self {
            InvalidArgument | InvalidPattern | LimitExceeded => Code::InvalidArgument,
            Unauthenticated | InvalidToken => Code::Unauthenticated,
            CapabilityMissing | PolicyDenied | FilePermissionDenied | UserNotAllowed => {
                Code::PermissionDenied
            }
            QuotaExceeded | Overloaded | NoSpace => Code::ResourceExhausted,
            SandboxNotFound | ImageNotFound | SnapshotNotFound | ContainerNotFound
            | ProcessNotFound | FileNotFound => Code::NotFound,
            NameInUse => Code::AlreadyExists,
            SandboxNotRunning | SpecMismatch | NotEnforced | StartFailed | SpawnFailed
            | StdinClosed | NoTerminal | PortUnreachable | IsDirectory | NotADirectory
            | NotAFile | NotText | FileTooLarge | FileIo | TextNotFound | TextAmbiguous
            | SnapshotInUse | OutcomeUnknown => Code::FailedPrecondition,
            BuildFailed | BuildTimedOut => Code::FailedPrecondition,
            BuildContextNotFound => Code::NotFound,
            NotReady => Code::FailedPrecondition,
            RevocationsUnreadable => Code::Unavailable,
            NodeLost => Code::Unavailable,
            OffsetOutOfRange => Code::OutOfRange,
            Unsupported => Code::Unimplemented,
            EngineUnavailable | GuestUnreachable | ShuttingDown => Code::Unavailable,
            EngineError | GuestProtocol | Internal => Code::Internal,
            Unspecified => Code::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_survives_the_wire() {
        let failure = Failure::new(ErrorReason::Overloaded, "busy")
            .with("name", "報告")
            .retry_after(Duration::from_millis(250));
        let status = Status::from(failure.clone());
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert_eq!(Failure::from_status(&status), Some(failure));
    }

    #[test]
    fn only_an_error_that_may_pass_says_when_to_retry() {
        let delay = |reason| Status::from(Failure::new(reason, "")).get_details_retry_info();
        assert!(delay(ErrorReason::GuestUnreachable).is_some());
        assert!(delay(ErrorReason::SandboxNotRunning).is_none());
    }

    #[test]
    fn a_foreign_status_is_no_failure() {
        assert_eq!(Failure::from_status(&Status::unavailable("connection reset")), None);
    }

    #[test]
    fn a_long_message_keeps_its_cause_and_remedy() {
        let message = format!("cause {} remedy", "€".repeat(5000));
        let status = Status::from(Failure::new(ErrorReason::FileIo, message));
        assert!(status.message().len() <= MAX_MESSAGE_BYTES);
        assert!(status.message().starts_with("cause €") && status.message().ends_with("€ remedy"));
    }
}
