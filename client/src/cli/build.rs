use std::{
    io::{self, Write},
    path::{self, PathBuf},
    time::Duration,
};

use clap::Args;

use super::{Context, error::CliResult, json, output, values};
use crate::{Error, Failure};

#[derive(Args)]
pub struct BuildArgs {
    /// The folder whose files the Dockerfile can copy
    #[arg(default_value = ".")]
    context: PathBuf,
    /// The Dockerfile, which may lie outside the folder [default: CONTEXT/Dockerfile]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Set an ARG; NAME alone takes this shell's value
    #[arg(long, value_name = "NAME[=VALUE]")]
    build_arg: Vec<String>,
    /// The stage to build [default: the last]
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// The network of RUN [default: the engine's for an administrator, else none]
    #[arg(long)]
    network: Option<String>,
    /// Such as linux/arm64
    #[arg(long)]
    platform: Option<String>,
    /// Stop the build after this long [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
    /// Print no log
    #[arg(short, long)]
    quiet: bool,
}

pub async fn run(context: &Context, args: BuildArgs) -> CliResult {
    let mut build = (context.client.build(args.context))
        .target(args.target.unwrap_or_default())
        .network(args.network.unwrap_or_default())
        .platform(args.platform.unwrap_or_default())
        .no_cache(args.no_cache);
    // As in `docker build`, it is relative to the working directory.
    if let Some(file) = args.file {
        build = build.dockerfile(path::absolute(file)?);
    }
    for flag in &args.build_arg {
        let invalid = |problem| Error::from(Failure::invalid("--build-arg", problem));
        if let Some((name, value)) = values::variable(flag).map_err(invalid)? {
            build = build.build_arg(name, value);
        }
    }
    if let Some(timeout) = args.timeout {
        build = build.timeout(timeout);
    }
    if !args.quiet && !context.json {
        build = build.on_log(|text| drop(io::stderr().write_all(text.as_bytes())));
    }
    let built = build.run().await?;
    if !context.json {
        return output::line(&built.snapshot.image);
    }
    let mut described = json::snapshot(&built.snapshot);
    described["cached"] = built.cached.into();
    output::json(&described)
}
