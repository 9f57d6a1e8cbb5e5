//! Writes a download to disk. All that arrives is untrusted.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::FileType;
use sandgate_proto::v1::{self, FileKind};

use super::{
    Progress, broken,
    local_dir::{LocalDir, Staged, below, link_in_the_way},
    note_failure,
};
use crate::{Error, Result, limits::MAX_RELATIVE_PATH_BYTES};

/// Leaves out setuid, setgid and sticky.
const PERMISSION_BITS: u32 = 0o777;
const OWNER_BITS: u32 = 0o700;

pub(super) struct Destination {
    local: PathBuf,
    remote: PathBuf,
    recursive: bool,
    has_begun: bool,
    /// Set once the first entry has turned out to be a directory.
    root: Option<LocalDir>,
    /// The last entry's directory, which is most often the next one's too.
    last_parent: Option<(PathBuf, LocalDir)>,
    current: Option<Entry>,
    /// The modes that would have kept us from filling a directory.
    late_modes: BTreeMap<PathBuf, u32>,
    failures: Vec<Error>,
    progress: Progress,
}

struct Entry {
    relative: PathBuf,
    /// A failure waits for the entry's last part.
    state: io::Result<Option<PartialFile>>,
}

struct PartialFile {
    staged: Staged,
    file: File,
    name: OsString,
    mode: u32,
}

