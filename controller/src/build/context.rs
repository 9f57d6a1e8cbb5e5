//! A build's files: their content in one temporary file, and their names in memory.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use sandgate_proto::{
    Failure,
    v1::{EntryHeader, EntryPart, ErrorReason, FileKind},
};
use sha2::{Digest, Sha256};

use super::{
    ignore::{Patterns, Verdict},
    limits::{MAX_CONTEXT_BYTES, MAX_CONTEXT_ENTRIES, MAX_CONTEXT_NAME_BYTES, MAX_PATH_BYTES},
};
use crate::{disk, model::describe_size};

pub struct Context {
    /// It has no name, so a killed controller leaves nothing.
    pub(super) content: File,
    pub(super) entries: BTreeMap<Vec<u8>, Entry>,
    /// Of names, modes, link targets and content. Neither times nor the order of upload count.
    pub digest: [u8; 32],
}

pub(super) struct Entry {
    pub kind: FileKind,
    pub mode: u32,
    pub link_target: Vec<u8>,
    /// The place of a file's data in [`Context::content`].
    pub offset: u64,
    pub size: u64,
    digest: [u8; 32],
    is_kept: bool,
}

/// A context that is still arriving. Its methods block.
pub struct Upload {
    dir: PathBuf,
    content: BufWriter<File>,
    patterns: Patterns,
    entries: BTreeMap<Vec<u8>, Entry>,
    open: Option<(Vec<u8>, Entry, Sha256)>,
    bytes: u64,
    name_bytes: usize,
}

impl Context {
    /// `dir` gets the temporary file.
    pub fn begin(dir: &Path, dockerignore: &[u8]) -> Result<Upload, Failure> {
        Ok(Upload {
            patterns: Patterns::parse(dockerignore)?,
            content: BufWriter::new(tempfile::tempfile_in(dir).map_err(|e| unwritable(dir, e))?),
            dir: dir.to_owned(),
            entries: BTreeMap::new(),
            open: None,
            bytes: 0,
            name_bytes: 0,
        })
    }
}

impl Upload {
    /// What it has on the disk.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add(&mut self, part: EntryPart) -> Result<(), Failure> {
        let (path, mut entry, mut hasher) = match (self.open.take(), part.header) {
            (None, Some(header)) => self.begin_entry(header)?,
            (Some(open), None) => open,
            _ => return Err(malformed("each entry needs one `header`, and ends with `last`")),
        };
        if part.error.is_some() || (entry.kind != FileKind::File && !part.data.is_empty()) {
            return Err(malformed("only a file has `data`, and no part may have an `error`"));
        }
        let data = if entry.is_kept { &part.data[..] } else { &[] };
        self.bytes += data.len() as u64;
        if self.bytes > MAX_CONTEXT_BYTES {
            return Err(too_large(&describe_size(MAX_CONTEXT_BYTES)));
        }
        self.content.write_all(data).map_err(|error| unwritable(&self.dir, error))?;
        hasher.update(data);
        entry.size += data.len() as u64;
        if !part.last {
            self.open = Some((path, entry, hasher));
        } else if !path.is_empty() {
            self.entries.insert(path, Entry { digest: hasher.finalize().into(), ..entry });
        }
        Ok(())
    }

    fn begin_entry(&mut self, header: EntryHeader) -> Result<(Vec<u8>, Entry, Sha256), Failure> {
        let (path, link_target) = (header.relative_path.to_vec(), header.link_target.to_vec());
        let refuse = |problem: &str| {
            malformed(&format!("{:?} {problem}", String::from_utf8_lossy(&header.relative_path)))
        };
        let (kind, mode) = match header.kind() {
            FileKind::Unspecified | FileKind::File => {
                (FileKind::File, header.mode.unwrap_or(0o644))
            }
            FileKind::Directory => (FileKind::Directory, header.mode.unwrap_or(0o755)),
            FileKind::Symlink if !link_target.is_empty() => (FileKind::Symlink, 0o777),
            _ => return Err(refuse("is not a file, a directory or a link with a target")),
        };
        if [&path, &link_target].iter().any(|text| text.len() > MAX_PATH_BYTES || text.contains(&0))
        {
            return Err(refuse(&format!("or its target has NUL, or over {MAX_PATH_BYTES} bytes")));
        }
        // The folder itself may be sent, and is dropped.
        if !(path.is_empty() && kind == FileKind::Directory) {
            if path.split(|byte| *byte == b'/').any(|name| matches!(name, b"" | b"." | b"..")) {
                return Err(refuse("is not a relative path without `.` and `..`"));
            }
            // An entry below a link could be unpacked outside the context.
            let is_directory =
                |path| self.entries.get(path).is_some_and(|it| it.kind == FileKind::Directory);
            if !parent(&path).is_none_or(is_directory) || self.entries.contains_key(&path) {
                return Err(refuse("must come once, and after its directory"));
            }
        }
        self.name_bytes += path.len() + link_target.len();
        if self.entries.len() >= MAX_CONTEXT_ENTRIES {
            return Err(too_large(&format!("{MAX_CONTEXT_ENTRIES} files and directories")));
        }
        if self.name_bytes > MAX_CONTEXT_NAME_BYTES {
            return Err(too_large(&(describe_size(MAX_CONTEXT_NAME_BYTES as u64) + " of names")));
        }
        let is_kept = self.patterns.judge(&path)? == Verdict::Kept;
        let (mode, offset) = (mode & 0o7777, self.bytes);
        let entry = Entry { kind, mode, link_target, offset, size: 0, digest: [0; 32], is_kept };
        Ok((path, entry, Sha256::new()))
    }

    pub fn finish(self) -> Result<Context, Failure> {
        let Self { dir, content, entries: mut all, open: None, .. } = self else {
            return Err(malformed("the stream ends within an entry"));
        };
        let content = content.into_inner().map_err(|error| unwritable(&dir, error.into_error()))?;
        let (mut entries, mut hasher) = (BTreeMap::new(), Sha256::new());
        // Backwards, so that an ignored directory is known to hold a kept entry before its turn.
        while let Some((path, entry)) = all.pop_last() {
            if !entry.is_kept {
                continue;
            }
            if let Some(directory) = parent(&path).and_then(|parent| all.get_mut(parent)) {
                directory.is_kept = true;
            }
            let facts = format!("\0{} {:o} ", entry.kind as i32, entry.mode);
            for piece in [&path, facts.as_bytes(), &entry.link_target, b"\0", &entry.digest] {
                hasher.update(piece);
            }
            entries.insert(path, entry);
        }
        Ok(Context { content, entries, digest: hasher.finalize().into() })
    }
}

