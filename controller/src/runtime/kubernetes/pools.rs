//! Warm pools. A member is a sandbox with no owner, whose record has one of its pool's names.
//!
//! A claim marks that record by compare-and-swap, and creates the owner's record as a copy of it.
//! The sandbox is then the owner's. Any replica does the rest: it gives the pod and the volume to
//! the new record, and deletes the old one, which frees the name for a new member.

use std::{collections::HashSet, sync::Arc, time::SystemTime};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use k8s_openapi::{
    api::core::v1::{ConfigMap, PersistentVolumeClaim},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use sandgate_proto::{Failure, v1::StopReason};
use serde_json::json;

use super::{
    Kubernetes,
    api_server::{call, create_once, ignore_status},
    limits::{MAX_RECONCILES, REQUEST_TIMEOUT},
    lost_node,
    pod::{self, NAME_ANNOTATION, OWNER_ANNOTATION},
    pod_state::{PodState, Startup, start_failed},
    record::{Phase, RecordObject},
    records::Kind,
    watch::Watched,
};
use crate::{
    model::Name,
    runtime::{Claim, Container, PoolMember, QualifiedName, SharedPools},
};

impl Kubernetes {
    /// Members that were made under other settings are another pool's.
    fn name_prefix(&self, pool: &str) -> String {
        let (settings, id) = (&self.settings, self.installation.id());
        let settings = format!(
            "{:?}",
            (
                &settings.guest_image,
                &settings.template,
                &settings.storage,
                &settings.accept_unenforced
            )
        );
        let digest =
            self.installation.derive("pool name", &[id, pool, &settings].map(str::as_bytes));
        format!("pool-{}-", hex::encode(&digest[..8]))
    }

    /// Those of all pools, also if they are claimed.
    fn pool_records(&self) -> impl Iterator<Item = Arc<RecordObject>> {
        self.objects.records.all().into_iter().filter(|record| record.stored.owner.is_none())
    }

    fn failure_of(&self, member: &Container, pod: Option<&PodState>) -> Option<Failure> {
        let age = member.created_at.elapsed().unwrap_or_default();
        let late = |cause| Some(start_failed(cause));
        match (member.stop_reason, pod.map(|pod| &pod.startup)) {
            (StopReason::Deleted | StopReason::Expired, _) => None,
            (_, Some(Startup::Failed(failure))) => Some(failure.clone()),
            _ if !member.drifted.is_empty() => late("the cluster has changed its pod"),
            _ if pod.is_some_and(|pod| pod.node_lost) => Some(lost_node::failure()),
            _ if member.is_running() => None,
            _ if !member.is_new() => Some(member.not_running()),
            (_, None) if age > REQUEST_TIMEOUT => late("its pod was not created"),
            (_, Some(Startup::Unscheduled(cause) | Startup::Starting(cause)))
                if age > self.settings.start_timeout =>
            {
                late(cause)
            }
            (_, Some(Startup::RetryingPull(failure))) if age > self.settings.start_timeout => {
                Some(failure.clone())
            }
            _ => None,
        }
    }

    /// None if the record has changed since it was read.
    async fn mark(
        &self,
        member: &RecordObject,
        claimed_at: Option<SystemTime>,
    ) -> Result<Option<RecordObject>, Failure> {
        let mut stored = member.stored.clone();
        stored.claimed_at = claimed_at;
        self.objects.records.replace(member, &stored).await
    }

    /// Whether a new sandbox would be as isolated as the member was found to be.
    async fn isolation_is_unchanged(&self, member: &RecordObject) -> bool {
        let mut record = member.stored.record.clone();
        self.isolate(&mut record, member.stored.pod.labels()).await.is_ok()
            && record.unenforced.len() == member.stored.record.unenforced.len()
    }

    async fn finish_claim(&self, member: &RecordObject, at: SystemTime) -> Result<(), Failure> {
        // Decided before the read, so that no request of the claim can still be under way then.
        let is_overdue = at + 2 * REQUEST_TIMEOUT < SystemTime::now();
        let observed = self.objects.read(member.id()).await?;
        match &observed.record {
            Some(record) if record.stored.owner.is_some() => self.move_objects(record).await?,
            // If the pod is ending, its owner may have destroyed the sandbox already.
            Some(_) if is_overdue || observed.live_pod().is_none_or(|pod| pod.deleting) => {}
            _ => return Ok(()),
        }
        self.objects.records.delete(member, true).await.map(drop)
    }

    /// The owner for a new volume. Changing that takes the right to delete any claim, so a
    /// member's volume gets an empty ConfigMap as its owner, and that changes hands instead.
    pub(super) async fn volume_owner(
        &self,
        record: &RecordObject,
        claim: &PersistentVolumeClaim,
    ) -> Result<OwnerReference, Failure> {
        if record.stored.owner.is_some() {
            return Ok(record.reference.clone());
        }
        let owner = Some(record.reference.clone());
        let kind = Kind { name: "volume-owner", installation: self.installation.clone(), owner };
        let metadata = kind.metadata(volume_owner_name(claim), record.id());
        let object = ConfigMap { metadata, ..Default::default() };
        let created = create_once(&self.objects.records.api, &object, false);
        let created = call("create the owner of the pool's volume", created).await?;
        let owner = created.and_then(|created| created.owner_ref(&()));
        owner.ok_or_else(|| start_failed("another ConfigMap has the name of its volume's owner"))
    }

    /// Until this is done, deleting the member's record would delete them.
    async fn move_objects(&self, to: &RecordObject) -> Result<(), Failure> {
        let (stored, options) = (&to.stored, PatchParams::default());
        let mut metadata = json!({"ownerReferences": [to.reference]});
        if let Some(claim) = &stored.claim {
            let (name, patch) =
                (volume_owner_name(claim), Patch::Merge(json!({"metadata": metadata})));
            let patched = ignore_status(
                &[404],
                self.objects.records.api.patch_metadata(&name, &options, &patch),
            );
            call("give the pool's volume to its sandbox", patched).await?;
        }
        metadata["annotations"] =
            json!({OWNER_ANNOTATION: stored.owner, NAME_ANNOTATION: stored.name});
        let (name, patch) = (stored.pod.name_any(), Patch::Merge(json!({"metadata": metadata})));
        let patched = self.objects.pods.api.patch_metadata(&name, &options, &patch);
        call("give the pool's pod to its sandbox", ignore_status(&[404], patched)).await.map(drop)
    }
}

fn volume_owner_name(claim: &PersistentVolumeClaim) -> String {
    format!("{}-volume", claim.name_any())
}

#[async_trait]
impl SharedPools for Kubernetes {
    fn members(&self, pool: &str) -> Vec<PoolMember> {
        let prefix = self.name_prefix(pool);
        let waits = |record: &Arc<RecordObject>| {
            record.stored.name.starts_with(&prefix) && record.stored.claimed_at.is_none()
        };
        let member = |record: Arc<RecordObject>| {
            let pod = self.objects.pods.get(record.id());
            let container = record.container(pod.as_deref());
            PoolMember { failure: self.failure_of(&container, pod.as_deref()), container }
        };
        self.pool_records().filter(waits).map(member).collect()
    }

    fn free_names(&self, pool: &str, size: usize) -> Vec<Name> {
        let prefix = self.name_prefix(pool);
        let taken: HashSet<_> = self.pool_records().map(|each| each.stored.name.clone()).collect();
        let names = (0..size).map(|index| format!("{prefix}{index}"));
        let free = names.filter(|name| !taken.contains(name));
        free.map(|name| Name::parse(&name).expect("the name is short and plain")).collect()
    }

    async fn claim(
        &self,
        member: &Container,
        name: &QualifiedName,
        key_digest: Option<String>,
    ) -> Result<Claim, Failure> {
        let observed = self.objects.cached(&member.record.id);
        let is_ready = |record: &&RecordObject| {
            let stored = &record.stored;
            (&stored.owner, stored.claimed_at) == (&None, None)
                && matches!(stored.phase, Phase::Running { .. })
                && observed.live_pod().is_some_and(|pod| {
                    pod.container.is_running()
                        && self.failure_of(&pod.container, Some(pod)).is_none()
                })
        };
        let (Some(member), Some(owner)) =
            (observed.record.as_deref().filter(is_ready), name.identity())
        else {
            return Ok(Claim::Lost);
        };
        if !self.isolation_is_unchanged(member).await {
            return Ok(Claim::Refused);
        }
        let marked = match self.mark(member, Some(SystemTime::now())).await {
            Ok(Some(marked)) => marked,
            Ok(None) => return Ok(Claim::Lost),
            Err(_) => return Ok(Claim::Refused),
        };

        let mut stored = member.stored.clone();
        (stored.owner, stored.name) = (Some(owner.to_string()), name.name.to_string());
        stored.record.key_digest = key_digest;
        let ours = [(OWNER_ANNOTATION, owner.to_string()), (NAME_ANNOTATION, stored.name.clone())];
        stored.pod.annotations_mut().extend(ours.map(|(key, value)| (key.to_owned(), value)));
        let record_name = pod::name(&self.installation, owner, &name.name);
        let metadata = self.record_kind.metadata(record_name, member.id());
        match self.objects.records.create(metadata, &stored).await? {
            Some(record) => Ok(Claim::Won(Box::new(record.container(observed.current_pod())))),
            None => self.mark(&marked, None).await.map(|_| Claim::Refused),
        }
    }

    /// After a failure, the next change or sweep tries again.
    async fn finish_claims(&self) {
        let claimed =
            self.pool_records().filter_map(|record| Some((record.stored.claimed_at?, record)));
        let finish = |(at, member): (SystemTime, Arc<RecordObject>)| async move {
            if let Err(error) = self.finish_claim(&member, at).await {
                tracing::warn!(sandbox = %member.id(), %error, "claim from a pool not finished");
            }
        };
        stream::iter(Vec::from_iter(claimed)).for_each_concurrent(MAX_RECONCILES, finish).await;
    }

    /// The garbage collector deletes its pod, so a lost node holds nothing up.
    async fn remove_unclaimed(&self, member: &Container) -> Result<(), Failure> {
        match self.objects.records.get(&member.record.id) {
            Some(record) if record.stored.owner.is_none() && record.stored.claimed_at.is_none() => {
                self.objects.records.delete(&record, true).await.map(drop)
            }
            _ => Ok(()),
        }
    }
}
