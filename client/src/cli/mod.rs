//! The `sandgate` program. It is public only for the package that owns its `main`.

mod access;
mod args;
mod build;
mod copy;
mod doctor;
mod error;
mod exec;
mod files;
mod fleet;
mod history;
mod json;
mod lifecycle;
mod mcp;
mod output;
mod overview;
mod port_forward;
mod processes;
mod progress;
mod python;
mod resolve;
mod revoke;
mod secrets;
mod selection;
mod services;
mod session;
mod signals;
mod snapshot;
mod spec_flags;
mod terminal;
mod top;
mod ui;
mod values;

use std::{env, io::IsTerminal, path::Path, process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser};

use self::{
    args::{Cli, Verb},
    error::{CliError, CliResult, code},
    signals::Signals,
};
use crate::{Client, Config};

/// How long the program waits, as it exits, for a command to end or a create to be undone.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);

/// Long enough for an interrupted download to remove its partial file.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

/// Runs the command line.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { code::SANDGATE_FAILED } else { 0 });
        }
    };
    // A verb that passes on a command's exit code needs a distinct code for its own failure.
    let on_failure = if cli.verb.runs_a_command() { code::SANDGATE_FAILED } else { code::FAILED };
    let json = cli.json;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(CliError::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        outcome
    });
    ExitCode::from(outcome.map_or_else(|error| error.report(json, on_failure), |()| 0))
}

/// What every verb works with.
struct Context {
    client: Client,
    json: bool,
}

impl Context {
    fn shows_progress(&self) -> bool {
        !self.json && std::io::stderr().is_terminal()
    }
}

async fn run(cli: Cli) -> CliResult {
    let config = cli.config.clone().unwrap_or_else(Config::default_path);
    let connect = || Ok::<_, CliError>(Context { client: client(&config)?, json: cli.json });
    match cli.verb {
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sandgate", &mut script);
            output::line(String::from_utf8_lossy(&script).trim_end())
        }
        Verb::Doctor => doctor::run(&config, cli.json).await,
        // These handle signals themselves, since they must clean up before they exit.
        Verb::Create(args) => lifecycle::create(&connect()?, *args, &mut Signals::listen()?).await,
        Verb::Run(args) => exec::run(&connect()?, *args, &mut Signals::listen()?).await,
        Verb::Exec(args) => exec::exec(&connect()?, args, &mut Signals::listen()?).await,
        Verb::Python(args) => python::run(&connect()?, args, &mut Signals::listen()?).await,
        Verb::Attach(args) => exec::attach(&connect()?, args, &mut Signals::listen()?).await,
        Verb::Mcp(args) => mcp::serve(*args, cli.config, &mut Signals::listen()?).await,
        Verb::Simple(verb) => {
            Signals::listen()?.or_interrupted(run_simple(&connect()?, verb)).await
        }
    }
}

async fn run_simple(context: &Context, verb: args::SimpleVerb) -> CliResult {
    use args::SimpleVerb::*;
    match verb {
        Ls(args) => overview::ls(context, args).await,
        Inspect(targets) => overview::inspect(context, targets).await,
        Ps(args) => processes::ps(context, args).await,
        Logs { sandbox } => services::logs(context, &sandbox).await,
        Kill(args) => processes::kill(context, args).await,
        Contexts(args) => python::contexts(context, args).await,
        Cp(args) => copy::cp(context, args).await,
        Cat(args) => files::cat(context, args).await,
        Mkdir(args) => files::mkdir(context, args).await,
        Mv(args) => files::mv(context, args).await,
        Stop { selection, processes } => lifecycle::stop(context, selection, processes).await,
        Start(targets) => lifecycle::start(context, targets).await,
        Extend { sandbox, duration } => lifecycle::extend(context, &sandbox, duration).await,
        Update(args) => secrets::update(context, args).await,
        Rm(args) => lifecycle::rm(context, args).await,
        Stats { sandboxes } => overview::stats(context, &sandboxes).await,
        Top(args) => top::run(context, args).await,
        Ui(args) => ui::run(context, args).await,
        Watch(filter) => overview::watch(context, filter).await,
        Pull { image, platform } => lifecycle::pull(context, &image, platform).await,
        Build(args) => build::run(context, args).await,
        Adopt { container } => lifecycle::adopt(context, &container).await,
        Snapshot(verb) => snapshot::run(context, verb).await,
        Fork { sandbox, count } => snapshot::fork(context, &sandbox, count).await,
        Delegate(args) => access::delegate(context, args).await,
        Revoke(args) => revoke::run(context, args).await,
        History(args) => history::run(context, args).await,
        Whoami => access::whoami(context).await,
        PortForward(args) => port_forward::run(context, args).await,
    }
}

/// The token comes from a variable, since other users could read a flag.
fn client(config: &Path) -> crate::Result<Client> {
    let client = Client::new(Config::load(config)?)?;
    match env::var_os("SANDGATE_TOKEN") {
        // An empty token is refused, so that a failed `delegate` does not lead to full rights.
        Some(token) => client.with_token(&token.to_string_lossy()),
        None => Ok(client),
    }
}
