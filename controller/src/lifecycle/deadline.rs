//! Deadlines that differ from a sandbox's start plus its lifetime.
//!
//! The record is written first, and each new link brings the guest in line with the record. So a
//! controller can die between the two. The sweep goes by the record, and never by the guest.

use std::time::{Duration, SystemTime};

use sandgate_proto::{
    Failure,
    guest::SetLifetimeRequest,
    v1::{ErrorReason, SandboxStatus},
};

use super::{records::Records, sandbox::CachedSandbox};
use crate::{
    link::{self, ANSWER_TIMEOUT, Link},
    runtime::Container,
    store::{Deadline, MutableRecord, ResumeNote},
};

/// The deadline of a lifetime that begins at `start`. None if the lifetime is unlimited.
pub fn lifetime_from(start: SystemTime, container: &Container) -> Option<SystemTime> {
    let seconds = container.record.limits.lifetime_seconds?;
    Some(start + Duration::from_secs(seconds.into()))
}

/// Gives a sandbox with `resume_on_use` a whole new lifetime. Call it before the start. Any other
/// sandbox needs no record for that, since its start is what begins the lifetime.
pub async fn begin_lifetime(records: &Records, sandbox: &CachedSandbox) -> Result<(), Failure> {
    let container = sandbox.container();
    if !container.resumes_on_use() {
        return Ok(());
    }
    let change = |record: &mut MutableRecord| {
        renew(records, &container, record);
        record.resume_note =
            (container.status == SandboxStatus::Stopped).then_some(ResumeNote::Pending);
        Ok(())
    };
    records.update(sandbox, change).await
}

/// The change that [`begin_lifetime`] makes.
pub fn renew(records: &Records, container: &Container, record: &mut MutableRecord) {
    let at = lifetime_from(SystemTime::now(), container);
    record.deadline = records.are_stored().then_some(Deadline { at, only_for_start: None });
    record.stop_requested = false;
}

/// Sends the recorded deadline, if there is one, to the guest.
pub async fn send_recorded(
    records: &Records,
    sandbox: &CachedSandbox,
    link: &Link,
) -> Result<(), Failure> {
    let mut sent = None;
    // The record is read again after a send, which may have overtaken another controller's.
    loop {
        records.try_refresh(sandbox).await?;
        match sandbox.recorded_deadline() {
            Some(at) if sent != Some(at) => {
                send(link, at).await?;
                sent = Some(at);
            }
            _ => return Ok(()),
        }
    }
}

pub async fn send(link: &Link, at: SystemTime) -> Result<(), Failure> {
    let left = at.duration_since(SystemTime::now()).unwrap_or_default().try_into().ok();
    let request = SetLifetimeRequest { left };
    match link.answer(ANSWER_TIMEOUT, link.client().set_lifetime(request)).await {
        Err(failure) if failure.reason != ErrorReason::Unsupported => {
            Err(link::unreachable("it did not take its deadline"))
        }
        answer => answer.map(drop),
    }
}
