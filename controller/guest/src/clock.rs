//! The sandbox's lifetime. It is kept on a thread of its own, so that it holds even while a
//! workload has the event loop stuck, as by stopping a child before its exec.

use std::{
    io, process,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use sandgate_proto::guest::exit_code;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Clock {
    lifetime: Option<Duration>,
    armed_at: watch::Sender<Option<Instant>>,
    arm_thread: mpsc::Sender<()>,
}

impl Clock {
    /// Zero means no lifetime, and no standby.
    pub fn start(lifetime_seconds: u32, standby_seconds: u32) -> io::Result<Self> {
        let duration = |seconds: u32| (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        let (lifetime, standby) = (duration(lifetime_seconds), duration(standby_seconds));
        let (arm_thread, armed) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            if standby.is_some_and(|standby| armed.recv_timeout(standby).is_err()) {
                process::exit(exit_code::EXPIRED);
            }
            if let Some(lifetime) = lifetime {
                thread::sleep(lifetime);
                process::exit(exit_code::EXPIRED);
            }
        })?;
        let armed_at = watch::Sender::new(standby.is_none().then(Instant::now));
        Ok(Self { lifetime, armed_at, arm_thread })
    }

    /// Starts the lifetime. Only the first call counts.
    pub fn start_lifetime(&self) {
        if self.armed_at.borrow().is_none() {
            self.armed_at.send_replace(Some(Instant::now()));
            let _ = self.arm_thread.send(());
        }
    }

    pub async fn lifetime_started(&self) {
        let _ = self.armed_at.subscribe().wait_for(Option::is_some).await;
    }

    pub fn lifetime_left(&self) -> Option<Duration> {
        let armed_at = (*self.armed_at.borrow())?;
        Some(self.lifetime?.saturating_sub(armed_at.elapsed()))
    }
}
