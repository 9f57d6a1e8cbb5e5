//! The Rust client for Sandgate: hardened containers for AI agents, behind one gRPC API.
//!
//! ```no_run
//! use sandgate_client::{Client, Error, SandboxSpec};
//!
//! # async fn example() -> Result<(), Error> {
//! let sandbox = Client::from_env()?.create(SandboxSpec::new("python:3.13-slim")).await?;
//! println!("{}", sandbox.exec("python -V").await?.text());
//! sandbox.destroy().await
//! # }
//! ```
#![forbid(unsafe_code)]

mod backend;
mod build;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod client;
mod config;
mod container_setters;
mod error;
mod files;
mod forward;
mod limits;
mod process;
mod revocation;
mod sandbox;
mod secret;
#[cfg(test)]
mod seeded;
mod service;
mod size;
mod spec;
mod transfer;
mod transport;
mod watch;

pub use sandgate_proto::{
    Failure, v1,
    v1::{Capability, ErrorReason},
};

pub use self::{
    backend::{Backend, Execution},
    build::{Build, BuiltImage},
    client::Client,
    config::Config,
    error::{ApiError, Error, Result},
    files::GrepOptions,
    forward::PortStream,
    process::{Command, Event, ExecOutput, Process, ProcessControl},
    sandbox::Sandbox,
    secret::{Secret, Update},
    service::{CommandLine, Service},
    spec::SandboxSpec,
    transfer::{Progress, Transfer},
    transport::TlsFault,
    watch::Change,
};
