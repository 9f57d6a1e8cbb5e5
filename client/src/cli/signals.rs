use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::error::{CliError, CliResult};

/// The signals that ask this program to end. They are caught, so that it can clean up first.
pub struct Signals(Vec<(Signal, u8)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()];
        // SIGHUP is caught only on a terminal, since catching it would undo `nohup`.
        if super::terminal::size().is_some() {
            kinds.push(SignalKind::hangup());
        }
        let listen = |kind: SignalKind| Ok((signal(kind)?, 128 + kind.as_raw_value() as u8));
        kinds.into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// Runs the work, unless a signal comes first. The exit code is then 128 plus its number.
    pub async fn or_interrupted<T>(
        &mut self,
        work: impl Future<Output = CliResult<T>>,
    ) -> CliResult<T> {
        let interruption = std::future::poll_fn(|context| {
            let mut signals = self.0.iter_mut();
            let code = signals
                .find_map(|(signal, code)| signal.poll_recv(context).is_ready().then_some(*code));
            code.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        });
        tokio::select! {
            biased;
            code = interruption => Err(CliError::Exit(code)),
            outcome = work => outcome,
        }
    }
}
