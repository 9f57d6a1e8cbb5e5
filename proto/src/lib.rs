//! Sandgate's gRPC API: the generated messages and stubs, and the error that every call carries.
#![forbid(unsafe_code)]

mod codec;
mod failure;
pub mod guest;
pub mod limits;
mod names;
pub mod secret;

pub use failure::Failure;

/// The public API, `sandgate.v1`.
#[allow(clippy::all)]
pub mod v1 {
    tonic::include_proto!("sandgate.v1");
}

/// The encoded `FileDescriptorSet` of the public API, with its options and comments.
pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.bin"));

/// The response header that names a call in the controller's logs.
pub const REQUEST_ID_HEADER: &str = "x-request-id";
