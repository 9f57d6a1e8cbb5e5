//! A command's events, taken up again wherever a connection breaks.

use std::time::Duration;

use sandgate_proto::v1::{self, process_event::Event as Wire};

use super::ProcessControl;
use crate::{
    Error, Result,
    transport::{Repeat, Replies},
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
        let exec = || async {
            let response = transport.processes().exec(request.clone()).await?;
            Self::begin(control.clone(), response.into(), 0).await
        };
        transport.attempt(Repeat::Freely, exec).await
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
    fn doubled_or_missing_output_is_an_error() {
        for start in [0, 2, 4] {
            assert!(matches!(accept(&mut 3, output(start)), Err(Error::Protocol(_))));
        }
    }
}
