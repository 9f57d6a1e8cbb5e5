//! The notes in a command's output.

use std::time::Duration;

use sandgate_proto::v1::{Exit, Gap, KeptOnStop, Sandbox};

use super::{cell, has_no_capabilities, is_isolated, reachable_hosts};
use crate::model::describe_size;

/// A failure's cause is near the end of the output, though a traceback may follow it.
const TAIL_BYTES: usize = 8192;

/// What glibc, musl, apt, curl, git, wget, Node and Go print when there is no way out.
const NETWORK_ERRORS: [&str; 10] = [
    "Temporary failure in name resolution",
    "Temporary failure resolving",
    "Could not resolve",
    "unable to resolve host address",
    "Network is unreachable",
    "Network unreachable",
    "network is unreachable",
    "EAI_AGAIN",
    "bad address '",
    "dial tcp: lookup",
];

/// "Permission denied" is not among them, since it is usually about a file's mode.
const CAPABILITY_ERRORS: [&str; 4] = [
    "Operation not permitted",
    "no new privileges",
    "are you root?",
    "failure while writing changes to /etc/",
];

const CAPABILITY_NOTE: &str = "[This sandbox has no Linux capabilities, so apt, sudo, chown and \
    changing user fail, even for root. Work as the current user, and install into the working \
    directory, as with a Python venv. System packages need a sandbox with the profile \"dev\".]";

/// The end of a command's output.
#[derive(Default)]
pub struct OutputTail(Vec<u8>);

impl OutputTail {
    pub fn push(&mut self, data: &[u8]) {
        self.0.extend_from_slice(&data[data.len().saturating_sub(TAIL_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(TAIL_BYTES));
    }

    fn has_any(&self, phrases: &[&str]) -> bool {
        let text = String::from_utf8_lossy(&self.0);
        phrases.iter().any(|phrase| text.contains(phrase))
    }
}

/// Deep Agents tells the model to look for exactly this form in a preview.
pub fn gap_note(gap: &Gap) -> String {
    match gap.lines {
        0 => format!("... [{} bytes truncated] ...\n", gap.length),
        lines => format!("... [{lines} lines truncated] ...\n"),
    }
}

/// A line for each limit that the command hit. `sandbox` is called only if it may have hit one.
pub fn exit_note(
    exit: &Exit,
    timeout: Option<Duration>,
    tail: &OutputTail,
    sandbox: impl Fn() -> Sandbox,
) -> String {
    let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    let limits = || sandbox().limits.unwrap_or_default();
    let mut lines = Vec::new();
    let after = timeout.map(|timeout| format!(" after {} s", timeout.as_secs_f32()));
    let after = after.unwrap_or_default();
    if let Some(cell) = &exit.cell {
        lines = cell::exit_lines(exit, cell, &after);
    } else if exit.timed_out {
        lines.push(format!(
            "[The command timed out{after}, and was ended with all that it started. Give it a \
             longer timeout, or run it in the background.]"
        ));
    } else if exit.cancelled {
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
    if exit.code != 0 && tail.has_any(&NETWORK_ERRORS) {
        lines.extend(network_note(&sandbox()));
    }
    if exit.code != 0 && tail.has_any(&CAPABILITY_ERRORS) && has_no_capabilities(&sandbox()) {
        lines.push(CAPABILITY_NOTE.to_owned());
    }
    lines.join("\n")
}

/// Puts the line about a resume before an exit's other lines.
pub fn with_resume_note(sandbox: &Sandbox, exit_note: &str) -> String {
    let kept = match sandbox.kept_on_stop() {
        KeptOnStop::WorkingDir => format!(
            "Only the files in {} were kept. What was installed or written elsewhere is gone, and \
             so are its processes",
            sandbox.working_dir
        ),
        _ => "Its files are still there, but its processes are not".to_owned(),
    };
    let note = format!(
        "[Before this command, the sandbox was stopped and started again. {kept}: restart any \
         server or background job that you need.]\n{exit_note}"
    );
    note.trim_end().to_owned()
}

fn network_note(sandbox: &Sandbox) -> Option<String> {
    let hosts = reachable_hosts(sandbox.limits.as_ref().filter(|_| is_isolated(sandbox))?);
    Some(match hosts.is_empty() {
        true => "[This sandbox has no network. Use what is installed, or ask the user to upload \
                 the files or to allow the host.]"
            .to_owned(),
        false => format!(
            "[This sandbox has no network but the HTTP proxy in $https_proxy, which reaches only \
             {}. Make the program use that proxy, or ask the user to allow the host.]",
            hosts.join(", ")
        ),
    })
}

#[cfg(test)]
mod tests {
    use sandgate_proto::v1::{Limits, SandboxSpec};

    use super::*;

    fn note(exit: Exit, output: &str, profile: &str, network_mode: &str) -> String {
        let (profile, network_mode) = (profile.to_owned(), network_mode.to_owned());
        let limits = Some(Limits { pids: Some(40), profile, network_mode, ..Default::default() });
        let sandbox = Sandbox { limits, spec: Some(SandboxSpec::default()), ..Default::default() };
        let mut tail = OutputTail::default();
        output.as_bytes().chunks(7).for_each(|chunk| tail.push(chunk));
        exit_note(&exit, Some(Duration::from_millis(1100)), &tail, || sandbox.clone())
    }

    #[test]
    fn an_exit_has_a_line_for_each_limit_that_it_hit() {
        let exit = Exit { timed_out: true, hit_process_limit: true, ..Default::default() };
        let note = note(exit, "", "hardened", "none");
        let (first, second) = note.split_once('\n').unwrap();
        assert!(first.starts_with("[The command timed out after 1.1 s, and"), "{first}");
        assert!(second.contains("process limit of 40,"), "{second}");
    }

    #[test]
    fn a_failure_is_blamed_only_on_what_the_sandbox_lacks() {
        let failed = Exit { code: 1, ..Default::default() };
        let (offline, denied) =
            ("curl: (6) Could not resolve host: a", "chown: Operation not permitted");
        assert!(note(failed, offline, "dev", "none").contains("no network"));
        assert!(note(failed, denied, "hardened", "bridge").contains("no Linux capabilities"));
        assert_eq!(note(failed, offline, "hardened", "bridge"), "");
        assert_eq!(note(failed, denied, "dev", "none"), "");
        assert_eq!(note(Exit::default(), denied, "hardened", "none"), "");
        assert_eq!(
            note(failed, &format!("{denied}{}", " ".repeat(TAIL_BYTES)), "hardened", "none"),
            ""
        );
    }
}
