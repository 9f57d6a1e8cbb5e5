//! The Processes service.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use rustix::termios::tcsetwinsize;
use sandgate_proto::{Failure, limits::CHUNK_BYTES, v1::*};
use tokio::time::timeout;
use tonic::{Request, Response, Result};

use super::{
    command::{self, Command},
    record::{Follower, Record},
    supervisor::Supervisor,
};

/// Most commands end this soon. Their whole response then travels in one write, and wakes
/// controller and client once.
const QUICK_COMMAND: Duration = Duration::from_millis(4);

type Events = BoxStream<'static, Result<ProcessEvent>>;

pub struct Service {
    supervisor: Arc<Supervisor>,
}

impl Service {
    pub fn new(supervisor: Arc<Supervisor>) -> Self {
        Self { supervisor }
    }

    fn find(&self, id: &str) -> Result<Arc<Record>, Failure> {
        command::check_id(id)?;
        let table = self.supervisor.table();
        table.get(id).ok_or_else(|| {
            let message = format!(
                "the sandbox knows no process `{id}`: it was not started, it ended long ago, or \
                 the sandbox was restarted. ListProcesses shows those that it knows"
            );
            Failure::new(ErrorReason::ProcessNotFound, message)
                .with("remembered_ms", table.remembered().as_millis())
        })
    }
}

fn respond(follower: Follower) -> Response<Events> {
    Response::new(follower.events().map(Ok).boxed())
}

#[tonic::async_trait]
impl processes_server::Processes for Service {
    type ExecStream = Events;
    type AttachStream = Events;

    async fn run(&self, _: Request<ExecRequest>) -> tonic::Result<Response<RunResponse>> {
        Err(tonic::Status::unimplemented("Run"))
    }

    async fn exec(&self, request: Request<ExecRequest>) -> Result<Response<Events>> {
        let command = Command::parse(request.into_inner())?;
        let may_be_quick = !command.keep_stdin_open;
        let follower = self.supervisor.exec(command)?;
        if may_be_quick {
            let worth_sending = (follower.record)
                .until(|state| state.exit.is_some() || state.log.end() >= CHUNK_BYTES as u64);
            let _ = timeout(QUICK_COMMAND, worth_sending).await;
        }
        Ok(respond(follower))
    }

    async fn attach(&self, request: Request<AttachRequest>) -> Result<Response<Events>> {
        let request = request.into_inner();
        Ok(respond(self.find(&request.process_id)?.follow(request.offset)?))
    }

    async fn write_stdin(
        &self,
        request: Request<WriteStdinRequest>,
    ) -> Result<Response<WriteStdinResponse>> {
        let WriteStdinRequest { process_id, writer, offset, data, close, .. } =
            request.into_inner();
        let record = self.find(&process_id)?;
        let mut input = record.input.lock().await;
        let offset = input.write(writer, offset, &data, close, record.exited()).await?;
        Ok(Response::new(WriteStdinResponse { offset }))
    }

    async fn signal(&self, request: Request<SignalRequest>) -> Result<Response<SignalResponse>> {
        let SignalRequest { process_id, signal, cancel, .. } = request.into_inner();
        command::check_id(&process_id)?;
        match (cancel, signal) {
            (true, 0) => match self.find(&process_id) {
                Ok(record) => record.update(|state| state.cancelled = true),
                Err(_) => self.supervisor.table().cancel_early(process_id),
            },
            (false, 1..=64) => {
                if let Some(family) = &self.find(&process_id)?.state().family {
                    family.signal(signal);
                }
            }
            _ => {
                let problem = "set either a number from 1 to 64, or `cancel`";
                return Err(Failure::invalid("signal", problem).into());
            }
        }
        Ok(Response::new(SignalResponse {}))
    }

    async fn resize(&self, request: Request<ResizeRequest>) -> Result<Response<ResizeResponse>> {
        let request = request.into_inner();
        let size = request.size.ok_or_else(|| Failure::invalid("size", "is required"))?;
        let size = command::window("size", size)?;
        let terminal = self.find(&request.process_id)?.state().terminal.clone();
        terminal.and_then(|terminal| tcsetwinsize(terminal, size).ok()).ok_or_else(|| {
            let message = "the command has ended, or was started without `terminal`";
            Failure::new(ErrorReason::NoTerminal, message)
        })?;
        Ok(Response::new(ResizeResponse {}))
    }

    async fn list_processes(
        &self,
        _: Request<ListProcessesRequest>,
    ) -> Result<Response<ListProcessesResponse>> {
        let processes = self.supervisor.table().all().iter().map(|record| record.info()).collect();
        Ok(Response::new(ListProcessesResponse { processes }))
    }
}
