//! The command line of `sandgate-controller`.

mod issue;
mod serve;

use std::{
    error::Error,
    io::{self, Write},
    path::{Path, PathBuf},
    string::FromUtf8Error,
};

use clap::{
    CommandFactory, Parser, Subcommand,
    builder::{PathBufValueParser, TypedValueParser},
};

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
                match io::stdout().write_all(completions(shell)?.as_bytes()) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                    written => Ok(written?),
                }
            }
        }
    }
}

/// A shell leaves the `~` in `--out=~/ci` as it is.
fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| crate::model::resolve_path(Path::new(""), path))
}

fn completions(shell: clap_complete::Shell) -> Result<String, FromUtf8Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sandgate-controller", &mut script);
    // For bash, the generator escapes the hyphen in the program's name in two different ways, so
    // its own patterns never match. This makes them agree.
    Ok(String::from_utf8(script)?.replace("sandgate__subcmd__controller", "sandgate__controller"))
}
