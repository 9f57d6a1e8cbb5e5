//! Builds a pod from a plan.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use sandgate_proto::{Failure, guest::CONFIG_VARIABLE, v1::ErrorReason};
use serde_json::{Value, json};

use super::{
    architecture::{self, ARCHITECTURE_LABEL},
    network::NETWORK_LABEL,
    settings::{FsGroup, Settings, Unenforced, User},
    storage::{Storage, guest_mount, own_claims_group},
    user,
};
use crate::{
    model::{Identity, Installation, Name},
    runtime::{
        CreatePlan, GUEST_DIR, GUEST_PATH, ID_LABEL, INSTALLATION_LABEL, RECORD_LABEL,
        decode_guest_config, encode_guest_config, needs_registry, unsupported,
    },
    spec::{CREATED_BY_LABEL, NO_NETWORK, SNAPSHOT_SCHEME, Spec},
};

pub const SANDBOX_CONTAINER: &str = "sandbox";
/// Installs the guest, and probes the network before any of the image's code can run.
pub const GUEST_CONTAINER: &str = "guest";
/// Fills the working directory. A start that finds files there leaves it out.
pub const WORKING_DIR_CONTAINER: &str = "working-dir";

pub const OWNER_ANNOTATION: &str = "sandgate.owner";
pub const NAME_ANNOTATION: &str = "sandgate.name";

const GUEST_IN_IMAGE: &str = "/usr/local/bin/sandgate-guest";
const GUEST_IMAGE_USER: User = User { uid: 65532, gid: Some(65532) };
const SEED_DIR: &str = "/.sandgate/seed";

/// An autoscaler takes a sandbox's small requests for an idle node, and no one replaces its pod.
const NO_DISRUPTION: [(&str, &str); 2] = [
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];

