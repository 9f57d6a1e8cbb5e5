//! `mcp`: serves one sandbox to an MCP host, on stdin and stdout.

mod commands;
mod connection;
mod files;
mod limits;
mod python;
mod reply;
mod sandbox;
mod server;
mod tool;

use std::{path::PathBuf, sync::Arc};

use clap::Args;
use futures_util::{StreamExt, stream};
use rmcp::{ServiceExt, service::ServerInitializeError};
use tokio::{
    io::AsyncRead,
    signal::unix::{SignalKind, signal},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{io::StreamReader, sync::CancellationToken};

use self::{connection::Connection, sandbox::LazySandbox, server::Server};
use super::{
    error::{CliError, CliResult},
    signals::Signals,
    spec_flags::SpecFlags,
    terminal,
};

#[derive(Args)]
pub struct McpArgs {
    /// Pulled if missing; or snapshot://NAME
    #[arg(long)]
    image: String,
    #[command(flatten)]
    spec: SpecFlags,
}

pub async fn serve(args: McpArgs, config: Option<PathBuf>, signals: &mut Signals) -> CliResult {
    // A hangup must not skip the clean-up. If it ends the host, stdin ends too.
    let _hangups = signal(SignalKind::hangup())?;
    let closing = CancellationToken::new();
    let spec = args.spec.into_spec(args.image.clone())?;
    let sandbox = Arc::new(LazySandbox::new(spec, Connection::new(config), closing.clone()));
    let server = Server::new(&args.image, sandbox.clone(), closing.clone());
    let open_calls = server.open_calls.clone();
    let transport = (stdin_that_cancels(closing.clone()), tokio::io::stdout());
    let serving = async {
        let failed = |cause: String| CliError::Message(format!("the MCP session failed: {cause}"));
        match server.serve(transport).await {
            Ok(running) => running.waiting().await.map(drop).map_err(|e| failed(e.to_string())),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(failed(error.to_string())),
        }
    };
    let outcome = signals.or_interrupted(serving).await;
    closing.cancel();
    open_calls.close();
    open_calls.wait().await;
    // No signal interrupts this, since hosts send SIGTERM soon after they close stdin.
    sandbox.close().await;
    outcome
}

/// At the end of stdin rmcp waits 5 s for open calls, and hosts kill a server sooner than that.
/// So the end cancels those calls.
fn stdin_that_cancels(closing: CancellationToken) -> impl AsyncRead + Send + Unpin {
    let end = stream::poll_fn(move |_| {
        closing.cancel();
        std::task::Poll::Ready(None)
    });
    StreamReader::new(ReceiverStream::new(terminal::read_stdin()).chain(end))
}
