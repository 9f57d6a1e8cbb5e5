//! The revocations of all replicas, as ConfigMaps in the sandboxes' namespace. Each list is one
//! ConfigMap, and its marker is another.

use std::collections::HashMap;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use sandgate_proto::Failure;

use super::{
    Settings,
    api_server::{self, ignore_status},
};
use crate::{
    model::Installation,
    store::{RevocationStore, StoredList, revocations_damaged, revocations_unreachable},
};

/// Each is a label, whose value is the installation's id, and the start of a name.
const LIST: &str = "sandgate.revocations";
const MARKER: &str = "sandgate.revocation-markers";

const DATA_KEY: &str = "list.json";

/// The object exists already, or has changed since it was read.
const CONFLICT: u16 = 409;

pub struct ConfigMapRevocations {
    config_maps: Api<ConfigMap>,
    namespace: String,
    installation_id: String,
}

impl ConfigMapRevocations {
    /// The connection is its own, so that a burst of creates does not delay a revocation.
    pub async fn connect(
        settings: &Settings,
        installation: &Installation,
    ) -> Result<Self, Failure> {
        let client = api_server::connect().await?;
        let namespace =
            settings.namespace.as_deref().unwrap_or(client.default_namespace()).to_owned();
        let config_maps = Api::namespaced(client, &namespace);
        Ok(Self { config_maps, namespace, installation_id: installation.id().to_owned() })
    }

    fn name(&self, kind: &str, key: &str) -> String {
        format!("{kind}.{}.{key}", self.installation_id)
    }

    fn object(&self, kind: &str, key: &str) -> ConfigMap {
        let labels = Some([(kind.to_owned(), self.installation_id.clone())].into());
        let metadata =
            ObjectMeta { name: Some(self.name(kind, key)), labels, ..Default::default() };
        ConfigMap { metadata, ..Default::default() }
    }

    /// The resource version of each object of this kind, by its key.
    async fn versions(&self, kind: &str) -> Result<HashMap<String, String>, Failure> {
        let options = ListParams::default().labels(&format!("{kind}={}", self.installation_id));
        let found = read("list ConfigMaps", self.config_maps.list_metadata(&options)).await?;
        let prefix = self.name(kind, "");
        let versions = found.iter().filter_map(|object| {
            Some((object.name_any().strip_prefix(&prefix)?.to_owned(), object.resource_version()?))
        });
        Ok(versions.collect())
    }
}

/// A read that fails is tried again, whatever the cause.
async fn read<T>(
    action: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Failure> {
    api_server::call(action, request).await.map_err(revocations_unreachable)
}

#[async_trait]
impl RevocationStore for ConfigMapRevocations {
    async fn revisions(&self) -> Result<HashMap<String, String>, Failure> {
        self.versions(LIST).await
    }

    async fn get(&self, key: &str) -> Result<Option<StoredList>, Failure> {
        let name = self.name(LIST, key);
        Ok(read("read a ConfigMap", self.config_maps.get_opt(&name)).await?.map(|found| {
            let revision = found.resource_version().unwrap_or_default();
            let text = found.data.and_then(|mut data| data.remove(DATA_KEY)).unwrap_or_default();
            StoredList { text, revision }
        }))
    }

    async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<&str>,
        text: String,
    ) -> Result<bool, Failure> {
        let mut object = self.object(LIST, key);
        object.metadata.resource_version = expected.map(str::to_owned);
        object.data = Some([(DATA_KEY.to_owned(), text)].into());
        let write = async {
            match expected {
                None => self.config_maps.create(&PostParams::default(), &object).await,
                Some(_) => {
                    let (options, patch) = (PatchParams::default(), Patch::Merge(&object));
                    self.config_maps.patch(&object.name_any(), &options, &patch).await
                }
            }
        };
        Ok(api_server::call("write a ConfigMap", ignore_status(&[CONFLICT], write))
            .await?
            .is_some())
    }

    async fn mark(&self, key: &str) -> Result<(), Failure> {
        let (marker, options) = (self.object(MARKER, key), PostParams::default());
        // Read first, since a full ResourceQuota would refuse even the create of one that exists.
        if read("read a ConfigMap", self.config_maps.get_opt(&marker.name_any())).await?.is_none() {
            let create = self.config_maps.create(&options, &marker);
            api_server::call("create a ConfigMap", ignore_status(&[CONFLICT], create)).await?;
        }
        Ok(())
    }

    async fn marked(&self) -> Result<Vec<String>, Failure> {
        let keys: Vec<_> = self.versions(MARKER).await?.into_keys().collect();
        let any = ListParams::default().labels(MARKER).limit(1);
        if keys.is_empty()
            && !read("list ConfigMaps", self.config_maps.list_metadata(&any))
                .await?
                .items
                .is_empty()
        {
            tracing::warn!(
                "the namespace has revocations of another installation id, which do not apply; if \
                 this installation's key or id has changed, revoke those certificates again"
            );
        }
        Ok(keys)
    }

    fn damaged(&self, problem: &str) -> Failure {
        let Self { namespace, installation_id: id, .. } = self;
        let place =
            format!("the ConfigMaps of the namespace {namespace} with the label {LIST}={id}");
        revocations_damaged(
            problem,
            &place,
            &format!("delete both them and those with {MARKER}={id}"),
        )
    }
}
