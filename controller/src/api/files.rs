use sandgate_proto::v1::{files_server::Files, *};
use tonic::{Request, Response, Streaming};

use super::{
    Handlers, Replies, Reply,
    limits::{FILE_WORK, PROMPT},
    relay::{Entries, Relay, first_of},
};
use crate::access::{Permit, verb};

#[tonic::async_trait]
impl Files for Handlers {
    type GetFilesStream = Replies<GetFilesResponse>;
    type GetArchiveStream =
        futures_util::stream::Empty<tonic::Result<sandgate_proto::v1::GetArchiveResponse>>;

    async fn read_file(
        &self,
        _: Request<sandgate_proto::v1::ReadFileRequest>,
    ) -> Reply<sandgate_proto::v1::ReadFileResponse> {
        Err(tonic::Status::unimplemented("read_file"))
    }

    async fn write_file(
        &self,
        _: Request<sandgate_proto::v1::WriteFileRequest>,
    ) -> Reply<sandgate_proto::v1::WriteFileResponse> {
        Err(tonic::Status::unimplemented("write_file"))
    }

    async fn put_archive(
        &self,
        _: Request<Streaming<sandgate_proto::v1::PutArchiveRequest>>,
    ) -> Reply<sandgate_proto::v1::PutArchiveResponse> {
        Err(tonic::Status::unimplemented("put_archive"))
    }

    async fn get_archive(
        &self,
        _: Request<sandgate_proto::v1::GetArchiveRequest>,
    ) -> Reply<Self::GetArchiveStream> {
        Err(tonic::Status::unimplemented("get_archive"))
    }

    async fn put_files(
        &self,
        request: Request<Streaming<PutFilesRequest>>,
    ) -> Reply<PutFilesResponse> {
        let (permit, mut rest) = Permit::<verb::FilesWrite>::claim(request)?;
        let first = first_of(&mut rest).await?;
        let mut relay = Relay::to(permit.guest(&first.sandbox_id).await?);
        let requests = relay.upstream(first, rest);
        Ok(Response::new(relay.upload(FILE_WORK, relay.files().put_files(requests)).await?))
    }

    async fn get_files(&self, request: Request<GetFilesRequest>) -> Reply<Self::GetFilesStream> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        let rules = Entries::of(&request);
        let parts = relay.call(Some(FILE_WORK), relay.files().get_files(request)).await?;
        Ok(Response::new(relay.stream(parts, rules)))
    }

    async fn stat(&self, request: Request<StatRequest>) -> Reply<StatResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(PROMPT), relay.files().stat(request)).await?))
    }

    async fn list_dir(&self, request: Request<ListDirRequest>) -> Reply<ListDirResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(FILE_WORK), relay.files().list_dir(request)).await?))
    }

    async fn read_text(&self, request: Request<ReadTextRequest>) -> Reply<ReadTextResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(FILE_WORK), relay.files().read_text(request)).await?))
    }

    async fn glob(&self, request: Request<GlobRequest>) -> Reply<GlobResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(FILE_WORK), relay.files().glob(request)).await?))
    }

    async fn grep(&self, request: Request<GrepRequest>) -> Reply<GrepResponse> {
        let (permit, request) = Permit::<verb::FilesRead>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(FILE_WORK), relay.files().grep(request)).await?))
    }

    async fn edit_file(&self, request: Request<EditFileRequest>) -> Reply<EditFileResponse> {
        let (permit, request) = Permit::<verb::FilesWrite>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(FILE_WORK), relay.files().edit_file(request)).await?))
    }

    async fn remove_path(&self, request: Request<RemovePathRequest>) -> Reply<RemovePathResponse> {
        let (permit, request) = Permit::<verb::FilesWrite>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(FILE_WORK), relay.files().remove_path(request)).await?))
    }
}
