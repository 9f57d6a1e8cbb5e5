use std::{
    sync::mpsc,
    task::{Context, Waker},
};

use proptest::prelude::*;
use sandgate_proto::v1::{
    ErrorReason, GlobRequest, GrepRequest, GrepResponse, ListDirRequest, RemovePathRequest,
    Truncation, files_server::Files,
};

use super::{
    super::{
        limits::{MAX_DEPTH, MAX_GREP_LINE_BYTES},
        time_slices::{on_workers, yield_if_due},
        window::WINDOW_BYTES,
    },
    Fixture, block_on, call, seeded,
};

impl Fixture {
    fn grep(&self, pattern: &str, glob: &str, max_count: Option<u64>) -> GrepResponse {
        let (pattern, glob) = (pattern.to_owned(), glob.to_owned());
        let request = GrepRequest { pattern, glob, max_count, ..Default::default() };
        call(|request| self.service.grep(request), request).unwrap()
    }

    fn glob(&self, pattern: &str) -> (Vec<String>, Truncation) {
        let request = GlobRequest { pattern: pattern.to_owned(), ..Default::default() };
        let reply = call(|request| self.service.glob(request), request).unwrap();
        let top = format!("{}/", self.dir.path().display());
        let paths = reply.matches.iter().map(|info| info.path.strip_prefix(&top).unwrap().into());
        (paths.collect(), reply.truncation())
    }

    fn remove(&self, path: &str, recursive: bool) -> Result<(), ErrorReason> {
        let request = RemovePathRequest { path: path.to_owned(), recursive, ..Default::default() };
        call(|request| self.service.remove_path(request), request).map(drop)
    }
}

fn places(reply: &GrepResponse) -> Vec<(&str, u64)> {
    reply.matches.iter().map(|found| (found.path.as_str(), found.line)).collect()
}

#[test]
fn grep_searches_hidden_files_but_not_git_binaries_links_or_pipes() {
    let files = Fixture::new();
    for name in [".hidden", "d/a.py", ".git/config", "d/.git/config"] {
        files.write(name, "no\nneedle\n");
    }
    files.write("late-nul", format!("needle\n{}\0", "x\n".repeat(WINDOW_BYTES)));
    files.link("link", ".hidden");
    files.pipe("pipe");
    assert_eq!(places(&files.grep("needle", "", None)), [("./.hidden", 2), ("./d/a.py", 2)]);
    assert_eq!(places(&files.grep("needle", "*.{py,rs}", None)), [("./d/a.py", 2)]);
}

#[test]
fn grep_leaves_out_the_named_directories_below_its_path() {
    let files = Fixture::new();
    for name in [".git/a", "d/out", "d/x.egg/a", "out/a", "out/out/a", "outer/a"] {
        files.write(name, "needle");
    }
    let found = |path: &str, exclude_dirs: &[&str], include_git| {
        let request = GrepRequest {
            pattern: "needle".into(),
            path: path.into(),
            exclude_dirs: exclude_dirs.iter().map(|&name| name.into()).collect(),
            include_git,
            ..Default::default()
        };
        let reply = call(|request| files.service.grep(request), request).unwrap();
        reply.matches.into_iter().map(|found| found.path).collect::<Vec<_>>()
    };
    assert_eq!(found("", &["out", "*.e?g"], false), ["./d/out", "./outer/a"]);
    assert_eq!(found("", &["out*", "d"], true), ["./.git/a"]);
    assert_eq!(found("out", &["out"], false), ["out/a"]);
}

#[test]
fn grep_is_cut_only_if_a_further_match_exists() {
    let files = Fixture::new();
    files.write("f", "a\na\n");
    files.write("binary", format!("a\n{}\0", "x\n".repeat(WINDOW_BYTES)));
    for (max_count, truncation) in
        [(0, Truncation::Budget), (1, Truncation::Budget), (2, Truncation::Unspecified)]
    {
        let reply = files.grep("a", "", Some(max_count));
        assert_eq!((reply.matches.len() as u64, reply.truncation()), (max_count, truncation));
    }
}

#[test]
fn grep_finds_each_of_many_files_once_and_counts_them_together() {
    let files = Fixture::new();
    let names = Vec::from_iter((10..50).map(|number| format!("./d/{number}")));
    names.iter().for_each(|name| files.write(name, "needle"));
    let whole = files.grep("needle", "", Some(40));
    assert_eq!(places(&whole), Vec::from_iter(names.iter().map(|name| (&name[..], 1))));
    assert_eq!(whole.truncation(), Truncation::Unspecified);
    let cut = files.grep("needle", "", Some(39));
    assert_eq!((cut.matches.len(), cut.truncation()), (39, Truncation::Budget));
}

#[test]
fn a_huge_result_fits_one_response_and_says_that_it_was_cut() {
    let files = Fixture::new();
    files.write("f", format!("{}\n", "a".repeat(1000)).repeat(5000));
    let reply = files.grep("a", "", None);
    assert_eq!(reply.truncation(), Truncation::Budget);
    let size = prost::Message::encoded_len(&reply);
    assert!((2 << 20..sandgate_proto::limits::MAX_RESPONSE_BYTES).contains(&size));
}

