//! A command's events, taken up again wherever a connection breaks.

use std::time::{Duration, SystemTime};

use sandgate_proto::v1::{self, ErrorReason, process_event::Event as Wire};

use super::ProcessControl;
use crate::{
    Error, Result,
    transport::{Repeat, Replies, Retry},
};

const TRAILERS_WAIT: Duration = Duration::from_secs(1);

/// What a command gives: any output and gaps, then exactly one exit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    Stdout(v1::Output),
    Stderr(v1::Output),
    /// Output that is left out, and why.
    Gap(v1::Gap),
    Exit(v1::Exit),
}

pub(super) struct Follower {
    control: ProcessControl,
    /// None while it has let go.
    replies: Option<Replies<v1::ProcessEvent>>,
    /// Where the next output must begin.
    offset: u64,
    pub pid: u32,
}

impl Follower {
    pub async fn exec(control: ProcessControl, request: &v1::ExecRequest) -> Result<Self> {
        let transport = control.sandbox.transport();
        let mut retry = transport.retry(Repeat::Freely);
        loop {
            // By the wall clock, which goes on while this machine sleeps.
            let sent_at = SystemTime::now();
            let error = match Self::exec_once(control.clone(), request).await {
                Ok(follower) => return Ok(follower),
                Err(error) => error,
            };
            let may_have_arrived = may_have_arrived(&error);
            transport.recover(&mut retry, error).await?;
            if may_have_arrived
                && let Some(follower) = Self::find(&control, sent_at, &mut retry).await?
            {
                return Ok(follower);
            }
        }
    }

    async fn exec_once(control: ProcessControl, request: &v1::ExecRequest) -> Result<Self> {
        let response = control.sandbox.transport().processes().exec(request.clone()).await?;
        Self::begin(control, response.into(), 0).await
    }

    /// Looks for the command of an Exec that got no answer. None if it never ran. Another Exec
    /// would not do: a sandbox that has forgotten the id, as by a restart, would run it again.
    async fn find(
        control: &ProcessControl,
        sent_at: SystemTime,
        retry: &mut Retry,
    ) -> Result<Option<Self>> {
        let transport = control.sandbox.transport();
        loop {
            match Self::attach_once(control.clone(), 0).await {
                Ok(follower) => return Ok(Some(follower)),
                Err(error) if proves_never_run(&error, sent_at) => return Ok(None),
                Err(error) => transport.recover(retry, error).await.map_err(with_doubt)?,
            }
        }
    }

    pub async fn attach(control: ProcessControl, offset: u64) -> Result<Self> {
        let transport = control.sandbox.transport();
        transport.attempt(Repeat::Freely, || Self::attach_once(control.clone(), offset)).await
    }

    async fn attach_once(control: ProcessControl, offset: u64) -> Result<Self> {
        let (sandbox_id, process_id) = control.address();
        let request = v1::AttachRequest { sandbox_id, process_id, offset };
        let response = control.sandbox.transport().processes().attach(request).await?;
        Self::begin(control, response.into(), offset).await
    }

    async fn begin(
        control: ProcessControl,
        mut replies: Replies<v1::ProcessEvent>,
        offset: u64,
    ) -> Result<Self> {
        match replies.expect().await?.event {
            Some(Wire::Started(started)) => {
                Ok(Self { control, replies: Some(replies), offset, pid: started.pid })
            }
            _ => Err(Error::Protocol("a command's first event is not `started`".to_owned())),
        }
    }

    /// Ends the stream until the next event is asked for, since an unread one slows the command.
    pub fn let_go(&mut self) {
        self.replies = None;
    }

    pub async fn next(&mut self) -> Result<Event> {
        loop {
            let Some(replies) = &mut self.replies else {
                *self = Self::attach(self.control.clone(), self.offset).await?;
                continue;
            };
            match replies.expect().await {
                Ok(reply) => {
                    let Some(event) = accept(&mut self.offset, reply.event)? else { continue };
                    if matches!(event, Event::Exit(_)) {
                        // With its trailers unread, each command would end in a stream reset, which
                        // servers count against a connection, and be audited as cancelled.
                        let _ = tokio::time::timeout(TRAILERS_WAIT, replies.next()).await;
                    }
                    return Ok(event);
                }
                Err(error) => self.resume(error).await?,
            }
        }
    }

