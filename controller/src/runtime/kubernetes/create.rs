//! Creates a sandbox: its record first, and then the claim and the pod that the record owns.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::PostParams};
use sandgate_proto::{Failure, guest::GuestConfig, v1::ErrorReason};

use super::{
    Kubernetes,
    api_server::{call, create_once},
    limits::FIRST_LINK_SECONDS,
    network, pod,
    pod_state::{PodState, start_failed},
    record::{RecordObject, Stored},
    resources,
    settings::Unenforced,
    storage,
    watch::Watched,
};
use crate::{
    runtime::{Container, CreatePlan, Record},
    spec::NO_NETWORK,
};

impl Kubernetes {
    pub(super) async fn create_sandbox(
        &self,
        mut plan: CreatePlan,
    ) -> Result<Option<Container>, Failure> {
        pod::fit(&mut plan, &self.settings)?;
        storage::fit(&mut plan, &self.settings)?;
        delay_short_timers(&mut plan.guest);
        let labels = pod::labels(&plan, &self.settings, &self.installation);
        self.isolate(&mut plan.record, &labels).await?;
        let build = |plan: &CreatePlan| pod::build(plan, &self.settings, &self.installation);

        // The record has the limits in force, so a dry run must find those that the pod will get.
        // It also finds a pod of an earlier release that has the name.
        let draft = build(&plan)?;
        let dry_run = create_once(&self.objects.pods.api, &draft, true);
        let Some(admitted) = call("create the pod", dry_run).await? else { return Ok(None) };
        resources::fit_to_admitted(&mut plan, &admitted)?;

        let mut stored = Stored::new(&plan.qualified_name, plan.record.clone(), build(&plan)?);
        stored.claim = storage::claim(&plan, &self.settings, &self.installation);
        stored.keeps_working_dir = storage::kept_dir(&plan.spec, &self.settings).is_some();
        let services = plan.services.iter();
        stored.services = services
            .map(|each| (each.qualified_name.name.to_string(), each.record.clone()))
            .collect();
        let name = if stored.owner.is_some() { stored.pod.name_any() } else { stored.name.clone() };
        let metadata = self.record_kind.metadata(name.clone(), &plan.record.id);
        let Some(record) = self.objects.records.create(metadata, &stored).await? else {
            return self.free_if_released(&name).await.map(|()| None);
        };
        match self.create_pod(&record).await? {
            Some(pod) => Ok(Some(record.container(Some(&pod)))),
            None => self.objects.records.delete(&record, false).await.map(|_| None),
        }
    }

    /// Ensures the policy for a pod with no network. A gap is refused, or noted in `record`.
    pub(super) async fn isolate(
        &self,
        record: &mut Record,
        labels: &BTreeMap<String, String>,
    ) -> Result<(), Failure> {
        if record.limits.network_mode != NO_NETWORK {
            return Ok(());
        }
        let field = Unenforced::NetworkMode.field();
        record.unenforced.retain(|each| each != field);
        if let Some(cause) = network::deny_all(&self.policies, labels).await? {
            if !self.settings.accepts(Unenforced::NetworkMode) {
                return Err(Unenforced::NetworkMode.refusal(&cause));
            }
            record.unenforced.push(field.to_owned());
        }
        Ok(())
    }

    /// Creates the current run's pod unless it exists. None if another sandbox's pod has its name.
    pub(super) async fn create_pod(
        &self,
        record: &RecordObject,
    ) -> Result<Option<PodState>, Failure> {
        // A claim that has held files is never made anew: an empty one would hide their loss.
        if let Some(mut claim) = record.stored.claim.clone().filter(|_| !record.stored.has_files())
        {
            claim.metadata.owner_references = Some(vec![self.volume_owner(record, &claim).await?]);
            let created = async {
                match self.claims.create(&PostParams::default(), &claim).await {
                    Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
                    result => result.map(drop),
                }
            };
            call("create the working directory's claim", created).await?;
        }
        let manifest = record.pod();
        let created = create_once(&self.objects.pods.api, &manifest, false);
        let Some(created) = call("create the pod", created).await? else { return Ok(None) };
        let stripped = || start_failed("an admission webhook removed the pod's annotations");
        let pod = PodState::from_pod(&created).ok_or_else(stripped)?;
        check_not_drifted(&pod).map(|()| Some(pod))
    }

    async fn free_if_released(&self, name: &str) -> Result<(), Failure> {
        let records = &self.objects.records;
        let holder = call("read the sandbox's record", records.api.get_opt(name)).await?;
        let Some(holder) = holder.as_ref().and_then(RecordObject::parse) else { return Ok(()) };
        let observed = self.objects.reconcile(holder.id()).await?;
        match &observed.record {
            Some(record) if observed.is_released() => records.delete(record, true).await.map(drop),
            _ => Ok(()),
        }
    }
}

pub fn check_not_drifted(pod: &PodState) -> Result<(), Failure> {
    let Some(field) = pod.container.drifted.first() else { return Ok(()) };
    let message = format!(
        "{field} would not be enforced: an admission webhook changed it in the pod. Have the \
         operator exempt the sandboxes' namespace"
    );
    Err(Failure::new(ErrorReason::NotEnforced, message).with("field", field))
}

/// A node takes seconds to report that a guest runs, and a short idle timeout could pass meanwhile.
/// Such a guest starts its timers at the first link, as a pool's does.
fn delay_short_timers(guest: &mut GuestConfig) {
    if (1..FIRST_LINK_SECONDS).contains(&guest.idle_timeout_seconds) && guest.standby_seconds == 0 {
        guest.standby_seconds = FIRST_LINK_SECONDS;
    }
}
