use std::{
    fs,
    time::{Duration, SystemTime},
};

use proptest::prelude::*;
use sandgate_proto::v1::{Exit, HistoryEvent, HistoryKind, ListHistoryRequest};
use tempfile::TempDir;

use super::{entry::timestamp, *};
use crate::model::Identity;

/// A history with no thread, so that only a read writes.
fn open(dir: &TempDir, settings: &str) -> History {
    History(Some(Shared::new(&toml::from_str(settings).unwrap(), dir.path())))
}

fn event(kind: HistoryKind, owner: &str, id: &str) -> HistoryEvent {
    let (owner, sandbox_id, sandbox_name) = (owner.into(), id.into(), format!("name-{id}"));
    HistoryEvent { kind: kind.into(), owner, sandbox_id, sandbox_name, ..Default::default() }
}

fn written(path: impl ToString) -> HistoryEvent {
    HistoryEvent { path: path.to_string(), ..event(HistoryKind::FileWritten, "ann", "a1") }
}

fn command(exit_millis: Option<i32>) -> HistoryEvent {
    let exit = exit_millis.map(|millis| Exit {
        duration: Some(prost_types::Duration { seconds: 0, nanos: millis * 1_000_000 }),
        ..Default::default()
    });
    HistoryEvent { exit, process_id: "p".into(), ..event(HistoryKind::Command, "ann", "a1") }
}

async fn pages(history: &History, scope: Scope, first: ListHistoryRequest) -> Vec<HistoryEvent> {
    let (mut request, mut events) = (first, Vec::new());
    loop {
        let page = history.list(scope.clone(), request.clone()).await.unwrap();
        assert!(prost::Message::encoded_len(&page) < sandgate_proto::limits::MAX_RESPONSE_BYTES);
        events.extend(page.events);
        if page.next_page_token.is_empty() {
            return events;
        }
        request.page_token = page.next_page_token;
    }
}

async fn all(history: &History) -> Vec<HistoryEvent> {
    pages(history, Scope::All, ListHistoryRequest { page_size: 1000, ..Default::default() }).await
}

async fn summaries(history: &History) -> Vec<String> {
    all(history).await.into_iter().map(|event| event.summary).collect()
}

async fn gaps(history: &History) -> Vec<(String, u64)> {
    let gaps = all(history).await.into_iter().filter(|event| event.kind() == HistoryKind::Gap);
    gaps.map(|gap| (gap.reason, gap.count)).collect()
}

