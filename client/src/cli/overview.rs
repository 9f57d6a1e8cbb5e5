//! `ls`, `inspect`, `stats` and `watch`.

use std::time::SystemTime;

use clap::Args;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    Context,
    args::{LabelFilter, Targets},
    error::{CliResult, ErrorReporter},
    json,
    lifecycle::MAX_CONCURRENCY,
    output::{self, of_limit, relative_time, system_time},
    resolve,
    selection::Filter,
};
use crate::{
    Change, ErrorReason, Sandbox,
    size::format_size,
    v1::{self, SandboxStatus},
};

#[derive(Args)]
pub struct LsArgs {
    #[command(flatten)]
    filter: Filter,
    /// Print only the ids
    #[arg(short, long)]
    quiet: bool,
    /// Accepted as in docker, although all sandboxes are always listed
    #[arg(short = 'a', long = "all", hide = true)]
    _all: bool,
}

pub async fn ls(context: &Context, args: LsArgs) -> CliResult {
    let sandboxes = args.filter.list(&context.client).await?;
    let mut states: Vec<_> = sandboxes.iter().map(Sandbox::state).collect();
    states.sort_by_key(|state| std::cmp::Reverse(system_time(state.created_at)));
    if context.json {
        return output::json(&states.into_iter().map(json::sandbox).collect());
    }
    if args.quiet {
        return states.iter().try_for_each(|state| output::line(&state.id));
    }
    let rows = states.into_iter().map(|state| {
        [
            state.id.clone(),
            state.name.clone(),
            state.spec.as_ref().map(|spec| spec.image.clone()).unwrap_or_default(),
            status(state),
            relative_time(system_time(state.created_at)),
            relative_time(system_time(state.expires_at)),
            state.owner.clone(),
        ]
    });
    output::table(["ID", "NAME", "IMAGE", "STATUS", "CREATED", "EXPIRES", "OWNER"], rows)
}

fn status(state: &v1::Sandbox) -> String {
    match json::stop_reason(state).or_else(|| state.adopted.then(|| "adopted".to_owned())) {
        Some(detail) => format!("{} ({detail})", state.status().name()),
        None => state.status().name(),
    }
}

pub async fn inspect(context: &Context, targets: Targets) -> CliResult {
    let (mut errors, mut states) = (ErrorReporter::new(context.json), Vec::new());
    for target in &targets.sandboxes {
        let state = async {
            let mut sandbox = resolve::sandbox(&context.client, target).await?;
            // Without the `inspect` capability the handle has no state, and this reports why.
            if sandbox.state().status() == SandboxStatus::Unspecified {
                sandbox.refresh().await?;
            }
            Ok(json::sandbox(sandbox.state()))
        };
        states.extend(errors.check(state.await));
    }
    output::json(&states.into())?;
    errors.finish()
}

pub async fn stats(context: &Context, targets: &[String]) -> CliResult {
    let (mut errors, mut sandboxes) = (ErrorReporter::new(context.json), Vec::new());
    if targets.is_empty() {
        sandboxes = context.client.list(&[]).await?;
        sandboxes.retain(|sandbox| sandbox.state().status() == SandboxStatus::Running);
    }
    for target in targets {
        sandboxes.extend(errors.check(resolve::sandbox(&context.client, target).await));
    }
    let mut readings = Vec::new();
    let mut outcomes = stream::iter(&sandboxes)
        .map(async |sandbox| (sandbox.state(), sandbox.stats().await))
        .buffered(MAX_CONCURRENCY);
    while let Some((state, outcome)) = outcomes.next().await {
        let reason = outcome.as_ref().err().and_then(crate::Error::reason);
        let has_ended =
            matches!(reason, Some(ErrorReason::SandboxNotFound | ErrorReason::SandboxNotRunning));
        if !(has_ended && targets.is_empty()) {
            readings.extend(errors.check(outcome.map_err(Into::into)).map(|used| (state, used)));
        }
    }
    if context.json {
        output::json(&readings.iter().map(|(state, used)| stats_json(state, used)).collect())?;
    } else {
        let rows = readings.iter().map(|(state, used)| stats_row(state, used));
        output::table(["ID", "NAME", "MEMORY", "CPU TIME", "PIDS", "DISK"], rows)?;
    }
    errors.finish()
}

fn stats_json(state: &v1::Sandbox, used: &v1::GetSandboxStatsResponse) -> Value {
    json!({
        "id": state.id,
        "name": state.name,
        "memory_bytes": used.memory_bytes,
        "cpu_seconds": used.cpu_seconds,
        "pids": used.pids,
        "disk_bytes": used.disk_bytes,
    })
}

fn stats_row(state: &v1::Sandbox, used: &v1::GetSandboxStatsResponse) -> [String; 6] {
    let limits = state.limits.clone().unwrap_or_default();
    [
        state.id.clone(),
        state.name.clone(),
        of_limit(used.memory_bytes, limits.memory_bytes, format_size),
        of_limit(used.cpu_seconds, None, |seconds| format!("{seconds:.2} s")),
        of_limit(used.pids, limits.pids, |pids| pids.to_string()),
        of_limit(used.disk_bytes, limits.disk_bytes, format_size),
    ]
}

pub async fn watch(context: &Context, filter: LabelFilter) -> CliResult {
    let mut changes = context.client.watch(&filter.pairs()?);
    while let Some(change) = changes.next().await.transpose()? {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let (event, state) = match &change {
            Change::Changed(state) => ("changed", Some(state)),
            Change::Removed(state) => ("removed", Some(state)),
            Change::Synced => ("synced", None),
        };
        if context.json {
            let sandbox = state.map(json::sandbox);
            output::json_line(&json!({ "time": time, "event": event, "sandbox": sandbox }))?;
        } else if let Some(state) = state {
            let what =
                if matches!(change, Change::Removed(_)) { event.to_owned() } else { status(state) };
            output::line(&output::escape(&format!(
                "{time}  {}  {}  {what}",
                state.id, state.name
            )))?;
        }
    }
    Ok(())
}
