//! The Guest service: what the controller alone asks.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use sandgate_proto::{Failure, guest::*, v1::ErrorReason};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Result, Streaming};

use crate::{
    cgroup::Cgroup,
    clock::Clock,
    disk,
    files::Tree,
    install,
    network::Proxy,
    process::{Startup, Supervisor},
    request_log::RequestLog,
    users::Users,
    workers,
};

pub struct Service {
    pub working_dir: PathBuf,
    pub adopted: bool,
    pub clock: Clock,
    pub cgroup: Arc<Cgroup>,
    pub users: Arc<Users>,
    pub proxy: Arc<Proxy>,
    pub supervisor: Arc<Supervisor>,
    pub startup: Arc<Startup>,
    pub requests: Arc<RequestLog>,
    pub released: CancellationToken,
    /// The first proposal of any controller.
    pub handover: OnceLock<Handover>,
}

#[tonic::async_trait]
impl guest_server::Guest for Service {
    type ReadWorkingDirStream = BoxStream<'static, Result<ReadWorkingDirResponse>>;
    type WatchEgressStream = BoxStream<'static, Result<WatchEgressResponse>>;
    type AnswerEgressStream = BoxStream<'static, Result<AnswerEgressResponse>>;

    async fn hello(&self, request: Request<HelloRequest>) -> Result<Response<HelloResponse>> {
        if request.get_ref().arm {
            self.clock.start_lifetime();
        }
        let handover = match request.get_ref().handover() {
            Handover::Unspecified => self.handover.get().copied().unwrap_or_default(),
            proposal => *self.handover.get_or_init(|| proposal),
        };
        Ok(Response::new(HelloResponse {
            handover: handover.into(),
            protocol_version: PROTOCOL_VERSION,
            working_dir: self.working_dir.to_string_lossy().into_owned(),
            lifetime_left: self.clock.lifetime_left().and_then(|left| left.try_into().ok()),
            boot_id: self.requests.boot_id(),
            user: self.users.default_name(),
            has_bash: Some(self.supervisor.has_bash()),
            starting: self.startup.is_pending(),
        }))
    }

    async fn run_startup(
        &self,
        request: Request<RunStartupRequest>,
    ) -> Result<Response<RunStartupResponse>> {
        Ok(Response::new(self.startup.run(request.into_inner()).await?))
    }

    async fn read_working_dir(
        &self,
        request: Request<ReadWorkingDirRequest>,
    ) -> Result<Response<Self::ReadWorkingDirStream>> {
        let chunks = Tree::new(&self.working_dir, &request.get_ref().shared_paths)?.read();
        Ok(Response::new(chunks.map_ok(|data| ReadWorkingDirResponse { data }).err_into().boxed()))
    }

    async fn replace_working_dir(
        &self,
        request: Request<Streaming<ReplaceWorkingDirRequest>>,
    ) -> Result<Response<ReplaceWorkingDirResponse>> {
        let mut rest = request.into_inner();
        let first = rest.message().await?.ok_or_else(|| Failure::invalid("data", "is required"))?;
        let tree = Tree::new(&self.working_dir, &first.shared_paths)?;
        let requests = stream::iter([Ok(first)]).chain(rest);
        tree.replace(requests.map_ok(|request| request.data).map_err(io::Error::other)).await?;
        Ok(Response::new(ReplaceWorkingDirResponse {}))
    }

    async fn usage(&self, request: Request<UsageRequest>) -> Result<Response<UsageResponse>> {
        let dir_bytes = match request.get_ref().measure_dir.as_str() {
            "" => None,
            directory => disk::used_bytes(self.working_dir.join(directory)).await,
        };
        let layer_bytes = match request.get_ref().measure_layer_since {
            Some(created_at) => {
                disk::layer_bytes((created_at.seconds, created_at.nanos as u32)).await
            }
            None => None,
        };
        let unlinked_bytes = match request.get_ref().measure_unlinked {
            true => Some(workers::run(disk::unlinked_bytes).await),
            false => None,
        };
        Ok(Response::new(UsageResponse {
            unlinked_bytes,
            memory_bytes: self.cgroup.memory_bytes(),
            cpu_seconds: self.cgroup.cpu_seconds(),
            pids: self.cgroup.pids(),
            dir_bytes,
            layer_bytes,
        }))
    }

    async fn set_lifetime(
        &self,
        request: Request<SetLifetimeRequest>,
    ) -> Result<Response<SetLifetimeResponse>> {
        let left = request.into_inner().left.and_then(|left| left.try_into().ok());
        let left = left.ok_or_else(|| Failure::invalid("left", "is required, and not negative"))?;
        self.clock.set_lifetime_left(Some(left));
        Ok(Response::new(SetLifetimeResponse {}))
    }

    async fn get_process(
        &self,
        request: Request<GetProcessRequest>,
    ) -> Result<Response<GetProcessResponse>> {
        let GetProcessRequest { process_id, wait_for_exit } = request.into_inner();
        let process = Some(self.supervisor.describe(&process_id, wait_for_exit).await?);
        Ok(Response::new(GetProcessResponse { process }))
    }

    async fn end_all(&self, _: Request<EndAllRequest>) -> Result<Response<EndAllResponse>> {
        // In a task, so that a caller who leaves does not spare a process that ignores TERM.
        let supervisor = self.supervisor.clone();
        tokio::spawn(async move { supervisor.end_all().await }).await.expect("a panic aborts");
        Ok(Response::new(EndAllResponse {}))
    }

    async fn release(&self, _: Request<ReleaseRequest>) -> Result<Response<ReleaseResponse>> {
        if !self.adopted {
            let message = "only the guest of an adopted container can be released";
            return Err(Failure::new(ErrorReason::Unsupported, message).into());
        }
        self.supervisor.end_all().await;
        // The workload may have removed the file, or its directory's permission.
        let _ = install::uninstall();
        self.released.cancel();
        Ok(Response::new(ReleaseResponse {}))
    }

    async fn set_proxy(
        &self,
        request: Request<SetProxyRequest>,
    ) -> Result<Response<SetProxyResponse>> {
        self.proxy.set(request.into_inner(), self.users.clone()).await?;
        Ok(Response::new(SetProxyResponse {}))
    }

    async fn watch_egress(
        &self,
        _: Request<WatchEgressRequest>,
    ) -> Result<Response<Self::WatchEgressStream>> {
        Ok(Response::new(self.proxy.egress.watch().map(Ok).boxed()))
    }

    async fn answer_egress(
        &self,
        request: Request<Streaming<AnswerEgressRequest>>,
    ) -> Result<Response<Self::AnswerEgressStream>> {
        let chunks = self.proxy.egress.answer(request.into_inner()).await?;
        let responses = chunks.map_ok(|data| AnswerEgressResponse { eof: data.is_empty(), data });
        Ok(Response::new(responses.boxed()))
    }
}