/// The kubelet sets these in every container that does not set them itself.
const SERVICE_VARIABLES: [&str; 8] = [
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "KUBERNETES_SERVICE_PORT_HTTPS",
    "KUBERNETES_PORT",
    "KUBERNETES_PORT_443_TCP",
    "KUBERNETES_PORT_443_TCP_ADDR",
    "KUBERNETES_PORT_443_TCP_PORT",
    "KUBERNETES_PORT_443_TCP_PROTO",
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
    user::set_default(plan, settings);
    let (spec, record) = (&plan.spec, &mut plan.record);
    if spec.image.starts_with(SNAPSHOT_SCHEME) {
        return Err(needs_registry("snapshots"));
    }
    for (field, is_set, remedy) in [
        ("services", !spec.services.is_empty(), "start the servers with `spawn`"),
        ("run_entrypoint", spec.startup.runs_entrypoint, "start the program with `spawn`"),
        ("aliases", !spec.aliases.is_empty(), "use `localhost`"),
    ] {
        if is_set {
            let problem = format!("needs a controller on Docker or Podman: use one, or {remedy}");
            return Err(refuse(field, &problem));
        }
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

/// The guest enforces the lifetime, so this is a fallback. It counts from before the pull, and can
/// never be raised.
fn active_deadline(plan: &CreatePlan, settings: &Settings) -> Option<i32> {
    let room = settings.start_timeout.saturating_add(settings.max_extension).as_secs();
    let seconds = room.saturating_add(plan.record.limits.lifetime_seconds?.into());
    Some(seconds.try_into().unwrap_or(i32::MAX))
}

/// `plan` has been through [`fit`].
pub fn build(
    plan: &CreatePlan,
    resources: &Value,
    settings: &Settings,
    installation: &Installation,
) -> Result<Pod, Failure> {
    let (spec, record, template) = (&plan.spec, &plan.record, &settings.template);
    let owner = plan.qualified_name.identity().ok_or_else(|| unsupported("warm pools"))?;
    let user = user::of_container(spec, settings)?;
    let caller = user::of_calls(spec, settings);
    let isolated = spec.network_mode == NO_NETWORK;
    let storage = Storage::of(plan, caller, settings);

    let network_check = match (isolated, settings.accepts(Unenforced::NetworkMode)) {
        (false, _) => "ignore",
        (true, true) => "report",
        (true, false) => "require",
    };
    let mut init_containers = vec![json!({
        "name": GUEST_CONTAINER,
        "image": settings.guest_image,
        "command": [GUEST_IN_IMAGE, "pod-install", GUEST_DIR, network_check],
        "resources": resources,
        "securityContext": hardened(Some(GUEST_IMAGE_USER)),
        "volumeMounts": [{"name": "guest", "mountPath": GUEST_DIR}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })];
    init_containers.extend(user::reporter(plan, "image-user", resources));
    if let Some(working_dir) = storage.seeded_dir {
        // Kubernetes expands `$(NAME)` in a command, and `$$` stands for `$`.
        let source = working_dir.replace('$', "$$");
        let mut seeder = json!({
            "name": WORKING_DIR_CONTAINER,
            "image": spec.image,
            "imagePullPolicy": "IfNotPresent",
            "command": [GUEST_PATH, "pod-seed", source, format!("{SEED_DIR}/dir")],
            "workingDir": "/",
            "resources": resources,
            "securityContext": hardened(user),
            "volumeMounts": [guest_mount(), {"name": "working-dir", "mountPath": SEED_DIR}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        user::seed_for_default(plan, &mut seeder);
        init_containers.push(seeder);
    }

    let mut security = hardened(user);
    security["allowPrivilegeEscalation"] = json!(!spec.no_new_privileges);
    security["readOnlyRootFilesystem"] = json!(spec.read_only_root);
    let added = spec.cap_add.iter().map(String::as_str);
    let added: Vec<_> = added.chain(spec.profile.capabilities().iter().copied()).collect();
    security["capabilities"] = json!({"drop": spec.cap_drop_all.then_some(["ALL"]), "add": added});
    let mut env = SERVICE_VARIABLES.map(|name| json!({"name": name, "value": ""})).to_vec();
    env.push(json!({"name": CONFIG_VARIABLE, "value": encode_guest_config(&plan.guest)}));
    let sandbox = json!({
        "name": SANDBOX_CONTAINER,
        "image": spec.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [GUEST_PATH],
        "workingDir": spec.working_dir,
        "env": env,
        "resources": resources,
        "securityContext": security,
        "volumeMounts": storage.mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });

    let encoded_record = record.encode();
    let ours = [
        (OWNER_ANNOTATION, owner.as_str()),
        (NAME_ANNOTATION, plan.qualified_name.name.as_str()),
        (RECORD_LABEL, &encoded_record),
    ];
    let mut annotations = overlaid(&template.annotations, ours);
    for (key, value) in NO_DISRUPTION {
        annotations.entry(key.to_owned()).or_insert_with(|| value.to_owned());
    }
    let fs_group = fs_group(spec, caller, settings).or(own_claims_group(spec, user, settings));
    let architecture = architecture::choose(spec.platform.as_deref(), settings)?;
    let architecture = architecture.map(|architecture| (ARCHITECTURE_LABEL, architecture));
    let node = [("kubernetes.io/os", "linux")].into_iter().chain(architecture);
    let pull_secrets = template.image_pull_secrets.iter().map(|name| json!({"name": name}));
    let pod = json!({
        "metadata": {
            "name": name(installation, owner, &plan.qualified_name.name),
            "labels": labels(plan, settings, installation),
            "annotations": annotations,
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": active_deadline(plan, settings),
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "fsGroup": fs_group,
                "fsGroupChangePolicy": fs_group.map(|_| "OnRootMismatch"),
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
            "initContainers": init_containers,
            "containers": [sandbox],
            "volumes": storage.volumes,
        },
    });
    Ok(serde_json::from_value(pod).expect("the document above is a pod"))
}

pub fn hardened(user: Option<User>) -> Value {
    json!({
        "runAsUser": user.map(|user| user.uid),
        "runAsGroup": user.and_then(|user| user.gid),
        "runAsNonRoot": user.map(|user| user.uid != 0),
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    })
}

#[cfg(test)]
mod tests;
