//! A sandbox's record: the ConfigMap that holds its name, owns its pod and its claim, and outlasts
//! the pod. Each start is a new run, with a new pod.

use std::time::SystemTime;

use k8s_openapi::{
    api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Resource, ResourceExt};
use sandgate_proto::v1::{KeptOnStop, SandboxStatus, StopReason};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    pod_state::{PodState, RUN_ANNOTATION},
    watch::Watched,
};
use crate::{
    model::{Identity, Name, SandboxId},
    runtime::{Container, Owner, QualifiedName, RECORD_LABEL, Record},
};

pub const DATA_KEY: &str = "sandbox.json";

/// A new field needs a default, and no new version.
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    version: u32,
    /// None in a pool.
    pub owner: Option<String>,
    pub name: String,
    pub record: Record,
    /// The manifest of each run's pod, without what [`RecordObject::pod`] adds.
    pub pod: Pod,
    pub claim: Option<PersistentVolumeClaim>,
    /// The working directory is on `claim`, or on a claim of the spec.
    pub keeps_working_dir: bool,
    /// Counts the starts, from 0.
    pub run: u32,
    pub phase: Phase,
    /// Each service's name as a sandbox, and its record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<(String, Record)>,
    /// In a pool: when a replica began to give the sandbox to a caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claimed_at: Option<SystemTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The pod may not exist yet. `last` is how the run before this one ended.
    Starting {
        since: SystemTime,
        last: Option<End>,
    },
    Running {
        started_at: SystemTime,
    },
    /// The pod is deleted once this is written.
    Ended(End),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// A `StopReason`.
    pub reason: i32,
    pub detail: String,
    /// None if the guest never ran.
    pub started_at: Option<SystemTime>,
    pub stopped_at: SystemTime,
    pub image_id: String,
    /// Someone else deleted the pod.
    pub pod_deleted: bool,
}

impl Stored {
    pub fn new(name: &QualifiedName, record: Record, mut pod: Pod) -> Self {
        pod.annotations_mut().remove(RECORD_LABEL);
        Self {
            version: VERSION,
            owner: name.identity().map(Identity::to_string),
            name: name.name.to_string(),
            record,
            pod,
            claim: None,
            keeps_working_dir: false,
            run: 0,
            phase: Phase::Starting { since: SystemTime::now(), last: None },
            services: Vec::new(),
            claimed_at: None,
        }
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a record has only text keys")
    }

    /// Whether an earlier run has filled the working directory.
    pub fn has_files(&self) -> bool {
        matches!(&self.phase, Phase::Starting { last: Some(last), .. } if last.started_at.is_some())
    }

    /// The phase after the current run, whose pod is `pod`. `reason` counts unless the pod has
    /// stopped by itself. A start that fails leaves the sandbox as it was.
    pub fn ended(&self, pod: Option<&PodState>, reason: StopReason) -> Phase {
        let container = pod.map(|pod| &pod.container);
        let started_at = match (&self.phase, container.and_then(|each| each.started_at)) {
            (Phase::Ended(end), _) | (Phase::Starting { last: Some(end), .. }, None) => {
                return Phase::Ended(end.clone());
            }
            (Phase::Running { started_at }, _) => Some(*started_at),
            (Phase::Starting { .. }, started_at) => started_at,
        };
        let stopped = container.filter(|each| each.status == SandboxStatus::Stopped);
        Phase::Ended(End {
            reason: stopped.map_or(reason, |each| each.stop_reason).into(),
            detail: stopped.map(|each| each.stop_detail.clone()).unwrap_or_default(),
            started_at,
            stopped_at: stopped.and_then(|each| each.stopped_at).unwrap_or_else(SystemTime::now),
            image_id: container.map(|each| each.image_id.clone()).unwrap_or_default(),
            pod_deleted: pod.map_or(reason == StopReason::Deleted, |pod| pod.deleting || pod.gone),
        })
    }
}

/// A record as the API server has it.
#[derive(Clone, Debug)]
pub struct RecordObject {
    pub stored: Stored,
    pub qualified_name: QualifiedName,
    /// Has the ConfigMap's name and UID.
    pub reference: OwnerReference,
    pub resource_version: Option<String>,
    created_at: SystemTime,
    /// `stored` as it was read.
    text: String,
}

