//! Builds a pod from a plan.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use sandgate_proto::{Failure, guest::CONFIG_VARIABLE, v1::ErrorReason};
use serde_json::json;

use super::{
    architecture::{self, ARCHITECTURE_LABEL},
    containers::{self, Containers, SANDBOX_CONTAINER},
    network::NETWORK_LABEL,
    settings::{FsGroup, Settings, Unenforced, User},
    storage::own_claims_group,
    user,
};
use crate::{
    model::{Identity, Installation, Name},
    runtime::{
        CreatePlan, ID_LABEL, INSTALLATION_LABEL, RECORD_LABEL, decode_guest_config, needs_registry,
    },
    spec::{CREATED_BY_LABEL, NO_NETWORK, SNAPSHOT_SCHEME, Spec},
};

pub const OWNER_ANNOTATION: &str = "sandgate.owner";
pub const NAME_ANNOTATION: &str = "sandgate.name";

/// The seconds that a pod has to end. An entrypoint gets four, and services stop after the sandbox.
const GRACE_SECONDS: u32 = 2;
const GRACE_SECONDS_WITH_STARTUP: u32 = 12;
/// What reading an image's entrypoint may add to a start.
const PROBE_SECONDS: u32 = 60;

/// An autoscaler takes a sandbox's small requests for an idle node, and no one replaces its pod.
const NO_DISRUPTION: [(&str, &str); 2] = [
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];

/// The same for every controller of an installation, so that the API server settles races.
pub fn name(installation: &Installation, owner: &Identity, name: &Name) -> String {
    let parts = [installation.id(), owner.as_str(), name.as_str()].map(str::as_bytes);
    let digest = installation.derive("pod name", &parts);
    let readable = name.as_str().to_ascii_lowercase().replace(['_', '.'], "-");
    format!("{readable:.40}-{}", hex::encode(&digest[..10]))
}

/// Refuses the fields that a pod cannot honour, and corrects the record to the real limits.
pub fn fit(plan: &mut CreatePlan, settings: &Settings) -> Result<(), Failure> {
    fit_one(plan, settings)?;
    for service in &mut plan.services {
        fit_one(service, settings).map_err(|failure| service.record.about(failure))?;
    }
    if plan.spec.has_startup() {
        plan.guest.startup_wait_seconds += PROBE_SECONDS;
    }
    pod_architecture(plan, settings).map(drop)
}

fn fit_one(plan: &mut CreatePlan, settings: &Settings) -> Result<(), Failure> {
    user::set_default(plan, settings);
    let (spec, record) = (&plan.spec, &mut plan.record);
    if spec.image.starts_with(SNAPSHOT_SCHEME) {
        return Err(needs_registry("snapshots"));
    }
    if !matches!(spec.network_mode.as_str(), NO_NETWORK | "bridge" | "default") {
        let problem = "a pod has no network (\"none\") or the cluster's (\"bridge\"): choose one";
        return Err(refuse("network_mode", problem));
    }
    if spec.volumes.iter().any(|volume| volume.is_host_path()) {
        let problem = "a pod may run on any node, so it cannot mount a host path: name a PersistentVolumeClaim";
        return Err(refuse("volumes", problem));
    }
    if spec.read_only_root && spec.working_dir.as_deref().is_none_or(|path| path == "/") {
        let problem = "a pod's read-only root needs a directory to make writable: name one";
        return Err(refuse("working_dir", problem));
    }
    user::of_container(spec, settings)?;
    architecture::choose(spec.platform.as_deref(), settings)?;
    if record.limits.pids.take().is_some() {
        if !settings.accepts(Unenforced::PidsLimit) {
            return Err(
                Unenforced::PidsLimit.refusal("Kubernetes has no process limit for one pod")
            );
        }
        record.unenforced.push(Unenforced::PidsLimit.field().to_owned());
    }
    if record.limits.runtime.is_none() {
        record.limits.runtime.clone_from(&settings.template.runtime_class);
    }
    Ok(())
}

/// The spec's `env` with its values.
pub fn env(pod: &Pod) -> Option<BTreeMap<String, String>> {
    let sandbox = pod.spec.as_ref()?.containers.iter().find(|it| it.name == SANDBOX_CONTAINER)?;
    let config = sandbox.env.iter().flatten().find(|variable| variable.name == CONFIG_VARIABLE)?;
    Some(decode_guest_config(config.value.as_ref()?)?.env)
}

/// None for any. A service's `platform` decides only if nothing else does.
fn pod_architecture(
    plan: &CreatePlan,
    settings: &Settings,
) -> Result<Option<&'static str>, Failure> {
    let mut chosen = architecture::choose(plan.spec.platform.as_deref(), settings)?;
    for service in plan.services.iter().filter(|service| service.spec.platform.is_some()) {
        let own = architecture::choose(service.spec.platform.as_deref(), settings)?;
        chosen = chosen.or(own);
        if chosen != own {
            let problem = "a sandbox and its services run on one node: give all the same platform";
            return Err(service.record.about(refuse("platform", problem)));
        }
    }
    Ok(chosen)
}

pub fn refuse(field: &str, problem: &str) -> Failure {
    Failure::new(ErrorReason::Unsupported, format!("{field}: {problem}")).with("field", field)
}

