//! MovePath.

use std::path::Path;

use rustix::{
    fs::{self, CWD},
    io::Errno,
};
use sandgate_proto::v1::ErrorReason;

use super::{
    dir_entry::DirEntryRef,
    error::{PathError, Result},
    paths::resolve,
};

pub fn rename(source: &Path, working_dir: &Path, target: &str) -> Result<()> {
    // Without a trailing slash, which would make a link stand for its target.
    let source = source.components().as_path();
    // Checked first, so that a missing source makes no directories.
    fs::lstat(source)?;
    let entry =
        resolve(working_dir, target).and_then(|path| DirEntryRef::of(path.components().as_path()));
    let entry = entry.map_err(|error| error.about(target))?;
    fs::renameat(CWD, source, &entry.dir, &entry.name[..]).map_err(|errno| match errno {
        Errno::XDEV => PathError::new(
            ErrorReason::FileIo,
            "cannot be moved atomically: the target is on another filesystem, or the directory \
             belongs to the image; use `mv` in a command, which copies",
        ),
        Errno::INVAL => PathError::invalid("target", "a directory cannot be moved into itself"),
        Errno::ISDIR | Errno::NOTEMPTY | Errno::EXIST => {
            let problem =
                "is a directory; give the new name in full, or remove the directory first";
            PathError::new(ErrorReason::IsDirectory, problem).about(target)
        }
        Errno::NOTDIR => PathError::from(errno).about(target),
        errno => errno.into(),
    })
}
