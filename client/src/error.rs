use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use sandgate_proto::{
    Failure,
    v1::{ErrorReason, FileError},
};

use crate::{limits::MAX_RESULT_BYTES, transport::TlsFault};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Each message gives the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration, or a file that it names, cannot be used.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    Config { path: PathBuf, problem: String },

    /// No connection could be made.
    #[error(
        "cannot reach the controller at {endpoint}: {cause}. Start it with `sandgate-controller \
         serve`, or correct `endpoint` in client.toml"
    )]
    #[non_exhaustive]
    Unreachable { endpoint: String, cause: String },

    /// The server is not the controller that the configuration describes.
    #[error("no secure connection to {endpoint}: {fault}")]
    #[non_exhaustive]
    Tls { endpoint: String, fault: TlsFault },

    /// The connection broke during the call, which may or may not have taken effect.
    #[error("lost the connection to the controller: {0}")]
    Disconnected(String),

    /// The call was refused or failed. Match on [`Error::reason`].
    #[error(transparent)]
    Api(Box<ApiError>),

    /// The server sent something that the API does not allow.
    #[error("unexpected answer: {0}")]
    Protocol(String),

    /// A file on this machine could not be read or written.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Local { action: &'static str, path: PathBuf, cause: io::Error },

    /// These entries of a tree failed. The others were copied.
    #[error("{}", summarize_failures(.0))]
    Incomplete(Vec<Error>),
}

/// A failure with a stable reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub struct ApiError {
    pub failure: Failure,
    /// Identifies the call in the controller's logs.
    pub request_id: Option<String>,
}

impl Error {
    /// The stable reason of an [`Error::Api`].
    pub fn reason(&self) -> Option<ErrorReason> {
        self.api().map(|error| error.failure.reason)
    }

    /// A detail of an [`Error::Api`], such as `field` or `stop_reason`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.api()?.failure.metadata.get(key).map(String::as_str)
    }

    pub fn request_id(&self) -> Option<&str> {
        self.api()?.request_id.as_deref()
    }

    pub(crate) fn api(&self) -> Option<&ApiError> {
        match self {
            Self::Api(error) => Some(error),
            _ => None,
        }
    }

    pub(crate) fn local(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Self {
        Self::Local { action, path: path.to_owned(), cause: cause.into() }
    }

    pub(crate) fn of_entry(path: impl ToString, error: Option<FileError>) -> Self {
        let error = error.unwrap_or_default();
        Failure::new(error.reason(), error.message).with("path", path).into()
    }
}

/// Unwraps a part of an answer that the API promises.
pub(crate) fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::Protocol(format!("it has no {name}")))
}

pub(crate) fn check_result_size(bytes: usize, remedy: &str) -> Result<()> {
    if bytes <= MAX_RESULT_BYTES {
        return Ok(());
    }
    let message = format!("the result has more than {MAX_RESULT_BYTES} bytes; {remedy}");
    Err(Failure::new(ErrorReason::LimitExceeded, message).into())
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Api(Box::new(ApiError { failure, request_id: None }))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.request_id {
            Some(id) => write!(formatter, "{} (request {id})", self.failure),
            None => self.failure.fmt(formatter),
        }
    }
}

fn summarize_failures(failures: &[Error]) -> String {
    match failures {
        [] => "an entry was not copied".to_owned(),
        [only] => format!("one entry was not copied: {only}"),
        [first, ..] => format!("{} entries were not copied; the first: {first}", failures.len()),
    }
}
