//! `python` and `contexts`.

use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::{
    Context,
    args::UserFlag,
    error::{CliError, CliResult},
    exec, json,
    output::{self, relative_time, system_time},
    session::Session,
    signals::Signals,
    values,
};
use crate::{Command, transport::unique_id, v1};

#[derive(Args)]
pub struct PythonArgs {
    /// The context that keeps the variables
    #[arg(long, value_name = "NAME", default_value = "default")]
    context: String,
    /// The Python of a new context, such as .venv/bin/python [default: python3]
    #[arg(long, value_name = "PROGRAM")]
    interpreter: Option<String>,
    /// Interrupt the code after this long, with exit code 124
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    user: UserFlag,
    sandbox: String,
    /// [default: this program's stdin]
    code: Option<String>,
}

#[derive(Args)]
pub struct ContextsArgs {
    /// Remove this context, with its variables and all that its code started
    #[arg(long, value_name = "NAME")]
    reset: Option<String>,
    #[command(flatten)]
    user: UserFlag,
    sandbox: String,
}

pub async fn run(context: &Context, args: PythonArgs, signals: &mut Signals) -> CliResult {
    let code = match args.code {
        Some(code) => code,
        None => signals.or_interrupted(read_code()).await?,
    };
    let cell = Command::python(code).context(args.context).annotate();
    let cell = args.interpreter.into_iter().fold(cell, Command::interpreter);
    let cell = args.timeout.into_iter().fold(cell, Command::timeout);
    let sandbox = signals.or_interrupted(args.user.sandbox(&context.client, &args.sandbox)).await?;
    let session = Session { interactive: false, tty: false, json: context.json, can_detach: false };
    exec::follow_or_cancel(&sandbox, cell, &unique_id(), session, signals).await
}

async fn read_code() -> CliResult<String> {
    // One byte more than a request takes, so that the controller refuses longer code.
    let limit = sandgate_proto::limits::MAX_REQUEST_BYTES as u64 + 1;
    let mut code = String::new();
    (tokio::io::stdin().take(limit).read_to_string(&mut code).await)
        .map_err(|error| CliError::Message(format!("cannot read the code from stdin: {error}")))?;
    Ok(code)
}

pub async fn contexts(context: &Context, args: ContextsArgs) -> CliResult {
    let sandbox = args.user.sandbox(&context.client, &args.sandbox).await?;
    if let Some(name) = args.reset {
        sandbox.reset_context(&name).await?;
    }
    let contexts = sandbox.contexts().await?;
    if context.json {
        return output::json(&contexts.iter().map(to_json).collect());
    }
    let rows = contexts.into_iter().map(|info| {
        let status = match (info.pending_cells, info.pid) {
            (0, 0) => "ended",
            (0, _) => "idle",
            _ => "busy",
        };
        let user = json::text(&info.user).or(json::text(&sandbox.state().user)).map(String::from);
        let created = relative_time(system_time(info.created_at));
        [info.name, status.to_owned(), created, user.unwrap_or("-".into()), info.interpreter]
    });
    output::table(["CONTEXT", "STATUS", "CREATED", "USER", "INTERPRETER"], rows)
}

fn to_json(info: &v1::ContextInfo) -> serde_json::Value {
    json!({
        "name": info.name,
        "user": json::text(&info.user),
        "interpreter": info.interpreter,
        "pid": (info.pid != 0).then_some(info.pid),
        "pending_cells": info.pending_cells,
        "created_at": json::time(info.created_at),
    })
}
