//! Creates a hardened container from a plan.

use std::{collections::HashMap, path::Path, time::SystemTime};

use bollard::{
    models::{
        ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, ImageConfig, Mount,
        MountType, MountVolumeOptions,
    },
    query_parameters::CreateContainerOptions,
};
use sandgate_proto::{Failure, guest::CONFIG_VARIABLE, v1::ErrorReason};

use super::{
    Docker, STOP_GRACE_SECONDS, entrypoint,
    errors::{EngineResult, cause},
    host::not_enforced,
    naming, podman, selinux,
    services::Joined,
    shared_socket, working_dir,
};
use crate::{
    disk,
    runtime::{
        Container, CreatePlan, GUEST_DIR, GUEST_PATH, ID_LABEL, RECORD_LABEL, encode_guest_config,
    },
    spec::{NO_NETWORK, RequestedLimit, member_hosts},
};

pub const NO_NEW_PRIVILEGES: &str = "no-new-privileges";

/// The image that a plan resolved to.
pub struct Image {
    pub reference: String,
    /// Empty for the engine's own.
    pub platform: String,
    pub config: ImageConfig,
}

impl Docker {
    pub(super) async fn create_container(
        &self,
        mut plan: CreatePlan,
    ) -> Result<Option<Container>, Failure> {
        self.fit_to_host(&mut plan)?;
        self.check_services(&plan)?;
        self.check_labels(&plan).await?;
        let image = self.resolve_image(&plan).await?;
        self.install_guest(&image).await?;
        self.complete_plan(&mut plan, &image.config).await?;
        let (id, is_service) = (plan.record.id.clone(), plan.record.parent.is_some());

        let created = self.send_create(plan, &image).await;
        // Two controllers may both create a service, with one id and so one directory.
        if !is_service && !matches!(created, Ok(Some(_))) {
            self.socket_dirs.remove(&id).await;
        }
        let Some(container_id) = created? else { return Ok(None) };
        let container = self.read_sandbox(&container_id).await?.ok_or_else(|| id.not_found())?;
        match container.drifted.first() {
            Some(field) => Err(not_enforced(field)),
            None => Ok(Some(container)),
        }
    }

    fn fit_to_host(&self, plan: &mut CreatePlan) -> Result<(), Failure> {
        let limits = &mut plan.record.limits;
        if let Some((wanted, present)) = limits.cpus.zip(self.host.cpus())
            && wanted > present
        {
            if plan.spec.cpus != RequestedLimit::Default {
                let problem =
                    format!("the engine's host has only {present}: ask for that many or fewer");
                return Err(Failure::invalid("cpus", problem));
            }
            limits.cpus = Some(present);
        }
        self.host.check_limits(limits)
    }

    async fn check_labels(&self, plan: &CreatePlan) -> Result<(), Failure> {
        if !(self.host.is_local && self.host.has_security_option("selinux")) {
            return Ok(());
        }
        let folders = plan.spec.volumes.iter().filter(|volume| volume.is_host_path());
        let paths: Vec<_> = folders.map(|volume| volume.source.clone()).collect();
        disk::run_blocking(move || selinux::check_host_paths(&paths)).await
    }

    /// Fills in the parts of the plan that depend on the image and the host.
    async fn complete_plan(
        &self,
        plan: &mut CreatePlan,
        image: &ImageConfig,
    ) -> Result<(), Failure> {
        let CreatePlan { spec, record, guest, host_paths, .. } = plan;
        let of_image = image.working_dir.clone().filter(|dir| !dir.is_empty());
        record.working_dir = spec.working_dir.clone().or(of_image).unwrap_or_else(|| "/".into());
        guest.working_dir = record.working_dir.clone();
        record.user = spec.user.clone().or(image.user.clone()).unwrap_or_default();
        if guest.switch_users {
            guest.default_user.clone_from(&record.user);
        }
        record.entrypoint = entrypoint::resolve(&spec.startup, image)?;
        record.requested_at = Some(SystemTime::now());
        record.checked_paths = host_paths.values().cloned().collect();

        record.own_volumes = image.volumes.clone().unwrap_or_default();
        if spec.read_only_root && record.working_dir != "/" && record.working_dir != "/tmp" {
            let mut mounts = spec.volumes.iter().map(|v| &v.target).chain(&record.own_volumes);
            if !mounts.any(|target| Path::new(&record.working_dir).starts_with(target)) {
                record.own_volumes.push(record.working_dir.clone());
            }
        }
        record.own_volumes.retain(|own| spec.volumes.iter().all(|volume| volume.target != *own));
        // A quota covers only the writable layer.
        record.limits.disk_quota = record.limits.disk_bytes.is_some()
            && record.own_volumes.is_empty()
            && self.host.may_have_disk_quota();

        if self.socket_dirs.enabled() && self.host.shares_kernel(record.limits.runtime.as_deref()) {
            record.dial_dir = Some(self.socket_dirs.create(&record.id).await?);
            guest.dial_path = shared_socket::guest_socket();
        }
        Ok(())
    }

