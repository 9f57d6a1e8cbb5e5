//! The controller as a process: its resource limits, readiness and stop signals.

use std::{env, io, os::unix::net::UnixDatagram, thread};

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Each connection and each sandbox takes a descriptor, and the usual soft limit is 1024.
pub fn raise_open_files_limit() {
    // macOS reports no hard limit, but refuses a soft limit above this.
    const WHEN_UNLIMITED: u64 = 10_240;
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|soft| soft.max(limit.maximum.unwrap_or(WHEN_UNLIMITED)));
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Tells systemd that the controller is ready, if systemd started it.
pub fn notify_ready() {
    let Some(path) = env::var_os("NOTIFY_SOCKET") else { return };
    if let Err(error) = UnixDatagram::unbound().and_then(|socket| socket.send_to(b"READY=1", path))
    {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}

pub struct StopRequests {
    terminate: Signal,
    interrupt: Signal,
    stdin_closed: CancellationToken,
}

impl StopRequests {
    pub fn listen(exit_with_stdin: bool) -> io::Result<Self> {
        let stdin_closed = CancellationToken::new();
        if exit_with_stdin {
            let closed = stdin_closed.clone().drop_guard();
            // This needs its own thread, because a read of stdin cannot be cancelled.
            thread::Builder::new().name("stdin".to_owned()).spawn(move || {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                drop(closed);
            })?;
        }
        let (terminate, interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self { terminate, interrupt, stdin_closed })
    }

    /// Waits for a signal or for the end of stdin, and returns which it was.
    pub async fn any(&mut self) -> &'static str {
        let stdin_closed = self.stdin_closed.clone();
        stdin_closed.run_until_cancelled(self.signal()).await.unwrap_or("stdin closed")
    }

    pub async fn signal(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}
