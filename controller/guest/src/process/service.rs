//! The Processes service.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use rustix::termios::tcsetwinsize;
use sandgate_proto::{Failure, guest::USERS_HEADER, limits::CHUNK_BYTES, v1::*};
use tokio::time::timeout;
use tonic::{Request, Response, Result, Status};

use super::{
    command::{self, Command},
    os_processes::{self, CommandIds},
    record::{Follower, Position, ProcessRecord},
    startup::Startup,
    supervisor::Supervisor,
    tree::ProcessTree,
};
use crate::{request_log::RequestLog, workers};

/// Most commands end this soon. Their whole response then travels in one write, and wakes
/// controller and client once.
const QUICK_COMMAND: Duration = Duration::from_millis(4);

type Events = BoxStream<'static, Result<ProcessEvent>>;

#[derive(Clone)]
pub struct Service {
    supervisor: Arc<Supervisor>,
    startup: Arc<Startup>,
    requests: Arc<RequestLog>,
}

impl Service {
    pub fn new(
        supervisor: Arc<Supervisor>,
        startup: Arc<Startup>,
        requests: Arc<RequestLog>,
    ) -> Self {
        Self { supervisor, startup, requests }
    }

    fn find(&self, id: &str, reach: &Reach) -> Result<Arc<ProcessRecord>, Failure> {
        command::check_id(id)?;
        let table = self.supervisor.table();
        table
            .get(id)
            .filter(|record| reach.includes(&record.user))
            .ok_or_else(|| table.not_found(id))
    }

    async fn send_signal(self, id: String, reach: Reach, signal: i32) -> Result<(), Failure> {
        let tree = self.find(&id, &reach)?.state().tree.clone();
        if let Some(tree) = tree {
            tree.signal(signal).await;
        }
        Ok(())
    }

    async fn os_processes(&self, records: &[Arc<ProcessRecord>], reach: &Reach) -> OsProcessList {
        let mut commands = CommandIds::default();
        for record in records {
            // A running cell has the tag of its interpreter, which an earlier cell may have started.
            let tag = record.state().tree.as_ref().map(ProcessTree::tag);
            let tag = tag.unwrap_or_else(|| self.supervisor.tags.nth(record.number));
            commands.by_tag.insert(tag, record.id.clone());
            if record.pid != 0 {
                commands.by_session.insert(record.pid.cast_signed(), record.id.clone());
            }
        }
        let uid_of = |user| Some(self.supervisor.launcher.users.resolve(user).ok()?.uid());
        let uids: Option<Vec<_>> =
            reach.0.as_ref().map(|users| users.split(',').chain([""]).filter_map(uid_of).collect());
        workers::run(move || os_processes::list(&commands, uids.as_deref())).await
    }
}

/// The users whose commands a call may reach. None for all.
struct Reach(Option<String>);

impl Reach {
    fn split<T>(request: Request<T>) -> (Self, T) {
        let users = request.metadata().get(USERS_HEADER);
        let users = users.map(|users| users.to_str().unwrap_or_default().to_owned());
        (Self(users), request.into_inner())
    }

    fn includes(&self, user: &str) -> bool {
        let is_listed = |users: &String| users.split(',').any(|listed| listed == user);
        user.is_empty() || self.0.as_ref().is_none_or(is_listed)
    }
}

fn respond(follower: Follower) -> Response<Events> {
    Response::new(follower.events().err_into().boxed())
}

#[tonic::async_trait]
impl processes_server::Processes for Service {
    type ExecStream = Events;
    type AttachStream = Events;

    async fn run(&self, _: Request<ExecRequest>) -> Result<Response<RunResponse>> {
        Err(Status::unimplemented("the controller serves Run with Exec, which every guest has"))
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
        let (reach, request) = Reach::split(request);
        let busy = (!request.passive).then(|| self.supervisor.activity.begin());
        let record = self.find(&request.process_id, &reach)?;
        let follower = match request.passive {
            true => record.follow_passively(request.offset)?,
            false => record.follow(Position { offset: request.offset, will_be_resent: false })?,
        };
        // The closure keeps `busy` for as long as the stream.
        Ok(respond(follower).map(|events| events.inspect(move |_| _ = &busy).boxed()))
    }

