//! Feeds the unpacker archives that no honest sandbox would send, in a temporary directory.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use proptest::prelude::*;
use sandgate_proto::v1;
use tar::{EntryType, Header};
use tempfile::TempDir;

use super::{Progress, ProgressCallback, download::write_file, unpack::Unpacker};
use crate::{Error, Result};

const END_MARKER: [u8; 1024] = [0; 1024];

/// `out` is the destination, deep enough that a few `..` stay in the temporary directory.
struct Fixture {
    top: TempDir,
    out: PathBuf,
    outside: PathBuf,
}

impl Fixture {
    fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let (out, outside) = (top.path().join("1/2/3/4/out"), top.path().join("1/2/3/4/outside"));
        fs::create_dir_all(&outside).unwrap();
        fs::write(outside.join("a"), "mine").unwrap();
        Self { top, out, outside }
    }

    fn unpacker(&self) -> Unpacker {
        Unpacker::new(&self.out, "remote", Arc::new(drop))
    }

    fn receive_file(&self, last: bool) -> Result<Progress> {
        let header = Some(v1::EntryHeader { mode: Some(0o4750), ..Default::default() });
        let part = v1::EntryPart { header, data: "theirs".into(), last, error: None };
        write_file("remote", &self.out, [part].into_iter(), &(Arc::new(drop) as ProgressCallback))
    }

    fn receive(&self, entries: Vec<Vec<u8>>) -> Result<Progress> {
        self.unpacker().unpack(entries.into_iter().chain([END_MARKER.into()]).map(message))
    }

    /// Name, mode and content of all but the destination.
    fn surroundings(&self) -> Vec<(PathBuf, u32, Option<Vec<u8>>)> {
        let walk = walkdir::WalkDir::new(self.top.path()).sort_by_file_name().into_iter();
        let entries = walk.filter_entry(|entry| entry.path() != self.out).map(Result::unwrap);
        entries
            .map(|entry| (entry.path().into(), mode(entry.path()), fs::read(entry.path()).ok()))
            .collect()
    }
}

fn mode(path: &Path) -> u32 {
    fs::symlink_metadata(path).unwrap().permissions().mode() & 0o7777
}

fn message(data: Vec<u8>) -> v1::GetArchiveResponse {
    v1::GetArchiveResponse { data: data.into(), failures: Vec::new() }
}

/// The name is written directly, since `tar` refuses to pack a bad one.
fn entry(kind: EntryType, name: &str, mode: u32, link_or_content: &str) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_link_name_literal(link_or_content).unwrap();
    let content = if kind.is_file() { link_or_content.as_bytes() } else { &[] };
    header.set_size(content.len() as u64);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn directory(name: &str) -> Vec<u8> {
    entry(EntryType::Directory, name, 0o777, "")
}

fn file(name: &str) -> Vec<u8> {
    entry(EntryType::Regular, name, 0o644, "theirs")
}

fn link(name: &str, target: &str) -> Vec<u8> {
    entry(EntryType::Symlink, name, 0o777, target)
}

#[test]
fn a_path_that_climbs_is_refused() {
    let fixture = Fixture::new();
    let absolute = fixture.outside.join("a").display().to_string();
    for path in ["../outside/a", "a/../../x", "a/../b", &absolute, "..", "."] {
        let outcome = fixture.receive(vec![directory("."), file(path)]);
        assert!(matches!(outcome, Err(Error::Protocol(_))), "{path}");
    }
    assert_eq!(fs::read_dir(&fixture.out).unwrap().count(), 0);
}

#[test]
fn no_link_is_followed_whether_sent_or_found() {
    let fixture = Fixture::new();
    fs::create_dir(&fixture.out).unwrap();
    symlink("../outside", fixture.out.join("found")).unwrap();
    symlink("../outside/a", fixture.out.join("to-file")).unwrap();
    let before = fixture.surroundings();
    let outcome = fixture.receive(vec![
        directory("."),
        link("sent", "../outside"),
        file("sent/a"),
        directory("found"),
        file("found/a"),
        file("to-file"),
    ]);
    assert!(matches!(outcome, Err(Error::Incomplete(failures)) if failures.len() == 3));
    assert_eq!(fixture.surroundings(), before);
    assert!(!fixture.out.join("to-file").is_symlink());
}

