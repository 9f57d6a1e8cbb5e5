//! `create`, `pull`, `adopt`, `start`, `stop`, `extend` and `rm`.

use std::{collections::HashMap, time::Duration};

use clap::Args;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    CLEANUP_TIMEOUT, Context,
    args::Targets,
    error::{CliError, CliResult, ErrorReporter},
    json, output,
    progress::ProgressDisplay,
    resolve,
    selection::Selection,
    signals::Signals,
    spec_flags::SpecFlags,
};
use crate::{
    ErrorReason, Sandbox, SandboxSpec,
    v1::{self, SandboxStatus},
};

/// How many sandboxes one verb works on at a time.
pub const MAX_CONCURRENCY: usize = 8;

/// A create that is refused, or needs no pull, has usually ended after this time.
const PULL_WATCH_DELAY: Duration = Duration::from_millis(700);

#[derive(Args)]
pub struct CreateArgs {
    /// If a sandbox of this name runs with the same spec, print its id
    #[arg(long, requires = "name")]
    reuse: bool,
    /// Pulled if missing; or snapshot://NAME
    image: String,
    #[command(flatten)]
    spec: SpecFlags,
}

#[derive(Args)]
pub struct RmArgs {
    #[command(flatten)]
    selection: Selection,
    /// Succeed if a sandbox is absent
    #[arg(short, long)]
    force: bool,
}

pub async fn create(context: &Context, args: CreateArgs, signals: &mut Signals) -> CliResult {
    let spec = args.spec.into_spec(args.image)?;
    print_sandbox(context, &create_or_undo(context, spec, args.reuse, signals).await?)
}

/// After a signal or a lost answer, waits while the client removes what the create made.
pub async fn create_or_undo(
    context: &Context,
    spec: SandboxSpec,
    reuse: bool,
    signals: &mut Signals,
) -> CliResult<Sandbox> {
    let created = signals.or_interrupted(create_with_progress(context, spec, reuse)).await;
    if created.is_err() {
        let undo = async { Ok(timeout(CLEANUP_TIMEOUT, context.client.wait_for_cleanup()).await) };
        if !matches!(signals.or_interrupted(undo).await, Ok(Ok(()))) && !context.json {
            output::message("the sandbox may have been created; look for it with `sandgate ls`");
        }
    }
    created
}

async fn create_with_progress(
    context: &Context,
    spec: SandboxSpec,
    reuse: bool,
) -> CliResult<Sandbox> {
    let v1::SandboxSpec { image, platform, .. } = spec.clone().into();
    let client = &context.client;
    ProgressDisplay::during(
        context.shows_progress(),
        "Creating the sandbox",
        |display| async move {
            let create = async {
                if reuse { client.get_or_create(spec).await } else { client.create(spec).await }
            };
            // The controller joins this call to the pull that the create started, so it only
            // reports progress. The create alone decides the outcome.
            let watch_pull = async {
                tokio::time::sleep(PULL_WATCH_DELAY).await;
                if context.shows_progress() {
                    let _ = client
                        .pull(&image, &platform, |step| show_pull(&display, &image, &step))
                        .await;
                    display.set_title("Creating the sandbox");
                }
                std::future::pending().await
            };
            tokio::select! {
                created = create => Ok(created?),
                never = watch_pull => never,
            }
        },
    )
    .await
}

fn show_pull(display: &ProgressDisplay, image: &str, step: &v1::PullImageResponse) {
    display.set_title(&format!("Pulling {image}"));
    if step.total_bytes > 0 {
        display.set_bytes(step.downloaded_bytes, Some(step.total_bytes));
    }
}

pub async fn pull(context: &Context, image: &str, platform: Option<String>) -> CliResult {
    ProgressDisplay::during(
        context.shows_progress(),
        &format!("Pulling {image}"),
        |display| async move {
            let platform = platform.unwrap_or_default();
            context.client.pull(image, &platform, |step| show_pull(&display, image, &step)).await
        },
    )
    .await?;
    if context.json {
        output::json(&json!({ "image": image }))
    } else {
        output::line(&output::escape(image))
    }
}

pub async fn adopt(context: &Context, container: &str) -> CliResult {
    let sandbox = context.client.adopt(container).await?;
    if !context.json {
        output::message("an adopted container is not hardened: it runs as its creator set it up");
    }
    print_sandbox(context, &sandbox)
}

