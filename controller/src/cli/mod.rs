//! The command line of `sandgate-controller`.

mod issue;
mod serve;

use std::{
    error::Error,
    io::{self, Write},
};

use clap::{CommandFactory, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  sandgate-controller serve
      Serve this machine. Clients find it with no set-up.
  sandgate-controller issue ci --out ./ci
      Make a certificate for the identity `ci`.";

/// Gives AI agents hardened containers, through one gRPC API
#[derive(Parser)]
#[command(name = "sandgate-controller", version, after_help = EXAMPLES, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Serve(serve::Serve),
    /// Make a client certificate and its client.toml
    Issue(issue::Issue),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(sandgate-controller completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        match self.command {
            Command::Serve(serve) => serve.run(),
            Command::Issue(issue) => issue.run(),
            Command::Completions { shell } => {
                // Through a buffer, since the generator panics on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(
                    shell,
                    &mut Self::command(),
                    "sandgate-controller",
                    &mut script,
                );
                Ok(io::stdout().write_all(&script)?)
            }
        }
    }
}
