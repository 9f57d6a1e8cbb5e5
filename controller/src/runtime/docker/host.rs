//! What the engine's host is, and what it enforces.

use std::{io::ErrorKind, path::Path, time::SystemTime};

use bollard::{Docker, models::SystemInfo};
use sandgate_proto::{Failure, v1::ErrorReason};

use super::{endpoint, errors::cause, inspect::timestamp};
use crate::{runtime::ClockOffset, spec::EffectiveLimits};

/// Each limit's field, and the cgroup controller that enforces it.
pub const LIMITS: [(&str, &str); 3] =
    [("mem_limit", "memory"), ("cpus", "cpu"), ("pids_limit", "pids")];
pub const CGROUP_REMEDY: &str = "Enable that cgroup controller on the host (a rootless engine \
    needs cgroup v2, and `Delegate=cpu memory pids` in systemd's user@.service), or ask for no \
    limit in the spec";

pub const SNAP_PROBLEM: &str =
    "Docker is the snap, whose AppArmor profile lets nothing run with no_new_privileges";
pub const SNAP_REMEDY: &str = "Install Docker from a deb package, such as docker.io, or turn \
    no_new_privileges off in the spec";

pub struct Host {
    /// Such as `Docker 28.2.2`.
    pub engine: String,
    pub is_podman: bool,
    /// The engine runs on the controller's kernel and sees its files.
    pub is_local: bool,
    /// At the time of the query.
    pub clock_offset: ClockOffset,
    info: SystemInfo,
}

impl Host {
    pub async fn query(api: &Docker, endpoint: &str) -> Result<Self, Failure> {
        let asked_at = SystemTime::now();
        let (version, info) = tokio::try_join!(api.version(), api.info())
            .map_err(|error| endpoint::unreachable(endpoint, &cause(&error)))?;
        let clock_offset = timestamp(&info.system_time)
            .map(|reading| ClockOffset::default().updated(reading, asked_at..SystemTime::now()))
            .unwrap_or_default();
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
        Ok(Self { engine, is_podman, is_local, clock_offset, info })
    }

    pub fn cpus(&self) -> Option<f64> {
        self.info.ncpu.filter(|count| *count > 0).map(|count| count as f64)
    }

    /// Remapped users cannot enter the state directory, and SELinux forbids the connection.
    pub fn supports_shared_socket(&self) -> bool {
        self.is_local && !self.has_security_option("userns") && !self.has_security_option("selinux")
    }

    pub fn has_security_option(&self, name: &str) -> bool {
        self.info.security_options.iter().flatten().any(|option| option.contains(name))
    }

    pub fn filters_system_calls(&self) -> bool {
        let mut options = self.info.security_options.iter().flatten();
        options.any(|name| name.contains("seccomp") && !name.contains("unconfined"))
    }

    pub fn is_confined_snap(&self) -> bool {
        let root = self.info.docker_root_dir.as_deref().unwrap_or_default();
        Path::new(root).starts_with("/var/snap/docker") && self.has_security_option("apparmor")
    }

    pub fn has_containerd_image_store(&self) -> bool {
        let mut status = self.info.driver_status.iter().flatten().flatten();
        status.any(|value| value.starts_with("io.containerd.snapshotter"))
    }

    /// Without swap accounting, the engine still enforces a limit on RAM.
    pub fn limits_swap(&self) -> bool {
        self.info.swap_limit != Some(false)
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

    /// The engine's CPU: Docker gives the kernel's name for it, and Podman gives Go's.
    pub fn architecture(&self) -> &str {
        self.info.architecture.as_deref().unwrap_or_default()
    }

    /// Whether the host can enforce each of [`LIMITS`]. Podman reports false even on hosts that
    /// can, so on Podman the created container and its start are checked instead.
    pub fn enforced_limits(&self) -> [bool; 3] {
        [self.info.memory_limit, self.info.cpu_cfs_quota, self.info.pids_limit]
            .map(|flag| self.is_podman || flag != Some(false))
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
        let mut limits = LIMITS.into_iter().zip(self.enforced_limits()).zip(wanted);
        match limits.find(|((_, enforced), wanted)| *wanted && !enforced) {
            Some((((field, _), _), _)) => Err(not_enforced(field)),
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

/// The field of the limit that a start failed to set. Podman accepts a limit whose cgroup
/// controller is not delegated to it, and only crun or runc then notices.
pub fn unavailable_limit(cause: &str) -> Option<&'static str> {
    let cause = cause.to_ascii_lowercase();
    let says = |words: String| cause.contains(&words);
    let is_missing = |controller: &str| {
        says(format!("controller `{controller}` is not available"))
            || says(format!("file `{controller}.max` for writing"))
            || (cause.contains("/sys/fs/cgroup/")
                && says(format!("/{controller}.max: no such file")))
    };
    LIMITS.into_iter().find(|(_, controller)| is_missing(controller)).map(|(field, _)| field)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(info: SystemInfo) -> Host {
        let clock_offset = ClockOffset::default();
        Host { engine: String::new(), is_podman: false, is_local: true, clock_offset, info }
    }

    /// The messages are crun's and runc's.
    #[test]
    fn a_start_that_lacks_a_cgroup_controller_names_the_limit() {
        for (cause, field) in [
            ("crun: the requested cgroup controller `cpu` is not available", Some("cpus")),
            ("crun: controller `pids` is not available under /sys/fs/cgroup/a", Some("pids_limit")),
            ("opening file `memory.max` for writing: Permission denied", Some("mem_limit")),
            ("openat2 /sys/fs/cgroup/a/cpu.max: no such file or directory", Some("cpus")),
            ("the requested cgroup controller `cpuset` is not available", None),
            ("chdir to /cpu.max: no such file or directory", None),
        ] {
            assert_eq!(unavailable_limit(cause), field, "{cause}");
        }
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
