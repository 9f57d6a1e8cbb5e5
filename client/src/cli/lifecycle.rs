//! `create`, `pull`, `adopt`, `start`, `stop` and `rm`.

use std::time::Duration;

use clap::Args;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    Context,
    args::{LabelFilter, Targets},
    fault::{Fault, Outcome, Tally},
    json, output,
    progress::Meter,
    resolve,
    spec_flags::SpecFlags,
};
use crate::{ErrorReason, Sandbox, SandboxSpec, v1};

/// How many sandboxes one verb works on at a time.
pub const AT_ONCE: usize = 8;

/// A create that is refused, or finds its image, is over by then.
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
    #[arg(value_name = "SANDBOX", required_unless_present = "labels", conflicts_with = "labels")]
    sandboxes: Vec<String>,
    #[command(flatten)]
    filter: LabelFilter,
    /// Succeed if a sandbox is absent
    #[arg(short, long)]
    force: bool,
}

pub async fn create(context: &Context, args: CreateArgs) -> Outcome {
    let sandbox = pull_and_create(context, args.spec.into_spec(args.image)?, args.reuse).await?;
    announce(context, &sandbox)
}

pub async fn pull_and_create(
    context: &Context,
    spec: SandboxSpec,
    reuse: bool,
) -> Outcome<Sandbox> {
    let v1::SandboxSpec { image, platform, .. } = spec.clone().into();
    let client = &context.client;
    Meter::during(context.shows_progress(), "Creating the sandbox", |meter| async move {
        let create = async {
            if reuse { client.get_or_create(spec).await } else { client.create(spec).await }
        };
        // Creates and pulls of one image share one pull, so this one only watches it. The create
        // alone decides the outcome.
        let watch_pull = async {
            tokio::time::sleep(PULL_WATCH_DELAY).await;
            if context.shows_progress() {
                let _ =
                    client.pull(&image, &platform, |step| show_pull(&meter, &image, &step)).await;
                meter.set_title("Creating the sandbox");
            }
            std::future::pending().await
        };
        tokio::select! {
            created = create => Ok(created?),
            never = watch_pull => never,
        }
    })
    .await
}

fn show_pull(meter: &Meter, image: &str, step: &v1::PullImageResponse) {
    meter.set_title(&format!("Pulling {image}"));
    if step.total_bytes > 0 {
        meter.set_bytes(step.downloaded_bytes, Some(step.total_bytes));
    }
}

pub async fn pull(context: &Context, image: &str, platform: Option<String>) -> Outcome {
    Meter::during(context.shows_progress(), &format!("Pulling {image}"), |meter| async move {
        let platform = platform.unwrap_or_default();
        context.client.pull(image, &platform, |step| show_pull(&meter, image, &step)).await
    })
    .await?;
    if context.json {
        output::json(&json!({ "image": image }))
    } else {
        output::line(&output::escape(image))
    }
}

pub async fn adopt(context: &Context, container: &str) -> Outcome {
    let sandbox = context.client.adopt(container).await?;
    if !context.json {
        output::remark("an adopted container is not hardened: it runs as its creator set it up");
    }
    announce(context, &sandbox)
}

fn announce(context: &Context, sandbox: &Sandbox) -> Outcome {
    let state = sandbox.state();
    if context.json {
        return output::json(&json::sandbox(state));
    }
    if !state.unenforced.is_empty() {
        output::remark(&format!("this platform does not enforce: {}", state.unenforced.join(", ")));
    }
    output::line(sandbox.id())
}

pub async fn start(context: &Context, targets: Targets) -> Outcome {
    for_each(context, &targets.sandboxes, async |target| {
        let mut sandbox = resolve::sandbox(&context.client, target).await?;
        sandbox.start().await?;
        Ok(Some(json::sandbox(sandbox.state())))
    })
    .await
}

pub async fn stop(context: &Context, targets: Targets) -> Outcome {
    for_each(context, &targets.sandboxes, async |target| {
        let mut sandbox = resolve::sandbox(&context.client, target).await?;
        sandbox.stop().await?;
        Ok(Some(json::sandbox(sandbox.state())))
    })
    .await
}

pub async fn rm(context: &Context, args: RmArgs) -> Outcome {
    let (client, labels) = (&context.client, args.filter.pairs()?);
    let remove = async |sandbox: Sandbox| {
        sandbox.destroy().await?;
        Ok(Some(json!({ "id": sandbox.id() })))
    };
    if !labels.is_empty() {
        let ids: Vec<_> =
            client.list(&labels).await?.iter().map(|one| one.id().to_owned()).collect();
        return for_each(context, &ids, async |id| remove(client.sandbox(id)).await).await;
    }
    for_each(context, &args.sandboxes, async |target| {
        match resolve::sandbox_surely(client, target).await {
            Err(Fault::Client(error))
                if args.force && error.reason() == Some(ErrorReason::SandboxNotFound) =>
            {
                Ok(None)
            }
            found => remove(found?).await,
        }
    })
    .await
}

/// Prints each target that was done, as docker does, or an array of what `act` gave for them.
pub async fn for_each(
    context: &Context,
    targets: &[String],
    act: impl AsyncFn(&str) -> Outcome<Option<Value>>,
) -> Outcome {
    let (mut tally, mut done) = (Tally::new(context.json), Vec::new());
    let mut outcomes =
        stream::iter(targets).map(async |target| (target, act(target).await)).buffered(AT_ONCE);
    // A closed pipe must not leave the later targets undone.
    let mut printed = Ok(());
    while let Some((target, outcome)) = outcomes.next().await {
        match tally.keep(outcome).flatten() {
            Some(value) if context.json => done.push(value),
            Some(_) => printed = printed.and_then(|()| output::line(&output::escape(target))),
            None => {}
        }
    }
    if context.json {
        output::json(&done.into())?;
    }
    tally.finish().and(printed)
}
