//! Holds a spec to a grant.

use std::time::Duration;

use sandgate_proto::{Failure, v1};
use wildmatch::WildMatch;

use super::{
    Grant,
    refusal::{Excess, list_line, quoted},
    values::UNLIMITED,
};
use crate::{
    model::{Identity, format_size},
    spec::{Bounds, NO_NETWORK, SNAPSHOT_SCHEME, Spec},
};

impl Grant {
    /// Gives the bounds that fit what the spec leaves out.
    pub async fn allow(
        &self,
        identity: &Identity,
        spec: &Spec,
        shares_filesystem: bool,
    ) -> Result<Bounds, Failure> {
        if self.administrator {
            return Ok(Bounds::default());
        }
        let mut bounds = Bounds {
            memory_bytes: self.max_memory,
            cpus: self.max_cpus,
            pids: self.max_pids,
            lifetime_seconds: self.max_lifetime,
            idle_timeout_seconds: self.max_idle_timeout,
            disk_bytes: self.max_disk,
            runtime: Some(self.required_runtime.clone()).filter(|runtime| !runtime.is_empty()),
            host_paths: Default::default(),
        };
        let limits = spec.effective_limits(&bounds).to_proto(&spec.redacted);
        self.check(spec, &limits).map_err(|excess| excess.by(identity))?;
        bounds.host_paths =
            self.resolve_host_paths(identity, &spec.volumes, shares_filesystem).await?;
        Ok(bounds)
    }

    /// For a sandbox that was made under what may have been a wider policy.
    pub async fn allow_restart(
        &self,
        identity: &Identity,
        sandbox: v1::Sandbox,
        shares_filesystem: bool,
    ) -> Result<(), Failure> {
        let spec = Spec::parse(sandbox.spec.unwrap_or_default())?;
        let limits = sandbox.limits.unwrap_or_default();
        self.check(&spec, &limits).map_err(|excess| excess.by(identity))?;
        self.resolve_host_paths(identity, &spec.volumes, shares_filesystem).await.map(drop)
    }

    pub fn allow_pull(
        &self,
        identity: &Identity,
        image: &str,
        platform: &str,
    ) -> Result<(), Failure> {
        if self.administrator {
            return Ok(());
        }
        self.check_image(image)
            .and(self.check_platform(platform))
            .map_err(|excess| excess.by(identity))
    }

    fn check(&self, spec: &Spec, limits: &v1::Limits) -> Result<(), Excess> {
        self.check_image(&spec.image)?;
        self.check_platform(spec.platform.as_deref().unwrap_or_default())?;
        self.check_amounts(spec, limits)?;
        self.check_network(spec)?;
        self.check_hardening(spec)?;
        self.check_runtime(&limits.runtime)?;
        self.check_named_volumes(spec)
    }

    fn check_image(&self, image: &str) -> Result<(), Excess> {
        // A snapshot is the caller's own, and holds nothing that it could not write again.
        if image.starts_with(SNAPSHOT_SCHEME) || self.images.iter().any(|ours| ours.allows(image)) {
            return Ok(());
        }
        let line = list_line("images", &self.images, [image]);
        Err(Excess { field: "image", action: format!("use the image {image}"), line })
    }

    /// An engine may keep one platform for a tag, so a pull of another moves it for every caller.
    fn check_platform(&self, platform: &str) -> Result<(), Excess> {
        if platform.is_empty() || self.platforms.iter().any(|ours| ours == platform) {
            return Ok(());
        }
        let line = list_line("platforms", &self.platforms, [platform]);
        Err(Excess { field: "platform", action: format!("choose the platform {platform}"), line })
    }

    fn check_amounts(&self, spec: &Spec, limits: &v1::Limits) -> Result<(), Excess> {
        let size = |bytes| quoted(format_size(bytes));
        let time = |seconds: u32| quoted(humantime::format_duration(whole(seconds)));
        let (lifetime, idle) = (limits.max_lifetime_seconds, limits.idle_timeout_seconds);
        at_most("mem_limit", limits.memory_bytes, "max_memory", self.max_memory, size)?;
        at_most("cpus", limits.cpus, "max_cpus", self.max_cpus, |cpus| cpus.to_string())?;
        at_most("pids_limit", limits.pids, "max_pids", self.max_pids, |pids| pids.to_string())?;
        at_most("max_lifetime_seconds", lifetime, "max_lifetime", self.max_lifetime, time)?;
        at_most("idle_timeout_seconds", idle, "max_idle_timeout", self.max_idle_timeout, time)?;
        at_most("disk_limit", limits.disk_bytes, "max_disk", self.max_disk, size)?;
        // Left out, it is the engine's default, and no ceiling is below that.
        at_most("shm_size", spec.shm_bytes.or(Some(0)), "max_shm", self.max_shm, size)
    }

