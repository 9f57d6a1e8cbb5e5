//! Certificates: the built-in CA, the folders that clients read, and the verification of clients.

mod address;
mod authority;
mod certificate;
mod error;
mod folder;
mod rejection;
#[cfg(test)]
mod tests;
mod trust;

pub use address::{Address, Host};
pub use authority::{Authority, Validity};
pub use certificate::{CertificateId, identify_certificate, parse_key_id};
pub use error::Error;
pub use folder::{ClientFolder, Readers, recorded_endpoint};
pub use rejection::Rejection;
pub use trust::{Handshake, Pem, Trust, VerifiedClient, VerifiedStream, crypto_provider};
