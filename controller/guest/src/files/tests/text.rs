use std::{fs, os::unix::fs::MetadataExt};

use proptest::prelude::*;
use sandgate_proto::v1::{
    EditFileRequest, ErrorReason, ReadTextRequest, TextPage, files_server::Files,
    read_text_response::Content,
};
use tonic::Request;

use super::{
    super::{limits::MAX_PAGE_BYTES, window::WINDOW_BYTES},
    Fixture, block_on, call, seeded,
};

impl Fixture {
    fn content(&self, path: &str, offset: u64, limit: u64) -> Result<Content, ErrorReason> {
        let (path, cut_notice) = (path.to_owned(), "[cut]".to_owned());
        let request =
            ReadTextRequest { path, offset, limit: Some(limit), cut_notice, ..Default::default() };
        call(|request| self.service.read_text(request), request).map(|reply| reply.content.unwrap())
    }

    fn page(&self, offset: u64, limit: u64) -> TextPage {
        match self.content("f", offset, limit) {
            Ok(Content::Text(page)) => page,
            other => panic!("not a page: {other:?}"),
        }
    }

    fn edit(&self, old: &str, new: &str, replace_all: bool) -> Result<u64, ErrorReason> {
        call(|request| self.service.edit_file(request), edit_request(old, new, replace_all))
            .map(|reply| reply.occurrences)
    }
}

fn edit_request(old: &str, new: &str, replace_all: bool) -> EditFileRequest {
    let (path, old_text, new_text) = ("f".to_owned(), old.to_owned(), new.to_owned());
    EditFileRequest { path, old_text, new_text, replace_all, ..Default::default() }
}

#[test]
fn each_kind_of_file_has_its_answer() {
    let files = Fixture::new();
    files.write("empty.png", "");
    files.write("a.PNG", "text");
    files.write("latin", b"caf\xe9 au lait");
    files.write("big.pdf", vec![b'a'; MAX_PAGE_BYTES + 1]);
    files.write("f", "one\n");
    files.pipe("pipe");
    assert_eq!(files.content("empty.png", 0, 1), Ok(Content::Empty(true)));
    assert_eq!(files.content("a.PNG", 0, 1), Ok(Content::Binary("text".into())));
    assert_eq!(files.content("latin", 0, 1), Ok(Content::Binary(b"caf\xe9 au lait"[..].into())));
    assert_eq!(files.page(9, 0), TextPage::default());
    for (path, reason) in [
        ("big.pdf", ErrorReason::FileTooLarge),
        ("pipe", ErrorReason::NotAFile),
        ("/dev/zero", ErrorReason::NotAFile),
        (".", ErrorReason::IsDirectory),
        ("absent", ErrorReason::FileNotFound),
        ("f/below", ErrorReason::NotADirectory),
        ("", ErrorReason::InvalidArgument),
        ("a\0b", ErrorReason::InvalidArgument),
        ("f", ErrorReason::OffsetOutOfRange),
    ] {
        assert_eq!(files.content(path, 1, 1), Err(reason), "{path}");
    }
}

#[test]
fn a_file_that_states_no_size_is_read() {
    let content = Fixture::new().content("/proc/self/status", 0, 1);
    assert!(matches!(content, Ok(Content::Text(page)) if page.text.starts_with("Name:")));
}

#[test]
fn paging_gets_past_a_line_longer_than_a_page() {
    let files = Fixture::new();
    files.write("f", format!("short\n{}\nend", "€".repeat(MAX_PAGE_BYTES)));
    let first = files.page(0, 10);
    assert!(first.cut && first.text.starts_with("short\n€") && first.text.ends_with("€[cut]"));
    assert!((MAX_PAGE_BYTES - 2..=MAX_PAGE_BYTES).contains(&first.text.len()));
    assert_eq!((first.next_offset, first.total_lines), (Some(1), None));
    assert_eq!(files.page(1, 10).next_offset, Some(2));
    let last = files.page(2, 10);
    assert_eq!((last.text.as_str(), last.next_offset, last.total_lines), ("end", None, Some(3)));
}

