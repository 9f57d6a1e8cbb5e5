//! Connects a command to this process's standard streams, until the command ends.

use std::{convert::Infallible, future::pending, io::IsTerminal};

use bytes::Bytes;
use futures_util::StreamExt;
use rustix::stdio;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    error::{CliError, CliResult},
    json, output,
    terminal::{self, RawMode},
};
use crate::{
    ErrorReason, Event, Process, ProcessControl, Sandbox, backend::exit_code, process::StdinWriter,
    v1,
};

/// Ctrl-P, Ctrl-Q, as in docker.
const DETACH_KEYS: [u8; 2] = [0x10, 0x11];

#[derive(Clone, Copy)]
pub struct Session {
    pub interactive: bool,
    pub tty: bool,
    pub json: bool,
    /// The command keeps running without this session, so the detach keys work.
    pub can_detach: bool,
}

impl Session {
    /// Call this before anything is started.
    pub fn check(&self) -> CliResult {
        if self.is_raw() && !std::io::stdin().is_terminal() {
            return Err(CliError::Message("stdin is not a terminal; use -i without -t".to_owned()));
        }
        Ok(())
    }

    fn is_raw(&self) -> bool {
        self.interactive && self.tty
    }

    /// Ends with the command's exit code.
    pub async fn follow(&self, sandbox: &Sandbox, process: &mut Process) -> CliResult {
        let control = process.control();
        let exit = {
            let _raw_mode = self.is_raw().then(RawMode::enter).transpose()?;
            tokio::select! {
                exit = self.show_output(sandbox, process) => exit?,
                outcome = self.send_input(&control) => return outcome,
                Err(error) = self.follow_size(&control) => return Err(error),
            }
        };
        if !self.json {
            show_note(process.note());
        }
        match exit_code(&exit) {
            0 => Ok(()),
            code => Err(CliError::Exit(code.try_into().unwrap_or(u8::MAX))),
        }
    }

    async fn show_output(&self, sandbox: &Sandbox, process: &mut Process) -> CliResult<v1::Exit> {
        if self.json {
            let all = process.output().await?;
            let mut answer = json!({
                "sandbox_id": sandbox.id(),
                "process_id": process.id(),
                "stdout": all.text(),
                "stderr": String::from_utf8_lossy(&all.stderr),
                "omitted_bytes": all.gaps.iter().fold(0u64, |sum, gap| sum.saturating_add(gap.length)),
                "exit": json::exit(&all.exit),
                "note": json::text(process.note().trim_end()),
            });
            if all.exit.cell.is_some() {
                answer["cell"] = json::cell(&all);
            }
            output::json(&answer)?;
            return Ok(all.exit);
        }
        while let Some(event) = process.next().await {
            match event? {
                Event::Stdout(out) => terminal::write(stdio::stdout(), out.data).await?,
                Event::Stderr(out) => terminal::write(stdio::stderr(), out.data).await?,
                Event::Gap(_) => show_note(process.note()),
                Event::CellError(_) => {
                    terminal::write(stdio::stderr(), process.note().to_owned().into()).await?;
                }
                Event::Result(mut result) => {
                    let text = result.text.remove("text/plain").unwrap_or_default() + "\n";
                    terminal::write(stdio::stdout(), text.into()).await?;
                }
                Event::Exit(_) => {}
            }
        }
        Ok(process.wait().await?)
    }

    /// Returns only if the user detaches, or the input cannot be delivered.
    async fn send_input(&self, control: &ProcessControl) -> CliResult {
        if !self.interactive {
            return pending().await;
        }
        let mut chunks = terminal::read_stdin();
        let mut keys = (self.can_detach && self.is_raw()).then(DetachKeys::default);
        // A pipe into `exec` or `run` is the command's own input, which a second run with the same
        // `--process-id` must not repeat. Any other input is appended.
        let is_own_input = !self.can_detach && !std::io::stdin().is_terminal();
        let mut own_writer = is_own_input.then(|| StdinWriter::of_exec_request(0));
        let sent = loop {
            let data = match chunks.recv().await {
                Some(Ok(data)) => data,
                Some(Err(error)) => {
                    return Err(CliError::Message(format!("cannot read stdin: {error}")));
                }
                None => break control.close_stdin().await,
            };
            let (data, detaches) =
                keys.as_mut().map_or((data.clone(), false), |keys| keys.filter(&data));
            let written = match &mut own_writer {
                Some(writer) => control.write_as(writer, data, false).await,
                None => control.write(data).await,
            };
            match written {
                Ok(()) if detaches => return Ok(()),
                Ok(()) => {}
                failed => break failed,
            }
        };
        match sent {
            Err(error) if error.reason() != Some(ErrorReason::StdinClosed) => Err(error.into()),
            _ => pending().await,
        }
    }

    async fn follow_size(&self, control: &ProcessControl) -> CliResult<Infallible> {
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

/// Prints the controller's note, without the marks that set it off within a command's output.
fn show_note(note: &str) {
    for line in note.lines() {
        output::message(line.trim_matches(['.', ' ']).trim_matches(['[', ']']));
    }
}

#[derive(Default)]
struct DetachKeys {
    saw_first_key: bool,
}

impl DetachKeys {
    /// Returns the input to send to the command, and whether the detach keys were typed.
    fn filter(&mut self, typed: &[u8]) -> (Bytes, bool) {
        let mut passed = Vec::with_capacity(typed.len() + 1);
        for &key in typed {
            if std::mem::replace(&mut self.saw_first_key, key == DETACH_KEYS[0]) {
                if key == DETACH_KEYS[1] {
                    return (passed.into(), true);
                }
                passed.push(DETACH_KEYS[0]);
            }
            if !self.saw_first_key {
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
    fn only_both_keys_in_a_row_detach() {
        let mut keys = DetachKeys::default();
        assert_eq!(keys.filter(b"a\x10"), (Bytes::from("a"), false));
        assert_eq!(keys.filter(b"b\x11\x10\x10"), (Bytes::from("\x10b\x11\x10"), false));
        assert_eq!(keys.filter(b"\x11c"), (Bytes::new(), true));
    }
}
