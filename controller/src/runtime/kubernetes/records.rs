//! The requests about records, and what they share with the store's.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions},
};
use sandgate_proto::{Failure, v1::ErrorReason};
use serde_json::json;

use super::{
    api_server::{GONE, call, create_once, ignore_status},
    record::{DATA_KEY, Phase, RecordObject, Stored},
    watch::{Watch, Watched},
};
use crate::{
    model::{Installation, SandboxId},
    runtime::{ID_LABEL, INSTALLATION_LABEL},
    spec::CREATED_BY_LABEL,
};

const KIND_LABEL: &str = "sandgate.kind";

pub type Records = Watch<RecordObject>;

/// Makes the metadata of one kind of an installation's objects.
#[derive(Clone)]
pub struct Kind {
    pub name: &'static str,
    pub installation: Installation,
    pub owner: Option<OwnerReference>,
}

impl Kind {
    pub fn selector(&self) -> String {
        format!("{INSTALLATION_LABEL}={},{KIND_LABEL}={}", self.installation.id(), self.name)
    }

    pub fn metadata(&self, name: String, id: &SandboxId) -> ObjectMeta {
        let labels = [
            (CREATED_BY_LABEL, "sandgate"),
            (INSTALLATION_LABEL, self.installation.id()),
            (KIND_LABEL, self.name),
            (ID_LABEL, id.as_str()),
        ];
        ObjectMeta {
            name: Some(name),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
            owner_references: self.owner.clone().map(|owner| vec![owner]),
            ..Default::default()
        }
    }
}

pub fn config_map(metadata: ObjectMeta, key: &str, text: String) -> ConfigMap {
    let data = Some(BTreeMap::from([(key.to_owned(), text)]));
    ConfigMap { metadata, data, ..Default::default() }
}

/// Writes one key of a ConfigMap. None if the ConfigMap does not have this version any more.
pub async fn swap(
    api: &Api<ConfigMap>,
    (name, version): (&str, Option<&str>),
    key: &str,
    text: String,
) -> Result<Option<ConfigMap>, Failure> {
    let patch =
        Patch::Merge(json!({"metadata": {"resourceVersion": version}, "data": {key: text}}));
    let options = PatchParams::default();
    call("write the sandbox's record", ignore_status(&GONE, api.patch(name, &options, &patch)))
        .await
}

impl Records {
    /// None if another sandbox has the name in `metadata`.
    pub async fn create(
        &self,
        metadata: ObjectMeta,
        stored: &Stored,
    ) -> Result<Option<RecordObject>, Failure> {
        let object = config_map(metadata, DATA_KEY, stored.encode());
        let created = create_once(&self.api, &object, false);
        self.accept(call("create the sandbox's record", created).await?)
    }

    /// None if the record has changed since it was read.
    pub async fn replace(
        &self,
        record: &RecordObject,
        stored: &Stored,
    ) -> Result<Option<RecordObject>, Failure> {
        let read = (record.reference.name.as_str(), record.resource_version.as_deref());
        self.accept(swap(&self.api, read, DATA_KEY, record.encode_changed(stored)).await?)
    }

    /// False if the record has changed since it was read.
    pub async fn set_phase(&self, record: &RecordObject, phase: Phase) -> Result<bool, Failure> {
        let mut stored = record.stored.clone();
        stored.phase = phase;
        Ok(self.replace(record, &stored).await?.is_some())
    }

    /// The garbage collector then deletes the pod and the claim. With `if_unchanged`, it returns
    /// false if the record has changed since it was read.
    pub async fn delete(&self, record: &RecordObject, if_unchanged: bool) -> Result<bool, Failure> {
        let options = DeleteParams::background().preconditions(Preconditions {
            uid: Some(record.reference.uid.clone()),
            resource_version: record.resource_version.clone().filter(|_| if_unchanged),
        });
        let deleted = ignore_status(&GONE, self.api.delete(&record.reference.name, &options));
        let is_gone =
            call("delete the sandbox's record", deleted).await?.is_some() || !if_unchanged;
        if is_gone {
            self.forget(record.id(), &record.reference.name);
        }
        Ok(is_gone)
    }

    fn accept(&self, written: Option<ConfigMap>) -> Result<Option<RecordObject>, Failure> {
        let Some(object) = written else { return Ok(None) };
        self.offer(&object);
        RecordObject::parse(&object).map(Some).ok_or_else(|| {
            let message = "an admission webhook changed the sandbox's record: have the operator \
                           exempt the sandboxes' namespace";
            Failure::new(ErrorReason::EngineError, message)
        })
    }
}