impl Destination {
    pub fn new(local: &Path, remote: &str, recursive: bool) -> Self {
        Self {
            local: local.to_owned(),
            remote: remote.into(),
            recursive,
            has_begun: false,
            root: None,
            last_parent: None,
            current: None,
            late_modes: BTreeMap::new(),
            failures: Vec::new(),
            progress: Progress::default(),
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// Drops a half-written file, since a new stream sends everything again.
    pub fn begin_again(&mut self) {
        let late_modes = std::mem::take(&mut self.late_modes);
        let remote = self.remote.to_string_lossy();
        *self = Self { late_modes, ..Self::new(&self.local, &remote, self.recursive) };
    }

    pub fn write(&mut self, parts: Vec<v1::EntryPart>) -> Result<()> {
        parts.into_iter().try_for_each(|part| self.write_part(part))
    }

    pub fn finish(mut self) -> Result<Progress> {
        if self.current.is_some() || !self.has_begun {
            return Err(broken("a transfer that is not whole"));
        }
        if let Some(root) = &self.root {
            // The deepest first, while their parents can still be entered.
            for (relative, &mode) in self.late_modes.iter().rev() {
                if let Err(error) = root.descend(relative).and_then(|found| found.set_mode(mode)) {
                    let path = below(&self.local, relative);
                    note_failure(&mut self.failures, Error::local("write", &path, error))?;
                }
            }
        }
        if self.failures.is_empty() {
            Ok(self.progress)
        } else {
            Err(Error::Incomplete(self.failures))
        }
    }

    fn write_part(&mut self, part: v1::EntryPart) -> Result<()> {
        let mut entry = match (part.header, self.current.take()) {
            (Some(header), None) => self.begin(&header, part.error.is_some())?,
            (None, Some(entry)) => entry,
            _ => return Err(broken("the parts of an entry out of order")),
        };
        self.progress.bytes += part.data.len() as u64;
        if let Ok(Some(partial)) = &mut entry.state
            && let Err(error) = partial.file.write_all(&part.data)
        {
            entry.state = Err(error);
        }
        let is_root = entry.relative.as_os_str().is_empty();
        // Without its root the rest is of no use, so that failure does not wait.
        if !(part.last || part.error.is_some() || is_root && entry.state.is_err()) {
            self.current = Some(entry);
            return Ok(());
        }
        let outcome = match part.error {
            Some(error) => {
                Err(Error::of_entry(below(&self.remote, &entry.relative).display(), error))
            }
            None => (entry.state.and_then(|partial| partial.map_or(Ok(()), PartialFile::place)))
                .map_err(|error| {
                    Error::local("write", &below(&self.local, &entry.relative), error)
                }),
        };
        match outcome {
            Ok(()) => self.progress.entries += 1,
            Err(error) if is_root => return Err(error),
            Err(error) => note_failure(&mut self.failures, error)?,
        }
        Ok(())
    }

    fn begin(&mut self, header: &v1::EntryHeader, has_failed: bool) -> Result<Entry> {
        let relative = checked_relative(&header.relative_path)?.to_owned();
        let is_root = relative.as_os_str().is_empty();
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let state = match (is_root, header.kind(), self.root.clone()) {
            _ if has_failed => Ok(None),
            (true, FileKind::File, _) if is_first => self.begin_root_file(header),
            (true, FileKind::Directory, _) if is_first && self.recursive => {
                self.begin_root_directory(header).map(|()| None)
            }
            (false, _, Some(root)) => self.begin_in_tree(&root, &relative, header),
            _ => return Err(broken("an entry that was not asked for")),
        };
        Ok(Entry { relative, state })
    }

    /// The caller's own path up to its last name, which may be a link from an earlier download.
    /// None if it ends in `/`, `.` or `..`, and so says itself to go inside.
    fn split_local(&self) -> io::Result<Option<(LocalDir, &OsStr)>> {
        let bytes = self.local.as_os_str().as_bytes();
        let name =
            self.local.file_name().filter(|_| !bytes.ends_with(b"/") && !bytes.ends_with(b"/."));
        let (Some(parent), Some(name)) = (self.local.parent(), name) else { return Ok(None) };
        let parent = Path::new(".").join(parent);
        std::fs::create_dir_all(&parent)?;
        Ok(Some((LocalDir::open(&parent)?, name)))
    }

    fn begin_root_file(&self, header: &v1::EntryHeader) -> io::Result<Option<PartialFile>> {
        let (parent, name) = self.split_local()?.ok_or(io::ErrorKind::IsADirectory)?;
        if parent.kind_of(name) == Some(FileType::Symlink) {
            return Err(link_in_the_way());
        }
        PartialFile::begin(&parent, name, header).map(Some)
    }

    fn begin_root_directory(&mut self, header: &v1::EntryHeader) -> io::Result<()> {
        let (root, is_new) = match self.split_local()? {
            Some((parent, name)) => parent.make_child(name)?,
            None => {
                let is_new = !self.local.try_exists()?;
                std::fs::create_dir_all(self.local.components().collect::<PathBuf>())?;
                (LocalDir::open(&self.local)?, is_new)
            }
        };
        if is_new {
            self.set_directory_mode(&root, Path::new(""), header)?;
        }
        self.root = Some(root);
        Ok(())
    }

    fn begin_in_tree(
        &mut self,
        root: &LocalDir,
        relative: &Path,
        header: &v1::EntryHeader,
    ) -> io::Result<Option<PartialFile>> {
        let (above, name) = relative.parent().zip(relative.file_name()).expect("it has a name");
        let parent = match &self.last_parent {
            Some((path, parent)) if path == above => parent.clone(),
            _ => self.last_parent.insert((above.to_owned(), root.descend(above)?)).1.clone(),
        };
        match header.kind() {
            FileKind::File => return PartialFile::begin(&parent, name, header).map(Some),
            FileKind::Directory => {
                // One that was there keeps its mode.
                if let (directory, true) = parent.make_child(name)? {
                    self.set_directory_mode(&directory, relative, header)?;
                }
            }
            FileKind::Symlink => {
                check_replaceable(&parent, name)?;
                parent.stage_link(OsStr::from_bytes(&header.link_target))?.place(name)?;
            }
            _ => return Err(io::Error::other("devices, pipes and sockets are not copied")),
        }
        Ok(None)
    }

    fn set_directory_mode(
        &mut self,
        directory: &LocalDir,
        relative: &Path,
        header: &v1::EntryHeader,
    ) -> io::Result<()> {
        let mode = header.mode.unwrap_or(0o755) & PERMISSION_BITS;
        if mode & OWNER_BITS != OWNER_BITS {
            self.late_modes.insert(relative.to_owned(), mode);
        }
        directory.set_mode(mode | OWNER_BITS)
    }
}

impl PartialFile {
    fn begin(parent: &LocalDir, name: &OsStr, header: &v1::EntryHeader) -> io::Result<Self> {
        check_replaceable(parent, name)?;
        let (staged, file) = parent.stage_file()?;
        let mode = header.mode.unwrap_or(0o644) & PERMISSION_BITS;
        Ok(Self { staged, file, name: name.to_owned(), mode })
    }

    fn place(self) -> io::Result<()> {
        self.file.set_permissions(Permissions::from_mode(self.mode))?;
        self.staged.place(&self.name)
    }
}

fn check_replaceable(parent: &LocalDir, name: &OsStr) -> io::Result<()> {
    match parent.kind_of(name) {
        None | Some(FileType::RegularFile | FileType::Symlink) => Ok(()),
        Some(FileType::Directory) => Err(io::ErrorKind::IsADirectory.into()),
        Some(_) => Err(io::Error::other("it is a device, pipe or socket")),
    }
}

/// Accepts only plain names joined by slashes, or nothing.
fn checked_relative(bytes: &[u8]) -> Result<&Path> {
    let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    if bytes.len() > MAX_RELATIVE_PATH_BYTES {
        return Err(broken(&format!("a path of more than {MAX_RELATIVE_PATH_BYTES} bytes")));
    }
    let path = Path::new(OsStr::from_bytes(bytes));
    if bytes.is_empty() || bytes.split(|&byte| byte == b'/').all(is_plain) {
        return Ok(path);
    }
    Err(broken(&format!("the path {path:?}, which could lead out of the destination")))
}
