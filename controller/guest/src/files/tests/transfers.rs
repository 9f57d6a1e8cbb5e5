use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Command,
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use proptest::prelude::*;
use sandgate_proto::{
    limits::CHUNK_BYTES,
    v1::{
        EntryHeader, EntryPart, ErrorReason, FileError, FileKind, GetFilesRequest,
        GetFilesResponse, files_server::Files,
    },
};

use super::{
    super::{limits::MAX_PUT_FAILURES, paths::from_bytes, put::Upload, time_slices::on_workers},
    Fixture, block_on, call, seeded,
};

impl Fixture {
    fn upload(&self, parts: Vec<EntryPart>) -> Result<Upload, ErrorReason> {
        block_on(on_workers(
            Default::default(),
            Upload::new(self.service.0.clone()).write_parts(parts),
        ))
        .unwrap()
        .map_err(|failure| failure.reason)
    }

    /// The entries that failed.
    fn put(&self, parts: Vec<EntryPart>) -> Vec<(u64, ErrorReason)> {
        let reply = block_on(on_workers(Default::default(), self.upload(parts).unwrap().finish()))
            .unwrap()
            .unwrap();
        let failures = reply.failures.into_iter();
        failures.map(|failure| (failure.index, failure.error.unwrap().reason())).collect()
    }

    fn get(&self, paths: &[&str], recursive: bool) -> Vec<GetFilesResponse> {
        let paths = paths.iter().map(|path| path.to_string()).collect();
        let request = GetFilesRequest { paths, recursive, ..Default::default() };
        let messages = call(|request| self.service.get_files(request), request).unwrap();
        block_on(messages.try_collect()).unwrap()
    }

    fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().mode() & 0o7777
    }

    fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }
}

fn entry(kind: FileKind, path: &str, below: &str, content: &str) -> EntryPart {
    let content = Bytes::from(content.to_owned());
    let (link_target, data) =
        if kind == FileKind::Symlink { (content, Bytes::new()) } else { (Bytes::new(), content) };
    let (path, relative_path) = (path.to_owned(), below.to_owned().into());
    let header =
        EntryHeader { path, relative_path, kind: kind.into(), link_target, ..Default::default() };
    EntryPart { header: Some(header), data, last: true, error: None }
}

fn file(path: &str, content: &str) -> EntryPart {
    entry(FileKind::Unspecified, path, "", content)
}

fn parts(messages: Vec<GetFilesResponse>) -> Vec<EntryPart> {
    messages.into_iter().flat_map(|message| message.parts).collect()
}

#[test]
fn a_write_replaces_the_content_at_once_and_keeps_what_the_file_is() {
    let files = Fixture::new();
    files.write("script", "old");
    files.set_mode("script", 0o750);
    files.link("link", "script");
    files.link("dangling", "made");
    let reader = fs::File::open(files.path("script")).unwrap();
    assert_eq!(files.put(vec![file("link", "new"), file("dangling", "x"), file("p/q/f", "")]), []);
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert_eq!((files.read("script"), files.read("made")), ("new".into(), "x".into()));
    assert_eq!([files.mode("script"), files.mode("p/q/f"), files.mode("p")], [0o750, 0o644, 0o755]);
    assert_eq!(files.names(), ["dangling", "link", "made", "p", "script"]);
}

