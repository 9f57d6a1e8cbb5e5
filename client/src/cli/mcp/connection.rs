//! Finds a controller, or starts a private one.

use std::{
    env,
    fs::File,
    io::{self, Read, Seek},
    path::PathBuf,
    process::Stdio,
};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

use super::{
    limits::{CLOSE_TIMEOUT, CONTROLLER_START_TIMEOUT, RETRY_WINDOW},
    reply::ToolError,
};
use crate::{Client, Config, Error, cli};

const PROGRAM: &str = "sandgate-controller";

pub struct Connection {
    config: Option<PathBuf>,
    client: Option<Client>,
    /// It exits when its stdin closes, so it ends with this process, however that ends.
    private_controller: Option<Child>,
}

impl Connection {
    pub fn new(config: Option<PathBuf>) -> Self {
        Self { config, client: None, private_controller: None }
    }

    /// Connects at the first call, and again if the private controller has died.
    pub async fn client(&mut self) -> Result<Client, ToolError> {
        if self.controller_has_died() {
            (self.client, self.private_controller) = (None, None);
        }
        let client = match &self.client {
            Some(client) => client.clone(),
            None => self.connect().await?.with_retry_window(RETRY_WINDOW),
        };
        Ok(self.client.insert(client).clone())
    }

    pub fn controller_has_died(&mut self) -> bool {
        self.private_controller.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)))
    }

    async fn connect(&mut self) -> Result<Client, ToolError> {
        let path = self.config.clone().unwrap_or_else(Config::default_path);
        // A private controller must not replace one that the user chose, with its policy.
        let is_chosen = self.config.is_some()
            || env::var_os("SANDGATE_CONFIG").is_some_and(|value| !value.is_empty())
            || env::var_os("SANDGATE_TOKEN").is_some();
        if is_chosen || path.exists() {
            let client = cli::client(&path)?;
            match client.clone().with_retry_window(RETRY_WINDOW).who_am_i().await {
                Ok(_) => return Ok(client),
                Err(Error::Unreachable { .. }) if !is_chosen => {}
                Err(error) => return Err(error.into()),
            }
        }
        let (child, config) = start_controller().await?;
        let client = Client::new(config)?;
        self.private_controller = Some(child);
        cli::output::message("no controller answers, so a private one was started");
        Ok(client)
    }

    /// Waits until the commands and creates that were cancelled have been undone.
    pub async fn wait_for_cleanup(&self) {
        if let Some(client) = &self.client {
            client.wait_for_cleanup().await;
        }
    }

    pub async fn close(&mut self) {
        self.client = None;
        // `wait` closes the child's stdin.
        if let Some(mut child) = self.private_controller.take()
            && timeout(CLOSE_TIMEOUT, child.wait()).await.is_err()
        {
            let _ = child.kill().await;
        }
    }
}

/// It uses the default state directory, so that the next run finds a named sandbox again.
async fn start_controller() -> Result<(Child, Config), ToolError> {
    let failed = |cause: String| ToolError(format!("{PROGRAM} did not start: {cause}"));
    let io_failed = |error: io::Error| failed(error.to_string());
    let directory = tempfile::tempdir().map_err(io_failed)?;
    let config = directory.path().join("client.toml");
    let log = tempfile::tempfile().map_err(io_failed)?;
    let mut child = Command::new(controller_program())
        .args(["serve", "--exit-with-stdin", "--listen", "127.0.0.1:0", "--client-config"])
        .arg(&config)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(log.try_clone().map_err(io_failed)?)
        // In its own group it outlives a signal to the host's group, and serves the clean-up.
        .process_group(0)
        .spawn()
        .map_err(|error| failed(format!("{error}. Install it beside `sandgate`, or on PATH")))?;

    let mut stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
    let mut line = String::new();
    let _ = timeout(CONTROLLER_START_TIMEOUT, stdout.read_line(&mut line)).await;
    if !line.starts_with("listening on ") {
        let _ = child.kill().await;
        return Err(failed(read_log(log).map_err(io_failed)?));
    }
    Ok((child, Config::load(config)?))
}

/// The copy beside this program comes first, since hosts often start servers with a short PATH.
fn controller_program() -> PathBuf {
    let beside = env::current_exe().map(|own| own.with_file_name(PROGRAM));
    beside.ok().filter(|path| path.exists()).unwrap_or_else(|| PROGRAM.into())
}

fn read_log(mut log: File) -> io::Result<String> {
    let mut text = String::new();
    log.rewind()?;
    log.read_to_string(&mut text)?;
    Ok(match text.trim() {
        "" => format!("it printed nothing. Run `{PROGRAM} serve` to see why"),
        text => text.to_owned(),
    })
}