#[tokio::test]
async fn reports_of_one_command_are_one_event_and_a_reused_id_is_another() {
    let dir = TempDir::new().unwrap();
    let history = open(&dir, "");
    let report = |event| history.record(Some("key".into()), event);
    report(command(None));
    assert_eq!(summaries(&history).await, ["running: process p"]);
    assert_eq!(history.running_commands().await.unwrap().len(), 1);
    let lost = || HistoryEvent { outcome_unknown: true, ..command(None) };
    report(lost());
    assert_eq!(summaries(&history).await, ["outcome unknown: process p"]);
    for event in [command(Some(5)), command(None), command(Some(5)), lost(), command(Some(7))] {
        report(event);
    }
    let expected = ["exit 0 in 5ms: process p", "exit 0 in 7ms: process p"];
    assert_eq!(summaries(&history).await, expected);
    assert!(history.running_commands().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_guests_impossible_duration_and_a_callers_long_text_are_bounded() {
    let dir = TempDir::new().unwrap();
    let history = open(&dir, "");
    history.record(None, command(Some(-5)));
    for _ in 0..300 {
        history.record(None, written("\u{1}".repeat(5000)));
    }
    let events = all(&history).await;
    assert_eq!((events.len(), events[0].exit.unwrap().duration), (301, None));
    assert_eq!(events[1].path.len(), limits::MAX_TEXT_BYTES);
    assert!(!events[1].summary.contains(char::is_control));
}

#[tokio::test]
async fn a_sandbox_is_found_by_id_name_or_prefix_among_the_callers_own() {
    let dir = TempDir::new().unwrap();
    let history = open(&dir, "");
    for (owner, id) in [("ann", "abc1"), ("ann", "abd2"), ("bob", "abc3")] {
        history.record(None, event(HistoryKind::Created, owner, id));
    }
    let ann = Scope::Owner(Identity::parse("ann").unwrap());
    let find = async |scope: &Scope, sandbox: &str| {
        let request = ListHistoryRequest { sandbox: sandbox.into(), ..Default::default() };
        let events = history.list(scope.clone(), request).await.ok()?.events;
        Some(events.into_iter().map(|event| event.sandbox_id).collect::<String>())
    };
    for text in ["abc1", "name-abc1", "abc"] {
        assert_eq!(find(&ann, text).await.unwrap(), "abc1", "{text}");
    }
    for text in ["abc3", "name-abc3", "zz"] {
        assert_eq!(find(&ann, text).await.unwrap(), "", "{text}");
    }
    assert_eq!(find(&Scope::All, "abc").await, None);
    assert_eq!(find(&ann, "a' OR 1").await, None);
}

/// A command of the owner who floods, and a file of another owner.
fn record_bystanders(history: &History) {
    history.record(None, command(Some(1)));
    history.record(None, event(HistoryKind::FileWritten, "bob", "b1"));
}

async fn seen_by_bob(history: &History) -> Vec<HistoryKind> {
    let bob = Scope::Owner(Identity::parse("bob").unwrap());
    pages(history, bob, Default::default()).await.iter().map(HistoryEvent::kind).collect()
}

#[tokio::test]
async fn a_flood_of_the_queue_loses_only_its_own_events_and_a_gap_counts_them() {
    let dir = TempDir::new().unwrap();
    let history = open(&dir, "");
    (0..3000).for_each(|_| history.record(None, written("x".repeat(4000))));
    (0..20).for_each(|_| record_bystanders(&history));
    let events = all(&history).await;
    let (gap, kept) = events.split_last().unwrap();
    assert_eq!((&*gap.reason, gap.count + kept.len() as u64), ("queue_full", 3040));
    assert_eq!(kept.iter().filter(|event| event.exit.is_some()).count(), 20);
    assert_eq!(seen_by_bob(&history).await, [HistoryKind::FileWritten; 20]);
}

#[tokio::test]
async fn the_size_limit_replaces_the_oldest_events_of_a_flood_with_one_gap() {
    let dir = TempDir::new().unwrap();
    let history = open(&dir, "max_size = '1M'");
    record_bystanders(&history);
    for round in 0..4 {
        (0..500).for_each(|n| history.record(None, written(format!("{:1000}", round * 500 + n))));
        history.running_commands().await.unwrap();
    }
    let size = fs::metadata(dir.path().join("history/events.db")).unwrap().len();
    assert!((800 << 10..=1 << 20).contains(&size), "{size}");
    let events = all(&history).await;
    assert_eq!((events[0].kind(), &*events[2].reason), (HistoryKind::Command, "size_limit"));
    let numbers =
        Vec::from_iter(events[3..].iter().map(|each| each.path.trim().parse::<usize>().unwrap()));
    assert_eq!(numbers, Vec::from_iter(2000 - numbers.len()..2000));
    assert_eq!(seen_by_bob(&history).await, [HistoryKind::FileWritten]);
}

#[tokio::test]
async fn a_stop_ends_a_command_whose_own_end_was_lost() {
    let dir = TempDir::new().unwrap();
    let history = open(&dir, "");
    history.record(Some("key".into()), command(None));
    history.record(None, event(HistoryKind::Stopped, "ann", "a1"));
    assert_eq!(summaries(&history).await[0], "outcome unknown: process p");
}

#[tokio::test]
async fn an_event_past_the_retention_leaves_nothing_in_the_file() {
    let dir = TempDir::new().unwrap();
    let time = Some((SystemTime::now() - Duration::from_hours(2)).into());
    let longer = open(&dir, "");
    longer.record(None, HistoryEvent { time, ..written("forgotten") });
    longer.record(None, written("kept"));
    assert_eq!(summaries(&longer).await, ["forgotten", "kept"]);
    assert_eq!(summaries(&open(&dir, "retention = '1h'")).await, ["kept"]);
    let file = fs::read(dir.path().join("history/events.db")).unwrap();
    assert!(!String::from_utf8_lossy(&file).contains("forgotten"));
}

#[tokio::test]
async fn a_file_of_a_later_release_is_left_alone_and_the_loss_is_counted() {
    let dir = TempDir::new().unwrap();
    let history = open(&dir, "");
    all(&history).await;
    let database = rusqlite::Connection::open(dir.path().join("history/events.db")).unwrap();
    database.execute_batch("PRAGMA user_version = 2").unwrap();
    history.record(None, written("lost"));
    let error = history.list(Scope::All, Default::default()).await.unwrap_err();
    assert!(error.message.contains("it has version 2") && history.check().is_some(), "{error}");
    database.execute_batch("PRAGMA user_version = 1").unwrap();
    assert_eq!(gaps(&history).await, [("write_failed".into(), 1)]);
    assert!(history.check().is_none());
}

#[tokio::test]
async fn a_stored_sample_of_version_1_opens() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("history")).unwrap();
    let database = rusqlite::Connection::open(dir.path().join("history/events.db")).unwrap();
    database.execute_batch(include_str!("sample_v1.sql")).unwrap();
    let history = open(&dir, "retention = '1000years'\ncommand_text = true");
    history.record(Some("1 7 p".into()), command(Some(5)));
    let request = ListHistoryRequest { sandbox: "box".into(), ..Default::default() };
    let [event] = &pages(&history, Scope::All, request).await[..] else { panic!("not one event") };
    assert_eq!((&*event.identity, &*event.summary), ("ci", "exit 0 in 5ms: ls"));
    assert_eq!(event.time, Some(timestamp(1_000_000)));

    let without_text = open(&dir, "retention = '1000years'");
    assert_eq!(summaries(&without_text).await, ["exit 0 in 5ms: process p"]);
}

