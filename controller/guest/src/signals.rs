//! The guest's signals. All are blocked, and read here from one descriptor.

use std::io;

use sandgate_proto::guest::exit_code;
use tokio::io::Interest;

use crate::{pod_service::RESTART_SIGNAL, reaper::Reaper, sys};

/// In place of an exit code: the guest is to start over.
pub const RESTART: i32 = -1;

/// Which signals stop the guest.
#[derive(Clone, Copy, PartialEq)]
pub enum StopSignals {
    /// TERM, INT, and those by which the controller gives a reason.
    Usual,
    /// Any from outside, since a node sends the image's STOPSIGNAL.
    PodSandbox,
    /// None from outside. A node signals a pod's containers at once, and the parent must stop first.
    PodService,
}

/// Reaps children until the engine asks the guest to stop, and returns its exit code.
pub async fn wait_for_stop(reaper: &Reaper, stops: StopSignals) -> io::Result<i32> {
    let signals = sys::register(sys::open_signals()?, Interest::READABLE)?;
    // A child may have ended before the descriptor was open.
    reaper.reap();
    loop {
        let signal = signals.async_io(Interest::READABLE, sys::read_signal).await?;
        // A sender outside the PID namespace has pid 0 here. Through sigqueue the
        // workload could claim pid 0 too, but not with this `si_code`.
        let from_outside = signal.ssi_pid == 0 && signal.ssi_code == libc::SI_USER;
        match signal.ssi_signo.cast_signed() {
            libc::SIGCHLD => reaper.reap(),
            number if stops == StopSignals::PodService && number == RESTART_SIGNAL.as_raw() => {
                return Ok(RESTART);
            }
            _ if stops == StopSignals::PodService => {}
            _ if from_outside && stops == StopSignals::PodSandbox => {
                return Ok(exit_code::TERMINATED);
            }
            libc::SIGTERM | libc::SIGINT if from_outside => return Ok(exit_code::TERMINATED),
            libc::SIGUSR1 if from_outside => return Ok(exit_code::DISK_LIMIT),
            libc::SIGUSR2 if from_outside => return Ok(exit_code::IDLE),
            _ => {}
        }
    }
}