impl Watched for RecordObject {
    type Object = ConfigMap;

    fn parse(object: &ConfigMap) -> Option<Self> {
        let text = object.data.as_ref()?.get(DATA_KEY)?.clone();
        let stored: Stored = serde_json::from_str(&text).ok()?;
        let owner = match &stored.owner {
            Some(owner) => Owner::Identity(Identity::parse(owner).ok()?),
            None => Owner::Pool,
        };
        Some(Self {
            qualified_name: QualifiedName { owner, name: Name::parse(&stored.name).ok()? },
            reference: object.owner_ref(&())?,
            resource_version: object.resource_version(),
            text,
            created_at: object.creation_timestamp()?.0.into(),
            stored: Some(stored).filter(|stored| stored.version == VERSION)?,
        })
    }

    fn id(&self) -> &SandboxId {
        &self.stored.record.id
    }

    fn is_preferred(&self) -> bool {
        self.stored.owner.is_some()
    }
}

impl RecordObject {
    /// Keeps the fields of a later release. Every replica writes records, also during an upgrade.
    pub fn encode_changed(&self, changed: &Stored) -> String {
        let mut whole = serde_json::from_str(&self.text).expect("it was parsed before");
        apply_difference(&mut whole, &json!(self.stored), &json!(changed));
        whole.to_string()
    }

    /// The manifest of the current run's pod.
    pub fn pod(&self) -> Pod {
        let mut pod = self.stored.pod.clone();
        let ours = [
            (RECORD_LABEL.to_owned(), self.stored.record.encode()),
            (RUN_ANNOTATION.to_owned(), self.stored.run.to_string()),
        ];
        pod.annotations_mut().extend(ours);
        pod.metadata.owner_references = Some(vec![self.reference.clone()]);
        pod
    }

    /// `pod` is the current run's. The sandbox runs only once the record says so, which lets the
    /// record's version settle a race between a start and a removal.
    pub fn container(&self, pod: Option<&PodState>) -> Container {
        let Stored { record, phase, .. } = &self.stored;
        let summary = |status| {
            let (pod_name, name) = (self.stored.pod.name_any(), self.qualified_name.clone());
            Container::summary(pod_name, name, record.clone(), status, self.created_at)
        };
        let mut container = match (phase, pod.map(|pod| &pod.container)) {
            // It stays stopped while it starts again. The sweep would remove a new sandbox.
            (Phase::Ended(end) | Phase::Starting { last: Some(end), .. }, _) => Container {
                stop_reason: StopReason::try_from(end.reason).unwrap_or(StopReason::Failed),
                stop_detail: end.detail.clone(),
                started_at: end.started_at,
                stopped_at: Some(end.stopped_at),
                image_id: end.image_id.clone(),
                ..summary(SandboxStatus::Stopped)
            },
            (Phase::Starting { .. }, Some(of_pod)) if !of_pod.is_running() => of_pod.clone(),
            (Phase::Starting { .. }, _) => summary(SandboxStatus::Creating),
            (Phase::Running { .. }, Some(of_pod)) if !of_pod.is_new() => of_pod.clone(),
            (Phase::Running { started_at }, _) => {
                Container { started_at: Some(*started_at), ..summary(SandboxStatus::Running) }
            }
        };
        // A pool's pod was made before any create had a key.
        container.record.key_digest.clone_from(&record.key_digest);
        Container {
            qualified_name: self.qualified_name.clone(),
            created_at: self.created_at,
            kept_on_stop: match self.stored.keeps_working_dir {
                true => KeptOnStop::WorkingDir,
                false => KeptOnStop::Nothing,
            },
            ..container
        }
    }
}

fn apply_difference(target: &mut Value, before: &Value, after: &Value) {
    match (target, before, after) {
        (Value::Object(target), Value::Object(before), Value::Object(after)) => {
            target.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, value) in after.iter().filter(|(key, it)| before.get(*key) != Some(it)) {
                let field = target.entry(key.clone()).or_insert(Value::Null);
                apply_difference(field, before.get(key).unwrap_or(&Value::Null), value);
            }
        }
        (target, ..) => *target = after.clone(),
    }
}