/// In another process, since all threads share one umask.
#[test]
fn modes_do_not_depend_on_the_umask() {
    let output = Command::new("sh")
        .args(["-c", r#"umask 077 && exec "$0" a_write_replaces_the_content"#])
        .arg(env::current_exe().unwrap())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[test]
fn every_name_of_a_file_gets_the_new_content() {
    let files = Fixture::new();
    files.write("one", "longer old content");
    fs::hard_link(files.path("one"), files.path("two")).unwrap();
    assert_eq!(files.put(vec![file("one", "new")]), []);
    assert_eq!(files.read("two"), "new");
    assert_eq!(files.names(), ["one", "two"]);
}

#[test]
fn an_unfinished_entry_leaves_the_old_file_and_nothing_else() {
    let files = Fixture::new();
    files.write("f", "old");
    let begun = EntryPart { last: false, ..file("f", "new") };
    let error = FileError { reason: ErrorReason::FileIo.into(), message: String::new() };
    let given_up = EntryPart { last: true, error: Some(error), ..Default::default() };
    drop(files.upload(vec![begun.clone()]).unwrap());
    assert_eq!(files.put(vec![begun.clone()]), [(0, ErrorReason::InvalidArgument)]);
    assert_eq!(files.put(vec![begun.clone(), given_up.clone()]), [(0, ErrorReason::FileIo)]);
    for out_of_order in [vec![begun.clone(), begun], vec![given_up]] {
        assert_eq!(files.upload(out_of_order).err(), Some(ErrorReason::InvalidArgument));
    }
    assert_eq!((files.names(), files.read("f")), (vec!["f".into()], "old".into()));
}

#[test]
fn a_bad_entry_fails_alone() {
    let files = Fixture::new();
    files.write("d/f", "");
    files.pipe("pipe");
    files.link("circle", "circle");
    let cases = [
        (file("d", "x"), ErrorReason::IsDirectory),
        (file("new/", "x"), ErrorReason::IsDirectory),
        (entry(FileKind::Symlink, "d", "", "x"), ErrorReason::IsDirectory),
        (entry(FileKind::Directory, "d/f", "", ""), ErrorReason::NotADirectory),
        (file("d/f/g", "x"), ErrorReason::NotADirectory),
        (file("pipe", "x"), ErrorReason::NotAFile),
        (file("circle", "x"), ErrorReason::FileIo),
        (file(&"n".repeat(256), "x"), ErrorReason::InvalidArgument),
        (entry(FileKind::Other, "o", "", ""), ErrorReason::InvalidArgument),
    ];
    let (mut entries, reasons): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    entries.push(file("good", "x"));
    assert_eq!(files.put(entries), (0..).zip(reasons).collect::<Vec<_>>());
    assert_eq!(files.names(), ["circle", "d", "good", "pipe"]);
}

#[test]
fn the_most_failures_fit_one_response() {
    let files = Fixture::new();
    let bad = |count| vec![entry(FileKind::File, &"€".repeat(1000), "..", ""); count];
    let reply = block_on(files.upload(bad(MAX_PUT_FAILURES)).unwrap().finish()).unwrap();
    assert!(prost::Message::encoded_len(&reply) < sandgate_proto::limits::MAX_RESPONSE_BYTES);
    assert_eq!(files.upload(bad(MAX_PUT_FAILURES + 1)).err(), Some(ErrorReason::LimitExceeded));
}

#[test]
fn a_tree_comes_back_as_it_was() {
    let (source, copy) = (Fixture::new(), Fixture::new());
    let odd_name = from_bytes(b"tree/locked/caf\xe9");
    let large: Vec<u8> = (0..3 * CHUNK_BYTES).map(|n| (n % 251) as u8).collect();
    source.write(odd_name, &large);
    source.write("tree/run", "");
    source.link("tree/link", "/nowhere");
    source.set_mode("tree/run", 0o711);
    source.set_mode("tree/locked", 0o555);
    assert_eq!(copy.put(parts(source.get(&["tree"], true))), []);
    assert!(fs::read(copy.path(odd_name)).unwrap() == large);
    assert_eq!([copy.mode("tree/run"), copy.mode("tree/locked")], [0o711, 0o555]);
    assert_eq!(fs::read_link(copy.path("tree/link")).unwrap().to_str(), Some("/nowhere"));
    [source, copy].iter().for_each(|files| files.set_mode("tree/locked", 0o755));
}

#[test]
fn a_directory_that_receives_a_tree_keeps_its_mode() {
    let (source, copy) = (Fixture::new(), Fixture::new());
    [&source, &copy].iter().for_each(|files| files.write("tree/f", ""));
    source.set_mode("tree", 0o700);
    copy.set_mode("tree", 0o1777);
    assert_eq!(copy.put(parts(source.get(&["tree"], true))), []);
    assert_eq!(copy.mode("tree"), 0o1777);
}

#[test]
fn small_files_share_a_message_and_a_bad_one_fails_alone() {
    let files = Fixture::new();
    files.write("f", "x".repeat(1024));
    files.pipe("pipe");
    let messages = files.get(&[&["absent", ".", "pipe"][..], &["f"; 100]].concat(), false);
    assert_eq!(messages.len(), 1);
    let parts = parts(messages);
    let reasons: Vec<_> = parts.iter().flat_map(|part| &part.error).map(|e| e.reason()).collect();
    assert_eq!(
        reasons,
        [ErrorReason::FileNotFound, ErrorReason::IsDirectory, ErrorReason::NotAFile]
    );
    assert!(parts.iter().map(|part| part.header.as_ref().unwrap().index).eq(0..103));
    assert!(parts[3..].iter().all(|part| part.last && part.data.len() == 1024));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn prop_no_entry_escapes_its_tree(
        entries in prop::collection::vec(
            (1..4i32, r"|a|a/kept|(a|kept|\.\.|\.)(/(a|kept|outside|\.\.|)){0,2}", 0..2usize),
            1..8,
        ),
    ) {
        let files = Fixture::new();
        files.write("outside/kept", "safe");
        let targets = ["outside", "outside/kept"].map(|name| files.path(name).display().to_string());
        let entries = entries.iter().filter_map(|(kind, below, target)| {
            match FileKind::try_from(*kind).unwrap() {
                FileKind::Symlink => Some(entry(FileKind::Symlink, "tree", below, &targets[*target])),
                // The caller's own path is followed, so only a tree's entries are confined.
                _ if below.is_empty() => None,
                kind => Some(entry(kind, "tree", below, "")),
            }
        });
        files.put(entries.collect());
        prop_assert_eq!(files.read("outside/kept"), "safe");
        prop_assert_eq!(fs::read_dir(files.path("outside")).unwrap().count(), 1);
        prop_assert!(files.names().iter().all(|name| name == "outside" || name == "tree"));
    }
}
