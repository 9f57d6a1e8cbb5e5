//! Checks a build against a grant.

use std::time::Duration;

use sandgate_proto::Failure;

use super::{
    Grant,
    ceilings::at_most,
    violation::{PolicyViolation, list_line, quoted},
};
use crate::{
    build::{NamedImage, Plan, limits::DEFAULT_TIMEOUT},
    lifecycle::{BuildOrder, SnapshotQuota},
    model::Identity,
    runtime::StepLimits,
    spec::NO_NETWORK,
};

impl Grant {
    pub fn allow_build(&self, owner: &Identity, plan: Plan) -> Result<BuildOrder, Failure> {
        let (mut limits, mut default_timeout) = (StepLimits::default(), DEFAULT_TIMEOUT);
        if !self.administrator {
            self.check_build(&plan).map_err(|violation| violation.into_failure(owner))?;
            for NamedImage { reference, platform } in plan.images() {
                let is_foreign = *platform != plan.settings.engine_platform;
                self.allow_pull(owner, reference, if is_foreign { platform } else { "" })?;
            }
            limits = StepLimits { memory_bytes: self.max_memory, cpus: self.max_cpus };
            default_timeout = default_timeout.min(self.max_build_time().unwrap_or(Duration::MAX));
        }
        Ok(BuildOrder {
            owner: owner.clone(),
            timeout: plan.settings.timeout.unwrap_or(default_timeout),
            plan,
            limits,
            quota: SnapshotQuota {
                max_count: self.max_snapshots,
                max_bytes: self.max_snapshot_size,
            },
        })
    }

    fn max_build_time(&self) -> Option<Duration> {
        self.max_lifetime.map(|seconds| Duration::from_secs(seconds.into()))
    }

    fn check_build(&self, Plan { settings, .. }: &Plan) -> Result<(), PolicyViolation> {
        if !self.required_runtime.is_empty() {
            let action = format!("build, since no step would run under {}", self.required_runtime);
            let line = r#"required_runtime = """#.into();
            return Err(PolicyViolation { field: "runtime", action, line });
        }
        let network = &settings.network;
        if network != NO_NETWORK && !self.networks.contains(network) {
            let action = format!("build with the network {network}");
            let line = list_line("networks", &self.networks, [network]);
            return Err(PolicyViolation { field: "network", action, line });
        }
        let time = |time| quoted(humantime::format_duration(time));
        let timeout = settings.timeout.or(Some(Duration::ZERO));
        at_most("timeout", timeout, "max_lifetime", self.max_build_time(), time)
    }
}
