//! A sandbox as its platform reports it.

use std::time::{Duration, SystemTime};

use sandgate_proto::{
    Failure,
    guest::exit_code,
    v1::{self, ErrorReason, KeptOnStop, SandboxStatus, StopReason},
};

use super::{ClockOffset, Record};
use crate::model::{Identity, Name, Scope};

/// A sandbox's name together with its owner. It is unique within an installation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QualifiedName {
    pub owner: Owner,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Identity(Identity),
    /// The sandbox waits in a warm pool, where no caller sees it.
    Pool,
}

impl QualifiedName {
    pub fn owned(owner: &Identity, name: Name) -> Self {
        Self { owner: Owner::Identity(owner.clone()), name }
    }

    /// None for a sandbox in a pool.
    pub fn identity(&self) -> Option<&Identity> {
        match &self.owner {
            Owner::Identity(owner) => Some(owner),
            Owner::Pool => None,
        }
    }

    pub fn is_in(&self, scope: &Scope) -> bool {
        self.identity().is_some_and(|owner| scope.includes(owner))
    }
}

#[derive(Clone, Debug)]
pub struct Container {
    pub container_id: String,
    pub qualified_name: QualifiedName,
    pub record: Record,
    pub status: SandboxStatus,
    /// The three times are by the platform's clock: see [`Container::controller_time`].
    pub created_at: SystemTime,
    pub image_id: String,
    pub started_at: Option<SystemTime>,
    pub stopped_at: Option<SystemTime>,
    pub clock_offset: ClockOffset,
    /// When this controller last started it after a stop, by its own clock.
    pub restarted_at: Option<SystemTime>,
    pub stop_reason: StopReason,
    pub stop_detail: String,
    /// The spec's fields whose live value differs from the record.
    pub drifted: Vec<&'static str>,
    /// The guest's process id on the engine's host.
    pub host_pid: Option<i32>,
    pub kept_on_stop: KeptOnStop,
    /// When the platform ends this run, whatever the sandbox's own deadline. By its clock.
    pub platform_deadline: Option<SystemTime>,
}

impl Container {
    /// A container with only the fields that a listing provides.
    pub fn summary(
        container_id: String,
        qualified_name: QualifiedName,
        record: Record,
        status: SandboxStatus,
        created_at: SystemTime,
    ) -> Self {
        Self {
            container_id,
            qualified_name,
            record,
            status,
            created_at,
            image_id: String::new(),
            started_at: None,
            stopped_at: None,
            clock_offset: ClockOffset::default(),
            restarted_at: None,
            stop_reason: StopReason::Unspecified,
            stop_detail: String::new(),
            drifted: Vec::new(),
            host_pid: None,
            kept_on_stop: KeptOnStop::AllFiles,
            platform_deadline: None,
        }
    }

    /// Converts one of this container's times to the controller's clock.
    pub fn controller_time(&self, time: SystemTime) -> SystemTime {
        let time = self.clock_offset.to_controller(time);
        // The platform's clock may have been behind then, and have caught up since.
        self.record.requested_at.map_or(time, |earliest| time.max(earliest))
    }

    /// The last start, by the controller's clock.
    pub fn last_start(&self) -> Option<SystemTime> {
        self.started_at.map(|at| self.controller_time(at)).max(self.restarted_at)
    }

    pub fn is_running(&self) -> bool {
        self.status == SandboxStatus::Running
    }

    pub fn resumes_on_use(&self) -> bool {
        self.record.requested_spec.resume_on_use
    }

    /// The sandbox has never run: its create is still under way, or was interrupted.
    pub fn is_new(&self) -> bool {
        matches!(self.status, SandboxStatus::Creating | SandboxStatus::Created)
    }

    pub fn not_running(&self) -> Failure {
        let (name, status) = (&self.qualified_name.name, self.status.name());
        let mut cause = match self.stop_reason {
            StopReason::Unspecified => String::new(),
            reason => format!(" ({})", reason.name()),
        };
        if !self.stop_detail.is_empty() {
            cause = format!("{cause}: {}", self.stop_detail);
        }
        let remedy = if self.record.adopted {
            "Start its container through the engine"
        } else if self.record.parent.is_some() {
            "Start the sandbox whose service it is"
        } else if self.status == SandboxStatus::Stopped && self.kept_on_stop == KeptOnStop::Nothing
        {
            "It cannot be started again: destroy it, and create a new one"
        } else {
            "Start it, or create a new one"
        };
        let message =
            format!("sandbox {name} is {status}{}. {remedy}", cause.trim_end_matches('.'));
        let failure = Failure::new(ErrorReason::SandboxNotRunning, message)
            .with("sandbox_id", &self.record.id)
            .with("name", name)
            .with("status", status);
        match self.stop_reason {
            StopReason::Unspecified => failure,
            reason => failure.with("stop_reason", reason.name()),
        }
    }