fn print_sandbox(context: &Context, sandbox: &Sandbox) -> CliResult {
    let state = sandbox.state();
    if context.json {
        return output::json(&json::sandbox(state));
    }
    if !state.unenforced.is_empty() {
        output::message(&format!(
            "this platform does not enforce: {}",
            state.unenforced.join(", ")
        ));
    }
    output::line(sandbox.id())
}

pub async fn start(context: &Context, targets: Targets) -> CliResult {
    for_each(context, &targets.sandboxes, async |target| {
        let mut sandbox = resolve::sandbox(&context.client, target).await?;
        sandbox.start().await?;
        Ok(Some(json::sandbox(sandbox.state())))
    })
    .await
}

pub async fn stop(context: &Context, selection: Selection, only_processes: bool) -> CliResult {
    let client = &context.client;
    let stop = async |mut sandbox: Sandbox| {
        match only_processes {
            true => sandbox.end_processes().await?,
            false => sandbox.stop().await?,
        }
        Ok(Some(json::sandbox(sandbox.state())))
    };
    if !selection.named.is_empty() {
        let act = async |target: &str| stop(resolve::sandbox(client, target).await?).await;
        return for_each(context, &selection.named, act).await;
    }
    let mut matching = selection.matching(client, false).await?;
    // A stopped sandbox has no processes. It is stopped again all the same, so that no use resumes it.
    matching.retain(|found| !only_processes || found.state().status() == SandboxStatus::Running);
    for_each_match(context, matching, stop).await
}

pub async fn extend(context: &Context, target: &str, duration: Duration) -> CliResult {
    let mut sandbox = resolve::sandbox(&context.client, target).await?;
    sandbox.extend(duration).await?;
    if context.json {
        return output::json(&json::sandbox(sandbox.state()));
    }
    output::line(&output::escape(target))
}

pub async fn rm(context: &Context, args: RmArgs) -> CliResult {
    let client = &context.client;
    let remove = async |sandbox: Sandbox| {
        sandbox.destroy().await?;
        Ok(Some(json!({ "id": sandbox.id() })))
    };
    if args.selection.named.is_empty() {
        let matching = args.selection.matching(client, args.force).await?;
        return for_each_match(context, matching, remove).await;
    }
    for_each(context, &args.selection.named, async |target| {
        match resolve::sandbox_to_remove(client, target, args.force).await? {
            Some(sandbox) => remove(sandbox).await,
            None => Ok(None),
        }
    })
    .await
}

/// As [`for_each`], with the ids as targets. A sandbox that is gone since the listing is no error.
async fn for_each_match(
    context: &Context,
    sandboxes: Vec<Sandbox>,
    act: impl AsyncFn(Sandbox) -> CliResult<Option<Value>>,
) -> CliResult {
    let ids: Vec<_> = sandboxes.iter().map(|found| found.id().to_owned()).collect();
    let by_id: HashMap<_, _> = sandboxes.iter().map(|found| (found.id(), found)).collect();
    for_each(context, &ids, async |id| match act(by_id[id].clone()).await {
        // To a caller with `view_all`, another owner's sandbox is listed and yet absent.
        Err(error) if error.is_sandbox_not_found() => match context.client.get(id).await {
            Ok(found) => Err(CliError::Message(format!(
                "sandbox {id} belongs to {}; use that owner's or an administrator's client.toml",
                found.state().owner
            ))),
            Err(error) if error.reason() == Some(ErrorReason::SandboxNotFound) => Ok(None),
            Err(error) => Err(error.into()),
        },
        outcome => outcome,
    })
    .await
}

/// Runs `act` on each target, and prints those that succeed, as docker does. With `--json`, prints
/// an array of the values that `act` returned.
pub async fn for_each(
    context: &Context,
    targets: &[String],
    act: impl AsyncFn(&str) -> CliResult<Option<Value>>,
) -> CliResult {
    let (mut errors, mut done) = (ErrorReporter::new(context.json), Vec::new());
    let mut outcomes = stream::iter(targets)
        .map(async |target| (target, act(target).await))
        .buffered(MAX_CONCURRENCY);
    // A closed pipe must not leave the later targets undone.
    let mut printed = Ok(());
    while let Some((target, outcome)) = outcomes.next().await {
        match errors.check(outcome).flatten() {
            Some(value) if context.json => done.push(value),
            Some(_) => printed = printed.and_then(|()| output::line(&output::escape(target))),
            None => {}
        }
    }
    if context.json {
        output::json(&done.into())?;
    }
    errors.finish().and(printed)
}
