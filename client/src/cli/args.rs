//! The verbs and their help. Each verb's flags are declared beside its code.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};

use super::{
    access, build, copy, exec, files, history, lifecycle, mcp, overview, port_forward, processes,
    python, resolve, secrets, selection::Selection, snapshot, top, ui, values,
};
use crate::{Client, Sandbox};

/// Hardened containers for AI agents
#[derive(Parser)]
#[command(
    name = "sandgate",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  sandgate run --rm python:3.13-slim python -V
  sandgate create --name box python:3.13-slim
  sandgate exec -it box bash

A SANDBOX is a name, an id, or the start of an id. SANDBOX/NAME is one of its services.
With SANDGATE_TOKEN set, calls have that token's rights and no others."
)]
pub struct Cli {
    /// The client.toml to use [default: $SANDGATE_CONFIG, else the local controller's]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub config: Option<PathBuf>,
    /// Print JSON, for programs
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub verb: Verb,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Create a sandbox and run a command in it
    #[command(after_help = "\
Examples:
  sandgate run --rm python:3.13-slim python -c 'print(6 * 7)'
  sandgate run --rm -it -m 512m -v ./src:/src:ro debian bash
  sandgate run -d --name web python:3.13-slim python -m http.server")]
    Run(Box<exec::RunArgs>),
    /// Run a command in a sandbox
    #[command(after_help = "\
Examples:
  sandgate exec box ls -l
  sandgate exec -it box bash
  sandgate exec -u root box apt-get update
  sandgate exec -i --timeout 30s box python - <script.py")]
    Exec(exec::ExecArgs),
    /// Run Python in a sandbox, in a context that keeps its variables
    #[command(after_help = "\
Examples:
  sandgate python box 'rows = open(\"data.csv\").readlines()'
  sandgate python box 'len(rows)'
  sandgate python --json box <chart.py")]
    Python(python::PythonArgs),
    /// Follow a command's output; leaving does not end it
    #[command(after_help = "\
Examples:
  job=$(sandgate exec -d box make)
  sandgate attach box \"$job\"")]
    Attach(exec::AttachArgs),
    /// Create and start a sandbox, and print its id
    #[command(after_help = "\
Examples:
  sandgate create --name box python:3.13-slim
  sandgate create --profile dev --idle-timeout 10m --resume-on-use python:3.13-slim
  sandgate create --name box --reuse --allow-host example.org python:3.13-slim")]
    Create(Box<lifecycle::CreateArgs>),
    /// Give an agent a sandbox, as an MCP server on stdin and stdout
    #[command(after_help = "\
Examples:
  sandgate mcp --image python:3.13-slim
  sandgate mcp --image python:3.13-slim --name notes --profile dev --allow-host example.org

The sandbox is created at the first tool call. Unless it is named, it is removed at the end.
If no configuration is named and the default controller does not answer, a private one is started.")]
    Mcp(Box<mcp::McpArgs>),
    #[command(flatten)]
    Simple(SimpleVerb),
    /// Check the configuration, the certificates, the controller and its host
    #[command(after_help = "Example:\n  sandgate doctor --config laptop/client.toml")]
    Doctor,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(sandgate completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Verb {
    pub fn runs_a_command(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Exec(_) | Self::Python(_) | Self::Attach(_))
    }
}

// The verbs that a signal can end at once, with nothing to clean up.
#[derive(Subcommand)]
pub enum SimpleVerb {
    /// List sandboxes, stopped ones too
    #[command(visible_alias = "list", after_help = "Example:\n  sandgate ls -l run=nightly")]
    Ls(overview::LsArgs),
    /// Print all that is known of sandboxes, as JSON
    #[command(after_help = "Example:\n  sandgate inspect box | jq '.[0].limits'")]
    Inspect(Targets),
    /// List the commands and background processes of a sandbox, with their memory
    #[command(after_help = "Examples:\n  sandgate ps -a box\n  sandgate ps --os box")]
    Ps(processes::PsArgs),
    /// Print the last output of a sandbox's or a service's entrypoint
    #[command(after_help = "\
Examples:
  sandgate logs box/db
  sandgate attach box/db entrypoint")]
    Logs { sandbox: String },
    /// End or signal commands, with all that they started
    #[command(
        visible_alias = "signal",
        after_help = "\
Examples:
  sandgate kill box \"$job\"
  sandgate kill -s HUP box \"$job\""
    )]
    Kill(processes::KillArgs),
    /// List the Python contexts of a sandbox, or reset one
    #[command(
        after_help = "Examples:\n  sandgate contexts box\n  sandgate contexts box --reset default"
    )]
    Contexts(python::ContextsArgs),
    /// Copy files and trees to or from a sandbox
    #[command(after_help = "\
