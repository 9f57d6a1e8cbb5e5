//! Checks a spec against a grant.

use std::time::Duration;

use sandgate_proto::{Failure, v1};
use wildmatch::WildMatch;

use super::{
    Grant,
    host_paths::HostPathRules,
    values::UNLIMITED,
    violation::{PolicyViolation, list_line, quoted},
};
use crate::{
    model::{Identity, format_size},
    spec::{Bounds, NO_NETWORK, Profile, SNAPSHOT_SCHEME, Spec, in_service},
};

impl Grant {
    /// Checks a new sandbox's spec. Returns the bounds for the fields that the spec leaves out.
    pub async fn allow(
        &self,
        identity: &Identity,
        spec: &Spec,
        shares_filesystem: bool,
    ) -> Result<Bounds, Failure> {
        if self.administrator {
            return Ok(Bounds::default());
        }
        let mut bounds = self.allow_container(identity, spec, shares_filesystem).await?;
        for (name, service) in &spec.services {
            let spec = service.spec_under(!bounds.forbids_dev);
            let allowed = self.allow_container(identity, &spec, shares_filesystem).await;
            let allowed = allowed.map_err(|failure| in_service(name, failure))?;
            bounds.services.insert(name.clone(), allowed);
        }
        Ok(bounds)
    }

    async fn allow_container(
        &self,
        identity: &Identity,
        spec: &Spec,
        shares_filesystem: bool,
    ) -> Result<Bounds, Failure> {
        let mut bounds = Bounds {
            memory_bytes: self.max_memory,
            cpus: self.max_cpus,
            pids: self.max_pids,
            lifetime_seconds: self.max_lifetime,
            idle_timeout_seconds: self.max_idle_timeout,
            disk_bytes: self.max_disk,
            shm_bytes: self.max_shm,
            runtime: Some(self.required_runtime.clone()).filter(|runtime| !runtime.is_empty()),
            forbids_dev: !self.profiles.contains(&Profile::Dev),
            ..Default::default()
        };
        let limits = spec.effective_limits(&bounds).to_proto(&spec.redacted);
        self.check(spec, &limits).map_err(|violation| violation.into_failure(identity))?;
        bounds.host_paths =
            self.host_path_rules().resolve_all(identity, &spec.volumes, shares_filesystem).await?;
        Ok(bounds)
    }

    /// Checks a stopped sandbox, which may have been created under a more generous policy.
    pub async fn allow_restart(
        &self,
        identity: &Identity,
        sandbox: v1::Sandbox,
        shares_filesystem: bool,
    ) -> Result<(), Failure> {
        let (mut spec, mut limits) =
            (sandbox.spec.unwrap_or_default(), sandbox.limits.unwrap_or_default());
        if !sandbox.parent_id.is_empty() {
            // A service has no timers of its own: it stops with its parent.
            limits.max_lifetime_seconds = self.max_lifetime;
            limits.idle_timeout_seconds = self.max_idle_timeout;
        }
        // The state shows no such limit, although the spec did not ask to have none.
        if sandbox.unenforced.iter().any(|field| field == "pids_limit") {
            limits.pids = self.max_pids;
        }
        // An update may have changed the hosts. A secret has no value here, and each use is checked.
        spec.allow_hosts.clone_from(&limits.allow_hosts);
        spec.secrets.clear();
        let spec = Spec::parse(spec)?;
        self.check(&spec, &limits).map_err(|violation| violation.into_failure(identity))?;
        self.host_path_rules()
            .resolve_all(identity, &spec.volumes, shares_filesystem)
            .await
            .map(drop)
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
            .map_err(|violation| violation.into_failure(identity))
    }

