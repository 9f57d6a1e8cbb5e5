//! Puts the changes of file calls in the history. They are recorded on drop, so that a call that is
//! cancelled still leaves its paths, with an unknown outcome.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use futures_util::{Stream, StreamExt};
use prost::Message;
use sandgate_proto::v1::{
    EntryHeader, FileKind, HistoryEvent, HistoryKind, PutFilesRequest, PutFilesResponse,
};
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::{
    access::{Permit, verb},
    api::{
        limits::MAX_RECORDED_ENTRIES,
        relay::{Relay, may_have_acted},
    },
    history::{Entry, History},
};

/// A change of one path.
pub struct Change {
    history: History,
    key: Option<String>,
    /// None if there is nothing to record.
    event: Option<HistoryEvent>,
}

impl Change {
    pub fn new(
        permit: &Permit<verb::FilesWrite>,
        relay: &Relay,
        kind: HistoryKind,
        path: &str,
        user: &str,
    ) -> Self {
        let recorder = relay.guest().recorder().filter(|recorder| recorder.history.is_on());
        let event = recorder.as_ref().map(|recorder| HistoryEvent {
            path: path.to_owned(),
            user: user.to_owned(),
            outcome_unknown: true,
            ..recorder.event(kind, Some(&permit.actor()))
        });
        let history = recorder.map(|recorder| recorder.history).unwrap_or_default();
        Self { history, key: None, event }
    }

    pub fn with_target(mut self, target: &str) -> Self {
        if let Some(event) = &mut self.event {
            event.target = target.to_owned();
        }
        self
    }

    /// With both ids, the guest acts once on a repeated request. So the repeats are one event.
    pub fn once(mut self, request_id: &str, boot_id: &str, request: &impl Message) -> Self {
        if self.event.is_some() && !request_id.is_empty() && !boot_id.is_empty() {
            self.key = Some(hex::encode(&Sha256::digest(request.encode_to_vec())[..16]));
        }
        self
    }

    pub fn finish<T>(mut self, result: Result<T, Status>) -> Result<T, Status> {
        match (&result, &mut self.event) {
            (Ok(_), Some(event)) => event.outcome_unknown = false,
            (Err(status), event) if !may_have_acted(status) => *event = None,
            _ => {}
        }
        result
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        if let Some(event) = self.event.take() {
            self.history.record(self.key.take(), event);
        }
    }
}

/// The entries of PutFiles or PutArchive: the first ones by path, and then their number.
pub struct Upload {
    /// Its event is the model for those of the entries.
    change: Change,
    sent: Arc<Mutex<Sent>>,
    /// The positions of the entries that failed. None until the guest has answered.
    failed: Option<HashSet<u64>>,
}

#[derive(Default)]
struct Sent {
    count: u64,
    /// With one more than are recorded by path, which says where the rest begin.
    first: Vec<(HistoryKind, String)>,
}

impl Upload {
    pub fn new(permit: &Permit<verb::FilesWrite>, relay: &Relay, user: &str) -> Self {
        let change = Change::new(permit, relay, HistoryKind::FileWritten, "", user);
        Self { change, sent: Arc::default(), failed: None }
    }

    pub fn watch<S>(&self, requests: S) -> impl Stream<Item = PutFilesRequest> + Send + use<S>
    where
        S: Stream<Item = PutFilesRequest> + Send,
    {
        let sent = self.sent.clone();
        let note = move |request: &PutFilesRequest| {
            let mut sent = sent.lock().unwrap();
            for header in request.parts.iter().filter_map(|part| part.header.as_ref()) {
                sent.count += 1;
                if sent.first.len() <= MAX_RECORDED_ENTRIES {
                    sent.first.push(describe(header));
                }
            }
        };
        requests.inspect(note)
    }

    pub fn finish(mut self, answer: &PutFilesResponse) {
        self.failed = Some(answer.failures.iter().map(|failure| failure.index).collect());
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut model) = self.change.event.take() else { return };
        model.outcome_unknown = self.failed.is_none();
        let (sent, failed) = (self.sent.lock().unwrap(), self.failed.take().unwrap_or_default());
        for (index, (kind, path)) in (0..).zip(&sent.first) {
            let mut event = HistoryEvent { path: path.clone(), ..model.clone() };
            if index == MAX_RECORDED_ENTRIES as u64 {
                let rest = index..sent.count;
                let failures = failed.iter().filter(|index| rest.contains(index)).count();
                event.count = sent.count - index - failures as u64;
                if event.count == 0 {
                    break;
                }
            } else if failed.contains(&index) {
                continue;
            } else {
                event.set_kind(*kind);
            }
            self.change.history.record(None, event);
        }
    }
}

fn describe(header: &EntryHeader) -> (HistoryKind, String) {
    let kind = match header.kind() {
        FileKind::Directory => HistoryKind::DirectoryMade,
        _ => HistoryKind::FileWritten,
    };
    let mut path = header.path.clone();
    if !header.relative_path.is_empty() {
        if !path.is_empty() && !path.ends_with('/') {
            path.push('/');
        }
        path.push_str(&String::from_utf8_lossy(&header.relative_path));
    }
    (kind, Entry::cut(&path))
}
