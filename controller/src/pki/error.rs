//! What can go wrong with certificates and their files.

use std::path::{Path, PathBuf};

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
    pub(super) fn unusable(path: &Path, problem: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), problem: problem.to_string() }
    }
}