/// A new volume belongs to root, so another user needs the kubelet to give it to a group. That
/// changes a claim's files for good, so it is not done for the image's user, who may be root.
fn fs_group(spec: &Spec, user: Option<User>, settings: &Settings) -> Option<u32> {
    let group = match settings.template.fs_group {
        FsGroup::OfUser => {
            user.filter(|user| user.uid != 0).map(|user| user.gid.unwrap_or(user.uid))
        }
        FsGroup::Fixed(group) => Some(group),
        FsGroup::Off => None,
    };
    group.filter(|_| spec.volumes.iter().any(|volume| volume.writable))
}

/// Every container is in the group, so the first that any of them needs serves all.
fn pod_fs_group(plan: &CreatePlan, settings: &Settings) -> Option<u32> {
    let specs = || containers::plans(plan).rev().map(|each| &each.spec);
    let for_claims =
        specs().find_map(|spec| fs_group(spec, user::of_calls(spec, settings), settings));
    let for_own_claim = specs().find_map(|spec| {
        own_claims_group(spec, user::of_container(spec, settings).ok()?, settings)
    });
    let has_claims = specs().flat_map(|spec| &spec.volumes).any(|volume| volume.writable);
    for_claims.or(for_own_claim.filter(|_| !has_claims))
}

/// A caller's own labels stay in the record: on the pod they could opt into a Service or a policy.
pub fn labels(
    plan: &CreatePlan,
    settings: &Settings,
    installation: &Installation,
) -> BTreeMap<String, String> {
    let network = if plan.spec.network_mode == NO_NETWORK { NO_NETWORK } else { "cluster" };
    let ours = [
        (CREATED_BY_LABEL, "sandgate"),
        (INSTALLATION_LABEL, installation.id()),
        (ID_LABEL, plan.record.id.as_str()),
        (NETWORK_LABEL, network),
    ];
    overlaid(&settings.template.labels, ours)
}

fn overlaid<'a>(
    base: &BTreeMap<String, String>,
    ours: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> BTreeMap<String, String> {
    let ours = ours.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    base.clone().into_iter().chain(ours).collect()
}

/// The guest enforces the lifetime, so this is a fallback. It counts from before the pull and the
/// wait in a pool, and can never be raised.
fn active_deadline(plan: &CreatePlan, settings: &Settings) -> Option<i32> {
    let room = settings.start_timeout.saturating_add(settings.max_extension).as_secs();
    let room = room.saturating_add(plan.guest.standby_seconds.into());
    let seconds = room.saturating_add(plan.record.limits.lifetime_seconds?.into());
    Some(seconds.try_into().unwrap_or(i32::MAX))
}

/// `plan` has been through [`fit`].
pub fn build(
    plan: &CreatePlan,
    settings: &Settings,
    installation: &Installation,
) -> Result<Pod, Failure> {
    let (spec, record, template) = (&plan.spec, &plan.record, &settings.template);
    let isolated = spec.network_mode == NO_NETWORK;
    let containers = Containers::of(plan, settings)?;
    let (owner, own_name) = (plan.qualified_name.identity(), &plan.qualified_name.name);
    // A pool's names are used again while the pods that had them still run.
    let pod_name = match owner {
        Some(owner) => name(installation, owner, own_name),
        None => format!("pool-{}", record.id),
    };

    let encoded_record = record.encode();
    let ours = [
        (OWNER_ANNOTATION, owner.map_or("", Identity::as_str)),
        (NAME_ANNOTATION, own_name.as_str()),
        (RECORD_LABEL, &encoded_record),
    ];
    let mut annotations = overlaid(&template.annotations, ours);
    for (key, value) in NO_DISRUPTION {
        annotations.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }
    let fs_group = pod_fs_group(plan, settings);
    // Servers' images expect ports such as 80 to need no capability, as under Docker.
    let low_ports = json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]);
    let grace = if spec.has_startup() { GRACE_SECONDS_WITH_STARTUP } else { GRACE_SECONDS };
    let architecture = pod_architecture(plan, settings)?;
    let architecture = architecture.map(|architecture| (ARCHITECTURE_LABEL, architecture));
    let node = [("kubernetes.io/os", "linux")].into_iter().chain(architecture);
    let pull_secrets = template.image_pull_secrets.iter().map(|name| json!({"name": name}));
    let pod = json!({
        "metadata": {
            "name": pod_name,
            "labels": labels(plan, settings, installation),
            "annotations": annotations,
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": active_deadline(plan, settings),
            "terminationGracePeriodSeconds": grace,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "fsGroup": fs_group,
                "fsGroupChangePolicy": fs_group.map(|_| "OnRootMismatch"),
                "sysctls": spec.has_startup().then_some(low_ports),
            },
            "runtimeClassName": record.limits.runtime,
            "priorityClassName": template.priority_class,
            "nodeSelector": overlaid(&template.node_selector, node),
            "tolerations": template.tolerations,
            "affinity": template.affinity,
            "imagePullSecrets": pull_secrets.collect::<Vec<_>>(),
            // With no network, a look-up should fail at once and not wait on dropped packets.
            "dnsPolicy": isolated.then_some("None"),
            "dnsConfig": isolated.then(|| json!({"nameservers": ["127.0.0.1"]})),
            "initContainers": containers.init,
            "containers": containers.main,
            "volumes": containers.volumes,
        },
    });
    Ok(serde_json::from_value(pod).expect("the document above is a pod"))
}

#[cfg(test)]
mod tests;
