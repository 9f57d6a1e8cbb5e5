//! Glob.

use std::path::{Path, PathBuf};

use rustix::{
    fs::{self, FileType},
    io::Errno,
};
use sandgate_proto::v1::{GlobResponse, Truncation};

use super::{
    error::Result,
    limits::{GLOB_TIME, ITEM_OVERHEAD_BYTES, MAX_GLOB_MATCHES, MAX_RESULT_BYTES},
    paths::{describe, from_bytes, join, kind_of},
    pattern::Pattern,
    search::Search,
};

pub async fn glob(top: &Path, pattern: Pattern) -> Result<GlobResponse> {
    let mut search = Search::new(top, Some(pattern), GLOB_TIME)?;
    let shown = top.components().collect::<PathBuf>().to_string_lossy().into_owned();
    let real_top = top.canonicalize()?;
    let mut matches = Vec::new();
    let mut result_bytes = 0;
    while let Some(kind) = search.next().await {
        let walk = &search.walk;
        if kind == FileType::Symlink {
            let target = real_top.join(from_bytes(walk.path())).canonicalize();
            if !target.is_ok_and(|target| target.starts_with(&real_top)) {
                continue;
            }
        }
        match fs::statat(walk.dir(), walk.name(), fs::AtFlags::empty()) {
            Ok(status) if kind_of(&status) == FileType::RegularFile => {
                let info = describe(join(&shown, walk.path()), &status);
                result_bytes += info.path.len() + ITEM_OVERHEAD_BYTES;
                if matches.len() == MAX_GLOB_MATCHES || result_bytes > MAX_RESULT_BYTES {
                    search.note(Truncation::Budget);
                    break;
                }
                matches.push(info);
            }
            Ok(_) | Err(Errno::NOENT) => {}
            Err(_) => search.note(Truncation::Unreadable),
        }
    }
    matches.sort_unstable_by(|left, right| left.path.cmp(&right.path));
    Ok(GlobResponse { matches, truncation: search.truncation.into() })
}
