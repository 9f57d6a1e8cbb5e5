//! The Sandgate controller.
//!
//! A module imports only those after it: `cli`, `server`, `config`, `telemetry`, `connect`, `api`,
//! `access`, `lifecycle`, `build`, `notes`, `egress`, `history`, `secrets`, `link`, `runtime`,
//! `store`, `spec`, `pki`, `state_dir`, `disk`, `memory`, `model`, `audit_backlog`.

mod access;
mod api;
mod audit_backlog;
mod build;
mod cli;
mod config;
mod connect;
mod disk;
mod egress;
mod history;
mod lifecycle;
mod link;
mod memory;
mod model;
mod notes;
mod pki;
mod runtime;
mod secrets;
mod server;
mod spec;
mod state_dir;
mod store;
mod telemetry;

use std::process::ExitCode;

use clap::Parser;

/// The program `sandgate-controller`.
pub fn main() -> ExitCode {
    // Some libraries use the process's default TLS provider.
    let _ = pki::crypto_provider().install_default();
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
