//! The tools that run commands.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    limits::{DEFAULT_TIMEOUT, DEFAULT_WAIT, MAX_OUTPUT_BYTES},
    reply::{CappedText, Reply, ToolError, push_line},
    tool::{Outcome, Seconds, Target, Tool},
};
use crate::{Command, ErrorReason, Event, transport::unique_id, v1};

/// Long enough to see a background command fail at its start.
const FIRST_WAIT: Duration = Duration::from_millis(500);

/// Long enough for TERM, and KILL 2 s later.
const STOP_WAIT: Duration = Duration::from_secs(10);

/// A short `wait` must not cut off the input or the stop.
const MIN_INPUT_WAIT: Duration = Duration::from_secs(5);

/// How much of each background command's output the model has been given.
pub type OutputOffsets = Arc<Mutex<HashMap<String, u64>>>;

pub fn tools() -> [Tool; 2] {
    let (kib, seconds, wait) =
        (MAX_OUTPUT_BYTES >> 10, DEFAULT_TIMEOUT.as_secs(), DEFAULT_WAIT.as_secs());
    let run = format!(
        "Runs a shell command in the sandbox, under bash if the image has it, and returns stdout \
         and stderr together, with the exit code if that is not 0. Each call is a new shell in the \
         working directory, so `cd` and variables do not carry over; files do. The command is \
         ended after {seconds} s unless you give a `timeout`. Output over {kib} KiB loses its \
         middle, so send long output to a file. For a server, a long job or a program that reads \
         input, set `background`, and then use follow_command."
    );
    let follow = format!(
        "Follows, feeds or stops a command that run_command started in the background. Waits until \
         the command ends or `wait` has passed (default: {wait} s). Returns the output since the \
         last call, up to {kib} KiB, and then its exit code or that it still runs."
    );
    [
        Tool::new("run_command", run, run_command),
        Tool::new("follow_command", follow, follow_command),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunArguments {
    /// The command line, which may have several lines.
    command: String,
    /// Seconds after which the command is ended, with all that it started. A background command
    /// has no timeout by default.
    timeout: Option<Seconds>,
    /// Leave the command running, and return its id with its first output. Do not add `&`.
    #[serde(default)]
    background: bool,
}

async fn run_command(target: Target, arguments: RunArguments) -> Outcome {
    let limit = arguments.timeout.map(|Seconds(limit)| limit);
    if !arguments.background {
        let done = target.backend.execute(&arguments.command, limit).await;
        let mut text = done.output;
        if done.exit_code != 0 || text.is_empty() {
            push_line(&mut text, &format!("[Exit code {}]", done.exit_code));
        }
        return Ok(Reply::text(&text).failed_if(done.exit_code != 0));
    }
    let command = Command::shell(arguments.command).prefer_bash(true).merge_output();
    let command = limit.into_iter().fold(command.keep_stdin_open().detach(), Command::timeout);
    let (sandbox, id) = (target.backend.sandbox(), unique_id());
    // If this call is cancelled, the model never learns the id by which to stop the command.
    let mut guard = sandbox.process(&id).cancel_on_drop();
    drop(sandbox.spawn(command.process_id(&id)).await?);
    let reply = follow(&target, &id, FIRST_WAIT, async { Ok(()) }).await?;
    guard.disarm();
    Ok(reply)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FollowArguments {
    /// The id that run_command returned.
    id: String,
    /// The most seconds to wait for the command to end.
    wait: Option<Seconds>,
    /// Text to write to the command's stdin, exactly as given. End a line with a newline.
    #[serde(default)]
    input: String,
    /// Close the command's stdin after `input`.
    #[serde(default)]
    close_input: bool,
    /// End the command, with all that it started.
    #[serde(default)]
    stop: bool,
}

async fn follow_command(target: Target, arguments: FollowArguments) -> Outcome {
    let FollowArguments { id, wait, input, close_input, stop } = arguments;
    let control = target.backend.sandbox().process(&id);
    let act = async {
        if stop {
            return control.cancel().await;
        }
        if !input.is_empty() {
            control.write(input).await?;
        }
        if close_input { control.close_stdin().await } else { Ok(()) }
    };
    let wait = wait.map_or(if stop { STOP_WAIT } else { DEFAULT_WAIT }, |Seconds(wait)| wait);
    follow(&target, &id, wait, act).await
}

/// Reads new output while `act` runs, since a command may take input only as its output is read.
async fn follow(
    target: &Target,
    id: &str,
    wait: Duration,
    act: impl Future<Output = crate::Result<()>>,
) -> Outcome {
    let mut offset = target.offsets.lock().unwrap().get(id).copied().unwrap_or(0);
    let attached = target.backend.sandbox().attach(id, offset).await;
    let mut process = attached.map_err(|error| match error.reason() {
        Some(ErrorReason::ProcessNotFound) => ToolError(format!(
            "{error}\nGive an id that run_command returned. A command is forgotten 10 minutes after \
             it ends, so check its effects before you run it again."
        )),
        _ => error.into(),
    })?;
    let mut output = CappedText::new(MAX_OUTPUT_BYTES);
    let mut exit = None;
    let read = async {
        while let Some(event) = process.next().await {
            match event? {
                Event::Stdout(part) | Event::Stderr(part) => {
                    output.push(&part.data);
                    offset = part.offset + part.data.len() as u64;
                }
                Event::Gap(gap) => {
                    output.push(process.note().as_bytes());
                    offset = gap.offset + gap.length;
                }
                Event::Result(v1::CellResult { offset: at, .. })
                | Event::CellError(v1::CellError { offset: at, .. }) => {
                    output.push(process.note().as_bytes());
                    offset = at + 1;
                }
                Event::Exit(ended) => exit = Some(ended),
            }
        }
        Ok::<_, crate::Error>(())
    };
    let has_acted = CancellationToken::new();
    let act = async {
        let _on_return = has_acted.clone().drop_guard();
        timeout(wait.max(MIN_INPUT_WAIT), act).await
    };
    let read = async {
        tokio::select! {
            read = read => read.err(),
            _ = async { tokio::join!(sleep(wait), has_acted.cancelled()) } => None,
        }
    };
    let (read_error, acted) = tokio::join!(read, act);

    let mut text = output.finish();
    let mut failed = read_error.is_some() || !matches!(acted, Ok(Ok(())));
    match acted {
        Ok(Ok(())) => {}
        Ok(Err(error)) => push_line(&mut text, &format!("[{error}]")),
        Err(_) => {
            push_line(&mut text, "[The command has not taken all the input. It may have part.]")
        }
    }
    target.offsets.lock().unwrap().insert(id.to_owned(), offset);
    if let Some(exit) = exit {
        push_line(&mut text, process.note());
        push_line(&mut text, &format!("[Exit code {}]", exit.code));
        failed |= exit.code != 0 && !exit.cancelled;
    } else {
        let status = match read_error {
            Some(error) => format!("[{error}]"),
            None => format!("[Still running. Its id for follow_command is {id}]"),
        };
        push_line(&mut text, &status);
    }
    Ok(Reply::text(&text).failed_if(failed))
}
