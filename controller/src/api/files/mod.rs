mod grep;
mod history;
mod pack;
mod single;
#[cfg(test)]
mod tests;
mod unpack;

use futures_util::{StreamExt, TryStreamExt, stream};
use sandgate_proto::v1::{files_server::Files, *};
use tonic::{Request, Response, Streaming};

use self::history::{Change, Upload};
use super::{
    Handlers, Replies, Reply,
    limits::{FAST_CALL_TIMEOUT, FILE_CALL_TIMEOUT},
    relay::{Relay, first_request},
};
use crate::{
    access::{Permit, verb},
    link::protocol_error,
};

#[tonic::async_trait]
impl Files for Handlers {
    type GetFilesStream = Replies<GetFilesResponse>;
    type GetArchiveStream = Replies<GetArchiveResponse>;

    async fn read_file(&self, request: Request<ReadFileRequest>) -> Reply<ReadFileResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        Ok(Response::new(single::read(relay, request).await?))
    }

    async fn write_file(&self, request: Request<WriteFileRequest>) -> Reply<WriteFileResponse> {
        let (permit, request) = Permit::<verb::FilesWrite>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        let WriteFileRequest { path, data, mode, user, .. } = request;
        let change = Change::new(&permit, &relay, HistoryKind::FileWritten, &path, &user);
        let header = EntryHeader { path, mode, ..Default::default() };
        Ok(Response::new(change.finish(single::put(relay, header, data, user).await)?))
    }

    async fn put_archive(
        &self,
        request: Request<Streaming<PutArchiveRequest>>,
    ) -> Reply<PutArchiveResponse> {
        let (permit, mut rest) = Permit::<verb::FilesWrite>::claim(request)?;
        let first = first_request(&mut rest).await?;
        let mut relay =
            Relay::for_new_work(&permit, &first.sandbox_id, &first.user).await?.long_lived().await;
        let archive = stream::iter([Ok(first.data)]).chain(rest.map_ok(|request| request.data));
        let (requests, index) = unpack::unpack(first.path, archive.boxed())?;
        let upload = Upload::new(&permit, &relay, &first.user);
        let requests = relay
            .forward_requests(PutFilesRequest { user: first.user, ..Default::default() }, requests);
        let requests = upload.watch(requests);
        let answer = relay.upload(FILE_CALL_TIMEOUT, relay.files().put_files(requests)).await?;
        upload.finish(&answer);
        // Dropping the relay ends the upload, in case the guest has answered too early.
        drop(relay);
        let index = index.await.map_err(|_| protocol_error("answered before the upload's end"))?;
        Ok(Response::new(index.complete(answer)?))
    }

    async fn get_archive(
        &self,
        request: Request<GetArchiveRequest>,
    ) -> Reply<Self::GetArchiveStream> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        let tree = GetFilesRequest {
            paths: vec![request.path],
            user: request.user,
            recursive: true,
            ..Default::default()
        };
        Ok(Response::new(pack::pack(relay.entry_parts(tree).await?)))
    }

    async fn put_files(
        &self,
        request: Request<Streaming<PutFilesRequest>>,
    ) -> Reply<PutFilesResponse> {
        let (permit, mut rest) = Permit::<verb::FilesWrite>::claim(request)?;
        let first = first_request(&mut rest).await?;
        let mut relay =
            Relay::for_new_work(&permit, &first.sandbox_id, &first.user).await?.long_lived().await;
        let upload = Upload::new(&permit, &relay, &first.user);
        let requests = upload.watch(relay.forward_requests(first, rest));
        let answer = relay.upload(FILE_CALL_TIMEOUT, relay.files().put_files(requests)).await?;
        upload.finish(&answer);
        Ok(Response::new(answer))
    }

    async fn get_files(&self, request: Request<GetFilesRequest>) -> Reply<Self::GetFilesStream> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        if request.offset > 0 || request.length.is_some() {
            relay.require_current_guest("`offset` and `length` in GetFiles (ReadFile has them)")?;
        }
        Ok(Response::new(relay.download(request).await?))
    }

    async fn stat(&self, request: Request<StatRequest>) -> Reply<StatResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        Ok(Response::new(relay.call(FAST_CALL_TIMEOUT, relay.files().stat(request)).await?))
    }

    async fn list_dir(&self, request: Request<ListDirRequest>) -> Reply<ListDirResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        Ok(Response::new(relay.call(FILE_CALL_TIMEOUT, relay.files().list_dir(request)).await?))
    }

    async fn read_text(&self, request: Request<ReadTextRequest>) -> Reply<ReadTextResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        Ok(Response::new(relay.call(FILE_CALL_TIMEOUT, relay.files().read_text(request)).await?))
    }

    async fn glob(&self, request: Request<GlobRequest>) -> Reply<GlobResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        Ok(Response::new(relay.call(FILE_CALL_TIMEOUT, relay.files().glob(request)).await?))
    }

    async fn grep(&self, request: Request<GrepRequest>) -> Reply<GrepResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        Ok(Response::new(grep::grep(&relay, request).await?))
    }

    async fn edit_file(&self, request: Request<EditFileRequest>) -> Reply<EditFileResponse> {
        let (permit, request) = Permit::<verb::FilesWrite>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        relay.admit(&request.request_id, &request.boot_id)?;
        let change =
            Change::new(&permit, &relay, HistoryKind::FileWritten, &request.path, &request.user)
                .once(&request.request_id, &request.boot_id, &request);
        let answer = relay.call(FILE_CALL_TIMEOUT, relay.files().edit_file(request)).await;
        Ok(Response::new(change.finish(answer)?))
    }

    async fn make_dir(&self, request: Request<MakeDirRequest>) -> Reply<MakeDirResponse> {
        let (permit, request) = Permit::<verb::FilesWrite>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        let MakeDirRequest { path, mode, user, .. } = request;
        let change = Change::new(&permit, &relay, HistoryKind::DirectoryMade, &path, &user);
        let header =
            EntryHeader { path, mode, kind: FileKind::Directory.into(), ..Default::default() };
        change.finish(single::put(relay, header, Default::default(), user).await)?;
        Ok(Response::new(MakeDirResponse {}))
    }

    async fn move_path(&self, request: Request<MovePathRequest>) -> Reply<MovePathResponse> {
        let (permit, request) = Permit::<verb::FilesWrite>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        relay.require_current_guest("MovePath")?;
        let change =
            Change::new(&permit, &relay, HistoryKind::FileMoved, &request.source, &request.user)
                .with_target(&request.target)
                .once(&request.request_id, &request.boot_id, &request);
        let answer = relay.call(FILE_CALL_TIMEOUT, relay.files().move_path(request)).await;
        Ok(Response::new(change.finish(answer)?))
    }

    async fn remove_path(&self, request: Request<RemovePathRequest>) -> Reply<RemovePathResponse> {
        let (permit, request) = Permit::<verb::FilesWrite>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        relay.admit(&request.request_id, &request.boot_id)?;
        let change =
            Change::new(&permit, &relay, HistoryKind::FileRemoved, &request.path, &request.user)
                .once(&request.request_id, &request.boot_id, &request);
        let answer = relay.call(FILE_CALL_TIMEOUT, relay.files().remove_path(request)).await;
        Ok(Response::new(change.finish(answer)?))
    }
}
