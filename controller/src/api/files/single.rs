//! ReadFile, WriteFile and MakeDir, as transfers of one entry.

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use sandgate_proto::{
    Failure,
    limits::{CHUNK_BYTES, MAX_UNARY_DATA_BYTES},
    v1::{
        EntryHeader, EntryPart, ErrorReason, GetFilesRequest, PutFilesRequest, ReadFileRequest,
        ReadFileResponse, WriteFileResponse,
    },
};
use tonic::Status;

use crate::{
    api::{limits::FILE_CALL_TIMEOUT, relay::Relay},
    link::entry_failure,
};

const MAX_BYTES: u64 = MAX_UNARY_DATA_BYTES as u64;

pub async fn read(relay: Relay, request: ReadFileRequest) -> Result<ReadFileResponse, Status> {
    let ReadFileRequest { path, offset, length, user, .. } = request;
    if length.is_some_and(|length| length > MAX_BYTES) {
        let problem = format!("is at most {MAX_BYTES}; read the file in ranges, or with GetFiles");
        return Err(Failure::invalid("length", problem).into());
    }
    // One byte past the limit shows a file that is larger than its stated size, as in /proc.
    let wanted = length.unwrap_or(MAX_BYTES + 1);
    // An old guest ignores the range, and sends the whole file.
    let mut to_skip = if relay.old_guest().is_some() { offset } else { 0 };
    let paths = vec![path.clone()];
    let request =
        GetFilesRequest { paths, offset, length: Some(wanted), user, ..Default::default() };
    let mut parts = relay.entry_parts(request).await?;

    let (mut data, mut size) = (Vec::new(), 0);
    while let Some(part) = parts.try_next().await? {
        if let Some(error) = part.error {
            return Err(entry_failure(error, &path).into());
        }
        size = part.header.map_or(size, |header| header.size);
        let skipped = to_skip.min(part.data.len() as u64);
        to_skip -= skipped;
        data.extend_from_slice(&part.data[skipped as usize..]);
        data.truncate(wanted as usize);
        if length.is_none() && size.saturating_sub(offset).max(data.len() as u64) > MAX_BYTES {
            return Err(too_large(&path).into());
        }
        if data.len() as u64 == wanted {
            break;
        }
    }
    Ok(ReadFileResponse { data: data.into(), size })
}

fn too_large(path: &str) -> Failure {
    let message = format!(
        "'{path}': larger than {MAX_BYTES} bytes; read it in ranges with `offset` and `length`, \
         or with GetFiles"
    );
    Failure::new(ErrorReason::FileTooLarge, message)
        .with("path", path)
        .with("limit_bytes", MAX_BYTES)
}

pub async fn put(
    relay: Relay,
    header: EntryHeader,
    mut data: Bytes,
    user: String,
) -> Result<WriteFileResponse, Status> {
    let (path, mut header) = (header.path.clone(), Some(header));
    let mut messages = Vec::new();
    while header.is_some() || !data.is_empty() {
        let chunk = data.split_to(data.len().min(CHUNK_BYTES));
        let part =
            EntryPart { header: header.take(), data: chunk, last: data.is_empty(), error: None };
        messages.push(PutFilesRequest {
            parts: vec![part],
            user: user.clone(),
            ..Default::default()
        });
    }
    let mut files = relay.files();
    let response = relay.call(FILE_CALL_TIMEOUT, files.put_files(stream::iter(messages))).await?;
    match response.failures.into_iter().next() {
        Some(failure) => Err(entry_failure(failure.error.unwrap_or_default(), &path).into()),
        None => Ok(WriteFileResponse { written_in_place: response.written_in_place > 0 }),
    }
}
