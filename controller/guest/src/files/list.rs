//! ListDir.

use std::{collections::BinaryHeap, path::Path};

use bytes::Bytes;
use rustix::io::Errno;
use sandgate_proto::v1::{FileInfo, ListDirRequest, ListDirResponse};

use super::{
    error::Result,
    limits::{ITEM_OVERHEAD_BYTES, MAX_PAGE_ENTRIES, MAX_RESULT_BYTES},
    paths::{describe_entry, join, wire_kind},
    time_slices::yield_if_due,
    walk::{Step, Walk},
};

/// A page's token is its last name, so a change in the directory never repeats or hides another.
pub async fn list(path: &Path, request: &ListDirRequest) -> Result<ListDirResponse> {
    let mut walk = Walk::open(path)?;
    let mut first_names = BinaryHeap::new();
    let mut more = false;
    while let Some(step) = walk.step() {
        match step {
            Step::Entry(kind) if walk.name() > &request.page_token[..] => {
                first_names.push((Box::<[u8]>::from(walk.name()), wire_kind(kind)));
                if first_names.len() > MAX_PAGE_ENTRIES {
                    first_names.pop();
                    more = true;
                }
            }
            Step::Failed(errno) => return Err(errno.into()),
            _ => {}
        }
        yield_if_due().await;
    }

    let mut entries = Vec::with_capacity(first_names.len());
    let mut last_name = Box::default();
    let mut page_bytes = 0;
    for (name, kind) in first_names.into_sorted_vec() {
        if page_bytes >= MAX_RESULT_BYTES {
            more = true;
            break;
        }
        let info = match describe_entry(walk.dir(), &*name, join(&request.path, &name)) {
            Ok(info) => Some(info),
            Err(Errno::NOENT) => None,
            // A directory without the search permission still gives names and kinds.
            Err(_) => Some(FileInfo {
                path: join(&request.path, &name),
                kind: kind.into(),
                ..FileInfo::default()
            }),
        };
        if let Some(info) = info {
            page_bytes += info.path.len() + info.link_target.len() + ITEM_OVERHEAD_BYTES;
            entries.push(info);
        }
        last_name = name;
        yield_if_due().await;
    }
    let next_page_token = if more { Bytes::from(last_name) } else { Bytes::new() };
    Ok(ListDirResponse { entries, next_page_token })
}
