//! `cat`, `mkdir` and `mv`, which need no program in the sandbox's image.

use clap::Args;
use rustix::stdio;
use sandgate_proto::limits::MAX_UNARY_DATA_BYTES;
use serde_json::json;

use super::{
    Context,
    args::UserFlag,
    error::{CliResult, ErrorReporter},
    output, terminal, values,
};
use crate::error::check_result_size;

#[derive(Args)]
pub struct CatArgs {
    /// Skip this much of the file
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    offset: u64,
    /// Print at most this much [default: to the end of the file]
    #[arg(long, value_name = "BYTES")]
    length: Option<u64>,
    #[command(flatten)]
    user: UserFlag,
    sandbox: String,
    path: String,
}

#[derive(Args)]
pub struct MkdirArgs {
    /// Permission bits for a new directory, in octal [default: 755]
    #[arg(short, long, value_parser = values::mode)]
    mode: Option<u32>,
    /// Accepted as in mkdir, although parents are always made
    #[arg(short = 'p', long = "parents", hide = true)]
    _parents: bool,
    #[command(flatten)]
    user: UserFlag,
    sandbox: String,
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<String>,
}

#[derive(Args)]
pub struct MvArgs {
    #[command(flatten)]
    user: UserFlag,
    sandbox: String,
    source: String,
    /// The whole new path. A file or an empty directory there is replaced
    target: String,
}

pub async fn cat(context: &Context, args: CatArgs) -> CliResult {
    let sandbox = args.user.sandbox(&context.client, &args.sandbox).await?;
    let (mut offset, mut left) = (args.offset, args.length.unwrap_or(u64::MAX));
    let mut collected = Vec::new();
    // Each range is a call of its own, so a retry never prints a byte twice.
    loop {
        let wanted = left.min(MAX_UNARY_DATA_BYTES as u64);
        let data = sandbox.read_file_range(&args.path, offset, wanted).await?;
        let received = data.len() as u64;
        if context.json {
            collected.extend(data);
            check_result_size(collected.len(), "give --length, or leave --json out")?;
        } else {
            terminal::write(stdio::stdout(), data.into()).await?;
        }
        (offset, left) = (offset.saturating_add(received), left.saturating_sub(received));
        if received < wanted || left == 0 {
            break;
        }
    }
    if context.json {
        let data = String::from_utf8_lossy(&collected);
        output::json(&json!({ "data": data, "bytes": collected.len() }))?;
    }
    Ok(())
}

pub async fn mkdir(context: &Context, args: MkdirArgs) -> CliResult {
    let sandbox = args.user.sandbox(&context.client, &args.sandbox).await?;
    let (mut errors, mut made) = (ErrorReporter::new(context.json), Vec::new());
    for path in &args.paths {
        let outcome = match args.mode {
            Some(mode) => sandbox.make_dir_with_mode(path, mode).await,
            None => sandbox.make_dir(path).await,
        };
        made.extend(errors.check(outcome.map_err(Into::into)).map(|()| json!({ "path": path })));
    }
    if context.json {
        output::json(&made.into())?;
    }
    errors.finish()
}

pub async fn mv(context: &Context, args: MvArgs) -> CliResult {
    let sandbox = args.user.sandbox(&context.client, &args.sandbox).await?;
    sandbox.move_path(&args.source, &args.target).await?;
    if context.json {
        output::json(&json!({ "source": args.source, "target": args.target }))?;
    }
    Ok(())
}
