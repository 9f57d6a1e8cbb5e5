//! Transfers from and to memory.

use bytes::Bytes;
use sandgate_proto::{limits::CHUNK_BYTES, v1};

use super::{broken, packer::Packer};
use crate::{
    Error, Result, Sandbox,
    error::{check_gathered, required},
    transport::{Repeat, Replies},
};

impl Sandbox {
    /// Writes a file atomically and makes its parents. An existing one keeps its mode.
    pub async fn write_file(&self, path: &str, data: impl Into<Bytes>) -> Result<()> {
        self.put(vec![(path.into(), data.into())], None).await?.swap_remove(0)
    }

    /// As [`write_file`](Self::write_file), with permission bits such as `0o755`.
    pub async fn write_file_with_mode(
        &self,
        path: &str,
        data: impl Into<Bytes>,
        mode: u32,
    ) -> Result<()> {
        self.put(vec![(path.into(), data.into())], Some(mode)).await?.swap_remove(0)
    }

    /// Writes many files in one call, and answers for each, in order.
    pub async fn put_files(
        &self,
        files: impl IntoIterator<Item = (impl Into<String>, impl Into<Bytes>)>,
    ) -> Result<Vec<Result<()>>> {
        let files = files.into_iter().map(|(path, data)| (path.into(), data.into())).collect();
        self.put(files, None).await
    }

    async fn put(&self, files: Vec<(String, Bytes)>, mode: Option<u32>) -> Result<Vec<Result<()>>> {
        let messages = pack(self.id(), &files, mode);
        let response = self
            .transport()
            .unary(Repeat::Freely, messages, |messages| async {
                self.transport().files().put_files(tokio_stream::iter(messages)).await
            })
            .await?;
        if response.written.saturating_add(response.failures.len() as u64) != files.len() as u64 {
            return Err(broken("no answer for some of the files"));
        }
        let mut outcomes: Vec<Result<()>> = files.iter().map(|_| Ok(())).collect();
        for failure in response.failures {
            let index = usize::try_from(failure.index).unwrap_or(usize::MAX);
            let (path, _) = files.get(index).ok_or_else(|| broken("a failure of no file"))?;
            outcomes[index] = Err(Error::of_entry(path, required(failure.error, "error")?));
        }
        Ok(outcomes)
    }

    pub async fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        self.get_files([path]).await?.swap_remove(0)
    }

    /// Reads many files in one call, and answers for each, in order.
    pub async fn get_files(
        &self,
        paths: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Vec<Result<Vec<u8>>>> {
        let paths: Vec<String> = paths.into_iter().map(Into::into).collect();
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let request =
            v1::GetFilesRequest { sandbox_id: self.id().into(), paths, ..Default::default() };
        let get = || async {
            let response = self.transport().files().get_files(request.clone()).await?;
            gather(response.into(), &request.paths).await
        };
        self.transport().attempt(Repeat::Freely, get).await
    }
}

fn pack(
    sandbox_id: &str,
    files: &[(String, Bytes)],
    mode: Option<u32>,
) -> Vec<v1::PutFilesRequest> {
    let (mut packer, mut messages) = (Packer::new(sandbox_id), Vec::new());
    for (path, data) in files {
        let mut header = Some(v1::EntryHeader { path: path.clone(), mode, ..Default::default() });
        let mut rest = data.clone();
        while header.is_some() || !rest.is_empty() {
            let data = rest.split_to(rest.len().min(CHUNK_BYTES));
            let part =
                v1::EntryPart { header: header.take(), data, last: rest.is_empty(), error: None };
            messages.extend(packer.push(part));
        }
    }
    messages.push(packer.flush());
    messages
}

async fn gather(
    mut replies: Replies<v1::GetFilesResponse>,
    paths: &[String],
) -> Result<Vec<Result<Vec<u8>>>> {
    let (mut files, mut current, mut bytes) = (Vec::new(), None::<Vec<u8>>, 0);
    while let Some(reply) = replies.next().await? {
        for part in reply.parts {
            let path = paths.get(files.len()).ok_or_else(|| broken("a file too many"))?;
            let mut content = match (part.header, current.take()) {
                (Some(header), None) if header.index as usize == files.len() => Vec::new(),
                (None, Some(content)) => content,
                _ => return Err(broken("the parts of a file out of order")),
            };
            bytes += part.data.len();
            check_gathered(bytes, "use `download`, which streams to disk")?;
            content.extend_from_slice(&part.data);
            match (part.last, part.error) {
                (_, Some(error)) => files.push(Err(Error::of_entry(path, error))),
                (true, None) => files.push(Ok(content)),
                (false, None) => current = Some(content),
            }
        }
    }
    if files.len() < paths.len() {
        return Err(broken("no answer for some of the files"));
    }
    Ok(files)
}
