//! A pod's containers and volumes: the sandbox's, each service's, and those that prepare them.

use std::iter;

use sandgate_proto::{Failure, guest::CONFIG_VARIABLE};
use serde_json::{Value, json};

use super::{
    resources,
    settings::{Settings, Unenforced, User},
    storage::{Storage, guest_mount},
    user,
};
use crate::{
    model::SandboxId,
    runtime::{CreatePlan, GUEST_DIR, GUEST_PATH, Record, encode_guest_config},
    spec::{NO_NETWORK, member_hosts},
};

pub const SANDBOX_CONTAINER: &str = "sandbox";
/// Installs the guest, and probes the network before any of the image's code can run.
pub const GUEST_CONTAINER: &str = "guest";
/// How the name of a container that fills a working directory begins. A start that finds files
/// there leaves it out.
pub const WORKING_DIR_CONTAINER: &str = "working-dir";

const GUEST_IN_IMAGE: &str = "/usr/local/bin/sandgate-guest";
const GUEST_IMAGE_USER: User = User { uid: 65532, gid: Some(65532) };
const SEED_DIR: &str = "/.sandgate/seed";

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

/// The name of the container that runs this sandbox or service.
pub fn name(record: &Record) -> String {
    match &record.parent {
        Some(parent) => service_name(&parent.service_name, &record.id),
        None => SANDBOX_CONTAINER.to_owned(),
    }
}

pub fn service_name(service: &str, id: &SandboxId) -> String {
    let readable = service.to_ascii_lowercase().replace(['_', '.'], "-");
    format!("{readable:.40}{}", suffix(id))
}

/// Ends the names of all containers and volumes of a service.
pub fn suffix(id: &SandboxId) -> String {
    format!("-{:.8}", id.as_str())
}

/// The services and then the sandbox. A node starts them in this order, so the sandbox's lifetime
/// begins only when all images have been pulled.
pub fn plans(plan: &CreatePlan) -> impl DoubleEndedIterator<Item = &CreatePlan> {
    plan.services.iter().chain(iter::once(plan))
}

#[derive(Default)]
pub struct Containers {
    pub init: Vec<Value>,
    pub main: Vec<Value>,
    pub volumes: Vec<Value>,
}