Examples:
  sandgate cp data.csv box:
  sandgate cp -r ./project/. box:/workspace
  sandgate cp -r box:dist ./out")]
    Cp(copy::CpArgs),
    /// Print a sandbox's file, or a range of its bytes
    #[command(after_help = "\
Examples:
  sandgate cat box report.txt
  sandgate cat --offset 4096 --length 512 box data.bin")]
    Cat(files::CatArgs),
    /// Make directories in a sandbox, with their parents
    #[command(after_help = "Example:\n  sandgate mkdir -m 700 box out/keys")]
    Mkdir(files::MkdirArgs),
    /// Rename a file or a directory in a sandbox, atomically
    #[command(after_help = "Example:\n  sandgate mv box draft.txt out/report.txt")]
    Mv(files::MvArgs),
    /// Stop sandboxes and keep their files
    #[command(after_help = "Examples:\n  sandgate stop box\n  sandgate stop --owner ci")]
    Stop {
        #[command(flatten)]
        selection: Selection,
        /// End only the processes, and keep the sandbox and its services running
        #[arg(long)]
        processes: bool,
    },
    /// Start stopped sandboxes, each with a new lifetime
    #[command(after_help = "Example:\n  sandgate start box")]
    Start(Targets),
    /// Move a running sandbox's deadline
    #[command(after_help = "Example:\n  sandgate extend box 2h")]
    Extend {
        sandbox: String,
        /// How long from now the sandbox stops, which may be sooner than before
        #[arg(value_parser = values::duration)]
        duration: Duration,
    },
    /// Change a running sandbox's secrets and allowed hosts
    #[command(after_help = "\
Examples:
  sandgate update box --secret TOKEN,file=new-token.txt
  sandgate update box --remove-secret TOKEN --no-hosts")]
    Update(secrets::UpdateArgs),
    /// Remove sandboxes with their files, running or not
    #[command(after_help = "\
Examples:
  sandgate rm box other
  sandgate rm --label run=nightly
  sandgate rm --owner ci")]
    Rm(lifecycle::RmArgs),
    /// Show what sandboxes use now
    #[command(after_help = "Example:\n  sandgate stats box")]
    Stats {
        /// [default: all that run]
        #[arg(value_name = "SANDBOX")]
        sandboxes: Vec<String>,
    },
    /// Show running sandboxes live, with owner, CPU, memory and time left
    #[command(after_help = "\
Examples:
  sandgate top
  sandgate top --once --sort memory --owner ci

CPU counts in percent of one core, so 200% is two.")]
    Top(top::TopArgs),
    /// Open a console in the browser, with your own rights
    #[command(after_help = "Examples:\n  sandgate ui\n  sandgate ui --no-open --port 7465")]
    Ui(ui::UiArgs),
    /// Print each sandbox, then each change
    #[command(
        visible_alias = "events",
        after_help = "Example:\n  sandgate watch --json -l run=nightly"
    )]
    Watch(LabelFilter),
    /// Pull an image if it is missing
    #[command(after_help = "Example:\n  sandgate pull python:3.13-slim")]
    Pull {
        image: String,
        /// Such as linux/arm64
        #[arg(long)]
        platform: Option<String>,
    },
    /// Build an image from a Dockerfile, and print its name
    #[command(after_help = "\