    fn host_path_rules(&self) -> HostPathRules<'_> {
        HostPathRules { read_only: &self.host_paths, writable: &self.writable_host_paths }
    }

    fn check(&self, spec: &Spec, limits: &v1::Limits) -> Result<(), PolicyViolation> {
        self.check_image(&spec.image)?;
        self.check_platform(spec.platform.as_deref().unwrap_or_default())?;
        self.check_amounts(spec, limits)?;
        self.check_network(spec)?;
        self.check_hardening(spec)?;
        self.check_runtime(&limits.runtime)?;
        self.check_named_volumes(spec)
    }

    fn check_image(&self, image: &str) -> Result<(), PolicyViolation> {
        // A snapshot is always allowed: it is the caller's own, and holds only what the caller
        // wrote on top of an image that was allowed.
        if image.starts_with(SNAPSHOT_SCHEME)
            || self.images.iter().any(|allowed| allowed.allows(image))
        {
            return Ok(());
        }
        let line = list_line("images", &self.images, [image]);
        Err(PolicyViolation { field: "image", action: format!("use the image {image}"), line })
    }

    /// An engine may keep only one platform for a tag. Pulling another platform then changes what
    /// the tag means for every caller.
    fn check_platform(&self, platform: &str) -> Result<(), PolicyViolation> {
        if platform.is_empty() || self.platforms.iter().any(|allowed| allowed == platform) {
            return Ok(());
        }
        let line = list_line("platforms", &self.platforms, [platform]);
        Err(PolicyViolation {
            field: "platform",
            action: format!("choose the platform {platform}"),
            line,
        })
    }

    fn check_amounts(&self, spec: &Spec, limits: &v1::Limits) -> Result<(), PolicyViolation> {
        let size = |bytes| quoted(format_size(bytes));
        let time =
            |seconds: u32| quoted(humantime::format_duration(Duration::from_secs(seconds.into())));
        let (lifetime, idle) = (limits.max_lifetime_seconds, limits.idle_timeout_seconds);
        at_most("mem_limit", limits.memory_bytes, "max_memory", self.max_memory, size)?;
        at_most("cpus", limits.cpus, "max_cpus", self.max_cpus, |cpus| cpus.to_string())?;
        at_most("pids_limit", limits.pids, "max_pids", self.max_pids, |pids| pids.to_string())?;
        at_most("max_lifetime_seconds", lifetime, "max_lifetime", self.max_lifetime, time)?;
        at_most("idle_timeout_seconds", idle, "max_idle_timeout", self.max_idle_timeout, time)?;
        at_most("disk_limit", limits.disk_bytes, "max_disk", self.max_disk, size)?;
        // If `shm_size` is left out, it shrinks to the ceiling.
        at_most("shm_size", spec.shm_bytes.or(Some(0)), "max_shm", self.max_shm, size)
    }

    fn check_network(&self, spec: &Spec) -> Result<(), PolicyViolation> {
        let network = &spec.network_mode;
        if network != NO_NETWORK && !self.networks.contains(network) {
            let action = format!("use the network {network}");
            let line = list_line("networks", &self.networks, [network]);
            return Err(PolicyViolation { field: "network_mode", action, line });
        }
        self.check_hosts("allow_hosts", &spec.allow_hosts)
    }

    fn check_hardening(&self, spec: &Spec) -> Result<(), PolicyViolation> {
        let switch = |field, action: &str, key| {
            Err(PolicyViolation { field, action: action.to_owned(), line: format!("{key} = true") })
        };
        if spec.profile.is_dev() && !self.profiles.contains(&spec.profile) {
            let line = list_line("profiles", &self.profiles, [spec.profile]);
            return Err(PolicyViolation {
                field: "profile",
                action: "use the profile dev".to_owned(),
                line,
            });
        }
        // `dev` lets a program gain its seven capabilities. Gaining others needs a grant of its own.
        let is_plain_dev = spec.profile.is_dev() && spec.cap_drop_all && spec.cap_add.is_empty();
        if !spec.cap_drop_all && !self.allow_engine_capabilities {
            let action = "keep the engine's default Linux capabilities";
            return switch("cap_drop_all", action, "allow_engine_capabilities");
        }
        if !(spec.no_new_privileges || is_plain_dev || self.allow_new_privileges) {
            let action = "let programs gain privileges";
            return switch("no_new_privileges", action, "allow_new_privileges");
        }
        let not_allowed: Vec<_> =
            spec.cap_add.difference(&self.cap_add).map(String::as_str).collect();
        if !not_allowed.is_empty() && !self.cap_add.contains("ALL") {
            let action = format!("add {}", not_allowed.join(", "));
            let line = list_line("cap_add", &self.cap_add, not_allowed);
            return Err(PolicyViolation { field: "cap_add", action, line });
        }
        Ok(())
    }

    fn check_runtime(&self, runtime: &str) -> Result<(), PolicyViolation> {
        if runtime == self.required_runtime
            || self.runtimes.iter().any(|allowed| allowed == runtime)
        {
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
        Err(PolicyViolation { field: "runtime", action, line })
    }

    fn check_named_volumes(&self, spec: &Spec) -> Result<(), PolicyViolation> {
        for volume in spec.volumes.iter().filter(|volume| !volume.is_host_path()) {
            let name = &volume.source;
            let matches_any = |patterns: &[String]| {
                patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name))
            };
            let (how, key, held) = match volume.writable {
                true => ("write to", "writable_volumes", &self.writable_volumes),
                false => ("mount", "volumes", &self.volumes),
            };
            if !matches_any(held) && !matches_any(&self.writable_volumes) {
                let action = format!("{how} the volume {name}");
                return Err(PolicyViolation {
                    field: "volumes",
                    action,
                    line: list_line(key, held, [name]),
                });
            }
        }
        Ok(())
    }
}

/// None means unlimited, in both `requested` and `ceiling`. `to_toml` formats a value.
pub(super) fn at_most<T: PartialOrd + Copy>(
    field: &'static str,
    requested: Option<T>,
    key: &str,
    ceiling: Option<T>,
    to_toml: impl Fn(T) -> String,
) -> Result<(), PolicyViolation> {
    let Some(ceiling) = ceiling else { return Ok(()) };
    if requested.is_some_and(|requested| requested <= ceiling) {
        return Ok(());
    }
    let action = format!("have more than {}", to_toml(ceiling).trim_matches('"'));
    let line = format!("{key} = {}", requested.map_or_else(|| quoted(UNLIMITED), to_toml));
    Err(PolicyViolation { field, action, line })
}