#[test]
fn late_bytes_that_are_not_text_stay_within_the_page() {
    let files = Fixture::new();
    files.write("f", [&[b'a'; 9000][..], &[0xff; 400_000]].concat());
    let page = files.page(0, 1);
    assert!(page.cut && page.text.len() <= MAX_PAGE_BYTES && page.text.contains("a\u{fffd}"));
}

#[test]
fn an_edit_adopts_the_line_ends_that_match() {
    let files = Fixture::new();
    files.write("f", "red\r\ngreen\r\nblue\r\n");
    assert_eq!(files.edit("red\ngreen", "red\nteal", false), Ok(1));
    assert_eq!(files.read("f"), "red\r\nteal\r\nblue\r\n");
    files.write("f", "a\nb\n");
    assert_eq!(files.edit("a\r\nb", "c\r\nd", false), Ok(1));
    assert_eq!(files.read("f"), "c\nd\n");
}

#[test]
fn a_refused_edit_leaves_the_file() {
    let files = Fixture::new();
    files.write("f", "a".repeat(300));
    let inode = fs::metadata(files.path("f")).unwrap().ino();
    assert_eq!(files.edit("a", "b", false), Err(ErrorReason::TextAmbiguous));
    assert_eq!(files.edit("b", "c", true), Err(ErrorReason::TextNotFound));
    assert_eq!(files.edit("", "c", true), Err(ErrorReason::InvalidArgument));
    assert_eq!(files.edit("a", &"b".repeat(1 << 20), true), Err(ErrorReason::FileTooLarge));
    assert_eq!(fs::metadata(files.path("f")).unwrap().ino(), inode);
    for tail in [&b"\xff"[..], b"\xe2\x82"] {
        files.write("f", [&b"x".repeat(200_000), tail].concat());
        assert_eq!(files.edit("x", "y", true), Err(ErrorReason::NotText));
    }
}

#[test]
fn edits_at_once_lose_nothing() {
    let files = Fixture::new();
    let lines = |word: &str| (0..64).map(|n| format!("<{word}{n}>")).collect::<Vec<_>>();
    files.write("f", lines("old").concat());
    let edits = std::iter::zip(lines("old"), lines("new"))
        .map(|(old, new)| files.service.edit_file(Request::new(edit_request(&old, &new, false))));
    block_on(futures_util::future::try_join_all(edits)).unwrap();
    assert_eq!(files.read("f"), lines("new").concat());
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn prop_a_page_is_a_slice_of_the_lines(
        short_of_window in 0..8usize, tail in "[a€\r\n]{0,12}", offset in 0..4usize, limit in 1..4usize,
    ) {
        let files = Fixture::new();
        let text = "x".repeat(WINDOW_BYTES - short_of_window) + &tail;
        files.write("f", &text);
        let unified = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines: Vec<_> = unified.lines().collect();
        let end = lines.len().min(offset + limit);
        let expected = if offset >= lines.len() {
            Err(ErrorReason::OffsetOutOfRange)
        } else {
            Ok(Content::Text(TextPage {
                text: lines[offset..end].join("\n"),
                start_line: offset as u64 + 1,
                end_line: end as u64,
                next_offset: (end < lines.len()).then_some(end as u64),
                total_lines: Some(lines.len() as u64),
                cut: false,
            }))
        };
        prop_assert!(files.content("f", offset as u64, limit as u64) == expected);
    }

    #[test]
    fn prop_an_edit_across_windows_equals_one_in_memory(
        short_of_window in 0..8usize, tail in "[a€]{20,40}", old in "[a€]{1,4}", new in "[ab]{0,3}",
    ) {
        let files = Fixture::new();
        let text = "x".repeat(WINDOW_BYTES - short_of_window) + &tail;
        files.write("f", &text);
        let count = text.matches(&old).count() as u64;
        let expected = if count == 0 { Err(ErrorReason::TextNotFound) } else { Ok(count) };
        prop_assert_eq!(files.edit(&old, &new, true), expected);
        prop_assert!(files.read("f") == text.replace(&old, &new));
    }
}
