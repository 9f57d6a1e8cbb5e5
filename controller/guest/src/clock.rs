//! The sandbox's lifetime. It is kept on a thread of its own, so that it holds even while a
//! workload has the event loop stuck, as by stopping a child before its exec.

use std::{
    io, process,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use sandgate_proto::guest::exit_code;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Clock {
    lifetime: Option<Duration>,
    state: watch::Sender<State>,
    /// Tells the thread of each new deadline.
    deadlines: mpsc::Sender<Option<Instant>>,
}

#[derive(Clone, Copy)]
enum State {
    Standby,
    Started { deadline: Option<Instant> },
}

impl Clock {
    /// Zero means no lifetime, and no standby.
    pub fn start(lifetime_seconds: u32, standby_seconds: u32) -> io::Result<Self> {
        let duration = |seconds: u32| (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        let (lifetime, standby) = (duration(lifetime_seconds), duration(standby_seconds));
        let (deadlines, changes) = mpsc::channel();
        let mut deadline = standby.or(lifetime).map(|time| Instant::now() + time);
        let state = if standby.is_some() { State::Standby } else { State::Started { deadline } };
        thread::Builder::new().spawn(move || {
            loop {
                let left = deadline.map_or(Duration::MAX, |at| at.duration_since(Instant::now()));
                match changes.recv_timeout(left) {
                    Ok(changed) => deadline = changed,
                    Err(RecvTimeoutError::Timeout) => process::exit(exit_code::EXPIRED),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self { lifetime, state: watch::Sender::new(state), deadlines })
    }

    /// Ends the standby. Does nothing if the lifetime has started.
    pub fn start_lifetime(&self) {
        if matches!(*self.state.borrow(), State::Started { .. }) {
            return;
        }
        self.set_lifetime_left(self.lifetime);
    }

    pub fn set_lifetime_left(&self, left: Option<Duration>) {
        let deadline = left.and_then(|left| Instant::now().checked_add(left));
        self.state.send_replace(State::Started { deadline });
        let _ = self.deadlines.send(deadline);
    }

    pub async fn lifetime_started(&self) {
        let _ =
            self.state.subscribe().wait_for(|state| matches!(state, State::Started { .. })).await;
    }

    pub fn lifetime_left(&self) -> Option<Duration> {
        let State::Started { deadline } = *self.state.borrow() else { return None };
        Some(deadline?.duration_since(Instant::now()))
    }
}
