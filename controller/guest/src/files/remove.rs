//! RemovePath.

use std::path::Path;

use rustix::{
    fs::{self, AtFlags, FileType},
    io::Errno,
};
use sandgate_proto::v1::{ErrorReason, RemovePathRequest};

use super::{
    error::{PathError, Result},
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
    remove_content(Walk::open(path)?, &request.path).await?;
    Ok(fs::rmdir(path)?)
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

/// Removes all that it can, and reports the first entry that stays.
async fn remove_content(mut walk: Walk, shown: &str) -> Result<()> {
    let mut outcome = Ok(());
    while let Some(step) = walk.step() {
        let removed = match step {
            // A directory that cannot be entered can still be removed if it is empty.
            Step::Entry(FileType::Directory) => walk
                .enter()
                .or_else(|cause| unlink(&walk, AtFlags::REMOVEDIR).map_err(|_| cause.into())),
            Step::Entry(_) => unlink(&walk, AtFlags::empty()),
            Step::Left => unlink(&walk, AtFlags::REMOVEDIR),
            Step::Failed(errno) => Err(errno.into()),
        };
        if outcome.is_ok() {
            outcome = removed.map_err(|error| error.about(&join(shown, walk.path())));
        }
        yield_if_due().await;
    }
    outcome
}

fn unlink(walk: &Walk, flags: AtFlags) -> Result<()> {
    match fs::unlinkat(walk.dir(), walk.name(), flags) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
