//! The handlers of the Sandboxes service.

use futures_util::{StreamExt, TryStreamExt};
use sandgate_proto::{
    Failure,
    v1::{sandboxes_server::Sandboxes, *},
};
use tonic::{Request, Response};

use super::{Handlers, Replies, Reply};
use crate::access::{Permit, verb};

#[tonic::async_trait]
impl Sandboxes for Handlers {
    type PullImageStream = Replies<PullImageResponse>;
    type WatchSandboxesStream = Replies<WatchSandboxesResponse>;

    async fn create_sandbox(
        &self,
        request: Request<CreateSandboxRequest>,
    ) -> Reply<CreateSandboxResponse> {
        let (permit, request) = Permit::<verb::Create>::claim(request)?;
        Ok(Response::new(permit.create(request).await?))
    }

    async fn pull_image(&self, request: Request<PullImageRequest>) -> Reply<Self::PullImageStream> {
        let (permit, request) = Permit::<verb::Create>::claim(request)?;
        Ok(Response::new(permit.pull_image(request).await?.err_into().boxed()))
    }

    async fn get_sandbox(&self, request: Request<GetSandboxRequest>) -> Reply<GetSandboxResponse> {
        let (permit, request) = Permit::<verb::Inspect>::claim(request)?;
        let sandbox = match (request.sandbox_id.as_str(), request.name.as_str()) {
            (id, "") if !id.is_empty() => permit.get(id).await?,
            ("", name) if !name.is_empty() => permit.find(name).await?,
            _ => return Err(Failure::invalid("sandbox_id", "set either this or `name`").into()),
        };
        Ok(Response::new(GetSandboxResponse { sandbox: Some(sandbox) }))
    }

    async fn list_sandboxes(
        &self,
        request: Request<ListSandboxesRequest>,
    ) -> Reply<ListSandboxesResponse> {
        let (permit, request) = Permit::<verb::Inspect>::claim(request)?;
        Ok(Response::new(permit.list(request).await?))
    }

    async fn watch_sandboxes(
        &self,
        request: Request<WatchSandboxesRequest>,
    ) -> Reply<Self::WatchSandboxesStream> {
        let (permit, request) = Permit::<verb::Inspect>::claim(request)?;
        Ok(Response::new(permit.watch(request).await?.err_into().boxed()))
    }

    async fn get_sandbox_stats(
        &self,
        request: Request<GetSandboxStatsRequest>,
    ) -> Reply<GetSandboxStatsResponse> {
        let (permit, request) = Permit::<verb::Inspect>::claim(request)?;
        Ok(Response::new(permit.stats(&request.sandbox_id).await?))
    }

    async fn batch_get_sandbox_stats(
        &self,
        request: Request<BatchGetSandboxStatsRequest>,
    ) -> Reply<BatchGetSandboxStatsResponse> {
        let (permit, request) = Permit::<verb::Inspect>::claim(request)?;
        Ok(Response::new(permit.batch_stats(&request.sandbox_ids).await?))
    }

    async fn check_host(&self, request: Request<CheckHostRequest>) -> Reply<CheckHostResponse> {
        let (permit, _) = Permit::<verb::Inspect>::claim(request)?;
        Ok(Response::new(permit.check_host().await?))
    }

    async fn start_sandbox(
        &self,
        request: Request<StartSandboxRequest>,
    ) -> Reply<StartSandboxResponse> {
        let (permit, request) = Permit::<verb::Control>::claim(request)?;
        let sandbox = permit.start(&request.sandbox_id).await?;
        Ok(Response::new(StartSandboxResponse { sandbox: Some(sandbox) }))
    }

    async fn end_processes(
        &self,
        request: Request<EndProcessesRequest>,
    ) -> Reply<EndProcessesResponse> {
        let (permit, request) = Permit::<verb::Control>::claim(request)?;
        permit.end_processes(&request.sandbox_id).await?;
        Ok(Response::new(EndProcessesResponse {}))
    }

    async fn extend_sandbox(
        &self,
        request: Request<ExtendSandboxRequest>,
    ) -> Reply<ExtendSandboxResponse> {
        let (permit, request) = Permit::<verb::Control>::claim(request)?;
        let sandbox = permit.extend(request).await?;
        Ok(Response::new(ExtendSandboxResponse { sandbox: Some(sandbox) }))
    }

    async fn update_sandbox(
        &self,
        request: Request<UpdateSandboxRequest>,
    ) -> Reply<UpdateSandboxResponse> {
        let (permit, request) = Permit::<verb::Update>::claim(request)?;
        Ok(Response::new(UpdateSandboxResponse { sandbox: Some(permit.update(request).await?) }))
    }

    async fn stop_sandbox(
        &self,
        request: Request<StopSandboxRequest>,
    ) -> Reply<StopSandboxResponse> {
        let (permit, request) = Permit::<verb::Control>::claim(request)?;
        let sandbox = permit.stop(&request.sandbox_id).await?;
        Ok(Response::new(StopSandboxResponse { sandbox: Some(sandbox) }))
    }

    async fn destroy(&self, request: Request<DestroyRequest>) -> Reply<DestroyResponse> {
        let (permit, request) = Permit::<verb::Destroy>::claim(request)?;
        let DestroyRequest { sandbox_id, idempotency_key, name } = request;
        match (sandbox_id.as_str(), idempotency_key.as_str()) {
            (id, "") if name.is_empty() => permit.destroy(id).await?,
            ("", key) if !key.is_empty() => permit.destroy_by_key(key, &name).await?,
            _ => {
                let problem = "set either this, or `idempotency_key` with an optional `name`";
                return Err(Failure::invalid("sandbox_id", problem).into());
            }
        }
        Ok(Response::new(DestroyResponse {}))
    }

    async fn adopt_sandbox(
        &self,
        request: Request<AdoptSandboxRequest>,
    ) -> Reply<AdoptSandboxResponse> {
        let (permit, request) = Permit::<verb::Adopt>::claim(request)?;
        let sandbox = permit.adopt(&request.container).await?;
        Ok(Response::new(AdoptSandboxResponse { sandbox: Some(sandbox) }))
    }

    async fn fork_sandbox(
        &self,
        request: Request<ForkSandboxRequest>,
    ) -> Reply<ForkSandboxResponse> {
        let (permit, request) = Permit::<verb::Create>::claim(request)?;
        Ok(Response::new(ForkSandboxResponse { sandboxes: permit.fork(request).await? }))
    }

    async fn snapshot_sandbox(
        &self,
        request: Request<SnapshotSandboxRequest>,
    ) -> Reply<SnapshotSandboxResponse> {
        let (permit, request) = Permit::<verb::Snapshot>::claim(request)?;
        let snapshot = permit.take(request).await?;
        Ok(Response::new(SnapshotSandboxResponse { snapshot: Some(snapshot) }))
    }

    async fn list_snapshots(
        &self,
        request: Request<ListSnapshotsRequest>,
    ) -> Reply<ListSnapshotsResponse> {
        let (permit, _) = Permit::<verb::Snapshot>::claim(request)?;
        Ok(Response::new(ListSnapshotsResponse { snapshots: permit.list().await? }))
    }

    async fn delete_snapshot(
        &self,
        request: Request<DeleteSnapshotRequest>,
    ) -> Reply<DeleteSnapshotResponse> {
        let (permit, request) = Permit::<verb::Snapshot>::claim(request)?;
        permit.delete(&request.owner, &request.name).await?;
        Ok(Response::new(DeleteSnapshotResponse {}))
    }
}
