//! `run`, `exec` and `attach`.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use serde_json::json;
use tokio::time::timeout;

use super::{
    CLEANUP_TIMEOUT, Context,
    args::UserFlag,
    error::{CliError, CliResult, code},
    lifecycle, output, resolve,
    session::Session,
    signals::Signals,
    spec_flags::SpecFlags,
    terminal, values,
};
use crate::{Command, Process, ProcessControl, Sandbox, transport::unique_id};

#[derive(Args)]
struct StreamFlags {
    /// Send this program's stdin to the command
    #[arg(short, long)]
    interactive: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Leave the command running, and print an id
    #[arg(short, long)]
    detach: bool,
    /// End the command after this long, with exit code 124
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Keep only the head and the tail of longer output
    #[arg(long, value_name = "BYTES")]
    max_output: Option<u64>,
    /// Send stderr to stdout, in the order written
    #[arg(long)]
    merge_output: bool,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    streams: StreamFlags,
    /// Remove the sandbox when the command ends; otherwise it is stopped
    #[arg(long, conflicts_with = "detach")]
    rm: bool,
    /// The image, then the command and its arguments [default with -i: sh]
    #[arg(required = true, trailing_var_arg = true, value_names = ["IMAGE", "COMMAND"], num_args = 1..)]
    words: Vec<String>,
    #[command(flatten)]
    spec: SpecFlags,
}

#[derive(Args)]
pub struct ExecArgs {
    #[command(flatten)]
    streams: StreamFlags,
    /// Set a variable; NAME alone passes yours on
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Read variables from a file, one a line
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Where to run it [default: the sandbox's working directory]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    #[command(flatten)]
    user: UserFlag,
    /// The command's id; if the sandbox has this command already, it is followed and not run again
    #[arg(long, value_name = "ID")]
    process_id: Option<String>,
    /// The sandbox, then the command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["SANDBOX", "COMMAND"], num_args = 1..)]
    words: Vec<String>,
}

#[derive(Args)]
pub struct AttachArgs {
    /// Send this program's stdin to the command
    #[arg(short, long)]
    interactive: bool,
    /// The command has a terminal; with -i, leave by Ctrl-P Ctrl-Q
    #[arg(short, long)]
    tty: bool,
    /// Skip this much of its output
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    offset: u64,
    sandbox: String,
    /// As `exec -d` and `ps` print it
    process: String,
}

impl StreamFlags {
    fn session(&self, context: &Context) -> CliResult<Session> {
        let Self { interactive, tty, .. } = *self;
        let session = Session { interactive, tty, json: context.json, can_detach: false };
        if !self.detach {
            session.check()?;
        }
        Ok(session)
    }

