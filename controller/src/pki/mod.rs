//! Certificates: the built-in CA, the folders that clients read, and who a connection is.

mod address;
mod authority;
mod certificate;
mod folder;
#[cfg(test)]
mod tests;
mod trust;

use std::path::{Path, PathBuf};

pub use address::{Address, Host};
pub use authority::{Authority, Validity};
pub use folder::{ClientFolder, Readers, recorded_endpoint};
pub use trust::{Pem, Rejection, Trust, crypto_provider};

use crate::{disk, model::Identity};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] disk::Error),
    #[error("cannot use {}: {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },
    #[error(
        "{} holds the certificate of {holder}; choose another folder, or empty this one",
        dir.display()
    )]
    Occupied { dir: PathBuf, holder: Identity },
    #[error("cannot make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}

impl Error {
    fn unusable(path: &Path, problem: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), problem: problem.to_string() }
    }
}
