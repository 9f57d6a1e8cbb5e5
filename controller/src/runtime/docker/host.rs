//! What the engine's host is, and what it enforces.

use std::{io::ErrorKind, path::Path};

use bollard::{Docker, models::SystemInfo};
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, HostCheck, HostCheckResult},
};

use super::{endpoint, errors::cause};
use crate::{runtime::check, spec::EffectiveLimits};

const CGROUP_REMEDY: &str = "Enable that cgroup controller on the host (a rootless engine needs \
    cgroup v2 with delegation; swap needs swapaccount=1), or ask for no limit in the spec";

pub struct Host {
    /// Such as `Docker 28.2.2`.
    pub engine: String,
    pub is_podman: bool,
    /// The engine runs on the controller's kernel and sees its files.
    pub is_local: bool,
    info: SystemInfo,
}

impl Host {
    pub async fn query(api: &Docker, endpoint: &str) -> Result<Self, Failure> {
        let (version, info) = tokio::try_join!(api.version(), api.info())
            .map_err(|error| endpoint::unreachable(endpoint, &cause(&error)))?;
        let is_podman =
            version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let uname = rustix::system::uname();
        // A controller in a container can share both kernel and host name, but not the files.
        let sees_files = match &info.docker_root_dir {
            Some(dir) => is_visible(Path::new(dir)).await,
            None => false,
        };
        let is_local = endpoint.starts_with("unix://")
            && sees_files
            && info.kernel_version.as_deref() == uname.release().to_str().ok()
            && info.name.as_deref() == uname.nodename().to_str().ok();
        let product = if is_podman { "Podman" } else { "Docker" };
        let engine = format!("{product} {}", version.version.unwrap_or_default());
        Ok(Self { engine, is_podman, is_local, info })
    }

    pub fn cpus(&self) -> Option<f64> {
        self.info.ncpu.filter(|count| *count > 0).map(|count| count as f64)
    }

    /// Remapped users cannot enter the state directory, and SELinux forbids the connection.
    pub fn supports_shared_socket(&self) -> bool {
        let mut options = self.info.security_options.iter().flatten();
        self.is_local && !options.any(|name| name.contains("userns") || name.contains("selinux"))
    }

    /// A runtime with a kernel of its own cannot use the host's sockets.
    pub fn shares_kernel(&self, runtime: Option<&str>) -> bool {
        let runtime = runtime.or(self.info.default_runtime.as_deref());
        runtime.is_none_or(|name| ["runc", "crun", "io.containerd.runc.v2"].contains(&name))
    }

    /// Other storage drivers refuse a size, or accept the size and do not enforce it.
    pub fn may_have_disk_quota(&self) -> bool {
        let mut status = self.info.driver_status.iter().flatten();
        self.info.driver.as_deref() == Some("overlay2")
            && status.any(|pair| *pair == ["Backing Filesystem", "xfs"])
    }

    pub fn check_guest(&self, binary: &[u8]) -> Result<(), Failure> {
        const ELF_MACHINE_AT: usize = 18;
        let architecture = self.info.architecture.as_deref().unwrap_or_default();
        let machine = match architecture {
            "x86_64" | "amd64" => Some(62),
            "aarch64" | "arm64" => Some(183),
            _ => None,
        };
        let built_for = binary.get(ELF_MACHINE_AT).filter(|_| binary.starts_with(b"\x7fELF"));
        if built_for.zip(machine).is_none_or(|(built_for, machine)| *built_for == machine) {
            return Ok(());
        }
        let message = format!(
            "the guest is not built for the engine's {architecture}: build one for it, \
             and name it as guest_binary under [sandboxes]"
        );
        Err(Failure::new(ErrorReason::Unsupported, message))
    }

