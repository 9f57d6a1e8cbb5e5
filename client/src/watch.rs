//! A watch of sandboxes that continues after a lost connection.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream::BoxStream};
use sandgate_proto::v1::{self, watch_sandboxes_response::Event};

use crate::{Client, Result, client::label_map, transport::ResponseStream};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Change {
    /// The sandbox appeared or changed.
    Changed(v1::Sandbox),
    /// The sandbox is gone; this is its last known state.
    Removed(v1::Sandbox),
    /// Every sandbox that existed when the watch began has been sent. This comes once.
    Synced,
}

impl Client {
    /// Each sandbox with these labels as it is now, then [`Change::Synced`], then each change.
    /// After a lost connection it sends what has changed in the meantime.
    pub fn watch(&self, labels: &[(&str, &str)]) -> BoxStream<'static, Result<Change>> {
        let transport = self.transport.clone();
        let request = v1::WatchSandboxesRequest { labels: label_map(labels) };
        async_stream::try_stream! {
            let mut reported = Reported::default();
            let mut retry = transport.retry();
            loop {
                reported.start_stream();
                let error = match transport.sandboxes().watch_sandboxes(request.clone()).await {
                    Err(status) => status.into(),
                    Ok(response) => {
                        let mut messages = ResponseStream::from(response);
                        loop {
                            let event = match messages.next_required().await {
                                Ok(message) => message.event,
                                Err(error) => break error,
                            };
                            if matches!(event, Some(Event::Synced(_))) {
                                retry.reset();
                            }
                            for change in event.map(|event| reported.apply(event)).unwrap_or_default() {
                                yield change;
                            }
                        }
                    }
                };
                retry.wait(error).await?;
            }
        }
        .boxed()
    }
}

/// What the caller has been told. A new stream lists every sandbox again, and only the differences
/// from this are passed on.
#[derive(Default)]
struct Reported {
    sandboxes: BTreeMap<String, v1::Sandbox>,
    /// The ids that the current stream has not listed yet.
    unconfirmed: BTreeSet<String>,
    synced: bool,
}

impl Reported {
    fn start_stream(&mut self) {
        self.unconfirmed = self.sandboxes.keys().cloned().collect();
    }

    fn apply(&mut self, event: Event) -> Vec<Change> {
        match event {
            Event::Changed(state) => {
                self.unconfirmed.remove(&state.id);
                let before = self.sandboxes.insert(state.id.clone(), state.clone());
                if before.as_ref() == Some(&state) { vec![] } else { vec![Change::Changed(state)] }
            }
            Event::Removed(state) => {
                self.sandboxes.remove(&state.id);
                vec![Change::Removed(state)]
            }
            Event::Synced(_) => {
                let first = !std::mem::replace(&mut self.synced, true);
                std::mem::take(&mut self.unconfirmed)
                    .iter()
                    .filter_map(|id| self.sandboxes.remove(id).map(Change::Removed))
                    .chain(first.then_some(Change::Synced))
                    .collect()
            }
            _ => vec![],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_stream_gives_only_what_was_missed() {
        let state = |id: &str, status| v1::Sandbox { id: id.into(), status, ..Default::default() };
        let mut reported = Reported::default();
        for id in ["same", "stopped", "gone"] {
            reported.apply(Event::Changed(state(id, 3)));
        }
        assert_eq!(reported.apply(Event::Synced(true)), [Change::Synced]);

        reported.start_stream();
        let listing = [state("same", 3), state("stopped", 4)].map(Event::Changed);
        let events = listing.into_iter().chain([Event::Synced(true)]);
        assert_eq!(
            events.flat_map(|event| reported.apply(event)).collect::<Vec<_>>(),
            [Change::Changed(state("stopped", 4)), Change::Removed(state("gone", 3))]
        );
    }
}
