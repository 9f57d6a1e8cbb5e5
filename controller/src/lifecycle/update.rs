//! UpdateSandbox.

use std::sync::Arc;

use sandgate_proto::{
    Failure,
    v1::{self, ErrorReason},
};

use super::{
    background::BackgroundTasks,
    cache::Cache,
    egress::{self, needs_store},
    guest::Guests,
    sandbox::{CachedSandbox, egress_in_force},
    services,
    tasks::Tasks,
};
use crate::{
    model::{HostPattern, SandboxId, Scope},
    runtime::Record,
    secrets::Secrets,
    spec::{NO_NETWORK, Update, check_not_in_env, invalid_secret, limits::MAX_SECRETS},
    store::{EgressRecord, MutableRecord},
};

pub struct Updater {
    cache: Arc<Cache>,
    guests: Arc<Guests>,
    background: Arc<BackgroundTasks>,
    secrets: Arc<Secrets>,
    tasks: Tasks,
}

impl Updater {
    pub(super) fn new(
        cache: &Arc<Cache>,
        guests: &Arc<Guests>,
        background: &Arc<BackgroundTasks>,
        secrets: &Arc<Secrets>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        Arc::new(Self {
            cache: cache.clone(),
            guests: guests.clone(),
            background: background.clone(),
            secrets: secrets.clone(),
            tasks: tasks.clone(),
        })
    }

    /// The owner's policy has allowed `update`.
    pub async fn update(
        self: &Arc<Self>,
        scope: &Scope,
        id: &SandboxId,
        update: Update,
    ) -> Result<v1::Sandbox, Failure> {
        let (this, sandbox) = (self.clone(), self.cache.get(scope, id).await?);
        if !self.cache.records().are_stored() {
            return Err(needs_store("`update`", "create a new sandbox instead"));
        }
        check_can_change(&sandbox.container().record)?;
        let update =
            async move { this.update_now(&sandbox, &update).await.map(|()| sandbox.to_proto()) };
        self.tasks.run_detached(update).await
    }

    async fn update_now(
        &self,
        sandbox: &Arc<CachedSandbox>,
        update: &Update,
    ) -> Result<(), Failure> {
        let (container, records) =
            (self.cache.refresh_running(sandbox).await?, self.cache.records());
        let record = &container.record;
        check_not_in_env(&update.secrets, &record.requested_spec.env)?;
        let updated = |mutable: &MutableRecord| {
            self.apply(record, egress_in_force(record, mutable).unwrap_or_default(), update)
        };

        // A guest that cannot do its part refuses before anything has changed. It is not asked
        // about a change that needs nothing of it, so it cannot hold up a removal or a rotation.
        records.refresh(sandbox).await;
        let (before, after) =
            (sandbox.egress().unwrap_or_default(), updated(&sandbox.mutable_record())?);
        if after.secrets.keys().any(|variable| !before.secrets.contains_key(variable))
            || (!record.egress_in_store
                && after.hosts().any(|host| !before.hosts().any(|old| old == host)))
        {
            let link = self.guests.link(sandbox).await?;
            egress::require(&self.secrets, record, &after, &link).await?;
        }

        let change = |mutable: &mut MutableRecord| {
            mutable.egress = Some(updated(mutable)?);
            Ok(())
        };
        records.update(sandbox, change).await?;
        sandbox.egress_updated().notify_one();
        self.background.ensure_running(sandbox);

        let link = self.guests.link(sandbox).await?;
        if egress::send_recorded(&self.secrets, records, sandbox, &link).await.is_err() {
            // A new link sends the settings again, or fails with the reason why the sandbox stopped.
            link.close();
            self.guests.link(sandbox).await?;
        }
        Ok(())
    }

    fn apply(
        &self,
        record: &Record,
        mut egress: EgressRecord,
        update: &Update,
    ) -> Result<EgressRecord, Failure> {
        if let Some(hosts) = &update.allow_hosts {
            egress.allow_hosts.clone_from(hosts);
        }
        egress.secrets.retain(|variable, _| !update.remove_secrets.contains(variable));
        for (variable, mut secret) in update.secrets.clone() {
            if secret.is_rotation() {
                let old = egress.secrets.get(&variable).filter(|old| old.name().is_none());
                let problem = "the sandbox has no such value to rotate: give its `hosts` too";
                let old = old.ok_or_else(|| invalid_secret(&variable, problem))?;
                secret.hosts = old.hosts.iter().flat_map(|host| HostPattern::parse(host)).collect();
                if secret.headers.is_empty() {
                    secret.headers.clone_from(&old.headers);
                }
            }
            let sealed = self.secrets.seal(&record.id, &variable, &secret);
            egress.secrets.insert(variable, sealed);
        }
        if egress.secrets.len() > MAX_SECRETS {
            let problem = format!("a sandbox may have at most {MAX_SECRETS}: remove some");
            return Err(Failure::invalid("secrets", problem));
        }
        Ok(egress)
    }
}

fn check_can_change(record: &Record) -> Result<(), Failure> {
    services::refuse_for_service(record, "update")?;
    let problem = if record.adopted {
        "does not apply to an adopted container, whose network Sandgate does not control"
    } else if record.limits.network_mode != NO_NETWORK {
        "cannot be enforced in a sandbox that has a network: create one without `network_mode`"
    } else if record.has_fixed_egress() {
        "cannot change this sandbox, since an older release or a controller with no records fixed \
         its hosts: create a new sandbox"
    } else {
        return Ok(());
    };
    Err(Failure::new(ErrorReason::Unsupported, format!("`update` {problem}")))
}
