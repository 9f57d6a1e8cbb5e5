//! PID 1 of a Sandgate sandbox. It runs the commands, moves the files, and ends the sandbox
//! at its deadline. It has the workload's user and no more rights, except that under the profile
//! `dev` it is root, and takes on each call's user.
// Empty on other systems, so that cargo's commands work on the whole workspace there.
#![cfg(target_os = "linux")]

mod activity;
mod cgroup;
mod clock;
mod config;
mod control;
mod disk;
mod files;
mod group;
mod idle;
mod init;
mod install;
mod limits;
mod link;
mod network;
mod own_proc;
mod pod;
mod process;
mod reaper;
mod request_log;
#[cfg(test)]
mod seeded;
mod signals;
mod sys;
mod users;
mod workers;
mod working_dir;

use std::{env, io, path::Path};

use sandgate_proto::guest::exit_code;

const USAGE: &str = "usage: sandgate-guest [bridge SOCKET_NAME | detach | pod-install DIR CHECK | \
                     pod-seed FROM TO | version]";

/// The program `sandgate-guest`.
pub fn main() {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_str()).collect();
    let outcome = match words[..] {
        [] => init::run(),
        [Some("bridge"), Some(socket_name)] => link::bridge::run(socket_name).map(|()| 0),
        [Some("detach")] => init::detach(),
        [Some("pod-install"), Some(dir), Some(network)] => pod::prepare(Path::new(dir), network),
        [Some("pod-seed"), Some(from), Some(to)] => {
            pod::seed(Path::new(from), Path::new(to)).map(|()| 0)
        }
        [Some("version")] => {
            println!("sandgate-guest {}", env!("CARGO_PKG_VERSION"));
            Ok(0)
        }
        _ => Err(io::Error::other(USAGE)),
    };
    std::process::exit(outcome.unwrap_or_else(|error| {
        eprintln!("sandgate-guest: {error}");
        exit_code::FAILED
    }))
}
