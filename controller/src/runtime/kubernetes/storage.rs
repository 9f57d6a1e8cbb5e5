//! A pod's volumes, and where the sandbox sees them.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};

use super::settings::User;
use crate::{runtime::GUEST_DIR, spec::Spec};

const SHM: &str = "/dev/shm";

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
    pub fn of(spec: &'a Spec, user: Option<User>, shm_bytes: Option<u64>) -> Self {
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
        let in_claim = |path: &str| {
            spec.volumes.iter().any(|volume| Path::new(path).starts_with(&volume.target))
        };

        // The node creates a missing working directory with root as its owner. Any other user
        // needs a volume, and so does the image's user, which is not known here. A volume's top
        // directory also belongs to root, so a subdirectory of the volume is mounted.
        let writes_anywhere = user.is_some_and(|user| user.uid == 0) && !spec.read_only_root;
        let is_mounted = |path: &str| in_claim(path) || Path::new(path).starts_with(SHM);
        let needs_volume = |path: &&str| !writes_anywhere && *path != "/" && !is_mounted(path);
        let seeded_dir = spec.working_dir.as_deref().filter(needs_volume);
        if let Some(path) = seeded_dir {
            volumes.push(json!({"name": "working-dir", "emptyDir": {}}));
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
