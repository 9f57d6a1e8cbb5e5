//! A guest that runs in the test's process, and serves the real link protocol on a duplex stream.

use std::{
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use futures_util::stream::BoxStream;
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use sandgate_proto::guest::{guest_server::GuestServer, *};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Result, Status, Streaming};
use tower::{ServiceExt, service_fn};

use super::script::{Call, Script};
use crate::runtime::GuestStream;

/// One run of a sandbox's guest.
#[derive(Default)]
pub struct FakeGuest {
    handover: OnceLock<Handover>,
    timers_started: AtomicBool,
    lifetime_left: Mutex<Option<Duration>>,
    activity: AtomicU32,
    exited: CancellationToken,
}

impl FakeGuest {
    pub fn timers_started(&self) -> bool {
        self.timers_started.load(Ordering::Relaxed)
    }

    /// What the last SetLifetime said.
    pub fn lifetime_left(&self) -> Option<Duration> {
        *self.lifetime_left.lock().unwrap()
    }

    /// How many calls have counted as activity.
    pub fn activity(&self) -> u32 {
        self.activity.load(Ordering::Relaxed)
    }

    /// Breaks all links.
    pub fn exit(&self) {
        self.exited.cancel();
    }

    pub fn connect(self: &Arc<Self>, script: &Arc<Script>) -> GuestStream {
        let (near, mut far) = tokio::io::duplex(1 << 16);
        let service = GuestServer::new(Service { guest: self.clone(), script: script.clone() });
        let (guest, script) = (self.clone(), script.clone());
        // A call to any other service counts as activity, and is answered as unimplemented.
        let service = service_fn(move |request: http::Request<Incoming>| {
            let (service, guest, script) = (service.clone(), guest.clone(), script.clone());
            async move {
                if !request.uri().path().contains(guest_server::SERVICE_NAME) {
                    let count = move || Ok(guest.activity.fetch_add(1, Ordering::Relaxed));
                    drop(script.run(Call::Activity, count).await);
                }
                service.oneshot(request).await
            }
        });
        tokio::spawn(self.exited.clone().run_until_cancelled_owned(async move {
            far.write_all(GREETING).await.ok()?;
            let server = http2::Builder::new(TokioExecutor::new());
            server.serve_connection(TokioIo::new(far), TowerToHyperService::new(service)).await.ok()
        }));
        let (reader, writer) = tokio::io::split(near);
        GuestStream { reader: Box::pin(reader), writer: Box::pin(writer), dialled: true }
    }

    fn hello(&self, request: HelloRequest) -> HelloResponse {
        self.timers_started.fetch_or(request.arm, Ordering::Relaxed);
        let handover = match request.handover() {
            Handover::Unspecified => self.handover.get().copied().unwrap_or_default(),
            proposal => *self.handover.get_or_init(|| proposal),
        };
        HelloResponse {
            protocol_version: PROTOCOL_VERSION,
            boot_id: "boot".into(),
            handover: handover.into(),
            ..Default::default()
        }
    }
}

struct Service {
    guest: Arc<FakeGuest>,
    script: Arc<Script>,
}

#[tonic::async_trait]
impl guest_server::Guest for Service {
    type ReadWorkingDirStream = BoxStream<'static, Result<ReadWorkingDirResponse>>;
    type WatchEgressStream = BoxStream<'static, Result<WatchEgressResponse>>;
    type AnswerEgressStream = BoxStream<'static, Result<AnswerEgressResponse>>;

    async fn hello(&self, request: Request<HelloRequest>) -> Result<Response<HelloResponse>> {
        let (guest, request) = (self.guest.clone(), request.into_inner());
        Ok(Response::new(self.script.run(Call::Hello, move || Ok(guest.hello(request))).await?))
    }

    async fn run_startup(
        &self,
        _: Request<RunStartupRequest>,
    ) -> Result<Response<RunStartupResponse>> {
        Err(Status::unimplemented("the fake guest runs no commands"))
    }

    async fn read_working_dir(
        &self,
        _: Request<ReadWorkingDirRequest>,
    ) -> Result<Response<Self::ReadWorkingDirStream>> {
        Err(Status::unimplemented("the fake guest has no files"))
    }

    async fn replace_working_dir(
        &self,
        _: Request<Streaming<ReplaceWorkingDirRequest>>,
    ) -> Result<Response<ReplaceWorkingDirResponse>> {
        Err(Status::unimplemented("the fake guest has no files"))
    }

    async fn usage(&self, _: Request<UsageRequest>) -> Result<Response<UsageResponse>> {
        Ok(Response::new(UsageResponse::default()))
    }

    async fn set_lifetime(
        &self,
        request: Request<SetLifetimeRequest>,
    ) -> Result<Response<SetLifetimeResponse>> {
        let (guest, left) = (self.guest.clone(), request.into_inner().left.unwrap());
        let set = move || {
            *guest.lifetime_left.lock().unwrap() = Some(left.try_into().unwrap());
            Ok(SetLifetimeResponse {})
        };
        Ok(Response::new(self.script.run(Call::SetLifetime, set).await?))
    }

    async fn get_process(
        &self,
        _: Request<GetProcessRequest>,
    ) -> Result<Response<GetProcessResponse>> {
        Err(Status::unimplemented("the fake guest runs no commands"))
    }

    async fn end_all(&self, _: Request<EndAllRequest>) -> Result<Response<EndAllResponse>> {
        Err(Status::unimplemented("the fake guest runs no commands"))
    }

    async fn release(&self, _: Request<ReleaseRequest>) -> Result<Response<ReleaseResponse>> {
        Ok(Response::new(ReleaseResponse {}))
    }

    async fn set_proxy(&self, _: Request<SetProxyRequest>) -> Result<Response<SetProxyResponse>> {
        Ok(Response::new(SetProxyResponse {}))
    }

    async fn watch_egress(
        &self,
        _: Request<WatchEgressRequest>,
    ) -> Result<Response<Self::WatchEgressStream>> {
        Err(Status::unimplemented("the fake guest has no network"))
    }

    async fn answer_egress(
        &self,
        _: Request<Streaming<AnswerEgressRequest>>,
    ) -> Result<Response<Self::AnswerEgressStream>> {
        Err(Status::unimplemented("the fake guest has no network"))
    }
}
