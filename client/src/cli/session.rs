//! Joins a command to this process's standard streams, until it ends.

use std::{convert::Infallible, future::pending, io::IsTerminal};

use bytes::Bytes;
use futures_util::StreamExt;
use rustix::stdio;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    fault::{Fault, Outcome},
    json, output,
    terminal::{self, RawMode},
};
use crate::{
    ErrorReason, Event, Process, ProcessControl, Sandbox,
    backend::{TIMED_OUT, notes::exit_notes},
    v1,
};

/// Ctrl-P, Ctrl-Q, as in docker.
const LEAVE_KEYS: [u8; 2] = [0x10, 0x11];

#[derive(Clone, Copy)]
pub struct Session {
    pub interactive: bool,
    pub tty: bool,
    pub json: bool,
    /// The command runs on without us, so the keys for leaving work.
    pub can_leave: bool,
}

impl Session {
    /// To be called before anything is started.
    pub fn check(&self) -> Outcome {
        if self.is_raw() && !std::io::stdin().is_terminal() {
            return Err(Fault::Message("stdin is not a terminal; use -i without -t".to_owned()));
        }
        Ok(())
    }

    fn is_raw(&self) -> bool {
        self.interactive && self.tty
    }

    /// Ends with the command's exit code.
    pub async fn follow(&self, sandbox: &Sandbox, process: &mut Process) -> Outcome {
        let control = process.control();
        let exit = {
            let _raw_mode = self.is_raw().then(RawMode::enter).transpose()?;
            tokio::select! {
                exit = self.show_output(sandbox, process) => exit?,
                left = self.send_input(&control) => return left,
                Err(fault) = self.follow_size(&control) => return Err(fault),
            }
        };
        if !self.json {
            exit_notes(&exit, sandbox.state().limits.as_ref())
                .iter()
                .for_each(|note| output::remark(note));
            if exit.timed_out {
                output::remark("the command timed out");
            }
        }
        match if exit.timed_out { TIMED_OUT } else { exit.code } {
            0 => Ok(()),
            code => Err(Fault::Exit(code.try_into().unwrap_or(u8::MAX))),
        }
    }

    async fn show_output(&self, sandbox: &Sandbox, process: &mut Process) -> Outcome<v1::Exit> {
        if self.json {
            let all = process.output().await?;
            output::json(&json!({
                "sandbox_id": sandbox.id(),
                "process_id": process.id(),
                "stdout": all.text(),
                "stderr": String::from_utf8_lossy(&all.stderr),
                "omitted_bytes": all.gaps.iter().fold(0u64, |sum, gap| sum.saturating_add(gap.length)),
                "exit": json::exit(&all.exit),
            }))?;
            return Ok(all.exit);
        }
        while let Some(event) = process.next().await {
            match event? {
                Event::Stdout(out) => terminal::write(stdio::stdout(), out.data).await?,
                Event::Stderr(out) => terminal::write(stdio::stderr(), out.data).await?,
                Event::Gap(gap) => {
                    output::remark(&format!("{} bytes of output are left out", gap.length))
                }
                Event::Exit(_) => {}
            }
        }
        Ok(process.wait().await?)
    }

    /// Returns only if the user leaves, or the input cannot be delivered.
    async fn send_input(&self, control: &ProcessControl) -> Outcome {
        if !self.interactive {
            return pending().await;
        }
        let mut chunks = terminal::read_stdin();
        let mut keys = (self.can_leave && self.is_raw()).then(LeaveKeys::default);
        // A pipe into `exec` or `run` is the command's own input, which a repeated `--process-id`
        // must not double. What other sessions send is added to it.
        let adds = self.can_leave || std::io::stdin().is_terminal();
        let sent = loop {
            let data = match chunks.recv().await {
                Some(Ok(data)) => data,
                Some(Err(error)) => {
                    return Err(Fault::Message(format!("cannot read stdin: {error}")));
                }
                None => break control.close_stdin().await,
            };
            let (data, leaves) =
                keys.as_mut().map_or((data.clone(), false), |keys| keys.filter(&data));
            let written =
                if adds { control.write(data).await } else { control.write_on(data).await };
            match written {
                Ok(()) if leaves => return Ok(()),
                Ok(()) => {}
                failed => break failed,
            }
        };
        match sent {
            Err(error) if error.reason() != Some(ErrorReason::StdinClosed) => Err(error.into()),
            _ => pending().await,
        }
    }

    async fn follow_size(&self, control: &ProcessControl) -> Outcome<Infallible> {
        if !self.tty {
            return pending().await;
        }
        let mut changes = signal(SignalKind::window_change())?;
        loop {
            if let Some((rows, columns)) = terminal::size() {
                // A wrong size is no reason to end a session.
                let _ = control.resize(rows, columns).await;
            }
            changes.recv().await;
        }
    }
}

#[derive(Default)]
struct LeaveKeys {
    holds_first: bool,
}

impl LeaveKeys {
    /// Gives what to send on, and whether the keys were typed.
    fn filter(&mut self, typed: &[u8]) -> (Bytes, bool) {
        let mut passed = Vec::with_capacity(typed.len() + 1);
        for &key in typed {
            if std::mem::replace(&mut self.holds_first, key == LEAVE_KEYS[0]) {
                if key == LEAVE_KEYS[1] {
                    return (passed.into(), true);
                }
                passed.push(LEAVE_KEYS[0]);
            }
            if !self.holds_first {
                passed.push(key);
            }
        }
        (passed.into(), false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_both_keys_in_a_row_leave() {
        let mut keys = LeaveKeys::default();
        assert_eq!(keys.filter(b"a\x10"), (Bytes::from("a"), false));
        assert_eq!(keys.filter(b"b\x11\x10\x10"), (Bytes::from("\x10b\x11\x10"), false));
        assert_eq!(keys.filter(b"\x11c"), (Bytes::new(), true));
    }
}
