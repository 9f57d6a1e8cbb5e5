//! A service is a container in its parent's network namespace. It has the parent's /etc/hosts
//! too, so the names are set once, and no file of the controller's is needed.

use std::path::Path;

use bollard::models::{HostConfig, MountType};
use sandgate_proto::{Failure, v1::ErrorReason};

use super::{Docker, create::mount, remove_container};
use crate::{
    runtime::{Container, CreatePlan},
    spec::NO_NETWORK,
};

const HOSTS_FILE: &str = "/etc/hosts";

/// What a service needs to know of its parent's container.
pub struct Joined {
    container_id: String,
    /// SELinux lets two containers reach each other's sockets only if this is the same.
    selinux_level: Option<String>,
    /// The parent's, on the engine's host. None if the engine shares that file by itself.
    hosts_file: Option<String>,
}

impl Joined {
    pub fn apply(&self, config: &mut HostConfig) {
        config.network_mode = Some(format!("container:{}", self.container_id));
        if let Some(file) = &self.hosts_file {
            let hosts = mount(MountType::BIND, Some(file), HOSTS_FILE, false);
            config.mounts.get_or_insert_default().push(hosts);
        }
        if let Some(level) = &self.selinux_level {
            config.security_opt.get_or_insert_default().push(format!("label=level:{level}"));
        }
    }
}

impl Docker {
    pub(super) fn check_services(&self, plan: &CreatePlan) -> Result<(), Failure> {
        let runtime = plan.record.limits.runtime.as_deref();
        if plan.spec.services.is_empty() || self.host.shares_kernel(runtime) {
            return Ok(());
        }
        let message = "services: this runtime gives each container a network stack of its own, so \
                       they could not reach each other. Use runc or crun, or start the servers in \
                       the sandbox with `spawn`";
        Err(Failure::new(ErrorReason::Unsupported, message).with("field", "services"))
    }

    /// None if the plan is not a service's.
    pub(super) async fn parent_to_join(
        &self,
        plan: &CreatePlan,
    ) -> Result<Option<Joined>, Failure> {
        let Some(parent) = &plan.record.parent else { return Ok(None) };
        let found = self.list_containers(Some(&parent.id)).await?.pop();
        let container_id = found.ok_or_else(|| parent.id.not_found())?.container_id;
        let details = self.inspect(&container_id).await?.ok_or_else(|| parent.id.not_found())?;
        // A label is USER:ROLE:TYPE:LEVEL.
        let level = |label: String| label.splitn(4, ':').nth(3).map(String::from);
        let selinux_level = details.process_label.and_then(level);
        // Podman shares the file only if there is a network, and takes no entries for a service.
        let needs_hosts = self.host.is_podman
            && plan.spec.network_mode == NO_NETWORK
            && !plan.spec.volumes.iter().any(|own| Path::new(HOSTS_FILE).starts_with(&own.target));
        let hosts_file = details.hosts_path.filter(|path| needs_hosts && !path.is_empty());
        Ok(Some(Joined { container_id, selinux_level, hosts_file }))
    }

    /// Podman refuses to remove a container whose network another one has joined, and a create
    /// that is under way can add each service after they were removed.
    pub(super) async fn remove_with_services(&self, parent: &Container) -> Result<(), Failure> {
        let mut retries = parent.record.requested_spec.services.len();
        loop {
            self.remove_services(parent).await?;
            match remove_container(&self.api, &parent.container_id).await {
                Err(failure) if failure.reason == ErrorReason::EngineError && retries > 0 => {
                    retries -= 1
                }
                removed => return removed,
            }
        }
    }

    pub(super) async fn remove_services(&self, parent: &Container) -> Result<(), Failure> {
        let remove = async |id| {
            for service in self.list_containers(Some(&id)).await? {
                remove_container(&self.api, &service.container_id).await?;
            }
            self.socket_dirs.remove(&id).await;
            Ok(())
        };
        let removals = parent.record.services().into_iter().map(|(_, id)| remove(id));
        futures_util::future::join_all(removals).await.into_iter().collect()
    }
}