fn parent(path: &[u8]) -> Option<&[u8]> {
    Some(&path[..path.iter().rposition(|byte| *byte == b'/')?])
}

fn malformed(problem: &str) -> Failure {
    Failure::invalid("parts", problem)
}

fn too_large(limit: &str) -> Failure {
    let message = format!(
        "the build's context has more than {limit}: list what the build does not need in \
         .dockerignore"
    );
    Failure::new(ErrorReason::LimitExceeded, message)
}

fn unwritable(dir: &Path, error: io::Error) -> Failure {
    disk::Error::new("store a build's context in", dir, error).into_failure(ErrorReason::Internal)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A path that ends in `/` is a directory, and one that ends in `@` is a link.
    fn upload(dockerignore: &str, paths: &[impl AsRef<str>]) -> Result<Context, Failure> {
        let mut upload = Context::begin(&std::env::temp_dir(), dockerignore.as_bytes())?;
        for path in paths.iter().map(AsRef::as_ref) {
            let (path, kind, target) = match (path.strip_suffix('/'), path.strip_suffix('@')) {
                (Some(path), _) => (path, FileKind::Directory, ""),
                (_, Some(path)) => (path, FileKind::Symlink, "target"),
                _ => (path, FileKind::File, ""),
            };
            let header = EntryHeader {
                relative_path: path.to_owned().into(),
                kind: kind.into(),
                link_target: target.into(),
                ..Default::default()
            };
            upload.add(EntryPart { header: Some(header), last: true, ..Default::default() })?;
        }
        upload.finish()
    }

    #[test]
    fn an_ignored_directory_stays_only_for_what_is_kept_in_it() {
        let paths = ["/", "a/", "a/b/", "a/b/keep", "a/c/", "a/c/other", "empty/"];
        let context = upload("a\n!**/keep", &paths).unwrap();
        let kept: Vec<_> = context.entries.keys().map(|it| str::from_utf8(it).unwrap()).collect();
        assert_eq!(kept, ["a", "a/b", "a/b/keep", "empty"]);
        let reordered = upload("", &["empty/", "a/", "a/b/", "a/b/keep"]).unwrap();
        assert_eq!(context.digest, reordered.digest);
    }

    #[test]
    fn the_number_of_entries_is_limited() {
        let paths: Vec<_> = (0..=MAX_CONTEXT_ENTRIES).map(|index| index.to_string()).collect();
        assert_eq!(upload("", &paths).err().unwrap().reason, ErrorReason::LimitExceeded);
    }

    #[test]
    fn the_size_is_limited() {
        let mut upload = Context::begin(&std::env::temp_dir(), b"").unwrap();
        upload.bytes = MAX_CONTEXT_BYTES;
        let header = Some(EntryHeader { relative_path: "a".into(), ..Default::default() });
        let refusal = upload.add(EntryPart { header, data: "x".into(), ..Default::default() });
        assert!(refusal.unwrap_err().message.contains(".dockerignore"));
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_every_entry_lies_in_a_directory_of_the_context(
            paths in prop::collection::vec(r"((a|a|a|\.\.|)/)?(a|b|\.\.)[/@]?", 1..4),
        ) {
            if let Ok(context) = upload("", &paths) {
                for path in context.entries.keys() {
                    prop_assert!(!path.starts_with(b"/") && !path.contains(&b'.'));
                    let kind = parent(path).map(|parent| context.entries[parent].kind);
                    prop_assert!(kind.is_none_or(|kind| kind == FileKind::Directory));
                }
            }
        }
    }
}
