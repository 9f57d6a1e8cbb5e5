//! The Files service: each call resolves its path and does its work on the workers.

mod dir_entry;
mod edit;
mod error;
mod get;
mod glob;
mod grep;
mod limits;
mod list;
mod paths;
mod pattern;
mod put;
mod read;
mod remove;
mod search;
mod staged_file;
#[cfg(test)]
mod tests;
mod time_slices;
mod walk;
mod window;

use std::{path::PathBuf, sync::Arc};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use sandgate_proto::{
    Failure,
    v1::{files_server::Files, *},
};
use tokio::sync::Mutex;
use tonic::{Request, Response, Status, Streaming};

use self::{get::Download, pattern::Pattern, put::Upload, time_slices::on_workers};
use crate::request_log::RequestLog;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    working_dir: PathBuf,
    /// Locked for a [`staged_file::WriteLock`].
    writing: Mutex<()>,
    requests: Arc<RequestLog>,
}

impl Service {
    pub fn new(working_dir: PathBuf, requests: Arc<RequestLog>) -> Self {
        Self(Arc::new(Shared { working_dir, writing: Mutex::new(()), requests }))
    }

    fn resolve(&self, path: &str) -> Result<PathBuf, Failure> {
        paths::resolve(&self.0.working_dir, path).map_err(|error| error.at(path))
    }
}

async fn reply<T: Send + 'static>(
    work: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Reply<T> {
    Ok(Response::new(on_workers(work).await?))
}

fn or_working_dir(path: String) -> String {
    if path.is_empty() { ".".to_owned() } else { path }
}

#[tonic::async_trait]
impl Files for Service {
    type GetFilesStream = BoxStream<'static, Result<GetFilesResponse, Status>>;
    type GetArchiveStream = stream::Empty<Result<GetArchiveResponse, Status>>;

    async fn put_files(
        &self,
        request: Request<Streaming<PutFilesRequest>>,
    ) -> Reply<PutFilesResponse> {
        let mut messages = request.into_inner();
        let mut upload = Upload::new(self.0.clone());
        while let Some(message) = messages.message().await? {
            upload = on_workers(upload.write_parts(message.parts)).await?;
        }
        if upload.has_work_left() {
            return reply(upload.finish()).await;
        }
        Ok(Response::new(upload.finish().await?))
    }

    async fn get_files(&self, request: Request<GetFilesRequest>) -> Reply<Self::GetFilesStream> {
        let download = Download::new(self.0.clone(), request.into_inner());
        let messages = stream::unfold(Some(download), |download| async {
            let (message, rest) = on_workers(download?.next_message()).await;
            (!message.parts.is_empty()).then_some((Ok(message), rest))
        });
        Ok(Response::new(messages.boxed()))
    }

    async fn stat(&self, request: Request<StatRequest>) -> Reply<StatResponse> {
        let request = request.into_inner();
        let path = self.resolve(&request.path)?;
        reply(async move {
            let info = paths::stat(&path, request.path.clone(), request.follow_links);
            Ok(StatResponse { info: Some(info.map_err(|error| error.at(&request.path))?) })
        })
        .await
    }

    async fn list_dir(&self, request: Request<ListDirRequest>) -> Reply<ListDirResponse> {
        let request = request.into_inner();
        let path = self.resolve(&request.path)?;
        reply(async move { list::list(&path, &request).await.map_err(|error| error.at(&request.path)) })
            .await
    }

    async fn read_text(&self, request: Request<ReadTextRequest>) -> Reply<ReadTextResponse> {
        let request = request.into_inner();
        let path = self.resolve(&request.path)?;
        reply(async move {
            let content = read::read_text(&path, &request).await;
            Ok(ReadTextResponse {
                content: Some(content.map_err(|error| error.at(&request.path))?),
            })
        })
        .await
    }

    async fn glob(&self, request: Request<GlobRequest>) -> Reply<GlobResponse> {
        let GlobRequest { pattern, path, .. } = request.into_inner();
        let shown = or_working_dir(path);
        let path = self.resolve(&shown)?;
        reply(async move {
            glob::glob(&path, Pattern::parse(&pattern)?).await.map_err(|error| error.at(&shown))
        })
        .await
    }

    async fn grep(&self, request: Request<GrepRequest>) -> Reply<GrepResponse> {
        let mut request = request.into_inner();
        request.path = or_working_dir(request.path);
        let path = self.resolve(&request.path)?;
        grep::check_text(&request.pattern)?;
        reply(async move {
            let glob =
                (!request.glob.is_empty()).then(|| Pattern::parse(&request.glob)).transpose()?;
            grep::grep(&path, &request, glob).await.map_err(|error| error.at(&request.path))
        })
        .await
    }

    async fn edit_file(&self, request: Request<EditFileRequest>) -> Reply<EditFileResponse> {
        let request = request.into_inner();
        let path = self.resolve(&request.path)?;
        let (shared, requests) = (self.0.clone(), &self.0.requests);
        let attempt = requests.attempt(&request.request_id, &request.boot_id, &request);
        let work = on_workers(async move {
            let edited = edit::edit(&path, &request, &shared.writing.lock().await).await;
            edited.map_err(|error| error.at(&request.path))
        });
        Ok(Response::new(EditFileResponse { occurrences: attempt.once(work).await? }))
    }

    async fn remove_path(&self, request: Request<RemovePathRequest>) -> Reply<RemovePathResponse> {
        let request = request.into_inner();
        let path = self.resolve(&request.path)?;
        let attempt = self.0.requests.attempt(&request.request_id, &request.boot_id, &request);
        attempt
            .once(on_workers(async move { remove::remove(&path, &request).await.map(|()| 0) }))
            .await?;
        Ok(Response::new(RemovePathResponse {}))
    }

    // The controller serves the rest with PutFiles and GetFiles, which every guest has.

    async fn read_file(&self, _: Request<ReadFileRequest>) -> Reply<ReadFileResponse> {
        Err(Status::unimplemented("the controller serves this call"))
    }

    async fn write_file(&self, _: Request<WriteFileRequest>) -> Reply<WriteFileResponse> {
        Err(Status::unimplemented("the controller serves this call"))
    }

    async fn put_archive(
        &self,
        _: Request<Streaming<PutArchiveRequest>>,
    ) -> Reply<PutArchiveResponse> {
        Err(Status::unimplemented("the controller serves this call"))
    }

    async fn get_archive(&self, _: Request<GetArchiveRequest>) -> Reply<Self::GetArchiveStream> {
        Err(Status::unimplemented("the controller serves this call"))
    }
}