Examples:
  sandgate run --rm \"$(sandgate build task)\" pytest
  sandgate build -f docker/test.Dockerfile --target deps --build-arg VERSION=3 .

The image is one of your snapshots. Building the same content again gives it at once.")]
    Build(build::BuildArgs),
    /// Work in a running container that Sandgate did not create
    #[command(after_help = "Example:\n  sandgate exec \"$(sandgate adopt my-container)\" ls")]
    Adopt {
        /// The engine's id or name
        container: String,
    },
    /// Save a sandbox's files as an image, and manage such images
    #[command(
        subcommand,
        after_help = "\
Examples:
  sandgate snapshot create box ready
  sandgate run --rm snapshot://ready ls"
    )]
    Snapshot(snapshot::SnapshotVerb),
    /// Start copies of a sandbox, with its files and spec but not its processes, and print their ids
    #[command(after_help = "\
Example:
  sandgate fork box --count 10")]
    Fork {
        sandbox: String,
        /// How many copies to start
        #[arg(short = 'n', long, default_value_t = 1)]
        count: u32,
    },
    /// Show what happened in sandboxes, also in those that are gone
    #[command(after_help = "\
Examples:
  sandgate history box
  sandgate history --identity ci --since 2h
  sandgate history --json | jq 'select(.kind == \"host_refused\")'")]
    History(history::HistoryArgs),
    /// Print a token that allows some verbs in one sandbox
    #[command(after_help = "\
Example:
  token=$(sandgate delegate box --allow exec,files.read --ttl 10m)
  SANDGATE_TOKEN=$token sandgate exec box ls")]
    Delegate(access::DelegateArgs),
    /// End a token, a certificate or all of an identity's, within two seconds
    #[command(after_help = "\
Examples:
  sandgate revoke \"$token\"
  sandgate revoke --certificate laptop/cert.pem
  sandgate revoke --identity ci
  sandgate revoke --list")]
    Revoke(super::revoke::RevokeArgs),
    /// Show who you are to the controller, and what you may do
    #[command(after_help = "Example:\n  sandgate whoami --json")]
    Whoami,
    /// Reach a sandbox's ports from this machine
    #[command(after_help = "\
Examples:
  sandgate port-forward web 8000
  sandgate port-forward web 9000:8000 :5432")]
    PortForward(port_forward::PortForwardArgs),
}

#[derive(Args)]
pub struct Targets {
    #[arg(value_name = "SANDBOX", required = true)]
    pub sandboxes: Vec<String>,
}

#[derive(Args)]
pub struct UserFlag {
    /// Act as USER, UID, USER:GROUP or UID:GID; needs the profile dev [default: the sandbox's]
    #[arg(short, long)]
    user: Option<String>,
}

impl UserFlag {
    /// Finds the sandbox that `target` names, and returns a handle that acts as this user.
    pub async fn sandbox(&self, client: &Client, target: &str) -> super::CliResult<Sandbox> {
        Ok(resolve::sandbox(client, target).await?.as_user(self.user.clone().unwrap_or_default()))
    }
}

#[derive(Args, Default)]
pub struct LabelFilter {
    /// Only those with this label; KEY alone matches any value
    #[arg(short, long = "label", value_name = "KEY[=VALUE]", value_parser = values::label_filter)]
    labels: Vec<(String, String)>,
}

impl LabelFilter {
    /// One key with two values is refused, since the API could carry only one of them.
    pub fn pairs(&self) -> super::CliResult<Vec<(&str, &str)>> {
        let mut pairs: Vec<(&str, &str)> = Vec::new();
        for (key, value) in &self.labels {
            if pairs.iter().any(|pair| pair.0 == key && pair.1 != value) {
                return Err(super::CliError::Message(format!(
                    "--label {key} is given twice; keep one"
                )));
            }
            pairs.push((key, value));
        }
        Ok(pairs)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent_and_each_verb_has_an_example() {
        Cli::command().debug_assert();
        for verb in Cli::command().get_subcommands() {
            let help = verb.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("sandgate {}", verb.get_name())), "{}", verb.get_name());
        }
    }
}
