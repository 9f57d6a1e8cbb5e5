//! Commands. Each belongs to the sandbox, and streams come and go.

mod command;
mod environment;
mod family;
mod input;
mod launch;
mod output;
mod record;
mod service;
mod stdio;
mod supervisor;
mod table;

pub use self::{launch::Launcher, service::Service, supervisor::Supervisor};
