//! RemovePath.

use std::path::Path;

use rustix::{
    fs::{self, AtFlags, FileType},
    io::Errno,
};
use sandgate_proto::v1::{ErrorReason, RemovePathRequest};

use super::{
    error::{PathError, Result},
    limits::MAX_REMOVE_PASSES,
    paths::{join, kind_of},
    time_slices::yield_if_due,
    walk::{Step, Walk},
};

pub async fn remove(path: &Path, request: &RemovePathRequest) -> Result<()> {
    let last_name = request.path.trim_end_matches('/').rsplit('/').next();
    if matches!(last_name, Some("" | "." | "..")) {
        return Err(PathError::invalid("path", "`/`, `.` and `..` are never removed"));
    }
    // Without its trailing slash, which would make a link stand for its target.
    let path = path.components().as_path();
    if remove_if_leaf(path, request)? {
        return Ok(());
    }
    // On some filesystems, such as fuse-overlayfs, a listing skips names while others are removed.
    let mut passes_left = MAX_REMOVE_PASSES;
    loop {
        let (removed_any, outcome) = remove_content(Walk::open(path)?, &request.path).await;
        let outcome = outcome.and_then(|()| Ok(fs::rmdir(path)?));
        passes_left -= 1;
        if outcome.is_ok() || !removed_any || passes_left == 0 {
            return outcome;
        }
    }
}

/// False for a directory that has to be emptied first.
fn remove_if_leaf(path: &Path, request: &RemovePathRequest) -> Result<bool> {
    match kind_of(&fs::lstat(path)?) {
        FileType::Directory => match fs::rmdir(path) {
            Ok(()) => Ok(true),
            Err(_) if request.recursive => Ok(false),
            Err(Errno::NOTEMPTY | Errno::EXIST) => Err(PathError::new(
                ErrorReason::IsDirectory,
                "is a directory that is not empty; set `recursive` to remove it",
            )),
            Err(errno) => Err(errno.into()),
        },
        FileType::RegularFile if request.path.ends_with('/') => Err(Errno::NOTDIR.into()),
        _ => Ok(fs::unlink(path).map(|()| true)?),
    }
}

/// Removes all that it can. Returns whether that was anything, and the first entry that stays.
async fn remove_content(mut walk: Walk, shown: &str) -> (bool, Result<()>) {
    let (mut removed_any, mut outcome) = (false, Ok(()));
    while let Some(step) = walk.step() {
        let removed = match step {
            // A directory that cannot be entered can still be removed if it is empty.
            Step::Entry(FileType::Directory) => match walk.enter() {
                Ok(()) => continue,
                Err(cause) => unlink(&walk, AtFlags::REMOVEDIR).map_err(|_| cause.into()),
            },
            Step::Entry(_) => unlink(&walk, AtFlags::empty()),
            Step::Left => unlink(&walk, AtFlags::REMOVEDIR),
            Step::Failed(errno) => Err(errno.into()),
        };
        removed_any |= removed.is_ok();
        if outcome.is_ok() {
            outcome = removed.map_err(|error| error.about(&join(shown, walk.path())));
        }
        yield_if_due().await;
    }
    (removed_any, outcome)
}

fn unlink(walk: &Walk, flags: AtFlags) -> Result<()> {
    match fs::unlinkat(walk.dir(), walk.name(), flags) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
