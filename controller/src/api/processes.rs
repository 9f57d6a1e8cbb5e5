use sandgate_proto::v1::{processes_server::Processes, *};
use tonic::{Request, Response};

use super::{
    Handlers, Replies, Reply,
    limits::PROMPT,
    relay::{Events, Relay},
};
use crate::access::{Permit, verb};

#[tonic::async_trait]
impl Processes for Handlers {
    type ExecStream = Replies<ProcessEvent>;
    type AttachStream = Replies<ProcessEvent>;

    async fn run(&self, _: Request<ExecRequest>) -> tonic::Result<Response<RunResponse>> {
        Err(tonic::Status::unimplemented("Run"))
    }

    async fn exec(&self, request: Request<ExecRequest>) -> Reply<Self::ExecStream> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        let rules = Events::of(&request);
        let events = relay.call(Some(PROMPT), relay.processes().exec(request)).await?;
        Ok(Response::new(relay.stream(events, rules)))
    }

    async fn attach(&self, request: Request<AttachRequest>) -> Reply<Self::AttachStream> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        let events = relay.call(Some(PROMPT), relay.processes().attach(request)).await?;
        Ok(Response::new(relay.stream(events, Events::default())))
    }

    async fn write_stdin(&self, request: Request<WriteStdinRequest>) -> Reply<WriteStdinResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        // No deadline: a command reads its input when it likes.
        Ok(Response::new(relay.call(None, relay.processes().write_stdin(request)).await?))
    }

    async fn signal(&self, request: Request<SignalRequest>) -> Reply<SignalResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(PROMPT), relay.processes().signal(request)).await?))
    }

    async fn resize(&self, request: Request<ResizeRequest>) -> Reply<ResizeResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        Ok(Response::new(relay.call(Some(PROMPT), relay.processes().resize(request)).await?))
    }

    async fn list_processes(
        &self,
        request: Request<ListProcessesRequest>,
    ) -> Reply<ListProcessesResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::to(permit.guest(&request.sandbox_id).await?);
        let listed = relay.call(Some(PROMPT), relay.processes().list_processes(request)).await?;
        Ok(Response::new(listed))
    }
}
