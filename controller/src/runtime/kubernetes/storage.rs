//! A pod's volumes, and where the sandbox sees them.

use std::{collections::BTreeMap, path::Path};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use sandgate_proto::{Failure, v1::ErrorReason};
use serde_json::{Value, json};

use super::{
    containers::plans,
    limits::DEFAULT_CLAIM_BYTES,
    pod::refuse,
    records::Kind,
    settings::{FsGroup, Settings, User},
};
use crate::{
    model::{Installation, SandboxId},
    runtime::{Container, CreatePlan, DiskUsage, GUEST_DIR, Record},
    spec::Spec,
};

const SHM: &str = "/dev/shm";
/// For the image's user, who is not known here. No file of an image is likely to have it.
const UNKNOWN_USERS_GROUP: u32 = 65532;
const SET_A_CLASS: &str = "have the operator name a storage class, as `class` in \
    [sandboxes.kubernetes.storage] or as the chart's `sandboxes.storage.class`";

/// The working directory, if a stop keeps it.
pub fn kept_dir<'a>(spec: &'a Spec, settings: &Settings) -> Option<&'a str> {
    let can_be_volume = |path: &&str| *path != "/" && !Path::new(path).starts_with(SHM);
    spec.working_dir.as_deref().filter(can_be_volume).filter(|_| settings.storage.is_some())
}

/// The same, unless it is on one of the spec's claims.
fn dir_on_own_claim<'a>(spec: &'a Spec, settings: &Settings) -> Option<&'a str> {
    kept_dir(spec, settings).filter(|path| !is_on_specs_claim(spec, path))
}

fn is_on_specs_claim(spec: &Spec, path: &str) -> bool {
    spec.volumes.iter().any(|volume| Path::new(path).starts_with(&volume.target))
}

/// By the id, so that a later sandbox of the same name never gets these files.
pub fn claim_name(id: &SandboxId) -> String {
    format!("sandgate-{id}")
}

pub fn fit(plan: &mut CreatePlan, settings: &Settings) -> Result<(), Failure> {
    if plan.spec.resume_on_use && kept_dir(&plan.spec, settings).is_none() {
        let remedy = match settings.storage {
            Some(_) => "name a `working_dir` other than / and /dev/shm",
            None => SET_A_CLASS,
        };
        let problem = format!("a pod that stops would lose all its files: {remedy}");
        return Err(refuse("resume_on_use", &problem));
    }
    plan.record.own_volumes.extend(dir_on_own_claim(&plan.spec, settings).map(str::to_owned));
    plan.services.iter_mut().try_for_each(|service| fit(service, settings))
}

/// The refusal to start a stopped sandbox.
pub fn not_kept(settings: &Settings) -> Failure {
    let remedy = match settings.storage {
        Some(_) => "A new one keeps its `working_dir`, unless that is / or the image's".to_owned(),
        None => format!("For a stop to keep the working directory, {SET_A_CLASS}"),
    };
    let message = format!(
        "a stopped pod has lost its files, so it cannot be started again: destroy the sandbox and \
         create a new one. {remedy}"
    );
    Failure::new(ErrorReason::Unsupported, message)
}

/// The claim of the working directories of a sandbox and its services, without its owner.
pub fn claim(
    plan: &CreatePlan,
    settings: &Settings,
    installation: &Installation,
) -> Option<PersistentVolumeClaim> {
    let users = plans(plan).filter(|each| dir_on_own_claim(&each.spec, settings).is_some());
    let limits = users.map(|each| each.spec.disk_bytes.unwrap_or(0)).reduce(u64::saturating_add)?;
    let storage = settings.storage.as_ref()?;
    let bytes = storage.size.unwrap_or(DEFAULT_CLAIM_BYTES).max(limits);
    let kind = Kind { name: "working-dir", installation: installation.clone(), owner: None };
    let claim = json!({
        "metadata": kind.metadata(claim_name(&plan.record.id), &plan.record.id),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage.class,
            "resources": {"requests": {"storage": bytes.to_string()}},
        },
    });
    Some(serde_json::from_value(claim).expect("the document above is a claim"))
}

