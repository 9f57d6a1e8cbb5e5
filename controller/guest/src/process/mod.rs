//! Commands. Each belongs to the sandbox, and streams come and go.

mod cells;
mod command;
mod environment;
mod input;
mod launch;
mod os_processes;
mod output;
mod process_list;
mod record;
mod running;
mod service;
mod shell;
mod startup;
mod stdio;
mod supervisor;
mod table;
mod tree;

pub use self::{launch::Launcher, service::Service, startup::Startup, supervisor::Supervisor};
