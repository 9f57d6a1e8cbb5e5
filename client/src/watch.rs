//! A watch that outlives its connection.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream::BoxStream};
use sandgate_proto::v1::{self, watch_sandboxes_response::Event};

use crate::{
    Client, Result,
    client::label_map,
    transport::{Repeat, Replies},
};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Change {
    /// It appeared or changed.
    Changed(v1::Sandbox),
    /// It is gone; this is its last known state.
    Removed(v1::Sandbox),
    /// All that existed when the watch began has been sent. Comes once.
    Synced,
}

impl Client {
    /// Each sandbox with these labels as it is now, then [`Change::Synced`], then each change.
    /// After a lost connection it sends what has changed in the meantime.
    pub fn watch(&self, labels: &[(&str, &str)]) -> BoxStream<'static, Result<Change>> {
        let transport = self.transport.clone();
        let request = v1::WatchSandboxesRequest { labels: label_map(labels) };
        async_stream::try_stream! {
            let mut known = Known::default();
            let mut retry = transport.retry(Repeat::Freely);
            loop {
                known.begin_again();
                let error = match transport.sandboxes().watch_sandboxes(request.clone()).await {
                    Err(status) => status.into(),
                    Ok(response) => {
                        let mut replies = Replies::from(response);
                        loop {
                            let event = match replies.expect().await {
                                Ok(reply) => reply.event,
                                Err(error) => break error,
                            };
                            if matches!(event, Some(Event::Synced(_))) {
                                retry = transport.retry(Repeat::ToResume);
                            }
                            for change in event.map(|event| known.apply(event)).unwrap_or_default() {
                                yield change;
                            }
                        }
                    }
                };
                transport.recover(&mut retry, error).await?;
            }
        }
        .boxed()
    }
}

/// What the caller has been told, so that a new stream's listing becomes a difference.
#[derive(Default)]
struct Known {
    sandboxes: BTreeMap<String, v1::Sandbox>,
    unconfirmed: BTreeSet<String>,
    synced: bool,
}

impl Known {
    fn begin_again(&mut self) {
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
        let mut known = Known::default();
        for id in ["same", "stopped", "gone"] {
            known.apply(Event::Changed(state(id, 3)));
        }
        assert_eq!(known.apply(Event::Synced(true)), [Change::Synced]);

        known.begin_again();
        let listing = [state("same", 3), state("stopped", 4)].map(Event::Changed);
        let events = listing.into_iter().chain([Event::Synced(true)]);
        assert_eq!(
            events.flat_map(|event| known.apply(event)).collect::<Vec<_>>(),
            [Change::Changed(state("stopped", 4)), Change::Removed(state("gone", 3))]
        );
    }
}