    async fn write_stdin(
        &self,
        request: Request<WriteStdinRequest>,
    ) -> Result<Response<WriteStdinResponse>> {
        let (reach, WriteStdinRequest { process_id, writer, offset, data, close, .. }) =
            Reach::split(request);
        let record = self.find(&process_id, &reach)?;
        let mut input = record.input.lock().await;
        let offset = input.write(writer, offset, &data, close, record.exited()).await?;
        Ok(Response::new(WriteStdinResponse { offset }))
    }

    async fn signal(&self, request: Request<SignalRequest>) -> Result<Response<SignalResponse>> {
        let (reach, request) = Reach::split(request);
        let attempt = self.requests.attempt(&request.request_id, &request.boot_id, &request);
        let SignalRequest { process_id, signal, cancel, .. } = request;
        command::check_id(&process_id)?;
        match (cancel, signal) {
            (true, 0) => match self.find(&process_id, &reach) {
                Ok(record) => record.update(|state| state.cancelled = true),
                Err(_) => self.supervisor.table().cancel_early(process_id),
            },
            (false, 1..=64) => {
                attempt
                    .once_without_result(self.clone().send_signal(process_id, reach, signal))
                    .await?;
            }
            _ => {
                let problem = "set either a number from 1 to 64, or `cancel`";
                return Err(Failure::invalid("signal", problem).into());
            }
        }
        Ok(Response::new(SignalResponse {}))
    }

    async fn resize(&self, request: Request<ResizeRequest>) -> Result<Response<ResizeResponse>> {
        let (reach, request) = Reach::split(request);
        let size = request.size.ok_or_else(|| Failure::invalid("size", "is required"))?;
        let size = command::window("size", size)?;
        let terminal = self.find(&request.process_id, &reach)?.state().terminal.clone();
        terminal.and_then(|terminal| tcsetwinsize(terminal, size).ok()).ok_or_else(|| {
            let message = "the command has ended, or was started without `terminal`";
            Failure::new(ErrorReason::NoTerminal, message)
        })?;
        Ok(Response::new(ResizeResponse {}))
    }

    async fn list_processes(
        &self,
        request: Request<ListProcessesRequest>,
    ) -> Result<Response<ListProcessesResponse>> {
        let (reach, request) = Reach::split(request);
        let _busy = (!request.passive).then(|| self.supervisor.activity.begin());
        let mut records = self.supervisor.table().all();
        records.retain(|record| reach.includes(&record.user));
        let os_processes = match request.include_os_processes {
            true => Some(self.os_processes(&records, &reach).await),
            false => None,
        };
        let processes = records.iter().map(|record| record.info()).collect();
        Ok(Response::new(ListProcessesResponse { processes, os_processes }))
    }

    async fn read_logs(&self, _: Request<ReadLogsRequest>) -> Result<Response<ReadLogsResponse>> {
        Ok(Response::new(self.startup.logs()?))
    }

    async fn list_contexts(
        &self,
        request: Request<ListContextsRequest>,
    ) -> Result<Response<ListContextsResponse>> {
        let (reach, _) = Reach::split(request);
        let mut contexts = self.supervisor.contexts.list();
        contexts.retain(|context| reach.includes(&context.user));
        Ok(Response::new(ListContextsResponse { contexts }))
    }

    async fn reset_context(
        &self,
        request: Request<ResetContextRequest>,
    ) -> Result<Response<ResetContextResponse>> {
        let (supervisor, request) = (self.supervisor.clone(), request.into_inner());
        let attempt = self.requests.attempt(&request.request_id, &request.boot_id, &request);
        let reset = async move { supervisor.contexts.reset(&request.user, &request.context).await };
        attempt.once_without_result(reset).await?;
        Ok(Response::new(ResetContextResponse {}))
    }
}
