//! The store that all replicas share: one ConfigMap for each mutable record.
//!
//! It is apart from the sandbox's record, since it is written before that exists, and a pod of an
//! earlier release has none.

use std::collections::HashMap;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use sandgate_proto::Failure;
use tokio::sync::broadcast;

use super::{
    api_server::{call, ignore_status},
    records::{Kind, config_map, swap},
    watch::{Watch, Watched, version},
};
use crate::{
    model::SandboxId,
    runtime::ID_LABEL,
    store::{MutableRecord, Revision, Store, unreadable},
};

const DATA_KEY: &str = "mutable.json";

pub struct ConfigMapStore {
    kind: Kind,
    watch: Watch<Entry>,
}

#[derive(Clone)]
struct Entry {
    id: SandboxId,
    /// None if it cannot be read.
    record: Option<MutableRecord>,
    revision: Revision,
}

impl Watched for Entry {
    type Object = ConfigMap;

    fn parse(object: &ConfigMap) -> Option<Self> {
        let text = object.data.as_ref().and_then(|data| data.get(DATA_KEY));
        Some(Self {
            id: SandboxId::parse(object.labels().get(ID_LABEL)?).ok()?,
            record: text.and_then(|text| MutableRecord::decode(text)),
            revision: Revision(version(object)?),
        })
    }

    fn id(&self) -> &SandboxId {
        &self.id
    }
}

impl ConfigMapStore {
    pub async fn open(
        api: Api<ConfigMap>,
        kind: Kind,
        changes: broadcast::Sender<SandboxId>,
    ) -> Result<Self, Failure> {
        let watch = Watch::start(api, kind.selector(), changes).await?;
        Ok(Self { kind, watch })
    }
}

#[async_trait]
impl Store for ConfigMapStore {
    async fn get(&self, id: &SandboxId) -> Result<Option<(MutableRecord, Revision)>, Failure> {
        let (name, was_cached) = (name(id), self.watch.get(id).is_some());
        let found = call("read the sandbox's record", self.watch.api.get_opt(&name)).await?;
        let Some(object) = found else {
            if was_cached {
                self.watch.forget(id, &name);
            }
            return Ok(None);
        };
        self.watch.offer(&object);
        let entry = Entry::parse(&object).and_then(|entry| Some((entry.record?, entry.revision)));
        entry.map(Some).ok_or_else(|| unreadable(id))
    }

    async fn get_cached(&self, id: &SandboxId) -> Result<Option<MutableRecord>, Failure> {
        let entry = self.watch.get(id);
        entry.map(|entry| entry.record.clone().ok_or_else(|| unreadable(id))).transpose()
    }

    async fn compare_and_swap(
        &self,
        id: &SandboxId,
        expected: Option<Revision>,
        record: &MutableRecord,
    ) -> Result<bool, Failure> {
        let (api, name, text) = (&self.watch.api, name(id), record.encode());
        let written = match expected {
            Some(Revision(revision)) => {
                swap(api, (&name, Some(&revision.to_string())), DATA_KEY, text).await?
            }
            None => {
                let object = config_map(self.kind.metadata(name, id), DATA_KEY, text);
                let created = async {
                    match api.create(&PostParams::default(), &object).await {
                        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(None),
                        result => result.map(Some),
                    }
                };
                call("write the sandbox's record", created).await?
            }
        };
        Ok(written.inspect(|object| self.watch.offer(object)).is_some())
    }

    async fn remove(&self, id: &SandboxId) -> Result<(), Failure> {
        let (name, options) = (name(id), DeleteParams::default());
        let deleted = ignore_status(&[404], self.watch.api.delete(&name, &options));
        call("delete the sandbox's record", deleted).await?;
        self.watch.forget(id, &name);
        Ok(())
    }

    async fn list(&self) -> Result<HashMap<SandboxId, Option<MutableRecord>>, Failure> {
        let entries = self.watch.ids().into_iter().filter_map(|id| self.watch.get(&id));
        Ok(entries.map(|entry| (entry.id.clone(), entry.record.clone())).collect())
    }
}

fn name(id: &SandboxId) -> String {
    format!("sandgate-{id}")
}
