//! The Rust client's driver for the suite of link faults: `fault_driver CONFIG RETRY_SECONDS`.
//! It serves the requests that `tests/faults/driver.py` describes.

use std::{env, time::Duration};

use futures_util::StreamExt;
use sandgate_client::{Client, Command, Config, Event, ProcessControl, Sandbox, SandboxSpec};
use tokio::{
    fs::{self, File},
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, stdin},
    signal::unix::{SignalKind, signal},
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [config, retry_seconds] = &args[..] else {
        return Err("usage: fault_driver CONFIG RETRY_SECONDS".into());
    };
    let retry_window = Duration::from_secs(retry_seconds.parse()?);
    let client = Client::new(Config::load(config)?)?.with_retry_window(retry_window);
    let mut driver = Driver { client, sandbox: None, process: None };

    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let request: Vec<&str> = line.split('\t').collect();
        tokio::select! {
            outcome = driver.serve(&request) => match outcome {
                Ok(value) => println!("ok\t{value}"),
                Err(error) => println!("error\t{:?}", error.to_string()),
            },
            _ = interrupts.recv() => println!("cancelled\t"),
        }
    }
    Ok(())
}

struct Driver {
    client: Client,
    sandbox: Option<Sandbox>,
    process: Option<ProcessControl>,
}

impl Driver {
    async fn serve(&mut self, request: &[&str]) -> Result<String> {
        match *request {
            ["create", image] => {
                let sandbox = self.client.create(SandboxSpec::new(image)).await?;
                return Ok(self.sandbox.insert(sandbox).id().to_owned());
            }
            ["open", id] => self.sandbox = Some(self.client.get(id).await?),
            ["destroy"] => self.sandbox()?.destroy().await?,
            ["run", command, out_file] => return run(self.sandbox()?, command, out_file).await,
            ["stream", command, out_file, in_file] => {
                return stream(self.sandbox()?, command, out_file, in_file).await;
            }
            ["attach", id] => self.process = Some(self.sandbox()?.process(id)),
            ["signal", number] => {
                self.process.as_ref().ok_or("send `attach` first")?.signal(number.parse()?).await?;
            }
            ["edit", path, old, new] => {
                return Ok(self.sandbox()?.edit_file(path, old, new, false).await?.to_string());
            }
            ["remove", path] => self.sandbox()?.remove(path).await?,
            ["upload", from, to] => _ = self.sandbox()?.upload(from, to).await?,
            ["upload_dir", from, to] => _ = self.sandbox()?.upload_dir(from, to).await?,
            ["download", from, to] => _ = self.sandbox()?.download(from, to).await?,
            ["download_dir", from, to] => _ = self.sandbox()?.download_dir(from, to).await?,
            _ => return Err(format!("unknown request {request:?}").into()),
        }
        Ok(String::new())
    }

    fn sandbox(&self) -> Result<&Sandbox> {
        Ok(self.sandbox.as_ref().ok_or("send `create` or `open` first")?)
    }
}

async fn run(sandbox: &Sandbox, command: &str, out_file: &str) -> Result<String> {
    let output = sandbox.exec(command).await?;
    if let Some(gap) = output.gaps.first() {
        return Err(format!("a gap in the output: {gap:?}").into());
    }
    fs::write(out_file, output.stdout).await?;
    Ok(output.exit.code.to_string())
}

async fn stream(sandbox: &Sandbox, command: &str, out_file: &str, in_file: &str) -> Result<String> {
    let mut out = File::create(out_file).await?;
    let mut process =
        sandbox.spawn(Command::shell(command).stdin(fs::read(in_file).await?)).await?;
    while let Some(event) = process.next().await {
        match event? {
            Event::Stdout(output) => {
                out.write_all(&output.data).await?;
                out.flush().await?;
            }
            Event::Gap(gap) => return Err(format!("a gap in the output: {gap:?}").into()),
            Event::Exit(exit) => return Ok(exit.code.to_string()),
            _ => {}
        }
    }
    Err("the events ended with no exit".into())
}