/// The group that lets `user` write the new claim of the working directory. The kubelet would give
/// it the spec's writable claims too, so a spec with such claims gets none for this purpose.
pub fn own_claims_group(spec: &Spec, user: Option<User>, settings: &Settings) -> Option<u32> {
    dir_on_own_claim(spec, settings)?;
    let group = match (user, settings.template.fs_group) {
        (Some(User { uid: 0, .. }), _) => return None,
        (_, FsGroup::Fixed(group)) => group,
        (Some(user), _) => user.gid.unwrap_or(user.uid),
        (None, _) => UNKNOWN_USERS_GROUP,
    };
    spec.volumes.iter().all(|volume| !volume.writable).then_some(group)
}

/// The kubelet's disk limit leaves out claims, and some storage classes ignore a claim's size. So
/// the controller has the guest measure the working directory.
pub struct ClaimUsage;

#[async_trait]
impl DiskUsage for ClaimUsage {
    async fn written_bytes(&self, _: &Container) -> Result<u64, Failure> {
        Ok(0)
    }

    fn needs_monitor(&self, record: &Record) -> bool {
        !record.own_volumes.is_empty()
    }

    fn limits_layer(&self) -> bool {
        true
    }
}

pub fn guest_mount() -> Value {
    json!({"name": "guest", "mountPath": GUEST_DIR, "readOnly": true})
}

pub struct Storage<'a> {
    pub volumes: Vec<Value>,
    pub mounts: Vec<Value>,
    /// The working directory, if it is a volume that starts as a copy of the image's.
    pub seeded_dir: Option<&'a str>,
}

impl<'a> Storage<'a> {
    pub fn of(plan: &'a CreatePlan, user: Option<User>, settings: &Settings) -> Self {
        let (spec, shm_bytes) = (&plan.spec, plan.record.limits.shm_bytes);
        let mut volumes = vec![json!({"name": "guest", "emptyDir": {}})];
        let mut mounts = vec![guest_mount()];

        // A claim that is mounted twice must still be one volume.
        let mut claims = BTreeMap::new();
        for volume in &spec.volumes {
            let next = claims.len();
            let (index, writable) = claims.entry(&volume.source).or_insert((next, false));
            *writable |= volume.writable;
            let name = format!("claim-{index}");
            mounts.push(
                json!({"name": name, "mountPath": volume.target, "readOnly": !volume.writable}),
            );
        }
        for (claim, (index, writable)) in claims {
            let source = json!({"claimName": claim, "readOnly": !writable});
            volumes
                .push(json!({"name": format!("claim-{index}"), "persistentVolumeClaim": source}));
        }
        let in_claim = |path: &str| is_on_specs_claim(spec, path);

        // The node creates a missing working directory with root as its owner. Any other user
        // needs a volume, and so does the image's user, which is not known here. A volume's top
        // directory also belongs to root, so a subdirectory of the volume is mounted.
        let writes_anywhere = user.is_some_and(|user| user.uid == 0) && !spec.read_only_root;
        let is_mounted = |path: &str| in_claim(path) || Path::new(path).starts_with(SHM);
        let needs_volume = |path: &&str| !writes_anywhere && *path != "/" && !is_mounted(path);
        let claimed_dir = dir_on_own_claim(spec, settings);
        let seeded_dir = claimed_dir.or(spec.working_dir.as_deref().filter(needs_volume));
        if let Some(path) = seeded_dir {
            let sandbox = plan.record.parent.as_ref().map_or(&plan.record.id, |parent| &parent.id);
            let claim = json!({"claimName": claim_name(sandbox)});
            volumes.push(match claimed_dir {
                Some(_) => json!({"name": "working-dir", "persistentVolumeClaim": claim}),
                None => json!({"name": "working-dir", "emptyDir": {}}),
            });
            mounts.push(json!({"name": "working-dir", "mountPath": path, "subPath": "dir"}));
        }

        let shm =
            shm_bytes.map(|bytes| json!({"medium": "Memory", "sizeLimit": bytes.to_string()}));
        let scratch = [("tmp", "/tmp", spec.read_only_root.then(|| json!({}))), ("shm", SHM, shm)];
        for (name, path, source) in scratch {
            if source.is_some() && seeded_dir != Some(path) && !in_claim(path) {
                volumes.push(json!({"name": name, "emptyDir": source}));
                mounts.push(json!({"name": name, "mountPath": path}));
            }
        }
        Self { volumes, mounts, seeded_dir }
    }
}
