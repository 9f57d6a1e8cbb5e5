//! A broken guest's streams, one kind of fault at a time.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use sandgate_proto::v1::{process_event::Event, *};
use tokio::time::timeout;
use tonic::Status;

use super::{CommandRules, DownloadRules, PortRules, RelayError, Rules, validate};

/// What a guest does once it has sent its messages.
enum Then {
    Ends,
    Breaks,
    Hangs,
}

/// How many messages reach the caller, and how the stream ends.
async fn relay<R: Rules>(rules: R, sent: Vec<R::Message>, then: Then) -> (usize, &'static str) {
    let tail = match then {
        Then::Ends => stream::empty().boxed(),
        Then::Breaks => stream::iter([Err(Status::unavailable("reset"))]).boxed(),
        Then::Hangs => stream::pending().boxed(),
    };
    let mut validated = Box::pin(validate(stream::iter(sent).map(Ok).chain(tail), rules));
    let mut passed = 0;
    loop {
        match timeout(Duration::from_secs(24 * 3600), validated.next()).await {
            Ok(Some(Ok(_))) => passed += 1,
            Ok(Some(Err(RelayError::Failed(_)))) => return (passed, "failed"),
            Ok(Some(Err(RelayError::TimedOut(_)))) => return (passed, "silent"),
            Ok(Some(Err(RelayError::Violated(_)))) => return (passed, "violated"),
            Ok(None) => return (passed, "whole"),
            Err(_) => return (passed, "waiting"),
        }
    }
}

/// `s` is started, `o` is 3000 bytes of output, `O` the same at offset 0, `g` a gap and `x` the exit.
fn events(script: &str) -> Vec<ProcessEvent> {
    let mut offsets = (0..).step_by(3000);
    let output = |offset| Some(Event::Stdout(Output { offset, data: vec![0; 3000].into() }));
    let mut event = |letter| match letter {
        's' => Some(Event::Started(Started::default())),
        'o' => output(offsets.next()?),
        'O' => output(0),
        'g' => {
            Some(Event::Gap(Gap { offset: offsets.next()?, length: 3000, ..Default::default() }))
        }
        'x' => Some(Event::Exit(Exit::default())),
        _ => None,
    };
    script
        .chars()
        .map(|letter| ProcessEvent { event: event(letter), ..Default::default() })
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_command_has_one_start_and_one_exit() {
    for (script, then, expected) in [
        ("sogox", Then::Ends, (5, "whole")),
        ("sox", Then::Breaks, (3, "whole")),
        ("so", Then::Ends, (2, "violated")),
        ("so", Then::Breaks, (2, "failed")),
        ("sxo", Then::Ends, (1, "violated")),
        ("sx", Then::Hangs, (1, "violated")),
        ("ox", Then::Ends, (0, "violated")),
        ("ssx", Then::Ends, (1, "violated")),
        ("soOx", Then::Ends, (2, "violated")),
        ("sgggx", Then::Ends, (3, "violated")),
        ("s?x", Then::Ends, (1, "violated")),
    ] {
        assert_eq!(
            relay(CommandRules::default(), events(script), then).await,
            expected,
            "{script}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn output_stays_within_the_calls_own_cap() {
    let capped = ExecRequest { max_output_bytes: Some(6000), ..Default::default() };
    assert_eq!(
        relay(CommandRules::for_exec(&capped), events("sogox"), Then::Ends).await,
        (5, "whole")
    );
    assert_eq!(
        relay(CommandRules::for_exec(&capped), events("sooox"), Then::Ends).await,
        (3, "violated")
    );

    let captured = ExecRequest { capture: Some(Capture::default()), ..Default::default() };
    assert_eq!(
        relay(CommandRules::for_exec(&captured), events("sox"), Then::Ends).await,
        (3, "whole")
    );
    assert_eq!(
        relay(CommandRules::for_exec(&captured), events("soox"), Then::Ends).await,
        (2, "violated")
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_command_without_a_timeout_may_be_silent_for_ever() {
    let timed = |seconds| {
        let timeout = Some(prost_types::Duration { seconds, nanos: 0 });
        CommandRules::for_exec(&ExecRequest { timeout, ..Default::default() })
    };
    assert_eq!(relay(CommandRules::default(), events(""), Then::Hangs).await, (0, "silent"));
    assert_eq!(relay(CommandRules::default(), events("s"), Then::Hangs).await, (1, "waiting"));
    assert_eq!(relay(timed(3600), events("s"), Then::Hangs).await, (1, "silent"));
    assert_eq!(relay(timed(i64::MAX), events("s"), Then::Hangs).await, (1, "waiting"));
}

/// Each entry is the position of its path, its name below that, and whether it is whole.
async fn download(recursive: bool, entries: &[(u32, &'static str, bool)]) -> &'static str {
    let request =
        GetFilesRequest { paths: vec![String::new(); 2], recursive, ..Default::default() };
    let message = |&(index, name, last): &(u32, &'static str, bool)| {
        let header = EntryHeader { index, relative_path: name.into(), ..Default::default() };
        GetFilesResponse {
            parts: vec![EntryPart { header: Some(header), last, ..Default::default() }],
        }
    };
    relay(DownloadRules::of(&request), entries.iter().map(message).collect(), Then::Ends).await.1
}

#[tokio::test(start_paused = true)]
async fn a_download_answers_each_path_in_full() {
    let (first, second) = ((0, "", true), (1, "", true));
    assert_eq!(download(false, &[first, second]).await, "whole");
    assert_eq!(download(true, &[first, (0, "a/..b", true), second]).await, "whole");
    for entries in [
        &[first][..],
        &[first, (1, "", false)],
        &[(0, "", false), second],
        &[second],
        &[first, first, second],
        &[first, second, (2, "", true)],
        &[(0, "a", true), second],
    ] {
        assert_eq!(download(false, entries).await, "violated", "{entries:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_name_in_a_tree_leaves_it() {
    for name in ["..", "a/../../b", "/etc/passwd", "a//b", "./a", "a\0"] {
        let entries = [(0, "", true), (0, name, true), (1, "", true)];
        assert_eq!(download(true, &entries).await, "violated", "{name:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_closed_only_by_its_eof() {
    for (eofs, then, expected) in [
        (&[false, true][..], Then::Ends, "whole"),
        (&[false, false], Then::Ends, "violated"),
        (&[false, true, false], Then::Ends, "violated"),
        (&[], Then::Hangs, "silent"),
        (&[false], Then::Hangs, "waiting"),
    ] {
        let sent = eofs.iter().map(|&eof| ForwardPortResponse { eof, ..Default::default() });
        assert_eq!(relay(PortRules::default(), sent.collect(), then).await.1, expected);
    }
}