impl Containers {
    pub fn of(plan: &CreatePlan, settings: &Settings) -> Result<Self, Failure> {
        let network_check =
            match (plan.spec.network_mode == NO_NETWORK, settings.accepts(Unenforced::NetworkMode))
            {
                (false, _) => "ignore",
                (true, true) => "report",
                (true, false) => "require",
            };
        let mut hosts = member_hosts(&plan.spec.redacted);
        let mut command = vec![GUEST_IN_IMAGE, "pod-install", GUEST_DIR, network_check];
        let has_hosts = !hosts.is_empty();
        hosts.insert(SANDBOX_CONTAINER.to_owned());
        let hosts = Vec::from_iter(hosts).join(" ");
        command.extend(has_hosts.then_some(hosts.as_str()));

        let mut all = Self::default();
        all.init.push(json!({
            "name": GUEST_CONTAINER,
            "image": settings.guest_image,
            "command": command,
            "resources": resources::requested(plan, settings),
            "securityContext": hardened(Some(GUEST_IMAGE_USER)),
            "volumeMounts": [{"name": "guest", "mountPath": GUEST_DIR}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }));
        for each in plans(plan) {
            all.add(each, has_hosts, settings)?;
        }
        Ok(all)
    }

    fn add(
        &mut self,
        plan: &CreatePlan,
        has_hosts: bool,
        settings: &Settings,
    ) -> Result<(), Failure> {
        let (spec, record) = (&plan.spec, &plan.record);
        let user = user::of_container(spec, settings)?;
        let resources = resources::requested(plan, settings);
        let suffix = match record.parent {
            Some(_) => suffix(&record.id),
            None => String::new(),
        };
        let Storage { volumes, mut mounts, seeded_dir } =
            Storage::of(plan, user::of_calls(spec, settings), settings);
        let mut seed_mount = json!({"name": "working-dir", "mountPath": SEED_DIR});
        let renamed: Vec<_> = volumes
            .into_iter()
            .map(|each| (each["name"].clone(), self.share(each, &suffix)))
            .collect();
        for mount in mounts.iter_mut().chain([&mut seed_mount]) {
            if let Some((_, name)) = renamed.iter().find(|(own, _)| *own == mount["name"]) {
                mount["name"] = name.clone();
            }
            if let Some(Value::String(path)) = mount.get_mut("subPath") {
                path.push_str(&suffix);
            }
        }
        if has_hosts && spec.volumes.iter().all(|volume| volume.target != "/etc/hosts") {
            mounts.push(json!({"name": "guest", "mountPath": "/etc/hosts", "subPath": "hosts"}));
        }

        self.init.extend(user::reporter(plan, &format!("image-user{suffix}"), &resources));
        if let Some(working_dir) = seeded_dir {
            // Kubernetes expands `$(NAME)` in a command, and `$$` stands for `$`.
            let source = working_dir.replace('$', "$$");
            let mut seeder = json!({
                "name": format!("{WORKING_DIR_CONTAINER}{suffix}"),
                "image": spec.image,
                "imagePullPolicy": "IfNotPresent",
                "command": [GUEST_PATH, "pod-seed", source, format!("{SEED_DIR}/dir{suffix}")],
                "workingDir": "/",
                "resources": resources,
                "securityContext": hardened(user),
                "volumeMounts": [guest_mount(), seed_mount],
                "terminationMessagePolicy": "FallbackToLogsOnError",
            });
            user::seed_for_default(plan, &mut seeder);
            self.init.push(seeder);
        }

        let mut security = hardened(user);
        security["allowPrivilegeEscalation"] = json!(!spec.no_new_privileges);
        security["readOnlyRootFilesystem"] = json!(spec.read_only_root);
        let added = spec.cap_add.iter().map(String::as_str);
        let added: Vec<_> = added.chain(spec.profile.capabilities().iter().copied()).collect();
        security["capabilities"] =
            json!({"drop": spec.cap_drop_all.then_some(["ALL"]), "add": added});
        let mut env = SERVICE_VARIABLES.map(|name| json!({"name": name, "value": ""})).to_vec();
        env.push(json!({"name": CONFIG_VARIABLE, "value": encode_guest_config(&plan.guest)}));
        let role = match record.parent {
            Some(_) => Some("pod-service"),
            None => spec.has_startup().then_some("pod-sandbox"),
        };
        self.main.push(json!({
            "name": name(record),
            "image": spec.image,
            "imagePullPolicy": "IfNotPresent",
            "command": Vec::from_iter(iter::once(GUEST_PATH).chain(role)),
            "workingDir": spec.working_dir,
            "env": env,
            "resources": resources,
            "securityContext": security,
            "volumeMounts": mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }));
        Ok(())
    }

    /// Adds one container's volume, and returns its name in the pod. A claim that several mount
    /// must be one volume, and all have the same guest.
    fn share(&mut self, mut volume: Value, suffix: &str) -> Value {
        const CLAIM: &str = "persistentVolumeClaim";
        let claim = volume[CLAIM].clone();
        let is_guest = volume["name"] == "guest";
        let is_same = |other: &&mut Value| match claim.get("claimName") {
            Some(name) => other[CLAIM]["claimName"] == *name,
            None => is_guest && other["name"] == "guest",
        };
        if let Some(other) = self.volumes.iter_mut().find(is_same) {
            if claim["readOnly"] == false {
                other[CLAIM]["readOnly"] = json!(false);
            }
            return other["name"].clone();
        }
        if let Some(Value::String(name)) = volume.get_mut("name").filter(|_| !is_guest) {
            name.push_str(suffix);
        }
        let name = volume["name"].clone();
        self.volumes.push(volume);
        name
    }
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
