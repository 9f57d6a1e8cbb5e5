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
mod image_probe;
mod init;
mod install;
mod limits;
mod link;
mod network;
mod own_proc;
mod pod;
mod pod_service;
mod pod_user;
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

use sandgate_proto::guest::{exit_code, image_probe::VARIABLE as PROBE_VARIABLE};

use crate::signals::StopSignals;

const USAGE: &str = "usage: sandgate-guest [bridge SOCKET_NAME | detach | pod-install DIR CHECK \
                     [HOSTS] | pod-seed FROM TO [OWNER] | pod-user FILE | pod-sandbox | \
                     pod-service | pod-restart | version]";

/// The program `sandgate-guest`.
pub fn main() {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_str()).collect();
    let outcome = match words[..] {
        _ if env::var_os(PROBE_VARIABLE).is_some() => image_probe::run(),
        [] => init::run(StopSignals::Usual),
        [Some("bridge"), Some(socket_name)] => link::bridge::run(socket_name).map(|()| 0),
        [Some("detach")] => init::detach(),
        [Some("pod-install"), Some(dir), Some(network)] => pod::prepare(Path::new(dir), network),
        [Some("pod-seed"), Some(from), Some(to)] => {
            pod::seed(Path::new(from), Path::new(to)).map(|()| 0)
        }
        [Some("pod-install"), Some(dir), Some(network), Some(hosts)] => {
            let dir = Path::new(dir);
            pod::write_hosts(dir, hosts).and_then(|()| pod::prepare(dir, network))
        }
        [Some("pod-sandbox")] => init::run(StopSignals::PodSandbox),
        [Some("pod-service")] => pod_service::start(),
        [Some("pod-service-again")] => pod_service::run(),
        [Some("pod-restart")] => pod_service::request_restart(),
        [Some("pod-seed"), Some(from), Some(to), Some(owner)] => {
            let to = Path::new(to);
            pod::seed(Path::new(from), to).and_then(|()| pod_user::give(to, owner)).map(|()| 0)
        }
        [Some("pod-user"), Some(file)] => pod_user::report(Path::new(file)).map(|()| 0),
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
