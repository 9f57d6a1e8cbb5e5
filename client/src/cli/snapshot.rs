use clap::Subcommand;
use serde_json::json;

use super::{
    Context,
    error::CliResult,
    json,
    lifecycle::for_each,
    output::{self, relative_time, system_time},
    progress::ProgressDisplay,
    resolve,
};
use crate::size::format_size;

#[derive(Subcommand)]
pub enum SnapshotVerb {
    /// Save a sandbox's files, without its variables, and print the image to create others from
    Create {
        sandbox: String,
        /// [default: generated]
        name: Option<String>,
    },
    /// List your snapshots
    #[command(visible_alias = "list")]
    Ls,
    /// Delete snapshots
    Rm {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
        /// Whose they are, for an administrator [default: yours]
        #[arg(long, value_name = "IDENTITY")]
        owner: Option<String>,
    },
}

pub async fn run(context: &Context, verb: SnapshotVerb) -> CliResult {
    match verb {
        SnapshotVerb::Create { sandbox, name } => {
            let sandbox = resolve::sandbox(&context.client, &sandbox).await?;
            let save = |_| sandbox.snapshot(name.as_deref());
            let snapshot =
                ProgressDisplay::during(context.shows_progress(), "Saving the files", save).await?;
            if context.json {
                output::json(&json::snapshot(&snapshot))
            } else {
                output::line(&snapshot.image)
            }
        }
        SnapshotVerb::Ls => {
            let snapshots = context.client.snapshots().await?;
            if context.json {
                return output::json(&snapshots.iter().map(json::snapshot).collect());
            }
            let rows = snapshots.into_iter().map(|snapshot| {
                let created = relative_time(system_time(snapshot.created_at));
                [
                    snapshot.name,
                    snapshot.image,
                    format_size(snapshot.size_bytes),
                    created,
                    snapshot.owner,
                ]
            });
            output::table(["NAME", "IMAGE", "SIZE", "CREATED", "OWNER"], rows)
        }
        SnapshotVerb::Rm { names, owner } => {
            for_each(context, &names, async |given| {
                let name = given.strip_prefix("snapshot://").unwrap_or(given);
                context
                    .client
                    .delete_snapshot_of(owner.as_deref().unwrap_or_default(), name)
                    .await?;
                Ok(Some(json!({ "name": name })))
            })
            .await
        }
    }
}

pub async fn fork(context: &Context, sandbox: &str, count: u32) -> CliResult {
    let parent = resolve::sandbox(&context.client, sandbox).await?;
    let fork = |_| parent.fork(count);
    let forks = ProgressDisplay::during(context.shows_progress(), "Forking", fork).await?;
    if context.json {
        return output::json(&forks.iter().map(|fork| json::sandbox(fork.state())).collect());
    }
    forks.iter().try_for_each(|fork| output::line(fork.id()))
}
