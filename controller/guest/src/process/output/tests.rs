use std::fs;

use proptest::{collection::vec, prelude::*};
use sandgate_proto::v1::{self, process_event::Event};

use super::*;
use crate::{
    limits::{MAX_TAIL_BYTES, PREVIEW_BYTES},
    seeded::seeded,
};

type Writes = Vec<(Channel, Vec<u8>)>;

fn channel() -> impl Strategy<Value = Channel> {
    prop_oneof![Just(Channel::Stdout), Just(Channel::Stderr)]
}

/// Two texts, cut anywhere and interleaved.
fn text_writes() -> impl Strategy<Value = Writes> {
    ("[aé€📄]{0,20}", "[bß報𝄞]{0,20}", vec((channel(), 1..9_usize), 0..40)).prop_map(
        |(stdout, stderr, cuts)| {
            let mut texts = [stdout.into_bytes(), stderr.into_bytes()];
            let rests = [(Channel::Stdout, usize::MAX), (Channel::Stderr, usize::MAX)];
            let write = |(channel, length): (Channel, usize)| {
                let text = &mut texts[channel as usize];
                (channel, text.drain(..length.min(text.len())).collect())
            };
            cuts.into_iter().chain(rests).map(write).collect()
        },
    )
}

/// What is sent at once, what is sent at the end, and the exit.
fn shape(
    output_limit: OutputLimit,
    writes: &Writes,
    directory: &Path,
) -> (Vec<Piece>, Vec<Piece>, Exit) {
    let mut limiter = Limiter::new(&output_limit, directory, Default::default());
    let pass = |(channel, data): &(Channel, Vec<u8>)| {
        Piece::Data(*channel, limiter.pass(*channel, data.clone().into()))
    };
    let head = writes.iter().map(pass).collect();
    let (tail, exit) = limiter.finish();
    (head, tail, exit)
}

fn bytes_of(pieces: &[Piece], wanted: Channel) -> Vec<u8> {
    let data = |piece: &Piece| match piece {
        Piece::Data(channel, data) if *channel == wanted => data.to_vec(),
        _ => Vec::new(),
    };
    pieces.iter().flat_map(data).collect()
}

fn gap_of(pieces: &[Piece]) -> (usize, u64) {
    let gap = |piece: &Piece| match piece {
        Piece::Gap { length, lines, .. } => Some((*length as usize, *lines)),
        _ => None,
    };
    pieces.iter().find_map(gap).unwrap_or_default()
}

