//! `sandgate-controller serve`.

use std::{
    error::Error,
    path::{self, PathBuf},
    time::Duration,
};

use crate::{
    config::{Config, Tls},
    history::History,
    model::Installation,
    pki::{Address, Host},
    server,
    state_dir::StateDir,
    telemetry::{LogFormat, LogLevel, Logs},
};

const EXAMPLES: &str = "\
Examples:
  sandgate-controller serve
      Listen on loopback, and find the engine as `docker` does.
  sandgate-controller serve --listen 0.0.0.0:7464 --san gate.example
      Serve other machines, which know this one as gate.example.
  sandgate-controller serve --config /etc/sandgate/controller.toml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// Where to listen; port 0 picks a free one [default: 127.0.0.1:7464]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,
    /// Where the keys are kept [default: $XDG_STATE_HOME/sandgate, else ~/.local/state/sandgate]
    #[arg(long, value_name = "DIR", value_parser = super::path())]
    state_dir: Option<PathBuf>,
    /// A TOML file of settings, which these options override
    #[arg(long, value_name = "FILE", value_parser = super::path())]
    config: Option<PathBuf>,
    /// A DNS name or IP address by which clients reach this controller; may be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    san: Vec<Host>,
    /// Where to write the administrator's config [default: client.toml in the state directory]
    #[arg(long, value_name = "FILE", value_parser = super::path())]
    client_config: Option<PathBuf>,
    /// The label on this installation's sandboxes [default: derived from its key]
    #[arg(long, value_name = "ID", env = "SANDGATE_INSTALLATION_ID")]
    #[arg(value_parser = Installation::parse_id)]
    installation_id: Option<String>,
    /// How log lines look; audit lines are always JSON [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
    /// How much to log [default: info]
    #[arg(long, value_name = "LEVEL", env = "SANDGATE_LOG_LEVEL", ignore_case = true)]
    log_level: Option<LogLevel>,
    /// Shut down when stdin closes, which ties the controller to the program that started it
    #[arg(long)]
    exit_with_stdin: bool,
}

impl Serve {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let config = self.config()?;
        let _logs = Logs::start(&config.log)?;
        let state = StateDir::open(self.state_dir.as_deref())?;
        let client_config = match self.client_config {
            Some(path) => path::absolute(path)?,
            None => state.client_config(),
        };
        let (history, exit_with_stdin) =
            (History::start(&config.history, state.path())?, self.exit_with_stdin);
        let options = server::Options {
            config,
            state,
            client_config,
            history: history.clone(),
            exit_with_stdin,
        };

        // Half the cores: sandboxes need the rest, and a call that stays on one thread is faster.
        let workers =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            // Unoptimised, a create on Kubernetes needs more than the default 2 MiB.
            .thread_stack_size(8 << 20)
            .enable_all()
            .build()?;
        let served = runtime.block_on(server::serve(options));
        // Drops the remaining calls, so that they write their audit lines before the logs close.
        runtime.shutdown_timeout(Duration::from_secs(1));
        history.close();
        served
    }

    fn config(&self) -> Result<Config, Box<dyn Error>> {
        let mut config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        config.listen = self.listen.clone().unwrap_or(config.listen);
        config.log.format = self.log_format.unwrap_or(config.log.format);
        config.log.level = self.log_level.unwrap_or(config.log.level);
        if let Some(id) = &self.installation_id {
            config.sandboxes.installation_id = Some(id.clone());
        }
        match &mut config.tls {
            Tls::BuiltIn { san, .. } => san.extend_from_slice(&self.san),
            Tls::Operator { .. } if self.san.is_empty() && self.client_config.is_none() => {}
            Tls::Operator { .. } => {
                return Err("--san and --client-config are for the built-in CA, which the \
                            config's `tls.ca` replaces; leave them out"
                    .into());
            }
        }
        Ok(config)
    }
}
