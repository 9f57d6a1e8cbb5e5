//! Reads the engine's answers into [`Container`]s.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use bollard::{
    models::{
        ContainerInspectResponse, ContainerState, ContainerStateStatusEnum, ContainerSummary,
        HostConfig, RestartPolicyNameEnum,
    },
    query_parameters::{EventsOptions, ListContainersOptions},
};
use futures_util::{StreamExt, future::ready};
use sandgate_proto::{
    Failure,
    v1::{SandboxStatus, StopReason},
};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use super::{
    Docker,
    create::NO_NEW_PRIVILEGES,
    errors::EngineResult,
    host::{SNAP_PROBLEM, SNAP_REMEDY},
    naming, podman,
};
use crate::{
    model::SandboxId,
    runtime::{
        Container, ForeignContainer, ID_LABEL, QualifiedName, RECORD_LABEL, Record, Updates,
        stop_reason,
    },
    spec::{EffectiveLimits, NO_NETWORK},
};

impl Docker {
    /// None also for a container whose removal has begun.
    pub(super) async fn inspect(
        &self,
        name: &str,
    ) -> Result<Option<ContainerInspectResponse>, Failure> {
        let details =
            podman::retry_read(|| self.api.inspect_container(name, None)).await.not_found_as_none();
        let state = |details: &ContainerInspectResponse| details.state.as_ref()?.status;
        let details = details.or_engine_error("inspect the container")?;
        Ok(details.filter(|details| state(details) != Some(ContainerStateStatusEnum::REMOVING)))
    }

    pub(super) async fn list_containers(
        &self,
        id: Option<&SandboxId>,
    ) -> Result<Vec<Container>, Failure> {
        let mut filters = naming::label_filter(&self.installation);
        filters.entry("label".into()).or_default().extend(id.map(|id| format!("{ID_LABEL}={id}")));
        let options =
            ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let summaries =
            podman::retry_read(|| self.api.list_containers(Some(options.clone()))).await;
        let summaries = summaries.or_engine_error("list containers")?;
        Ok(summaries.into_iter().filter_map(|summary| self.read_summary(summary)).collect())
    }

    /// Both the name and the labels must match. A foreign container has the labels too, if its
    /// image was committed from a sandbox.
    fn recognise(
        &self,
        name: &str,
        labels: &HashMap<String, String>,
    ) -> Option<(QualifiedName, Record)> {
        Some((
            naming::parse_container_name(&self.installation, name)?,
            Record::decode(labels.get(RECORD_LABEL)?)?,
        ))
    }

    fn read_summary(&self, summary: ContainerSummary) -> Option<Container> {
        let labels = summary.labels?;
        let (qualified_name, record) =
            summary.names?.iter().find_map(|name| self.recognise(name, &labels))?;
        let created_at =
            SystemTime::UNIX_EPOCH + Duration::from_secs(summary.created?.unsigned_abs());
        let id = summary.id?;
        let status = self.without_own_pause(&id, status(summary.state?.as_ref()));
        let summary = Container::summary(id, qualified_name, record, status, created_at);
        Some(Container { clock_offset: self.clock_offset(), ..summary })
    }

    fn without_own_pause(&self, container_id: &str, status: SandboxStatus) -> SandboxStatus {
        match status {
            SandboxStatus::Paused if self.paused_for_commit.contains(container_id) => {
                SandboxStatus::Running
            }
            other => other,
        }
    }

    pub(super) async fn read_sandbox(&self, id: &str) -> Result<Option<Container>, Failure> {
        let Some(details) = self.inspect(id).await? else { return Ok(None) };
        Ok(self.read_details(details).await)
    }

    pub(super) async fn read_details(
        &self,
        details: ContainerInspectResponse,
    ) -> Option<Container> {
        let (qualified_name, record) = self.recognise(&details.name?, &details.config?.labels?)?;
        let state = details.state?;
        let networks = details.network_settings.and_then(|settings| settings.networks);
        let networks: Vec<_> = networks.into_iter().flat_map(HashMap::into_keys).collect();
        let live = details.host_config?;
        let drifted = drift(&record.limits, &live, &networks, self.host.limits_swap());
        let created_at = timestamp(&details.created)?;
        let mut container = Container {
            image_id: details.image?,
            started_at: timestamp(&state.started_at),
            clock_offset: self.clock_offset(),
            restarted_at: self.restarts.lock().unwrap().get(&record.id).copied(),
            drifted,
            host_pid: state.pid.and_then(|pid| pid.try_into().ok()),
            ..Container::summary(
                details.id?,
                qualified_name,
                record,
                state_status(&state),
                created_at,
            )
        };
        container.status = self.without_own_pause(&container.container_id, container.status);
        if container.status == SandboxStatus::Stopped {
            let code = state.exit_code.unwrap_or_default() as i32;
            container.stop_reason = stop_reason(code, state.oom_killed == Some(true));
            container.stopped_at = timestamp(&state.finished_at);
            container.stop_detail = state.error.unwrap_or_default();
            if container.stop_reason == StopReason::OutOfMemory
                && !self.ran_out_of_memory(&container).await
            {
                container.stop_reason = stop_reason(code, false);
            }
            // The runtime's own message went to the container's stderr, which is not kept.
            if container.stop_reason == StopReason::Failed
                && container.stop_detail.is_empty()
                && self.host.is_confined_snap()
                && live.security_opt.iter().flatten().any(|option| option == NO_NEW_PRIVILEGES)
            {
                container.stop_detail = format!("{SNAP_PROBLEM}. {SNAP_REMEDY}");
            }
        }
        Some(container)
    }