#[test]
fn a_limit_that_would_keep_nothing_is_refused() {
    for (line, remedy) in [("retention = '0s'", "enabled = false"), ("max_size = 256", "\"1m\"")] {
        let error = toml::from_str::<Settings>(line).err().unwrap();
        assert!(error.message().contains(remedy), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::model::proptest_config() })]

    /// Many events share a time, and gaps come from a query of their own.
    #[test]
    fn prop_pages_hold_each_visible_event_once_and_in_order(
        events in prop::collection::vec((0i64..6, prop::sample::select(&["", "ann", "bob"][..])), 0..30),
        since in 0i64..6,
        page_size in 1u32..8,
        newest_first in any::<bool>(),
    ) {
        let dir = TempDir::new().unwrap();
        let history = open(&dir, "retention = '1000years'");
        let mut expected = Vec::new();
        for (count, (micros, owner)) in (0u64..).zip(events) {
            let id = if owner.is_empty() || count % 3 == 0 { "" } else { owner };
            let time = Some(timestamp(micros * 1000));
            history.record(None, HistoryEvent { time, count, ..event(HistoryKind::Gap, owner, id) });
            expected.extend((owner != "bob" && micros >= since).then_some((micros * 1000, count)));
        }
        expected.sort_by(|a, b| if newest_first { b.cmp(a) } else { a.cmp(b) });
        let since = Some(timestamp(since * 1000));
        let request = ListHistoryRequest { since, page_size, newest_first, ..Default::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let ann = Scope::Owner(Identity::parse("ann").unwrap());
        let found = runtime.block_on(pages(&history, ann, request));
        let found = found.iter().map(|each| (entry::micros(each.time.unwrap()), each.count));
        prop_assert_eq!(Vec::from_iter(found), expected);
    }
}
