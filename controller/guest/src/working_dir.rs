//! Makes the working directory again, after a command has removed it.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, lchown},
    path::Path,
};

use crate::users::Users;

/// The directory belongs to the default user. Does nothing if it exists.
pub fn restore(path: &Path, users: &Users) -> io::Result<()> {
    let user = users.resolve("").map_err(io::Error::other)?;
    let made = user.act(|| fs::create_dir_all(path))?;
    let Some(owner) = user.account().filter(|_| made.is_err()) else { return made };
    // Root must not follow a link that another user could have put there.
    let mut existing = path.ancestors().flat_map(fs::symlink_metadata);
    if path.exists() || !existing.all(|found| found.is_dir() && found.uid() == 0) {
        return made;
    }
    fs::create_dir_all(path)?;
    lchown(path, Some(owner.uid), Some(owner.gid))
}