    pub(super) async fn events(&self) -> Result<Updates<SandboxId>, Failure> {
        // The request is sent only when the stream is first polled. To miss no event before then,
        // it asks for events since now, by the engine's clock.
        let now = self.read_clock().await?;
        let since = now.and_then(|now| now.duration_since(SystemTime::UNIX_EPOCH).ok());
        let mut filters = naming::label_filter(&self.installation);
        filters.insert("type".into(), vec!["container".into()]);
        let since = since.map(|since| since.as_secs().to_string());
        let options = EventsOptions { since, until: None, filters: Some(filters) };
        let ids = self.api.events(Some(options)).filter_map(|event| {
            let id = event.or_engine_error("report events").map(|event| {
                event.action.filter(|action| !action.starts_with("exec"))?;
                SandboxId::parse(event.actor?.attributes?.get(ID_LABEL)?).ok()
            });
            ready(id.transpose())
        });
        Ok(ids.boxed())
    }
}

pub fn foreign(details: ContainerInspectResponse) -> ForeignContainer {
    ForeignContainer {
        container_id: details.id.unwrap_or_default(),
        name: details.name.unwrap_or_default().trim_start_matches('/').to_owned(),
        image_id: details.image.unwrap_or_default(),
        status: state_status(&details.state.unwrap_or_default()),
    }
}

fn state_status(state: &ContainerState) -> SandboxStatus {
    status(state.status.as_ref().map_or("", AsRef::as_ref))
}

fn status(state: &str) -> SandboxStatus {
    match state {
        "created" | "" => SandboxStatus::Created,
        "running" | "stopping" => SandboxStatus::Running,
        "paused" => SandboxStatus::Paused,
        _ => SandboxStatus::Stopped,
    }
}

/// None for the year 1, which is an engine's "never".
pub fn timestamp(text: &Option<String>) -> Option<SystemTime> {
    let time = OffsetDateTime::parse(text.as_deref()?, &Rfc3339).ok()?;
    (time > OffsetDateTime::UNIX_EPOCH).then(|| time.into())
}

/// The fields that the engine dropped, or that someone changed on the live container.
fn drift(
    limits: &EffectiveLimits,
    live: &HostConfig,
    networks: &[String],
    limits_swap: bool,
) -> Vec<&'static str> {
    const DEFAULT_CPU_PERIOD: i64 = 100_000;
    let set = |value: Option<i64>| value.filter(|value| *value > 0);
    let memory = limits.memory_bytes.map(|bytes| bytes as i64);
    let period = set(live.cpu_period).unwrap_or(DEFAULT_CPU_PERIOD) as f64;
    let cpus = (set(live.cpu_quota).map(|quota| quota as f64 / period))
        .or(set(live.nano_cpus).map(|nanos| nanos as f64 / 1e9));
    let restarts = live.restart_policy.as_ref().and_then(|policy| policy.name);
    let connected = networks.iter().filter(|name| *name != NO_NETWORK).count();
    // An engine that cannot limit swap drops that half of the setting, and keeps the other.
    let swap_holds = set(live.memory_swap) == memory || !limits_swap;
    let holds = [
        ("mem_limit", set(live.memory) == memory && swap_holds),
        ("cpus", (cpus.unwrap_or_default() - limits.cpus.unwrap_or_default()).abs() < 1e-4),
        ("pids_limit", set(live.pids_limit) == limits.pids.map(i64::from)),
        (
            "max_lifetime_seconds",
            matches!(
                restarts,
                None | Some(RestartPolicyNameEnum::EMPTY | RestartPolicyNameEnum::NO)
            ),
        ),
        ("network_mode", connected <= usize::from(limits.network_mode != NO_NETWORK)),
    ];
    holds.into_iter().filter(|(_, holds)| !holds).map(|(field, _)| field).collect()
}
