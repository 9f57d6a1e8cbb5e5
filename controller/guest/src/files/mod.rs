//! The Files service: each call resolves its path and does its work on the workers.

mod copy;
mod dir_entry;
mod edit;
mod error;
mod get;
mod glob;
mod grep;
mod latin1;
mod limits;
mod list;
mod paths;
mod pattern;
mod put;
mod read;
mod remove;
mod rename;
mod search;
mod staged_file;
#[cfg(test)]
mod tests;
mod time_slices;
mod walk;
mod window;

use std::{path::PathBuf, sync::Arc};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use sandgate_proto::{
    Failure,
    v1::{files_server::Files, *},
};
use tokio::sync::Mutex;
use tonic::{Request, Response, Status, Streaming};

pub use self::copy::Tree;
use self::{
    error::PathError, get::Download, pattern::Pattern, put::Upload, time_slices::on_workers,
};
use crate::{request_log::RequestLog, users::Users};

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    working_dir: PathBuf,
    /// Locked for a [`staged_file::WriteLock`].
    writing: Mutex<()>,
    requests: Arc<RequestLog>,
    users: Arc<Users>,
}

impl Service {
    pub fn new(working_dir: PathBuf, requests: Arc<RequestLog>, users: Arc<Users>) -> Self {
        Self(Arc::new(Shared { working_dir, writing: Mutex::new(()), requests, users }))
    }

    /// Resolves `path` and does `work` there, on the workers and as `user`.
    fn at_path<T, W, F>(
        &self,
        user: &str,
        path: &str,
        work: W,
    ) -> impl Future<Output = Result<T, Failure>> + use<T, W, F>
    where
        T: Send + 'static,
        W: FnOnce(PathBuf) -> F + Send + 'static,
        F: Future<Output = Result<T, PathError>> + Send + 'static,
    {
        let (shared, user, path) = (self.0.clone(), self.0.users.resolve(user), path.to_owned());
        let work = async move {
            let done = async { work(paths::resolve(&shared.working_dir, &path)?).await };
            done.await.map_err(|error| paths::suggest(error, &shared.working_dir, &path).at(&path))
        };
        async move { on_workers(user?, work).await? }
    }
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
        let first = messages.message().await?.unwrap_or_default();
        let user = self.0.users.resolve(&first.user)?;
        let (mut upload, mut next) = (Upload::new(self.0.clone()), Some(first));
        while let Some(message) = next {
            upload = on_workers(user.clone(), upload.write_parts(message.parts)).await??;
            next = messages.message().await?;
        }
        if upload.has_work_left() {
            return Ok(Response::new(on_workers(user, upload.finish()).await??));
        }
        Ok(Response::new(upload.finish().await?))
    }

    async fn get_files(&self, request: Request<GetFilesRequest>) -> Reply<Self::GetFilesStream> {
        let user = self.0.users.resolve(&request.get_ref().user)?;
        let download = Download::new(self.0.clone(), request.into_inner());
        let messages = stream::try_unfold((Some(download), user), |(download, user)| async {
            let Some(download) = download else { return Ok::<_, Failure>(None) };
            let (message, rest) = on_workers(user.clone(), download.next_message()).await?;
            Ok((!message.parts.is_empty()).then_some((message, (rest, user))))
        });
        Ok(Response::new(messages.err_into().boxed()))
    }

    async fn stat(&self, request: Request<StatRequest>) -> Reply<StatResponse> {
        let StatRequest { path, user, follow_links, .. } = request.into_inner();
        let shown = path.clone();
        let info = self.at_path(&user, &path, move |path| async move {
            paths::stat(&path, shown, follow_links)
        });
        Ok(Response::new(StatResponse { info: Some(info.await?) }))
    }

    async fn list_dir(&self, request: Request<ListDirRequest>) -> Reply<ListDirResponse> {
        let request = request.into_inner();
        let (user, path) = (request.user.clone(), request.path.clone());
        let page =
            self.at_path(&user, &path, |path| async move { list::list(&path, &request).await });
        Ok(Response::new(page.await?))
    }

    async fn read_text(&self, request: Request<ReadTextRequest>) -> Reply<ReadTextResponse> {
        let request = request.into_inner();
        let (user, path) = (request.user.clone(), request.path.clone());
        let content = self
            .at_path(&user, &path, |path| async move { read::read_text(&path, &request).await });
        Ok(Response::new(ReadTextResponse { content: Some(content.await?) }))
    }

    async fn glob(&self, request: Request<GlobRequest>) -> Reply<GlobResponse> {
        let GlobRequest { pattern, path, user, .. } = request.into_inner();
        let pattern = Pattern::parse(&pattern)?;
        let found = self.at_path(&user, &or_working_dir(path), |path| async move {
            glob::glob(&path, pattern).await
        });
        Ok(Response::new(found.await?))
    }

    async fn grep(&self, request: Request<GrepRequest>) -> Reply<GrepResponse> {
        let mut request = request.into_inner();
        request.path = or_working_dir(request.path);
        grep::check_text(&request.pattern)?;
        let glob = (!request.glob.is_empty()).then(|| Pattern::parse(&request.glob)).transpose()?;
        let search = |shard| {
            let (copy, glob) = (request.clone(), glob.clone());
            self.at_path(&request.user, &request.path, move |path| async move {
                grep::grep(&path, &copy, glob, shard).await
            })
        };
        let (first, second) = tokio::try_join!(search(0), search(1))?;
        Ok(Response::new(grep::merge(&request, first, second)))
    }

    async fn edit_file(&self, request: Request<EditFileRequest>) -> Reply<EditFileResponse> {
        let (request, shared) = (request.into_inner(), self.0.clone());
        let attempt = self.0.requests.attempt(&request.request_id, &request.boot_id, &request);
        let (user, path) = (request.user.clone(), request.path.clone());
        let work = self.at_path(&user, &path, |path| async move {
            edit::edit(&path, &request, &shared.writing.lock().await).await
        });
        Ok(Response::new(attempt.once(work).await?))
    }

    async fn move_path(&self, request: Request<MovePathRequest>) -> Reply<MovePathResponse> {
        let (request, shared) = (request.into_inner(), self.0.clone());
        let attempt = self.0.requests.attempt(&request.request_id, &request.boot_id, &request);
        let work = self.at_path(&request.user, &request.source, |source| async move {
            let _lock = shared.writing.lock().await;
            rename::rename(&source, &shared.working_dir, &request.target)
        });
        attempt.once_without_result(work).await?;
        Ok(Response::new(MovePathResponse {}))
    }

    async fn remove_path(&self, request: Request<RemovePathRequest>) -> Reply<RemovePathResponse> {
        let request = request.into_inner();
        let attempt = self.0.requests.attempt(&request.request_id, &request.boot_id, &request);
        let (user, path) = (request.user.clone(), request.path.clone());
        let work =
            self.at_path(&user, &path, |path| async move { remove::remove(&path, &request).await });
        attempt.once_without_result(work).await?;
        Ok(Response::new(RemovePathResponse {}))
    }

    // The controller serves the rest with PutFiles and GetFiles, which every guest has.

    async fn make_dir(&self, _: Request<MakeDirRequest>) -> Reply<MakeDirResponse> {
        Err(Status::unimplemented("the controller serves this call"))
    }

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