#[test]
fn a_link_at_the_destination_is_entered_only_with_a_slash() {
    let mut fixture = Fixture::new();
    symlink("outside", &fixture.out).unwrap();
    for outcome in [fixture.receive(vec![directory(".")]), fixture.receive_file(true)] {
        assert!(outcome.unwrap_err().to_string().contains("a link is in the way"));
    }
    fixture.out.push("");
    fixture.receive(vec![directory("."), file("b")]).unwrap();
    assert!(fixture.outside.join("b").is_file());
}

#[test]
fn only_what_was_asked_for_is_taken() {
    let fixture = Fixture::new();
    for entries in [vec![link(".", "outside")], vec![file("a")], vec![]] {
        assert!(matches!(fixture.receive(entries), Err(Error::Protocol(_))));
    }
    assert!(!fixture.out.exists());

    let special =
        [EntryType::Link, EntryType::Fifo].map(|kind| entry(kind, "x", 0o644, "../outside/a"));
    let outcome = fixture.receive([directory(".")].into_iter().chain(special).collect());
    assert!(matches!(outcome, Err(Error::Incomplete(failures)) if failures.len() == 2));
    assert_eq!(fs::read_dir(&fixture.out).unwrap().count(), 0);
}

#[test]
fn modes_are_kept_without_special_bits_and_an_old_directory_keeps_its_own() {
    let fixture = Fixture::new();
    fs::create_dir(&fixture.out).unwrap();
    let before = mode(&fixture.out);
    let sealed = entry(EntryType::Directory, "d", 0o3555, "");
    fixture
        .receive(vec![directory("."), sealed, entry(EntryType::Regular, "d/f", 0o6750, "x")])
        .unwrap();
    assert_eq!(["", "d", "d/f"].map(|path| mode(&fixture.out.join(path))), [before, 0o555, 0o750]);
    fs::set_permissions(fixture.out.join("d"), fs::Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_file_that_is_not_whole_leaves_the_old_one_and_no_trace() {
    let fixture = Fixture::new();
    fs::create_dir(&fixture.out).unwrap();
    fs::write(fixture.out.join("f"), "old").unwrap();
    let (header, padding) = (file("f")[..515].to_vec(), vec![0; 509]);
    let failure = v1::ArchiveFailure { name: "f".into(), error: Some(Default::default()) };
    let failed = v1::GetArchiveResponse { failures: vec![failure], ..message(padding) };
    let cut = vec![message(directory(".")), message(header)];
    for messages in [cut.clone(), [cut, vec![failed, message(END_MARKER.into())]].concat()] {
        assert!(fixture.unpacker().unpack(messages.into_iter()).is_err());
        assert_eq!(fs::read_dir(&fixture.out).unwrap().count(), 1);
        assert_eq!(fs::read(fixture.out.join("f")).unwrap(), b"old");
    }
}

#[test]
fn a_single_file_needs_its_last_part_and_loses_its_setuid_bit() {
    let fixture = Fixture::new();
    let before = fixture.surroundings();
    assert!(matches!(fixture.receive_file(false), Err(Error::Protocol(_))));
    assert!(!fixture.out.exists() && fixture.surroundings() == before);
    fixture.receive_file(true).unwrap();
    assert_eq!(mode(&fixture.out), 0o750);
}

#[test]
fn an_archive_needs_its_end_marker_and_a_second_attempt_still_sets_the_modes() {
    let fixture = Fixture::new();
    let mut unpacker = fixture.unpacker();
    let mut entries = vec![directory("."), entry(EntryType::Directory, "d", 0o500, "")];
    let first = unpacker.unpack(entries.clone().into_iter().map(message));
    assert!(first.unwrap_err().to_string().contains("end marker"));
    entries.push(END_MARKER.into());
    unpacker.unpack(entries.into_iter().map(message)).unwrap();
    assert_eq!(mode(&fixture.out.join("d")), 0o500);
}

proptest! {
    #![proptest_config(crate::seeded::config())]

    #[test]
    fn prop_nothing_outside_the_destination_changes(
        entries in prop::collection::vec(
            (0..3, "(a|b|b|\\.\\.)?(a|b)(/(a|b|a|b|\\.\\.|outside))?", "\\.\\.(/outside(/a)?)?|a|b"),
            0..12,
        ),
    ) {
        let fixture = Fixture::new();
        let before = fixture.surroundings();
        let entries = entries.iter().map(|(kind, path, target)| match kind {
            0 => directory(path),
            1 => file(path),
            _ => link(path, target),
        });
        let _ = fixture.receive([directory(".")].into_iter().chain(entries).collect());
        prop_assert_eq!(fixture.surroundings(), before);
    }
}
