//! A download is fed what no honest guest would send, in a temporary directory.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use proptest::prelude::*;
use sandgate_proto::v1::{self, FileKind};
use tempfile::TempDir;

use super::{Progress, destination::Destination};
use crate::{Error, Result};

/// `out` is the destination, deep enough that a few `..` stay in the temporary directory.
struct Scene {
    top: TempDir,
    out: PathBuf,
    outside: PathBuf,
}

impl Scene {
    fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let (out, outside) = (top.path().join("1/2/3/4/out"), top.path().join("1/2/3/4/outside"));
        fs::create_dir_all(&outside).unwrap();
        fs::write(outside.join("a"), "mine").unwrap();
        Self { top, out, outside }
    }

    fn receive(&self, parts: Vec<v1::EntryPart>) -> Result<Progress> {
        let mut destination = Destination::new(&self.out, "remote", true);
        destination.write(parts)?;
        destination.finish()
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

fn entry(kind: FileKind, relative: &str, mode: u32, content: &str) -> v1::EntryPart {
    let mut header = v1::EntryHeader { mode: Some(mode), ..Default::default() };
    header.relative_path = relative.to_owned().into();
    header.link_target = content.to_owned().into();
    header.set_kind(kind);
    v1::EntryPart { header: Some(header), data: content.to_owned().into(), last: true, error: None }
}

fn directory(relative: &str) -> v1::EntryPart {
    entry(FileKind::Directory, relative, 0o777, "")
}

fn file(relative: &str) -> v1::EntryPart {
    entry(FileKind::File, relative, 0o644, "theirs")
}

fn link(relative: &str, target: &str) -> v1::EntryPart {
    entry(FileKind::Symlink, relative, 0o777, target)
}

#[test]
fn a_path_that_climbs_is_refused() {
    let scene = Scene::new();
    let absolute = scene.outside.join("a").display().to_string();
    for path in
        ["../outside/a", "a/../../x", &absolute, "./a", "a//b", "a\0", "..", &"a".repeat(5000)]
    {
        let outcome = scene.receive(vec![directory(""), file(path)]);
        assert!(matches!(outcome, Err(Error::Protocol(_))), "{path}");
    }
    assert_eq!(fs::read_dir(&scene.out).unwrap().count(), 0);
}

#[test]
fn no_link_is_followed_whether_sent_or_found() {
    let scene = Scene::new();
    fs::create_dir(&scene.out).unwrap();
    symlink("../outside", scene.out.join("found")).unwrap();
    symlink("../outside/a", scene.out.join("to-file")).unwrap();
    let before = scene.surroundings();
    let outcome = scene.receive(vec![
        directory(""),
        link("sent", "../outside"),
        file("sent/a"),
        directory("found"),
        file("found/a"),
        file("to-file"),
    ]);
    assert!(matches!(outcome, Err(Error::Incomplete(failures)) if failures.len() == 3));
    assert_eq!(scene.surroundings(), before);
    assert!(!scene.out.join("to-file").is_symlink());
}

#[test]
fn a_link_at_the_destination_is_entered_only_with_a_slash() {
    let mut scene = Scene::new();
    symlink("outside", &scene.out).unwrap();
    for root in [directory(""), file("")] {
        assert!(
            scene.receive(vec![root]).unwrap_err().to_string().contains("a link is in the way")
        );
    }
    scene.out.push("");
    scene.receive(vec![directory(""), file("b")]).unwrap();
    assert!(scene.outside.join("b").is_file());
}

#[test]
fn only_what_was_asked_for_is_taken() {
    let scene = Scene::new();
    for parts in [vec![link("", "outside")], vec![file("a")], vec![], vec![file(""), file("a")]] {
        assert!(matches!(scene.receive(parts), Err(Error::Protocol(_))));
    }
    let mut one_file = Destination::new(&scene.out, "remote", false);
    assert!(matches!(one_file.write(vec![directory("")]), Err(Error::Protocol(_))));
}

#[test]
fn modes_are_kept_without_special_bits_and_an_old_directory_keeps_its_own() {
    let scene = Scene::new();
    fs::create_dir(&scene.out).unwrap();
    let before = mode(&scene.out);
    let sealed = entry(FileKind::Directory, "d", 0o3555, "");
    scene.receive(vec![directory(""), sealed, entry(FileKind::File, "d/f", 0o6750, "x")]).unwrap();
    assert_eq!(["", "d", "d/f"].map(|path| mode(&scene.out.join(path))), [before, 0o555, 0o750]);
    fs::set_permissions(scene.out.join("d"), fs::Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_file_that_is_not_whole_leaves_the_old_one_and_no_trace() {
    let scene = Scene::new();
    fs::create_dir(&scene.out).unwrap();
    fs::write(scene.out.join("f"), "old").unwrap();
    let begun = vec![directory(""), v1::EntryPart { last: false, ..file("f") }];
    let failed =
        v1::EntryPart { last: true, error: Some(Default::default()), ..Default::default() };
    for parts in [begun.clone(), [begun, vec![failed]].concat()] {
        assert!(scene.receive(parts).is_err());
        assert_eq!(fs::read_dir(&scene.out).unwrap().count(), 1);
        assert_eq!(fs::read(scene.out.join("f")).unwrap(), b"old");
    }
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
        let scene = Scene::new();
        let before = scene.surroundings();
        let parts = entries.iter().map(|(kind, path, target)| match kind {
            0 => directory(path),
            1 => file(path),
            _ => link(path, target),
        });
        let _ = scene.receive([directory("")].into_iter().chain(parts).collect());
        prop_assert_eq!(scene.surroundings(), before);
    }
}
