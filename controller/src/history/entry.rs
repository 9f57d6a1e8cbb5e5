//! An event on its way to the database, and how two reports of one event become one.

use std::time::{Duration, SystemTime};

use prost_types::Timestamp;
use sandgate_proto::v1::{Exit, HistoryEvent, HistoryKind};

use super::limits::MAX_TEXT_BYTES;

/// Longer than any sandbox runs, and short enough for every client's type.
const MAX_DURATION: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Clone, Debug)]
pub struct Entry {
    /// Names the event within its sandbox. Clients repeat and resume requests, and replicas see
    /// the same stop, so many entries may have one key. They are merged into one event.
    pub key: Option<String>,
    pub event: HistoryEvent,
}

impl Entry {
    /// Bounds all that came from a caller or a guest.
    pub(super) fn new(key: Option<String>, mut event: HistoryEvent) -> Self {
        event.time.get_or_insert_with(|| SystemTime::now().into());
        let HistoryEvent { user, process_id, command, path, target, .. } = &mut event;
        for text in [user, process_id, command, path, target] {
            if text.len() > MAX_TEXT_BYTES {
                *text = Self::cut(text);
            }
        }
        if let Some(exit) = &mut event.exit {
            exit.duration =
                duration_of(exit).and_then(|each| each.min(MAX_DURATION).try_into().ok());
        }
        Self { key, event }
    }

    /// As much of a text as the history keeps.
    pub fn cut(text: &str) -> String {
        text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
    }

    pub(super) fn gap(reason: &str, owner: &str, count: u64, time: Option<Timestamp>) -> Self {
        let (kind, reason, owner) = (HistoryKind::Gap.into(), reason.to_owned(), owner.to_owned());
        Self::new(None, HistoryEvent { time, kind, reason, owner, count, ..Default::default() })
    }

    pub(super) const CLASSES: usize = 3;

    /// Files and hosts come in floods, so each has its own share of the queue and of the file.
    pub(super) fn class(&self) -> usize {
        use HistoryKind::*;
        match self.event.kind() {
            FileWritten | FileMoved | FileRemoved | DirectoryMade => 1,
            HostReached | HostRefused | HostFailed => 2,
            _ => 0,
        }
    }
}

/// The stored event, completed by a later report. None if the report is of another event.
pub fn merge(stored: &HistoryEvent, report: &HistoryEvent) -> Option<HistoryEvent> {
    let mut merged = stored.clone();
    match (&stored.exit, &report.exit) {
        // A guest forgets a command in the end, and its id can then be used again.
        (Some(first), Some(next)) if (first.code, first.duration) != (next.code, next.duration) => {
            return None;
        }
        (Some(_), _) => {}
        _ if is_command(stored) => {
            (merged.exit, merged.outcome_unknown) = (report.exit, report.outcome_unknown);
        }
        _ => merged.outcome_unknown &= report.outcome_unknown,
    }
    if stored.identity.is_empty() {
        (merged.identity, merged.token_id) = (report.identity.clone(), report.token_id.clone());
    }
    merged.count += report.count;
    Some(merged)
}

fn is_command(event: &HistoryEvent) -> bool {
    matches!(event.kind(), HistoryKind::Command | HistoryKind::Cell)
}

pub fn is_running(event: &HistoryEvent) -> bool {
    is_command(event) && event.exit.is_none() && !event.outcome_unknown
}

pub fn duration_of(exit: &Exit) -> Option<Duration> {
    exit.duration?.try_into().ok()
}

/// Since 1970, as the database has its times.
pub fn micros(time: Timestamp) -> i64 {
    time.seconds.saturating_mul(1_000_000).saturating_add((time.nanos / 1000).into())
}

pub fn timestamp(micros: i64) -> Timestamp {
    let nanos = micros.rem_euclid(1_000_000) as i32 * 1000;
    Timestamp { seconds: micros.div_euclid(1_000_000), nanos }
}
