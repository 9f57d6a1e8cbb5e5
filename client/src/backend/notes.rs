//! What a model is told about its sandbox, and about a command that met one of its bounds.

use std::time::Duration;

use sandgate_proto::v1;

use crate::size::format_size;

pub(crate) fn exit_notes(exit: &v1::Exit, limits: Option<&v1::Limits>) -> Vec<String> {
    let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    let mut notes = Vec::new();
    if exit.out_of_memory {
        let limit = of(limits.and_then(|limits| limits.memory_bytes).map(format_size));
        notes.push(format!("A process was killed at the sandbox's memory limit{limit}."));
    }
    if exit.hit_process_limit {
        let limit = of(limits.and_then(|limits| limits.pids).map(|pids| pids.to_string()));
        notes.push(format!("The sandbox reached its limit{limit} on processes and threads."));
    }
    if exit.disk_full {
        let limit = of(limits.and_then(|limits| limits.disk_bytes).map(format_size));
        notes.push(format!("The sandbox's disk{limit} is full."));
    }
    notes
}

pub(super) fn describe(
    state: &v1::Sandbox,
    working_dir: &str,
    timeout: Duration,
    max_output_bytes: u64,
) -> String {
    let mut sentences = vec![format!(
        "Commands run in a Linux container, in {working_dir}, and are ended after {} s unless \
         they are given another timeout. Output over {} loses its middle.",
        timeout.as_secs_f64(),
        format_size(max_output_bytes)
    )];
    let Some(limits) = &state.limits else { return sentences.concat() };
    let bounds: Vec<String> = [
        limits.memory_bytes.map(|bytes| format!("{} of memory", format_size(bytes))),
        limits.cpus.map(|cpus| format!("{cpus} CPU{}", if cpus == 1.0 { "" } else { "s" })),
        limits.pids.map(|pids| format!("{pids} processes")),
        limits.disk_bytes.map(|bytes| format!("{} of disk", format_size(bytes))),
    ]
    .into_iter()
    .flatten()
    .collect();
    if !bounds.is_empty() {
        sentences.push(format!("It is limited to {}.", bounds.join(", ")));
    }
    if limits.disk_enforcement() == v1::DiskEnforcement::Watched {
        sentences.push("It is stopped if it writes more than its disk limit.".to_owned());
    }
    let is_cut_off = !state.unenforced.iter().any(|field| field == "network_mode");
    if !limits.allow_hosts.is_empty() {
        let hosts = limits.allow_hosts.join(", ");
        sentences.push(format!("It reaches only these hosts, through its HTTP proxy: {hosts}."));
    } else if limits.network_mode == "none" && is_cut_off {
        sentences.push("It has no network.".to_owned());
    }
    if limits.read_only_root {
        let writable = &state.working_dir;
        sentences.push(format!("Only {writable}, /tmp and writable volumes can be written."));
    }
    if let Some(seconds) = limits.max_lifetime_seconds {
        sentences.push(format!("It stops {seconds} s after its start."));
    }
    if let Some(seconds) = limits.idle_timeout_seconds {
        sentences.push(format!("It stops after {seconds} s without use."));
    }
    sentences.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_is_told_only_what_holds() {
        let limits = v1::Limits {
            network_mode: "none".into(),
            disk_enforcement: v1::DiskEnforcement::Watched.into(),
            ..Default::default()
        };
        let unenforced = vec!["network_mode".to_owned()];
        let state = v1::Sandbox { limits: Some(limits), unenforced, ..Default::default() };
        let text = describe(&state, "/w", Duration::from_secs(1), 1 << 20);
        assert!(text.contains("stopped if it writes") && text.contains("over 1 MiB"), "{text}");
        assert!(!text.contains("no network"), "{text}");
    }
}