    fn command(&self, argv: Vec<String>) -> Command {
        let mut command = Command::argv(argv).annotate();
        if self.interactive {
            command = command.keep_stdin_open();
        }
        if self.tty {
            let (rows, columns) = terminal::size().unwrap_or(terminal::DEFAULT_SIZE);
            // As in docker: every image knows this terminal type, and few know the user's.
            command = command.terminal(rows, columns).env("TERM", "xterm");
        }
        if self.detach {
            command = command.detach();
        }
        if self.merge_output {
            command = command.merge_output();
        }
        command = self.timeout.into_iter().fold(command, Command::timeout);
        self.max_output.into_iter().fold(command, Command::max_output_bytes)
    }
}

/// Splits the sandbox or image from the command, and allows a `--` between them.
fn split(mut words: Vec<String>) -> (String, Vec<String>) {
    let first = words.remove(0);
    if words.first().is_some_and(|word| word == "--") {
        words.remove(0);
    }
    (first, words)
}

pub async fn exec(context: &Context, args: ExecArgs, signals: &mut Signals) -> CliResult {
    let session = args.streams.session(context)?;
    let (target, argv) = split(args.words);
    if argv.is_empty() {
        return Err(CliError::Message(format!(
            "give a command, as in `sandgate exec {target} ls`"
        )));
    }
    let variables = values::variables(&args.env_file, &args.env).map_err(CliError::Message)?;
    let command = args.streams.command(argv).cwd(args.workdir.unwrap_or_default());
    let command = variables.into_iter().fold(command, |all, (name, value)| all.env(name, value));
    let id = args.process_id.filter(|id| !id.is_empty()).unwrap_or_else(unique_id);

    let sandbox = signals.or_interrupted(args.user.sandbox(&context.client, &target)).await?;
    if args.streams.detach {
        signals.or_interrupted(start_detached(&sandbox, command, &id)).await?;
        return print_ids(context, &sandbox, Some(&id), &id);
    }
    follow_or_cancel(&sandbox, command, &id, session, signals).await
}

/// Runs a command to its end, and cancels it if this program is interrupted.
pub async fn follow_or_cancel(
    sandbox: &Sandbox,
    command: Command,
    id: &str,
    session: Session,
    signals: &mut Signals,
) -> CliResult {
    let mut process = None;
    let work = async {
        let process = process.insert(sandbox.spawn(command.process_id(id)).await?);
        session.follow(sandbox, process).await
    };
    let outcome = signals.or_interrupted(work).await;
    // An exit code with no process means that a signal came while the command was being started.
    let may_run = match &process {
        Some(process) => !process.has_exited(),
        None => matches!(outcome, Err(CliError::Exit(_))),
    };
    if may_run {
        let _ = signals.or_interrupted(cancel_and_wait(sandbox.process(id), process)).await;
    }
    outcome
}

async fn start_detached(sandbox: &Sandbox, command: Command, id: &str) -> CliResult {
    let mut process = sandbox.spawn(command.process_id(id)).await?;
    if process.pid() != 0 {
        return Ok(());
    }
    // The program could not be run. Show why, since nobody follows a detached command.
    let all = process.output().await?;
    output::message(String::from_utf8_lossy(&[all.stdout, all.stderr].concat()).trim_end());
    Err(CliError::Exit(all.exit.code.try_into().unwrap_or(code::CANNOT_RUN)))
}

/// Waits for the exit, so that the user's next step finds the command gone. If that takes too
/// long, the command still ends after its disconnect grace.
async fn cancel_and_wait(control: ProcessControl, process: Option<Process>) -> CliResult {
    let exit = async {
        if let Some(mut process) = process {
            let _ = process.wait().await;
        }
    };
    let _ = timeout(CLEANUP_TIMEOUT, async { tokio::join!(control.cancel(), exit) }).await;
    Ok(())
}

fn print_ids(
    context: &Context,
    sandbox: &Sandbox,
    process: Option<&str>,
    plain: &str,
) -> CliResult {
    if context.json {
        return output::json(&json!({ "sandbox_id": sandbox.id(), "process_id": process }));
    }
    output::line(plain)
}

pub async fn run(context: &Context, args: RunArgs, signals: &mut Signals) -> CliResult {
    let RunArgs { streams, rm, words, spec } = args;
    let session = streams.session(context)?;
    let (image, mut argv) = split(words);
    if argv.is_empty() && streams.interactive {
        argv.push("sh".to_owned());
    }
    if argv.is_empty() && !streams.detach {
        let message = "give a command after the image; the image's own is never run";
        return Err(CliError::Message(message.to_owned()));
    }
    let spec = spec.into_spec(image)?;
    let mut sandbox = lifecycle::create_or_undo(context, spec, false, signals).await?;

    let id = (!argv.is_empty()).then(unique_id);
    let mut process = None;
    let work = async {
        match (&id, streams.detach) {
            (Some(id), true) => start_detached(&sandbox, streams.command(argv), id).await,
            (None, _) => Ok(()),
            (Some(_), false) => {
                let process = process.insert(sandbox.spawn(streams.command(argv)).await?);
                session.follow(&sandbox, process).await
            }
        }
    };
    let outcome = signals.or_interrupted(work).await;
    if streams.detach && outcome.is_ok() {
        return print_ids(context, &sandbox, id.as_deref(), sandbox.id());
    }

    let clean_up = async {
        if let Some(process) = process.filter(|process| !process.has_exited()) {
            cancel_and_wait(process.control(), Some(process)).await?;
        }
        // After a failed `run -d` no id was printed, so the sandbox must not remain.
        Ok(if rm || streams.detach { sandbox.destroy().await } else { sandbox.stop().await }?)
    };
    if let Err(error) = signals.or_interrupted(clean_up).await {
        error.report(context.json, code::SANDGATE_FAILED);
        output::message(&format!(
            "the sandbox may still run; `sandgate rm {}` removes it",
            sandbox.id()
        ));
    }
    outcome
}

pub async fn attach(context: &Context, args: AttachArgs, signals: &mut Signals) -> CliResult {
    let AttachArgs { interactive, tty, .. } = args;
    let session = Session { interactive, tty, json: context.json, can_detach: true };
    session.check()?;
    let work = async {
        let sandbox = resolve::sandbox(&context.client, &args.sandbox).await?;
        session.follow(&sandbox, &mut sandbox.attach(&args.process, args.offset).await?).await
    };
    signals.or_interrupted(work).await
}