    fn check_network(&self, spec: &Spec) -> Result<(), Excess> {
        let network = &spec.network_mode;
        if network != NO_NETWORK && !self.networks.contains(network) {
            let action = format!("use the network {network}");
            let line = list_line("networks", &self.networks, [network]);
            return Err(Excess { field: "network_mode", action, line });
        }
        let beyond: Vec<_> = (spec.allow_hosts.iter())
            .filter(|asked| !self.allow_hosts.iter().any(|ours| ours.covers(asked)))
            .map(ToString::to_string)
            .collect();
        if !beyond.is_empty() {
            let action = format!("reach {}", beyond.join(", "));
            let line = list_line("allow_hosts", &self.allow_hosts, beyond);
            return Err(Excess { field: "allow_hosts", action, line });
        }
        Ok(())
    }

    fn check_hardening(&self, spec: &Spec) -> Result<(), Excess> {
        let switch = |field, action: &str, key| {
            Err(Excess { field, action: action.to_owned(), line: format!("{key} = true") })
        };
        if !spec.cap_drop_all && !self.allow_engine_capabilities {
            let action = "keep the engine's default Linux capabilities";
            return switch("cap_drop_all", action, "allow_engine_capabilities");
        }
        if !spec.no_new_privileges && !self.allow_new_privileges {
            let action = "let programs gain privileges";
            return switch("no_new_privileges", action, "allow_new_privileges");
        }
        let beyond: Vec<_> = spec.cap_add.difference(&self.cap_add).map(String::as_str).collect();
        if !beyond.is_empty() && !self.cap_add.contains("ALL") {
            let action = format!("add {}", beyond.join(", "));
            let line = list_line("cap_add", &self.cap_add, beyond);
            return Err(Excess { field: "cap_add", action, line });
        }
        Ok(())
    }

    fn check_runtime(&self, runtime: &str) -> Result<(), Excess> {
        if runtime == self.required_runtime || self.runtimes.iter().any(|ours| ours == runtime) {
            return Ok(());
        }
        let (action, line) = match runtime {
            "" => {
                ("use the engine's default runtime".to_owned(), r#"required_runtime = """#.into())
            }
            _ => (
                format!("use the runtime {runtime}"),
                list_line("runtimes", &self.runtimes, [runtime]),
            ),
        };
        Err(Excess { field: "runtime", action, line })
    }

    fn check_named_volumes(&self, spec: &Spec) -> Result<(), Excess> {
        for volume in spec.volumes.iter().filter(|volume| !volume.is_host_path()) {
            let name = &volume.source;
            let among = |patterns: &[String]| {
                patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name))
            };
            let (how, key, held) = match volume.writable {
                true => ("write to", "writable_volumes", &self.writable_volumes),
                false => ("mount", "volumes", &self.volumes),
            };
            if !among(held) && !among(&self.writable_volumes) {
                let action = format!("{how} the volume {name}");
                return Err(Excess {
                    field: "volumes",
                    action,
                    line: list_line(key, held, [name]),
                });
            }
        }
        Ok(())
    }
}

/// None is unlimited, in `asked` as in `ceiling`. `write` gives a value as TOML.
fn at_most<T: PartialOrd + Copy>(
    field: &'static str,
    asked: Option<T>,
    key: &str,
    ceiling: Option<T>,
    write: impl Fn(T) -> String,
) -> Result<(), Excess> {
    let Some(ceiling) = ceiling else { return Ok(()) };
    if asked.is_some_and(|asked| asked <= ceiling) {
        return Ok(());
    }
    let action = format!("have more than {}", write(ceiling).trim_matches('"'));
    let line = format!("{key} = {}", asked.map_or_else(|| quoted(UNLIMITED), write));
    Err(Excess { field, action, line })
}

fn whole(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}