/// Checks what holds for any bytes, and returns each channel's head and tail.
fn check_cap(max_bytes: usize, writes: &Writes) -> Vec<Vec<u8>> {
    let (head, tail, exit) = shape(OutputLimit::Capped(max_bytes as u64), writes, Path::new(""));
    let mut parts = Vec::new();
    for channel in [Channel::Stdout, Channel::Stderr] {
        let own = writes.iter().filter(|write| write.0 == channel);
        let written: Vec<u8> = own.flat_map(|write| write.1.clone()).collect();
        let (head, tail) = (bytes_of(&head, channel), bytes_of(&tail, channel));
        assert!(written.starts_with(&head) && written[head.len()..].ends_with(&tail));
        parts.extend([head, tail]);
    }
    let total: usize = writes.iter().map(|write| write.1.len()).sum();
    let sent: usize = parts.iter().map(Vec::len).sum();
    assert_eq!(sent + gap_of(&tail).0, total);
    assert_eq!(exit.truncated, total > max_bytes);
    assert!(sent <= max_bytes && sent + 2 * utf8::MAX_CONTINUATION >= max_bytes.min(total));
    parts
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn prop_a_cap_accounts_for_every_byte(
        max_bytes in 0..80_usize,
        writes in vec((channel(), vec(any::<u8>(), 0..12)), 0..12),
    ) {
        check_cap(max_bytes, &writes);
    }

    #[test]
    fn prop_a_cap_splits_no_character(max_bytes in 0..80_usize, writes in text_writes()) {
        for part in check_cap(max_bytes, &writes) {
            prop_assert!(str::from_utf8(&part).is_ok());
        }
    }

    #[test]
    fn prop_a_preview_shows_both_ends_of_the_file(
        lines in vec(prop_oneof![9 => 0..4_usize, 1 => 600..900_usize], 1..16),
        ending in "\n?",
        write_bytes in 1..3000_usize,
    ) {
        let lines: Vec<_> = lines.iter().map(|length| "€".repeat(*length)).collect();
        let text = format!("x{}{ending}", lines.join("\n"));
        let chunks = text.as_bytes().chunks(write_bytes);
        let writes = chunks.map(|data| (Channel::Stdout, data.to_vec())).collect();
        let directory = tempfile::tempdir().unwrap();
        let capture = v1::Capture { path: "f".into(), ..Default::default() };
        let (_, preview, _) = shape(OutputLimit::Captured(capture), &writes, directory.path());
        prop_assert_eq!(&fs::read_to_string(directory.path().join("f")).unwrap(), &text);

        let lines: Vec<_> = text.split_inclusive('\n').collect();
        let head_end = lines.iter().take(5).map(|line| line.len()).sum::<usize>();
        let head_end = text.floor_char_boundary(head_end.min(PREVIEW_BYTES));
        let tail_bytes = lines.iter().rev().take(5).map(|line| line.len()).sum::<usize>();
        let tail_start = text.ceil_char_boundary(text.len() - tail_bytes.min(PREVIEW_BYTES));
        let tail_start = tail_start.max(head_end);
        let mut end = 0;
        let left_out = lines.iter().filter(|line| {
            end += line.len();
            end - line.len() >= head_end && end <= tail_start
        });
        prop_assert_eq!(gap_of(&preview), (tail_start - head_end, left_out.count() as u64));
        prop_assert_eq!(bytes_of(&preview[..1], Channel::Stdout), &text.as_bytes()[..head_end]);
        prop_assert_eq!(bytes_of(&preview[1..], Channel::Stdout), &text.as_bytes()[tail_start..]);
    }

    #[test]
    fn prop_a_log_replays_each_byte_or_names_its_loss(
        writes in vec((channel(), prop_oneof![0..20_usize, 3000..5000_usize]), 0..12),
        max_bytes in 0..20_000_usize,
        keep_from in 0..30_000_u64,
        start in any::<prop::sample::Index>(),
    ) {
        let (mut log, mut written) = (Log::default(), Vec::new());
        for (channel, length) in writes {
            let data: Vec<u8> = (written.len()..).take(length).map(|n| (n % 251) as u8).collect();
            written.extend(data.iter().map(|byte| (channel, *byte)));
            log.push(Piece::Data(channel, data.into()));
            log.trim(max_bytes, keep_from);
        }
        prop_assert!(log.held_bytes() <= max_bytes || keep_from < log.end());
        let start = start.index(written.len() + 1) as u64;
        let mut offset = start;
        while let Some((event, end)) = log.read(offset) {
            let expected = &written[offset as usize..end as usize];
            let (channel, output) = match event {
                Event::Stdout(output) => (Channel::Stdout, output),
                Event::Stderr(output) => (Channel::Stderr, output),
                Event::Gap(gap) => {
                    prop_assert_eq!((gap.offset, gap.length), (start, end - start));
                    prop_assert!(gap.cause() == GapCause::Dropped && end <= keep_from);
                    offset = end;
                    continue;
                }
                other => panic!("{other:?} is no output"),
            };
            prop_assert_eq!(output.offset, offset);
            prop_assert!(output.data.iter().map(|byte| (channel, *byte)).eq(expected.to_vec()));
            offset = end;
        }
        prop_assert_eq!(offset, written.len() as u64);
    }
}

#[test]
fn a_huge_cap_holds_back_a_bounded_tail() {
    let writes = vec![(Channel::Stdout, vec![b'x'; 1 << 20]); 24];
    let (_, tail, _) = shape(OutputLimit::Capped(20 << 20), &writes, Path::new(""));
    assert_eq!(gap_of(&tail).0, 4 << 20);
    assert_eq!(bytes_of(&tail[1..2], Channel::Stdout).len() as u64, MAX_TAIL_BYTES);
}

#[test]
fn short_lines_cost_a_log_little_more_than_their_bytes() {
    let mut log = Log::default();
    (0..10_000).for_each(|_| log.push(Piece::Data(Channel::Stdout, "line\n".into())));
    assert!(log.held_bytes() < 55_000);
}
