//! The sentences that a model reads: a sandbox's description, and the notes in a command's output.

use std::time::Duration;

use sandgate_proto::v1::{DiskEnforcement, Exit, Gap, Limits, Sandbox};

use crate::model::describe_size;

pub fn description(sandbox: &Sandbox) -> String {
    let working_dir = match sandbox.working_dir.as_str() {
        "" => "its working directory",
        path => path,
    };
    let mut sentences = vec![format!("Commands run in a Linux container, in {working_dir}.")];
    let Some(limits) = &sandbox.limits else { return sentences.concat() };
    let resources = [
        limits.memory_bytes.map(|bytes| format!("{} of memory", describe_size(bytes))),
        limits.cpus.map(|cpus| count(cpus, "CPU")),
        limits.pids.map(|pids| format!("{pids} processes and threads")),
        limits.disk_bytes.map(|bytes| format!("{} of disk", describe_size(bytes))),
    ];
    let resources: Vec<_> = resources.into_iter().flatten().collect();
    if !resources.is_empty() {
        sentences.push(format!("It is limited to {}.", resources.join(", ")));
    }
    if limits.disk_enforcement() == DiskEnforcement::Watched {
        sentences.push("It is stopped if it writes more than its disk limit.".to_owned());
    }
    if limits.read_only_root {
        sentences.push(format!("Write under {working_dir} or /tmp; the rest is read-only."));
    }
    let is_isolated = !sandbox.unenforced.iter().any(|field| field == "network_mode");
    if !limits.allow_hosts.is_empty() {
        sentences.push(format!(
            "It has no network but an HTTP proxy, set in the usual variables, that reaches only {}.",
            limits.allow_hosts.join(", ")
        ));
    } else if limits.network_mode == "none" && is_isolated {
        sentences.push("It has no network, so nothing can be downloaded.".to_owned());
    }
    if let Some(seconds) = limits.max_lifetime_seconds {
        sentences.push(format!("The container stops {} after its start.", time_span(seconds)));
    }
    if let Some(seconds) = limits.idle_timeout_seconds {
        sentences.push(format!("It stops after {} without use.", time_span(seconds)));
    }
    sentences.join(" ")
}

/// Deep Agents tells the model to look for exactly this form in a preview.
pub fn gap_note(gap: &Gap) -> String {
    match gap.lines {
        0 => format!("... [{} bytes truncated] ...\n", gap.length),
        lines => format!("... [{lines} lines truncated] ...\n"),
    }
}

/// A line for each limit that the command hit. `limits` is called only if it hit one.
pub fn exit_note(exit: &Exit, timeout: Option<Duration>, limits: impl Fn() -> Limits) -> String {
    let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    let mut lines = Vec::new();
    if exit.timed_out {
        let after = timeout.map(|timeout| format!(" after {} s", timeout.as_secs_f32()));
        lines.push(format!(
            "[The command timed out{}, and was ended with all that it started. Give it a longer \
             timeout, or run it in the background.]",
            after.unwrap_or_default()
        ));
    }
    if exit.cancelled {
        lines.push("[The command was cancelled.]".to_owned());
    }
    if exit.out_of_memory {
        let of = of(limits().memory_bytes.map(describe_size));
        lines.push(format!(
            "[A process ran out of memory, and was killed at the memory limit{of}.]"
        ));
    }
    if exit.hit_process_limit {
        let of = of(limits().pids.map(|pids| pids.to_string()));
        lines.push(format!(
            "[The sandbox reached its process limit{of}, which counts threads too.]"
        ));
    }
    if exit.disk_full {
        let at =
            limits().disk_bytes.map(|bytes| format!(" at its limit of {}", describe_size(bytes)));
        let at = at.unwrap_or_default();
        lines.push(format!("[The sandbox's disk is full{at}. Delete files to make room.]"));
    }
    lines.join("\n")
}

fn time_span(seconds: u32) -> String {
    let units = [(3600, "hour"), (60, "minute")];
    let exact = units.into_iter().find(|(unit, _)| seconds.is_multiple_of(*unit));
    let (unit, name) = exact.unwrap_or((1, "second"));
    count((seconds / unit).into(), name)
}

fn count(number: f64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1.0 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_description_has_only_the_limits_that_hold() {
        let limits = Limits {
            memory_bytes: Some(1536 << 20),
            cpus: Some(1.0),
            max_lifetime_seconds: Some(7200),
            idle_timeout_seconds: Some(90),
            network_mode: "none".into(),
            ..Default::default()
        };
        let mut sandbox =
            Sandbox { working_dir: "/w".into(), limits: Some(limits), ..Default::default() };
        assert_eq!(
            description(&sandbox),
            "Commands run in a Linux container, in /w. It is limited to 1.5 GiB of memory, 1 CPU. \
             It has no network, so nothing can be downloaded. The container stops 2 hours after \
             its start. It stops after 90 seconds without use."
        );
        sandbox.unenforced.push("network_mode".into());
        assert!(!description(&sandbox).contains("network"));
    }

    #[test]
    fn an_exit_has_a_line_for_each_limit_that_it_hit() {
        let limits = || Limits { pids: Some(40), ..Default::default() };
        assert_eq!(exit_note(&Exit { code: 1, ..Default::default() }, None, limits), "");
        let exit = Exit { timed_out: true, hit_process_limit: true, ..Default::default() };
        let note = exit_note(&exit, Some(Duration::from_millis(1100)), limits);
        let (first, second) = note.split_once('\n').unwrap();
        assert!(first.starts_with("[The command timed out after 1.1 s, and"), "{first}");
        assert!(second.contains("process limit of 40,"), "{second}");
    }
}
