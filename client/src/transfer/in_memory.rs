//! Reads and writes of files whose content is in memory.

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use sandgate_proto::{
    limits::{CHUNK_BYTES, MAX_UNARY_DATA_BYTES},
    v1::{self, ErrorReason},
};

use super::ByteCounter;
use crate::{
    Error, Result, Sandbox,
    error::{check_result_size, required},
    transport::{ResponseStream, call},
};

/// An upper bound on what an `EntryPart` takes in a message, beside its path and data.
const PART_OVERHEAD_BYTES: usize = 64;

impl Sandbox {
    /// Creates or replaces a file, and makes its parents. An existing file keeps its mode.
    pub async fn write_file(&self, path: &str, data: impl Into<Bytes>) -> Result<()> {
        self.write_one(path.into(), data.into(), None).await
    }

    /// As [`write_file`](Self::write_file), with permission bits such as `0o755`.
    pub async fn write_file_with_mode(
        &self,
        path: &str,
        data: impl Into<Bytes>,
        mode: u32,
    ) -> Result<()> {
        self.write_one(path.into(), data.into(), Some(mode)).await
    }

    async fn write_one(&self, path: String, data: Bytes, mode: Option<u32>) -> Result<()> {
        if data.len() > MAX_UNARY_DATA_BYTES {
            return self.write_many(vec![(path, data)], mode).await?.swap_remove(0);
        }
        let request = v1::WriteFileRequest {
            sandbox_id: self.id().into(),
            path,
            data,
            mode,
            user: self.user().into(),
        };
        call!(self.transport(), files.write_file, request).map(drop)
    }

    /// Writes many files in one call, and returns a result for each, in order.
    pub async fn put_files(
        &self,
        files: impl IntoIterator<Item = (impl Into<String>, impl Into<Bytes>)>,
    ) -> Result<Vec<Result<()>>> {
        let files = files.into_iter().map(|(path, data)| (path.into(), data.into())).collect();
        self.write_many(files, None).await
    }

    async fn write_many(
        &self,
        files: Vec<(String, Bytes)>,
        mode: Option<u32>,
    ) -> Result<Vec<Result<()>>> {
        let messages = put_files_messages(self, &files, mode);
        let put = |sent: ByteCounter| {
            let messages = stream::iter(messages.clone()).map(move |message| {
                sent.add(CHUNK_BYTES);
                message
            });
            let mut files = self.transport().files();
            // Unless it is boxed, the compiler cannot show that this future is `Send`.
            async move { Ok(files.put_files(messages).await?.into_inner()) }.boxed()
        };
        let mut results: Vec<Result<()>> = files.iter().map(|_| Ok(())).collect();
        for failure in self.retry_transfer(put).await?.failures {
            let index = failure.index as usize;
            let (path, _) = required(files.get(index), "file for a failure")?;
            results[index] = Err(Error::of_entry(path, failure.error));
        }
        Ok(results)
    }

    pub async fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        match self.read_small(path, 0, None).await {
            Err(error) if error.reason() == Some(ErrorReason::FileTooLarge) => {
                self.get_files([path]).await?.swap_remove(0)
            }
            outcome => outcome,
        }
    }

    /// Reads `length` bytes, at most 3 MiB, from `offset`. Returns fewer at the end of the file.
    pub async fn read_file_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.read_small(path, offset, Some(length)).await
    }

    async fn read_small(&self, path: &str, offset: u64, length: Option<u64>) -> Result<Vec<u8>> {
        let request = v1::ReadFileRequest {
            sandbox_id: self.id().into(),
            path: path.into(),
            offset,
            length,
            user: self.user().into(),
        };
        Ok(call!(self.transport(), files.read_file, request)?.data.into())
    }

    /// Reads many files in one call, and returns a result for each, in order.
    pub async fn get_files(
        &self,
        paths: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Vec<Result<Vec<u8>>>> {
        let paths: Vec<String> = paths.into_iter().map(Into::into).collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let request = v1::GetFilesRequest {
            sandbox_id: self.id().into(),
            paths,
            user: self.user().into(),
            ..Default::default()
        };
        self.retry_transfer(|received| self.get_files_once(&request, received)).await
    }

    async fn get_files_once(
        &self,
        request: &v1::GetFilesRequest,
        received: ByteCounter,
    ) -> Result<Vec<Result<Vec<u8>>>> {
        let response = self.transport().files().get_files(request.clone()).await?;
        let mut messages = ResponseStream::from(response);
        let (mut files, mut content) = (Vec::new(), Vec::new());
        while let Some(message) = messages.next().await? {
            for part in message.parts {
                received.add(part.data.len());
                check_result_size(received.total(), "use `download`, which streams to disk")?;
                content.extend_from_slice(&part.data);
                if part.error.is_some() {
                    let path = required(request.paths.get(files.len()), "path for a failure")?;
                    files.push(Err(Error::of_entry(path, part.error)));
                    content.clear();
                } else if part.last {
                    files.push(Ok(std::mem::take(&mut content)));
                }
            }
        }
        required((files.len() == request.paths.len()).then_some(files), "result for some files")
    }
}

/// Splits large files, and joins small ones, into messages of about one chunk.
fn put_files_messages(
    sandbox: &Sandbox,
    files: &[(String, Bytes)],
    mode: Option<u32>,
) -> Vec<v1::PutFilesRequest> {
    let mut message = v1::PutFilesRequest {
        sandbox_id: sandbox.id().into(),
        parts: Vec::new(),
        user: sandbox.user().into(),
    };
    let (mut messages, mut message_bytes) = (Vec::new(), 0);
    for (path, data) in files {
        let mut header = Some(v1::EntryHeader { path: path.clone(), mode, ..Default::default() });
        let mut rest = data.clone();
        while header.is_some() || !rest.is_empty() {
            if message_bytes >= CHUNK_BYTES {
                messages.push(std::mem::take(&mut message));
                message_bytes = 0;
            }
            let (data, last) = (rest.split_to(rest.len().min(CHUNK_BYTES)), rest.is_empty());
            message_bytes += PART_OVERHEAD_BYTES + path.len() + data.len();
            message.parts.push(v1::EntryPart { header: header.take(), data, last, error: None });
        }
    }
    messages.push(message);
    messages
}
