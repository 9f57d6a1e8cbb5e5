//! `ps` and `kill`.

use std::collections::{HashMap, HashSet};

use clap::Args;
use serde_json::{Value, json};

use super::{
    Context,
    error::CliResult,
    json,
    lifecycle::for_each,
    output::{self, of_limit, relative_time, system_time},
    resolve, values,
};
use crate::{Error, ErrorReason, Failure, Sandbox, size::format_size, v1};

#[derive(Args)]
pub struct PsArgs {
    sandbox: String,
    /// Also the finished commands that can still be attached to
    #[arg(short, long)]
    all: bool,
    /// List every process as the kernel sees it, in place of the commands
    #[arg(long, conflicts_with = "all")]
    os: bool,
}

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

/// A sandbox's commands, and the processes that they started.
pub struct Listing {
    commands: Vec<v1::ProcessInfo>,
    /// None if the sandbox's guest is too old to list them.
    os: Option<v1::OsProcessList>,
    running_ids: HashSet<String>,
    memory_by_id: HashMap<String, u64>,
}

impl Listing {
    pub async fn of(sandbox: &Sandbox) -> crate::Result<Self> {
        let v1::ListProcessesResponse { processes: commands, os_processes: os } =
            sandbox.inspect_processes().await?;
        let running = commands.iter().filter(|command| command.exit.is_none());
        let running_ids = running.map(|command| command.process_id.clone()).collect();
        let mut memory_by_id = HashMap::<_, u64>::new();
        for process in os.iter().flat_map(|os| &os.processes) {
            let sum = memory_by_id.entry(process.process_id.clone()).or_default();
            *sum = sum.saturating_add(process.memory_bytes);
        }
        Ok(Self { commands, os, running_ids, memory_by_id })
    }

    fn commands(&self, all: bool) -> impl Iterator<Item = &v1::ProcessInfo> {
        self.commands.iter().filter(move |command| all || command.exit.is_none())
    }

    fn os_processes(&self) -> impl Iterator<Item = &v1::OsProcess> {
        self.os.iter().flat_map(|os| &os.processes)
    }

    /// Of all that the command started and that still runs.
    fn memory_of(&self, command: &v1::ProcessInfo) -> Option<u64> {
        self.memory_by_id.get(&command.process_id).copied()
    }

    /// It belongs to no running command.
    fn is_background(&self, process: &v1::OsProcess) -> bool {
        !self.running_ids.contains(&process.process_id)
    }

    pub fn omitted(&self) -> u32 {
        self.os.as_ref().map_or(0, |os| os.omitted)
    }

    pub fn commands_json(&self, all: bool) -> Value {
        let each = |command| json::process(command, self.memory_of(command));
        self.commands(all).map(each).collect()
    }

    pub fn os_processes_json(&self) -> Option<Value> {
        let each = |process| json::os_process(process, self.is_background(process));
        self.os.as_ref().map(|_| self.os_processes().map(each).collect())
    }
}

pub async fn ps(context: &Context, args: PsArgs) -> CliResult {
    let sandbox = resolve::sandbox(&context.client, &args.sandbox).await?;
    let listing = Listing::of(&sandbox).await?;
    let too_old = "this sandbox's guest is of an older release, which lists only commands; a new \
                   sandbox also lists background processes and memory";
    match (args.os, context.json) {
        (true, _) if listing.os.is_none() => {
            return Err(Error::from(Failure::new(ErrorReason::Unsupported, too_old)).into());
        }
        (true, true) => output::json(&listing.os_processes_json().into())?,
        (true, false) => print_os_processes(&listing)?,
        (false, true) => return output::json(&listing.commands_json(args.all)),
        (false, false) => print_commands(&listing, args.all, &sandbox.state().user)?,
    }
    if listing.os.is_none() {
        output::message(too_old);
    } else if listing.omitted() > 0 {
        output::message(&format!("{} processes with less memory are left out", listing.omitted()));
    }
    Ok(())
}

fn print_commands(listing: &Listing, all: bool, default_user: &str) -> CliResult {
    let commands = listing.commands(all).map(|command| {
        [
            command.process_id.clone(),
            command.pid.to_string(),
            status(command.exit),
            relative_time(system_time(command.started_at)),
            format_size(command.output_bytes),
            of_limit(listing.memory_of(command), None, format_size),
            json::text(&command.user).or(json::text(default_user)).unwrap_or("-").to_owned(),
            command.command.clone(),
        ]
    });
    let background = listing.os_processes().filter(|process| listing.is_background(process));
    // With no id, since `kill` and `attach` do not reach what a finished command left.
    let background = background.map(|process| {
        [
            "-".to_owned(),
            process.pid.to_string(),
            "background".to_owned(),
            relative_time(system_time(process.started_at)),
            "-".to_owned(),
            format_size(process.memory_bytes),
            process.user.clone(),
            process.command.clone(),
        ]
    });
    let header = ["PROCESS", "PID", "STATUS", "STARTED", "OUTPUT", "MEMORY", "USER", "COMMAND"];
    output::table(header, commands.chain(background))
}

fn print_os_processes(listing: &Listing) -> CliResult {
    let rows = listing.os_processes().map(|process| {
        [
            process.pid.to_string(),
            process.parent_pid.to_string(),
            json::text(&process.process_id).unwrap_or("-").to_owned(),
            relative_time(system_time(process.started_at)),
            process.user.clone(),
            format_size(process.memory_bytes),
            format!("{:.2} s", process.cpu_seconds),
            process.command.clone(),
        ]
    });
    let header = ["PID", "PARENT", "PROCESS", "STARTED", "USER", "MEMORY", "CPU TIME", "COMMAND"];
    output::table(header, rows)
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