    /// Only a failed create shows that the engine cannot see the controller's files, or that its
    /// filesystem has no quotas. The create is then sent again without that feature.
    async fn send_create(
        &self,
        mut plan: CreatePlan,
        image: &Image,
    ) -> Result<Option<String>, Failure> {
        if self.host.is_podman {
            let (mounts, is_local) = (self.mounts(&plan, false), self.host.is_local);
            disk::run_blocking(move || podman::check_mounts(&mounts, is_local)).await?;
        }
        let parent = self.parent_to_join(&plan).await?;
        loop {
            let options = CreateContainerOptions {
                name: Some(naming::container_name(&self.installation, &plan.qualified_name)),
                platform: image.platform.clone(),
            };
            let body = self.body(&plan, image, parent.as_ref());
            let error =
                match self.api.create_container(Some(options), body).await.name_taken_as_none() {
                    Ok(created) => return Ok(created.map(|created| created.id)),
                    Err(error) => error,
                };
            let (cause, record) = (cause(&error), &mut plan.record);
            if record.dial_dir.take_if(|dir| cause.contains(dir.as_str())).is_some() {
                tracing::warn!(
                    cause,
                    "the engine cannot see the state directory: using the bridge"
                );
                self.socket_dirs.disable();
                plan.guest.dial_path.clear();
            } else if record.limits.disk_quota && cause.contains("storage-opt") {
                record.limits.disk_quota = false;
            } else if record.limits.runtime.as_ref().is_some_and(|name| cause.contains(name)) {
                let message =
                    format!("runtime: {cause}. Register it with the engine, or name another");
                return Err(
                    Failure::new(ErrorReason::StartFailed, message).with("field", "runtime")
                );
            } else {
                return Err(error).or_start_failed("create the container");
            }
        }
    }