#[test]
fn glob_lists_regular_files_and_links_that_stay_inside() {
    let (files, outside) = (Fixture::new(), Fixture::new());
    outside.write("f", "");
    files.write("d/f", "");
    files.link("inside", "d/f");
    files.link("outside", outside.path("f"));
    files.link("to-directory", "d");
    files.link("dangling", "nothing");
    files.pipe("pipe");
    assert_eq!(files.glob("*"), (vec!["d/f".into(), "inside".into()], Truncation::Unspecified));
}

#[test]
fn a_tree_that_is_too_deep_is_reported() {
    let files = Fixture::new();
    files.write("d/".repeat(MAX_DEPTH) + "f", "x");
    assert_eq!(files.glob("f").1, Truncation::Unspecified);
    files.write("d/".repeat(MAX_DEPTH + 1) + "f", "x");
    assert_eq!(files.glob("f").1, Truncation::Budget);
    assert_eq!(files.grep("x", "", None).truncation(), Truncation::Budget);
    files.write("d/".repeat(MAX_DEPTH + 2) + "f", "x");
    assert_eq!(files.remove("d", true), Err(ErrorReason::LimitExceeded));
}

#[test]
fn the_pages_of_a_listing_give_every_name_once_in_order() {
    let files = Fixture::new();
    let names: Vec<_> = (0..1000).map(|n| format!("{n:04}")).collect();
    names.iter().for_each(|name| files.write(name, ""));
    // A long way to say `.` fills pages quickly.
    let path = "./".repeat(1900);
    let mut request = ListDirRequest { path: path.clone(), ..Default::default() };
    let (mut listed, mut pages) = (Vec::new(), 0);
    while pages == 0 || !request.page_token.is_empty() {
        let page = call(|request| files.service.list_dir(request), request.clone()).unwrap();
        listed.extend(page.entries.iter().map(|info| info.path[path.len()..].to_owned()));
        (request.page_token, pages) = (page.next_page_token, pages + 1);
    }
    assert_eq!((listed, pages), (names, 2));
}

#[test]
fn removal_never_follows_a_link() {
    let files = Fixture::new();
    files.write("kept/f", "x");
    files.write("tree/a/b", "x");
    files.link("tree/a/link", "../../kept");
    files.link("link", "kept");
    files.link("dangling", "nothing");
    assert_eq!(files.remove("tree", false), Err(ErrorReason::IsDirectory));
    assert_eq!(files.remove("kept/f/", false), Err(ErrorReason::NotADirectory));
    for path in [".", "kept/..", "link/."] {
        assert_eq!(files.remove(path, true), Err(ErrorReason::InvalidArgument), "{path}");
    }
    for path in ["tree", "link/", "dangling"] {
        assert_eq!(files.remove(path, true), Ok(()), "{path}");
        assert_eq!(files.remove(path, true), Err(ErrorReason::FileNotFound), "{path}");
    }
    assert_eq!((files.names(), files.read("kept/f")), (vec!["kept".into()], "x".into()));
}

#[test]
fn endless_work_lets_other_calls_run_and_ends_with_its_own() {
    let (alive, ended) = mpsc::channel::<()>();
    let mut calls: Vec<_> = std::iter::repeat_n(alive, 64)
        .map(|alive| {
            Box::pin(on_workers(Default::default(), async move {
                let _alive = alive;
                loop {
                    yield_if_due().await;
                }
            }))
        })
        .collect();
    for call in &mut calls {
        assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    assert_eq!(block_on(on_workers(Default::default(), async { 7 })), Ok(7));
    drop(calls);
    assert_eq!(ended.recv(), Err(mpsc::RecvError));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn prop_grep_finds_the_lines_that_hold_the_text(
        pieces in prop::collection::vec(
            (prop_oneof![0..3usize, 8180..8200usize, WINDOW_BYTES - 9..WINDOW_BYTES], "[a€\n\r]{0,9}"),
            1..6,
        ),
        pattern in "[a€]{0,3}",
    ) {
        let files = Fixture::new();
        let text: String = pieces.iter().map(|(run, tail)| "x".repeat(*run) + tail).collect();
        files.write("f", &text);
        let expected: Vec<_> =
            (1..).zip(text.split_terminator('\n')).filter(|(_, line)| line.contains(&pattern)).collect();
        let reply = files.grep(&pattern, "", None);
        prop_assert_eq!(reply.matches.len(), expected.len());
        for (found, (number, line)) in reply.matches.iter().zip(expected) {
            prop_assert_eq!((found.line, found.cut), (number, line.len() > MAX_GREP_LINE_BYTES));
            prop_assert!(found.text.contains(&pattern) && found.text.len() <= MAX_GREP_LINE_BYTES);
            let is_faithful = if found.cut { line.contains(&found.text) } else { line == found.text };
            prop_assert!(is_faithful);
        }
    }
}