    /// Each limit's field, and whether the host can enforce that limit. Podman reports false even
    /// on hosts that can, so on Podman the created container is checked instead.
    fn enforced_limits(&self) -> [(&'static str, bool); 3] {
        let has = |flag: Option<bool>| self.is_podman || flag != Some(false);
        [
            ("mem_limit", has(self.info.memory_limit) && has(self.info.swap_limit)),
            ("cpus", has(self.info.cpu_cfs_quota)),
            ("pids_limit", has(self.info.pids_limit)),
        ]
    }

    /// Through Docker's API, Podman accepts any runtime and uses its own.
    fn check_runtime(&self, wanted: Option<&str>) -> Result<(), Failure> {
        let own = self.info.default_runtime.as_deref().unwrap_or_default();
        let Some(wanted) = wanted.filter(|wanted| self.is_podman && *wanted != own) else {
            return Ok(());
        };
        let message = format!(
            "runtime: Podman would use {own} in place of {wanted}. Start its service with \
             `--runtime {wanted}`, or leave the field out"
        );
        Err(Failure::new(ErrorReason::NotEnforced, message).with("field", "runtime"))
    }

    pub fn check_limits(&self, limits: &EffectiveLimits) -> Result<(), Failure> {
        self.check_runtime(limits.runtime.as_deref())?;
        let wanted = [limits.memory_bytes.is_some(), limits.cpus.is_some(), limits.pids.is_some()];
        let mut limits = self.enforced_limits().into_iter().zip(wanted);
        match limits.find(|((_, enforced), wanted)| *wanted && !enforced) {
            Some(((field, _), _)) => Err(not_enforced(field)),
            None => Ok(()),
        }
    }
}

/// "Permission denied" counts as visible, since the engine's directory is usually root's alone.
async fn is_visible(path: &Path) -> bool {
    !tokio::fs::metadata(path).await.is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

pub fn not_enforced(field: &str) -> Failure {
    let message = format!("{field}: the engine's host does not enforce it. {CGROUP_REMEDY}");
    Failure::new(ErrorReason::NotEnforced, message).with("field", field)
}

pub async fn checks(api: &Docker, endpoint: &str, shared_socket: bool) -> Vec<HostCheck> {
    use HostCheckResult::{Failed, Passed, Warning};
    let host = match Host::query(api, endpoint).await {
        Ok(host) => host,
        Err(failure) => return vec![check("engine", Failed, "no answer", &failure.message)],
    };
    let mut checks = vec![check("engine", Passed, &format!("{} at {endpoint}", host.engine), "")];
    checks.extend(host.enforced_limits().map(|(field, enforced)| match enforced {
        true => check(field, Passed, "enforced", ""),
        false => check(field, Failed, "not enforced", CGROUP_REMEDY),
    }));
    let mut options = host.info.security_options.iter().flatten();
    checks.push(
        match options.any(|name| name.contains("seccomp") && !name.contains("unconfined")) {
            true => check("seccomp", Passed, "the engine filters system calls", ""),
            false => check(
                "seccomp",
                Warning,
                "no filter",
                "Give the engine its default seccomp profile",
            ),
        },
    );
    let disk =
        if host.may_have_disk_quota() { "a quota, if XFS has project quotas" } else { "watched" };
    checks.push(check("disk_limit", Passed, disk, ""));
    let link = if shared_socket { "a shared socket" } else { "the bridge" };
    checks.push(check("link", Passed, &format!("guests are reached over {link}"), ""));
    checks
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(info: SystemInfo) -> Host {
        Host { engine: String::new(), is_podman: false, is_local: true, info }
    }

    #[test]
    fn a_limit_that_the_host_would_drop_is_refused_only_if_it_is_set() {
        let host = host(SystemInfo { pids_limit: Some(false), ..Default::default() });
        let refusal = host.check_limits(&EffectiveLimits { pids: Some(64), ..Default::default() });
        assert_eq!(refusal.unwrap_err().metadata["field"], "pids_limit");
        assert_eq!(
            host.check_limits(&EffectiveLimits { cpus: Some(1.0), ..Default::default() }),
            Ok(())
        );
    }

    #[test]
    fn only_overlay2_on_xfs_is_asked_for_a_quota() {
        for (driver, backing, expected) in
            [("overlay2", "xfs", true), ("overlay2", "extfs", false), ("overlayfs", "xfs", false)]
        {
            let info = SystemInfo {
                driver: Some(driver.into()),
                driver_status: Some(vec![vec!["Backing Filesystem".into(), backing.into()]]),
                ..Default::default()
            };
            assert_eq!(host(info).may_have_disk_quota(), expected, "{driver} on {backing}");
        }
    }
}
