//! A service in its sandbox's pod. Kubernetes starts all containers of a pod together, and none a
//! second time. So this guest waits for its parent's, and starts over in place of a stop.

use std::{
    env, io,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            net::{SocketAddr, UnixStream},
            process::CommandExt,
        },
    },
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use sandgate_proto::guest::exit_code;

use crate::{
    config, init,
    signals::{RESTART, StopSignals},
    sys,
};

/// Any process of the service may send it, and can end the service's other processes anyway.
pub const RESTART_SIGNAL: Signal = Signal::POWER;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long killed processes may take to be gone.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// Well above what the entrypoint gets to stop.
const RESTART_TIMEOUT: Duration = Duration::from_secs(20);

/// The container's first guest.
pub fn start() -> io::Result<i32> {
    let parent = SocketAddr::from_abstract_name(config::load()?.parent_socket_name)?;
    sys::block_signals();
    let signals = sys::open_signals()?;
    // This has no timeout, since the node may have images to pull before it starts the parent.
    while UnixStream::connect_addr(&parent).is_err() {
        if sys::read_signal(&signals).is_ok() {
            return Ok(exit_code::PARENT_STOPPED);
        }
        thread::sleep(POLL_INTERVAL);
    }
    drop(signals);
    run()
}

pub fn run() -> io::Result<i32> {
    let code = init::run(StopSignals::PodService)?;
    if code != RESTART {
        return Ok(code);
    }
    // A process that the guest may not kill ends only with the container.
    if !kill_all_others() {
        return Ok(exit_code::REQUESTED);
    }
    Err(Command::new(env::current_exe()?).arg("pod-service-again").exec())
}

/// Asks PID 1 to start over, which kills this process along with all others.
pub fn request_restart() -> io::Result<i32> {
    kill_process(Pid::INIT, RESTART_SIGNAL)?;
    thread::sleep(RESTART_TIMEOUT);
    Err(io::Error::other("the service's guest did not stop"))
}

fn kill_all_others() -> bool {
    sys::kill_namespace();
    let deadline = Instant::now() + KILL_TIMEOUT;
    while Instant::now() < deadline {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => thread::sleep(POLL_INTERVAL),
            Err(_) => return true,
        }
    }
    false
}
