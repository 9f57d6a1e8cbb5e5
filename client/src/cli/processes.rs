//! `ps` and `kill`.

use clap::Args;
use serde_json::json;

use super::{
    Context,
    error::CliResult,
    json,
    lifecycle::for_each,
    output::{self, relative_time, system_time},
    resolve, values,
};
use crate::{Error, ErrorReason, Failure, size::format_size, v1};

#[derive(Args)]
pub struct KillArgs {
    /// A name or a number [default: TERM, then KILL 2 s later]
    #[arg(short, long, value_parser = values::signal)]
    signal: Option<i32>,
    sandbox: String,
    /// As `exec -d` and `ps` print it
    #[arg(value_name = "PROCESS", required = true)]
    processes: Vec<String>,
}

pub async fn ps(context: &Context, target: &str, all: bool) -> CliResult {
    let sandbox = resolve::sandbox(&context.client, target).await?;
    let mut processes = sandbox.processes().await?;
    processes.retain(|process| all || process.exit.is_none());
    if context.json {
        return output::json(&processes.iter().map(json::process).collect());
    }
    let rows = processes.into_iter().map(|process| {
        [
            process.process_id,
            process.pid.to_string(),
            status(process.exit),
            relative_time(system_time(process.started_at)),
            format_size(process.output_bytes),
            json::text(&process.user)
                .or(json::text(&sandbox.state().user))
                .unwrap_or("-")
                .to_owned(),
            process.command,
        ]
    });
    output::table(["PROCESS", "PID", "STATUS", "STARTED", "OUTPUT", "USER", "COMMAND"], rows)
}

fn status(exit: Option<v1::Exit>) -> String {
    match exit {
        None => "running".to_owned(),
        Some(exit) if exit.timed_out => "timed out".to_owned(),
        Some(exit) if exit.cancelled => "cancelled".to_owned(),
        Some(exit) => format!("exited ({})", exit.code),
    }
}

pub async fn kill(context: &Context, args: KillArgs) -> CliResult {
    let sandbox = resolve::sandbox(&context.client, &args.sandbox).await?;
    // The API accepts a cancel for any id, since a cancel may arrive before its command. So check
    // the ids here, to report a typo.
    let known = sandbox.processes().await?;
    for_each(context, &args.processes, async |id| {
        if !known.iter().any(|process| process.process_id == id) {
            let message = format!("no such process: {id:?}; `sandgate ps` lists their ids");
            return Err(Error::from(Failure::new(ErrorReason::ProcessNotFound, message)).into());
        }
        match args.signal {
            Some(signal) => sandbox.process(id).signal(signal).await?,
            None => sandbox.process(id).cancel().await?,
        }
        Ok(Some(json!({ "process_id": id })))
    })
    .await
}