    pub fn to_proto(&self) -> v1::Sandbox {
        let record = &self.record;
        let lifetime = record.limits.lifetime_seconds.filter(|_| self.is_running());
        let started_at = self.last_start();
        let expires_at = started_at.zip(lifetime);
        let expires_at = expires_at.map(|(at, seconds)| at + Duration::from_secs(seconds.into()));
        let mut limits = record.limits.to_proto(&record.requested_spec);
        if record.adopted {
            limits.profile.clear();
        }
        v1::Sandbox {
            id: record.id.to_string(),
            name: self.qualified_name.name.to_string(),
            owner: self.qualified_name.identity().map(Identity::to_string).unwrap_or_default(),
            container_id: self.container_id.clone(),
            status: self.status.into(),
            stop_reason: self.stop_reason.into(),
            stop_detail: self.stop_detail.clone(),
            kept_on_stop: self.kept_on_stop.into(),
            spec: Some(v1::SandboxSpec {
                // A pool's record was written before the sandbox had a name.
                name: match self.qualified_name.name.is_generated() || record.adopted {
                    true => String::new(),
                    false => self.qualified_name.name.to_string(),
                },
                ..record.requested_spec.clone()
            }),
            fingerprint: if record.adopted {
                String::new()
            } else {
                record.canonical.fingerprint()
            },
            image_id: self.image_id.clone(),
            working_dir: record.working_dir.clone(),
            limits: Some(limits),
            created_at: Some(self.controller_time(self.created_at).into()),
            started_at: started_at.map(Into::into),
            expires_at: expires_at.map(Into::into),
            stopped_at: self.stopped_at.map(|at| self.controller_time(at).into()),
            forked_from: record.fork.as_ref().map(|fork| fork.parent.clone()).unwrap_or_default(),
            forked_working_dir_only: record.forks_working_dir(),
            adopted: record.adopted,
            unenforced: record.unenforced.clone(),
            services: record
                .services()
                .into_iter()
                .map(|(name, id)| (name, id.to_string()))
                .collect(),
            parent_id: record
                .parent
                .as_ref()
                .map(|parent| parent.id.to_string())
                .unwrap_or_default(),
            ..Default::default()
        }
    }
}

/// The guest's exit code takes precedence over `oom_killed`, because an engine leaves that flag
/// set once any process of the sandbox has been killed for memory.
pub fn stop_reason(code: i32, oom_killed: bool) -> StopReason {
    const KILLED: i32 = 128 + 9;
    match code {
        exit_code::REQUESTED | exit_code::TERMINATED => StopReason::Requested,
        exit_code::EXPIRED => StopReason::Expired,
        exit_code::IDLE => StopReason::Idle,
        exit_code::DISK_LIMIT => StopReason::DiskLimit,
        exit_code::PARENT_STOPPED => StopReason::ParentStopped,
        _ if oom_killed => StopReason::OutOfMemory,
        KILLED => StopReason::Killed,
        _ => StopReason::Failed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SandboxId;

    #[test]
    fn a_clock_that_catches_up_does_not_age_a_new_or_restarted_sandbox() {
        let qualified_name =
            QualifiedName::owned(&Identity::parse("me").unwrap(), Name::parse("box").unwrap());
        let now = SystemTime::now();
        let mut record = Record::new(SandboxId::random());
        record.requested_at = Some(now);
        let (status, stamped) = (SandboxStatus::Running, now - Duration::from_hours(12));
        let container = Container::summary(String::new(), qualified_name, record, status, stamped);
        assert_eq!(container.to_proto().created_at, Some(now.into()));

        let later = now + Duration::from_hours(24);
        let started_at = Some(later - Duration::from_hours(12));
        let restarted = Container { started_at, restarted_at: Some(later), ..container };
        assert_eq!(restarted.last_start(), Some(later));
    }

    #[test]
    fn an_adopted_container_is_to_be_started_through_its_engine() {
        let qualified_name =
            QualifiedName::owned(&Identity::parse("me").unwrap(), Name::parse("box").unwrap());
        let (record, status) = (Record::new(SandboxId::random()), SandboxStatus::Stopped);
        let mut container =
            Container::summary(String::new(), qualified_name, record, status, SystemTime::now());
        assert!(container.not_running().message.contains("stopped. Start it, or"));
        container.record.adopted = true;
        assert!(container.not_running().message.ends_with("through the engine"));
    }
}
