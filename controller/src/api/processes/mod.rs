mod events;
mod run;

use sandgate_proto::v1::{processes_server::Processes, *};
use tonic::{Request, Response};

use super::{Handlers, Replies, Reply, limits::FAST_CALL_TIMEOUT, relay::Relay};
use crate::access::{Permit, verb};

#[tonic::async_trait]
impl Processes for Handlers {
    type ExecStream = Replies<ProcessEvent>;
    type AttachStream = Replies<ProcessEvent>;

    async fn run(&self, request: Request<ExecRequest>) -> Reply<RunResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        let annotate = request.annotate;
        let events = events::exec(&permit, relay, run::limit_output(request)?).await?;
        Ok(Response::new(run::gather(events, annotate).await?))
    }

    async fn exec(&self, request: Request<ExecRequest>) -> Reply<Self::ExecStream> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = if request.output_offset == 0 {
            Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?
        } else {
            permit.check_user(&request.user)?;
            Relay::for_existing_work(&permit, &request.sandbox_id).await?
        };
        Ok(Response::new(events::exec(&permit, relay, request).await?))
    }

    async fn attach(&self, request: Request<AttachRequest>) -> Reply<Self::AttachStream> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_existing_work(&permit, &request.sandbox_id).await?;
        Ok(Response::new(events::attach(&permit, relay, request).await?))
    }

    async fn write_stdin(&self, request: Request<WriteStdinRequest>) -> Reply<WriteStdinResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_existing_work(&permit, &request.sandbox_id).await?;
        // Its answer is too small to fill a window, so only an old guest's limit on calls matters.
        let relay = if relay.old_guest().is_some() { relay.long_lived().await } else { relay };
        // No timeout: a command may read its input at any time.
        Ok(Response::new(relay.call(None, relay.processes().write_stdin(request)).await?))
    }

    async fn signal(&self, request: Request<SignalRequest>) -> Reply<SignalResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_existing_work(&permit, &request.sandbox_id).await?;
        if !request.cancel {
            relay.admit(&request.request_id, &request.boot_id)?;
        }
        Ok(Response::new(relay.call(FAST_CALL_TIMEOUT, relay.processes().signal(request)).await?))
    }

    async fn resize(&self, request: Request<ResizeRequest>) -> Reply<ResizeResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_existing_work(&permit, &request.sandbox_id).await?;
        Ok(Response::new(relay.call(FAST_CALL_TIMEOUT, relay.processes().resize(request)).await?))
    }

    async fn list_processes(
        &self,
        request: Request<ListProcessesRequest>,
    ) -> Reply<ListProcessesResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_existing_work(&permit, &request.sandbox_id).await?;
        let listed =
            relay.call(FAST_CALL_TIMEOUT, relay.processes().list_processes(request)).await?;
        Ok(Response::new(listed))
    }

    async fn read_logs(&self, request: Request<ReadLogsRequest>) -> Reply<ReadLogsResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_existing_work(&permit, &request.sandbox_id).await?;
        relay.require_current_guest("entrypoints")?;
        let logs = relay.call(FAST_CALL_TIMEOUT, relay.processes().read_logs(request)).await?;
        Ok(Response::new(logs))
    }

    async fn list_contexts(
        &self,
        request: Request<ListContextsRequest>,
    ) -> Reply<ListContextsResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_existing_work(&permit, &request.sandbox_id).await?;
        relay.require_current_guest("contexts")?;
        let listed =
            relay.call(FAST_CALL_TIMEOUT, relay.processes().list_contexts(request)).await?;
        Ok(Response::new(listed))
    }

    async fn reset_context(
        &self,
        request: Request<ResetContextRequest>,
    ) -> Reply<ResetContextResponse> {
        let (permit, request) = Permit::<verb::Exec>::claim(request)?;
        let relay = Relay::for_new_work(&permit, &request.sandbox_id, &request.user).await?;
        relay.require_current_guest("contexts")?;
        let reset = relay.call(FAST_CALL_TIMEOUT, relay.processes().reset_context(request)).await?;
        Ok(Response::new(reset))
    }
}