    fn body(
        &self,
        plan: &CreatePlan,
        image: &Image,
        parent: Option<&Joined>,
    ) -> ContainerCreateBody {
        let CreatePlan { spec, record, .. } = plan;
        let mut labels: HashMap<_, _> = spec.labels.clone().into_iter().collect();
        labels.extend(naming::labels(&self.installation));
        labels.insert(ID_LABEL.into(), record.id.to_string());
        labels.insert(RECORD_LABEL.into(), record.encode());
        let mut env = image.config.env.clone().unwrap_or_default();
        env.retain(|entry| entry.split('=').next() != Some(CONFIG_VARIABLE));
        env.push(format!("{CONFIG_VARIABLE}={}", encode_guest_config(&plan.guest)));
        // The engine would create a missing directory with root as its owner, whatever the user.
        let engine_dir = if working_dir::is_root(&record.user) { &record.working_dir } else { "/" };
        // `NetworkDisabled` saves most of the start time. It leaves some files of /etc empty, so the
        // controller mounts its own there.
        let is_in_volume = |name: &&str| {
            let file = Path::new("/etc").join(name);
            spec.volumes.iter().any(|volume| file.starts_with(&volume.target))
        };
        // A service has its parent's names.
        let mut names = if parent.is_some() { [].into() } else { member_hosts(&spec.redacted) };
        let is_isolated = spec.network_mode == NO_NETWORK && parent.is_none();
        let network_disabled = is_isolated
            && names.is_empty()
            && record.dial_dir.is_some()
            && !self.host.is_podman
            && !shared_socket::ETC_FILES.iter().any(is_in_volume);
        let hostname = is_isolated.then_some(shared_socket::HOSTNAME);
        // Docker lists the host name only with a network's address, and sudo wants to resolve it.
        if !names.is_empty() || (is_isolated && !network_disabled && !self.host.is_podman) {
            names.insert(shared_socket::HOSTNAME.to_owned());
        }
        let entries = names.iter().map(|name| format!("{name}:127.0.0.1"));
        // Servers' images expect ports such as 80 to need no capability, as under Docker.
        let opens_low_ports = self.host.is_podman
            && spec.has_startup()
            && parent.is_none()
            && spec.network_mode != "host";
        let mut host_config = HostConfig {
            extra_hosts: (!names.is_empty()).then(|| entries.collect()),
            sysctls: opens_low_ports
                .then(|| [("net.ipv4.ip_unprivileged_port_start".into(), "0".into())].into()),
            ..host_config(plan, self.mounts(plan, network_disabled))
        };
        if let Some(parent) = parent {
            parent.apply(&mut host_config);
        }
        ContainerCreateBody {
            image: Some(image.reference.clone()),
            entrypoint: Some(vec![GUEST_PATH.into()]),
            cmd: Some(Vec::new()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            stop_signal: Some("SIGTERM".into()),
            // Podman's default is zero, which would turn `podman stop` into a kill.
            stop_timeout: Some(STOP_GRACE_SECONDS.into()),
            hostname: hostname.map(Into::into),
            network_disabled: network_disabled.then_some(true),
            working_dir: Some(engine_dir.into()),
            host_config: Some(host_config),
            user: Some(if plan.guest.switch_users { "0:0".into() } else { record.user.clone() }),
            env: Some(env),
            labels: Some(labels),
            ..Default::default()
        }
    }

    fn mounts(&self, plan: &CreatePlan, with_etc_files: bool) -> Vec<Mount> {
        let mut mounts = vec![self.guest_mount()];
        if let Some(dir) = &plan.record.dial_dir {
            mounts.push(mount(MountType::BIND, Some(dir), shared_socket::GUEST_DIR, false));
            if with_etc_files {
                mounts.extend(shared_socket::ETC_FILES.map(|name| {
                    let (source, target) = (format!("{dir}/{name}"), format!("/etc/{name}"));
                    mount(MountType::BIND, Some(&source), &target, false)
                }));
            }
        }
        for volume in &plan.spec.volumes {
            let kind = if volume.is_host_path() { MountType::BIND } else { MountType::VOLUME };
            let source = plan.host_paths.get(&volume.source).unwrap_or(&volume.source);
            mounts.push(mount(kind, Some(source), &volume.target, volume.writable));
        }
        let labels = Some(naming::labels(&self.installation));
        mounts.extend(plan.record.own_volumes.iter().map(|target| Mount {
            volume_options: Some(MountVolumeOptions {
                labels: labels.clone(),
                ..Default::default()
            }),
            ..mount(MountType::VOLUME, None, target, true)
        }));
        mounts
    }

    fn guest_mount(&self) -> Mount {
        Mount {
            // Without `no_copy`, an image could put its own files into the volume that all sandboxes share.
            volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
            ..mount(MountType::VOLUME, Some(self.guest.volume()), GUEST_DIR, false)
        }
    }
}

pub fn mount(kind: MountType, source: Option<&str>, target: &str, writable: bool) -> Mount {
    Mount {
        typ: Some(kind),
        source: source.map(Into::into),
        target: Some(target.into()),
        read_only: Some(!writable),
        ..Default::default()
    }
}

fn host_config(CreatePlan { spec, record, .. }: &CreatePlan, mounts: Vec<Mount>) -> HostConfig {
    const UNLIMITED: i64 = -1;
    let limits = &record.limits;
    let memory = limits.memory_bytes.map(|bytes| bytes as i64);
    let needs_tmp =
        spec.read_only_root && mounts.iter().all(|mount| mount.target.as_deref() != Some("/tmp"));
    let quota = limits.disk_bytes.filter(|_| limits.disk_quota);
    let profile_capabilities = spec.profile.capabilities().iter().map(ToString::to_string);
    HostConfig {
        memory,
        memory_swap: memory,
        nano_cpus: limits.cpus.map(|cpus| (cpus * 1e9).round() as i64),
        pids_limit: Some(limits.pids.map_or(UNLIMITED, i64::from)),
        network_mode: Some(spec.network_mode.clone()),
        cap_drop: spec.cap_drop_all.then(|| vec!["ALL".into()]),
        cap_add: Some(profile_capabilities.chain(spec.cap_add.iter().cloned()).collect()),
        security_opt: spec.no_new_privileges.then(|| vec![NO_NEW_PRIVILEGES.into()]),
        readonly_rootfs: Some(spec.read_only_root),
        tmpfs: needs_tmp.then(|| [("/tmp".into(), "rw,nosuid,nodev,exec,mode=1777".into())].into()),
        shm_size: limits.shm_bytes.map(|bytes| bytes as i64),
        storage_opt: quota.map(|bytes| [("size".into(), bytes.to_string())].into()),
        runtime: limits.runtime.clone(),
        mounts: Some(mounts),
        ipc_mode: Some("private".into()),
        init: Some(false),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        ..Default::default()
    }
}
