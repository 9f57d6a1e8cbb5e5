//! The engine's part of `sandgate doctor`.

use std::time::Duration;

use bollard::Docker;
use sandgate_proto::v1::{
    HostCheck,
    HostCheckResult::{Failed, Passed, Warning},
};

use super::{
    host::{CGROUP_REMEDY, Host, LIMITS, SNAP_PROBLEM, SNAP_REMEDY},
    podman, selinux,
};
use crate::runtime::check;

const CLOCK_WARNING: Duration = Duration::from_secs(60);

pub async fn run(api: &Docker, endpoint: &str, shared_socket: bool) -> Vec<HostCheck> {
    let host = match Host::query(api, endpoint).await {
        Ok(host) => host,
        Err(failure) => return vec![check("engine", Failed, "no answer", &failure.message)],
    };
    let mut checks = vec![check("engine", Passed, &format!("{} at {endpoint}", host.engine), "")];
    if host.is_confined_snap() {
        checks.push(check("snap", Failed, SNAP_PROBLEM, SNAP_REMEDY));
    }
    checks.push(clock(&host));
    checks.extend(limits(api, &host).await);
    if !host.is_podman && !host.limits_swap() {
        let remedy = "If the host has swap, boot it with swapaccount=1 (cgroup v1), or run the \
                      engine in a cgroup of its own, as systemd does (cgroup v2)";
        checks.push(check("swap", Warning, "not limited: mem_limit bounds only RAM", remedy));
    }
    checks.push(match host.filters_system_calls() {
        true => check("seccomp", Passed, "the engine filters system calls", ""),
        false => {
            check("seccomp", Warning, "no filter", "Give the engine its default seccomp profile")
        }
    });
    if host.has_security_option("selinux") {
        let detail = "a sandbox can use a host folder only if that is labelled for containers";
        checks.push(check("selinux", Warning, detail, selinux::REMEDY));
    }
    let disk =
        if host.may_have_disk_quota() { "a quota, if XFS has project quotas" } else { "watched" };
    checks.push(check("disk_limit", Passed, disk, ""));
    let link = if shared_socket { "a shared socket" } else { "the bridge" };
    checks.push(check("link", Passed, &format!("guests are reached over {link}"), ""));
    checks
}

fn clock(host: &Host) -> HostCheck {
    let detail = format!("the engine's clock is {} the controller's", host.clock_offset);
    if host.clock_offset.size() < CLOCK_WARNING {
        return check("clock", Passed, &detail, "");
    }
    let remedy = "Set the clock that is wrong, or restart the engine's virtual machine. Lifetimes \
                  allow for the difference, but programs in sandboxes see the engine's time";
    check("clock", Warning, &detail, remedy)
}

async fn limits(api: &Docker, host: &Host) -> Vec<HostCheck> {
    let enforced = match host.is_podman {
        true => podman::cgroup_controllers(api)
            .await
            .map(|present| LIMITS.map(|(_, needed)| present.iter().any(|name| name == needed))),
        false => Some(host.enforced_limits()),
    };
    let entry = |(index, (field, _)): (usize, (&str, &str))| match enforced.map(|all| all[index]) {
        Some(true) => check(field, Passed, "enforced", ""),
        Some(false) => check(field, Failed, "not enforced", CGROUP_REMEDY),
        None => {
            let remedy = "Look for cpu, memory and pids under cgroupControllers in `podman info`";
            check(field, Warning, "not checked", remedy)
        }
    };
    LIMITS.into_iter().enumerate().map(entry).collect()
}