    async fn resume(&mut self, mut error: Error) -> Result<()> {
        let mut retry = self.control.sandbox.transport().retry(Repeat::ToResume);
        loop {
            retry.after(error).await?;
            match Self::attach_once(self.control.clone(), self.offset).await {
                Ok(resumed) => {
                    *self = resumed;
                    return Ok(());
                }
                Err(next) => error = next,
            }
        }
    }
}

fn may_have_arrived(error: &Error) -> bool {
    !matches!(error, Error::Unreachable { .. }) && error.reason() != Some(ErrorReason::Overloaded)
}

fn proves_never_run(error: &Error, sent_at: SystemTime) -> bool {
    let remembered = error.metadata("remembered_ms").and_then(|text| text.parse().ok());
    let spans = remembered.map(Duration::from_millis).zip(sent_at.elapsed().ok());
    error.reason() == Some(ErrorReason::ProcessNotFound)
        && spans.is_some_and(|(remembered, sent_ago)| remembered > sent_ago)
}

/// By itself the last error could mean that nothing was done.
fn with_doubt(error: Error) -> Error {
    const DOUBT: &str = "the command may have run, so check its effects before you run it again. \
        Its answer was lost, and then";
    match error {
        Error::Api(mut error) => {
            error.failure.message = format!("{DOUBT}: {}", error.failure.message);
            error.failure.metadata.insert("may_have_run".to_owned(), "true".to_owned());
            Error::Api(error)
        }
        Error::Disconnected(cause) => Error::Disconnected(format!("{DOUBT}: {cause}")),
        other => Error::Disconnected(format!("{DOUBT}: {other}")),
    }
}

/// Checks that an event continues the output exactly. A kind from a later release is skipped.
fn accept(offset: &mut u64, event: Option<Wire>) -> Result<Option<Event>> {
    let (start, length, event) = match event {
        Some(Wire::Stdout(out)) => (out.offset, out.data.len() as u64, Event::Stdout(out)),
        Some(Wire::Stderr(out)) => (out.offset, out.data.len() as u64, Event::Stderr(out)),
        Some(Wire::Gap(gap)) => (gap.offset, gap.length, Event::Gap(gap)),
        Some(Wire::Exit(exit)) => return Ok(Some(Event::Exit(exit))),
        Some(Wire::Started(_)) => return Err(Error::Protocol("a command started twice".into())),
        _ => return Ok(None),
    };
    if start != *offset {
        return Err(Error::Protocol(format!("output at offset {start}, where {offset} was due")));
    }
    *offset = start.saturating_add(length);
    Ok(Some(event))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(offset: u64) -> Option<Wire> {
        Some(Wire::Stdout(v1::Output { offset, data: "abc".into() }))
    }

    #[test]
    fn output_and_gaps_advance_one_offset() {
        let mut offset = 0;
        accept(&mut offset, output(0)).unwrap();
        let gap = v1::Gap { offset: 3, length: 10, ..Default::default() };
        accept(&mut offset, Some(Wire::Gap(gap))).unwrap();
        assert_eq!(offset, 13);
    }

    #[test]
    fn only_a_memory_that_covers_the_first_try_allows_another() {
        let allows = |remembered: &str| {
            let failure = sandgate_proto::Failure::new(ErrorReason::ProcessNotFound, "unknown");
            let not_found = failure.with("remembered_ms", remembered).into();
            proves_never_run(&not_found, SystemTime::now() - Duration::from_secs(3600))
        };
        assert_eq!(["7200000", "3599999", "", "-1"].map(allows), [true, false, false, false]);
    }

    #[test]
    fn doubled_or_missing_output_is_an_error() {
        for start in [0, 2, 4] {
            assert!(matches!(accept(&mut 3, output(start)), Err(Error::Protocol(_))));
        }
    }
}
