//! `ui`: a console in the browser, served on loopback with the caller's own rights.

mod api;
mod assets;
mod browser;
mod guard;
mod server;

use std::{net::Ipv4Addr, sync::Arc};

use clap::Args;
use serde_json::json;
use tokio::{net::TcpListener, sync::watch};

use self::{api::Api, guard::Guard};
use super::{
    Context,
    error::{CliError, CliResult},
    fleet::{self, Fleet},
    output,
    selection::Filter,
};

#[derive(Args)]
pub struct UiArgs {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(short, long)]
    port: Option<u16>,
    /// Print the address, and start no browser
    #[arg(long)]
    no_open: bool,
}

/// Runs until it is interrupted.
pub async fn run(context: &Context, args: UiArgs) -> CliResult {
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        CliError::Message(format!("cannot listen on port {port}: {error}; leave out --port"))
    })?;
    let guard = Guard::new(listener.local_addr()?.port());
    let (sender, mut fleet) = watch::channel(Fleet::default());
    let serve = async {
        // A caller who cannot list sandboxes gets the error here, and not an empty page.
        let _ = fleet.wait_for(|fleet| fleet.rounds > 0).await;
        let url = guard.url();
        if context.json {
            output::json_line(&json!({ "url": url }))?;
        } else {
            output::line(&url)?;
            output::message("whoever has this address has your rights. Ctrl-C ends the console");
        }
        let _redirect_file = if args.no_open { None } else { browser::open(&url) };
        let client = context.client.clone().with_retry_window(fleet::RETRY_WINDOW);
        match server::serve(listener, Arc::new(guard), Arc::new(Api { client, fleet })).await {}
    };
    let everything = Filter::default();
    tokio::select! {
        Err(error) = fleet::monitor(&context.client, &everything, &sender) => Err(error),
        outcome = serve => outcome,
    }
}
