//! A sandbox's description, for a model's system prompt.

use sandgate_proto::v1::{DiskEnforcement, KeptOnStop, Sandbox};

use super::{has_no_capabilities, is_isolated, reachable_hosts};
use crate::model::describe_size;

/// `has_bash` is None if the guest has not said.
pub fn description(sandbox: &Sandbox, has_bash: Option<bool>) -> String {
    let working_dir = match sandbox.working_dir.as_str() {
        "" => "its working directory",
        path => path,
    };
    let spec = sandbox.spec.clone().unwrap_or_default();
    let shell = match (spec.shell.join(" ").as_str(), has_bash) {
        ("" | "sh -c", Some(true)) => "bash".to_owned(),
        ("" | "sh -c", Some(false)) => "sh (there is no bash)".to_owned(),
        ("" | "sh -c", None) => "bash if it is installed, else sh".to_owned(),
        (shell, _) => format!("`{shell}`"),
    };
    let user =
        if sandbox.user.is_empty() { String::new() } else { format!(", as {}", sandbox.user) };
    let mut sentences = vec![
        format!("Commands run in a Linux container, in {working_dir}{user}, under {shell}."),
        "Each starts a new shell, so `cd`, variables and an activated venv do not carry over."
            .to_owned(),
        format!(
            "Give the file tools absolute paths, which for your work begin with {working_dir}."
        ),
    ];
    let Some(limits) = &sandbox.limits else { return sentences.join(" ") };
    if has_no_capabilities(sandbox) {
        sentences
            .push("apt, sudo, chown and changing user do not work here, even for root.".to_owned());
    }
    let resources = [
        limits.memory_bytes.map(|bytes| format!("{} of memory", describe_size(bytes))),
        limits.cpus.map(|cpus| count(cpus, "CPU")),
        limits.pids.map(|pids| format!("{pids} processes and threads")),
        limits.disk_bytes.map(|bytes| format!("{} of disk", describe_size(bytes))),
    ];
    let resources: Vec<_> = resources.into_iter().flatten().collect();
    if !resources.is_empty() {
        sentences.push(format!("The container is limited to {}.", resources.join(", ")));
    }
    if limits.disk_enforcement() == DiskEnforcement::Watched {
        sentences.push("It is stopped if it writes more than its disk limit.".to_owned());
    }
    if limits.read_only_root {
        sentences.push(format!("Write under {working_dir} or /tmp; the rest is read-only."));
    }
    let hosts = reachable_hosts(limits);
    if !hosts.is_empty() {
        sentences.push(format!(
            "It has no network but an HTTP proxy, set in the usual variables, that reaches only {}.",
            hosts.join(", ")
        ));
    } else if is_isolated(sandbox) {
        sentences.push("It has no network, so nothing can be downloaded.".to_owned());
    }
    let services = spec.services.iter().filter(|(_, service)| !service.one_shot);
    let services: Vec<_> =
        services.map(|(name, each)| format!("{name} ({})", each.image)).collect();
    if !services.is_empty() {
        sentences.push(format!(
            "These services run beside it, and it reaches each by its host name: {}.",
            services.join(", ")
        ));
    }
    if !sandbox.parent_id.is_empty() {
        sentences.push(
            "It is a service: it shares another container's network, and stops with it.".into(),
        );
    }
    if sandbox.forked_working_dir_only {
        sentences.push(format!(
            "It began as a copy of another container's {working_dir} alone: whatever was installed \
             or written elsewhere there is missing here."
        ));
    }
    for (variable, secret) in &limits.secrets {
        sentences.push(format!(
            "${variable} works as a credential in the {} header of HTTPS requests to {}.",
            secret.headers.join(" or "),
            secret.hosts.join(", ")
        ));
    }
    if !limits.secrets.is_empty() {
        sentences.push(
            "Such a variable holds a placeholder, which the proxy replaces with the real value: \
             use it as you would that value, also as a Basic password. It works nowhere else."
                .to_owned(),
        );
    }
    if let Some(seconds) = limits.max_lifetime_seconds {
        sentences.push(format!(
            "Unless it is extended, the container stops {} after its start.",
            time_span(seconds)
        ));
    }
    let keeps_only_working_dir = sandbox.kept_on_stop() == KeptOnStop::WorkingDir;
    if let Some(seconds) = limits.idle_timeout_seconds {
        let then = match (spec.resume_on_use, keeps_only_working_dir) {
            (false, _) => "",
            (true, true) => ", and starts again at the next use, without its processes",
            (true, false) => {
                ", and starts again at the next use, with its files and without its processes"
            }
        };
        sentences.push(format!("It stops after {} without use{then}.", time_span(seconds)));
    }
    if keeps_only_working_dir {
        sentences.push(format!(
            "A stop keeps only the files in {working_dir}, so install and save there what must last."
        ));
        let services = spec.services.iter().filter(|(_, service)| !service.one_shot);
        let emptied =
            services.filter(|(_, each)| each.working_dir.is_empty() && each.volumes.is_empty());
        let emptied: Vec<_> = emptied.map(|(name, _)| name.as_str()).collect();
        if !emptied.is_empty() {
            sentences.push(format!("A stop also discards the data of {}.", emptied.join(", ")));
        }
    }
    sentences.join(" ")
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
    use sandgate_proto::v1::Limits;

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
        let mut sandbox = Sandbox {
            working_dir: "/w".into(),
            user: "app".into(),
            limits: Some(limits),
            ..Default::default()
        };
        assert_eq!(
            description(&sandbox, Some(false)),
            "Commands run in a Linux container, in /w, as app, under sh (there is no bash). Each \
             starts a new shell, so `cd`, variables and an activated venv do not carry over. Give \
             the file tools absolute paths, which for your work begin with /w. The container is \
             limited to 1.5 GiB of memory, 1 CPU. \
             It has no network, so nothing can be downloaded. Unless it is extended, the \
             container stops 2 hours after its start. It stops after 90 seconds without use."
        );
        sandbox.unenforced.push("network_mode".into());
        assert!(!description(&sandbox, Some(false)).contains("network"));
    }
}
