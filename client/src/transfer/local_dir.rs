//! The local directories that a download writes to. `cap-std` keeps each operation inside its
//! directory, even if the directory changes meanwhile. This module also refuses to follow links.

use std::{ffi::OsStr, fs, io, os::unix::ffi::OsStrExt, path::Path};

use cap_std::{
    ambient_authority,
    fs::{
        Dir, DirBuilder, DirBuilderExt, File, OpenOptions, OpenOptionsExt, Permissions,
        PermissionsExt,
    },
};

use super::special_file_error;
use crate::transport::unique_id;

pub(super) struct LocalDir(Dir);

/// Makes the directory that a tree is unpacked into, and says whether it is new.
pub(super) fn make_root(path: &Path) -> io::Result<(LocalDir, bool)> {
    if let Some((parent, name)) = open_parent(path)? {
        return parent.make_child(name);
    }
    let is_new = !path.try_exists()?;
    Ok((LocalDir::make_all(path)?, is_new))
}

/// Makes the directory that a single file is written to, and returns it with the file's name.
pub(super) fn open_parent_of_file(path: &Path) -> io::Result<(LocalDir, &OsStr)> {
    let (parent, name) = open_parent(path)?.ok_or(io::ErrorKind::IsADirectory)?;
    parent.refuse_link(name)?;
    Ok((parent, name))
}

/// Splits off the path's last name, which may be a link that an earlier download left. Returns
/// None if the path ends in `/`, `.` or `..`, by which the caller asks to enter that directory.
fn open_parent(path: &Path) -> io::Result<Option<(LocalDir, &OsStr)>> {
    let bytes = path.as_os_str().as_bytes();
    let name = path.file_name().filter(|_| !bytes.ends_with(b"/") && !bytes.ends_with(b"/."));
    let (Some(parent), Some(name)) = (path.parent(), name) else { return Ok(None) };
    Ok(Some((LocalDir::make_all(&Path::new(".").join(parent))?, name)))
}

impl LocalDir {
    /// Only for a path that the caller chose, since this follows its links.
    fn make_all(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path.components().as_path())?;
        Dir::open_ambient_dir(path, ambient_authority()).map(Self)
    }

    fn child(&self, name: &OsStr) -> io::Result<Self> {
        self.refuse_link(name)?;
        self.0.open_dir(name).map(Self)
    }

    /// Also says whether the directory is new.
    pub fn make_child(&self, name: &OsStr) -> io::Result<(Self, bool)> {
        let is_new = match self.0.create_dir_with(name, DirBuilder::new().mode(0o700)) {
            Ok(()) => true,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
            Err(error) => return Err(error),
        };
        Ok((self.child(name)?, is_new))
    }

    pub fn descend(&self, relative: &Path) -> io::Result<Self> {
        relative.iter().try_fold(Self(self.0.try_clone()?), |directory, name| directory.child(name))
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.0.set_permissions(".", Permissions::from_mode(mode))
    }

    pub fn replace_with_file(
        &self,
        name: &OsStr,
        mode: u32,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.replace(name, |temporary| {
            let mut options = OpenOptions::new();
            let mut file =
                self.0.open_with(temporary, options.write(true).create_new(true).mode(0o600))?;
            write(&mut file)?;
            file.set_permissions(Permissions::from_mode(mode))
        })
    }

    pub fn replace_with_link(&self, name: &OsStr, target: &OsStr) -> io::Result<()> {
        self.replace(name, |temporary| self.0.symlink_contents(target, temporary))
    }

    /// Creates an entry under a temporary name, and renames it over any file or link at `name`.
    fn replace(&self, name: &OsStr, create: impl FnOnce(&str) -> io::Result<()>) -> io::Result<()> {
        match self.0.symlink_metadata(name) {
            Ok(old) if old.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(old) if !old.is_file() && !old.is_symlink() => return Err(special_file_error()),
            _ => {}
        }
        let temporary = format!(".sandgate-{}", unique_id());
        let outcome = create(&temporary).and_then(|()| self.0.rename(&temporary, &self.0, name));
        if outcome.is_err() {
            let _ = self.0.remove_file(&temporary);
        }
        outcome
    }

    fn refuse_link(&self, name: &OsStr) -> io::Result<()> {
        if self.0.symlink_metadata(name).is_ok_and(|found| found.is_symlink()) {
            return Err(io::Error::other(
                "a link is in the way, and a download never follows links; remove the link, or \
                 download to its target",
            ));
        }
        Ok(())
    }
}
