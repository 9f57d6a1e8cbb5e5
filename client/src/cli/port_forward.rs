use std::net::IpAddr;

use clap::Args;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::net::TcpListener;

use super::{
    Context,
    error::{CliError, CliResult},
    output, resolve, values,
};
use crate::{ErrorReason, v1::SandboxStatus};

#[derive(Args)]
pub struct PortForwardArgs {
    /// Where to listen. Whoever reaches this address reaches the sandbox's port
    #[arg(long, default_value = "127.0.0.1")]
    address: IpAddr,
    sandbox: String,
    /// PORT, LOCAL:PORT, or :PORT for any free local port
    #[arg(value_name = "PORT", required = true, value_parser = values::port_pair)]
    ports: Vec<(u16, u16)>,
}

/// Runs until it is interrupted.
pub async fn run(context: &Context, args: PortForwardArgs) -> CliResult {
    let sandbox = resolve::sandbox(&context.client, &args.sandbox).await?;
    // The status is unspecified if the caller may not inspect the sandbox.
    if !matches!(sandbox.state().status(), SandboxStatus::Running | SandboxStatus::Unspecified) {
        // The controller either resumes the sandbox, in which nothing listens yet, or refuses with
        // the cause and the remedy.
        if let Err(error) = sandbox.connect(args.ports[0].1).await
            && error.reason() != Some(ErrorReason::PortUnreachable)
        {
            return Err(error.into());
        }
    }
    let mut forwards = Vec::new();
    for (local, port) in args.ports {
        let listener = TcpListener::bind((args.address, local)).await.map_err(|error| {
            CliError::Message(format!(
                "cannot listen on port {local}: {error}; `:{port}` takes a free one"
            ))
        })?;
        let address = listener.local_addr()?;
        if context.json {
            let line =
                json!({ "address": address.ip(), "local_port": address.port(), "port": port });
            output::json_line(&line)?;
        } else {
            output::line(&format!("Forwarding {address} -> {port}"))?;
        }
        let report = move |error| output::message(&format!("port {port}: {error}"));
        forwards.push(sandbox.forward_port(listener, port, report));
    }
    try_join_all(forwards).await?;
    Ok(())
}
