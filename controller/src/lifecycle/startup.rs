//! Brings a sandbox to where it is ready: its guest, then its services in their order, and then
//! its own entrypoint. Each step can be repeated, by any controller.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use sandgate_proto::{
    Failure,
    guest::{ExitRule, Handover, RunStartupRequest, RunStartupResponse},
    v1::{
        ErrorReason, ReadLogsRequest, SandboxStatus, StopReason, processes_client::ProcessesClient,
    },
};

use super::{
    cache::{Cache, not_found_as_none},
    deadline::lifetime_from,
    guest::Guests,
    links::hello,
    sandbox::CachedSandbox,
    services::stop_all,
};
use crate::{
    link::ANSWER_TIMEOUT,
    model::Scope,
    runtime::{Entrypoint, Record, Runtime},
    spec::{Profile, in_service, limits::DEFAULT_READY_TIMEOUT_SECONDS},
    store::MutableRecord,
};

/// A failure's whole message may have 1 KiB.
const SHOWN_OUTPUT_BYTES: usize = 520;
const SHOWN_CHECK_BYTES: usize = 140;

pub struct Starter {
    runtime: Arc<dyn Runtime>,
    cache: Arc<Cache>,
    guests: Arc<Guests>,
}

impl Starter {
    pub fn new(runtime: &Arc<dyn Runtime>, cache: &Arc<Cache>, guests: &Arc<Guests>) -> Self {
        Self { runtime: runtime.clone(), cache: cache.clone(), guests: guests.clone() }
    }

    /// Starts the container unless it is running, and returns once its guest takes commands.
    pub async fn boot(&self, sandbox: &Arc<CachedSandbox>) -> Result<(), Failure> {
        self.start_container(sandbox).await?;
        self.guests.link(sandbox).await.map(drop)
    }

    /// Like [`Starter::boot`], after a new lifetime has been recorded. If the platform may take
    /// minutes to start a container, that lifetime then begins again.
    pub async fn boot_for_new_lifetime(&self, sandbox: &Arc<CachedSandbox>) -> Result<(), Failure> {
        let container = sandbox.container();
        self.start_container(sandbox).await?;
        if container.resumes_on_use()
            && !container.is_running()
            && !self.runtime.longest_start().is_zero()
        {
            let change = |record: &mut MutableRecord| {
                if let Some(deadline) = &mut record.deadline {
                    deadline.at = lifetime_from(SystemTime::now(), &container);
                }
                Ok(())
            };
            self.cache.records().update(sandbox, change).await?;
        }
        self.guests.link(sandbox).await.map(drop)
    }

    async fn start_container(&self, sandbox: &CachedSandbox) -> Result<(), Failure> {
        let container = sandbox.container();
        if !container.is_running()
            && let Err(failure) = self.runtime.start(&container).await
        {
            // If the sandbox was removed meanwhile, "not found" is the better error.
            self.cache.refresh(sandbox).await?;
            return Err(if sandbox.is_deleting() { sandbox.id().not_found() } else { failure });
        }
        Ok(())
    }

    /// Whether a running sandbox has yet to be ready since it booted.
    pub async fn is_starting(&self, sandbox: &Arc<CachedSandbox>) -> Result<bool, Failure> {
        if !sandbox.container().record.has_startup() {
            return Ok(false);
        }
        let link = self.guests.link(sandbox).await?;
        Ok(hello(sandbox, &link, Handover::Unspecified).await?.starting)
    }

    /// Does nothing to a sandbox that has been ready since it booted.
    pub async fn finish(&self, sandbox: &Arc<CachedSandbox>) -> Result<(), Failure> {
        if !self.is_starting(sandbox).await? {
            return Ok(());
        }
        let record = &sandbox.container().record;
        let services = self.start_services(sandbox).await?;
        // One may have exited while another was starting.
        for service in &services {
            self.wait_until_ready(service)
                .await
                .map_err(|failure| service.container().record.about(failure))?;
        }
        self.wait_until_ready(sandbox).await.map_err(|failure| record.about(failure))
    }

    /// Starts each service that does not run, as soon as those that it depends on are ready.
    pub async fn start_services(
        &self,
        sandbox: &CachedSandbox,
    ) -> Result<Vec<Arc<CachedSandbox>>, Failure> {
        let parent = sandbox.container();
        let start = async |name: String| {
            let started = self.start_service(sandbox, &name).await;
            started.map_err(|failure| in_service(&name, failure)).map(|service| (name, service))
        };
        let mut waiting = parent.record.requested_spec.services.clone();
        let (mut starting, mut ready, mut services) =
            (FuturesUnordered::new(), BTreeSet::new(), Vec::new());
        loop {
            waiting.retain(|name, service| {
                let must_wait = service.depends_on.iter().any(|other| !ready.contains(other));
                if !must_wait {
                    starting.push(start(name.clone()));
                }
                must_wait
            });
            let Some(started) = starting.next().await else { return Ok(services) };
            let (name, service) = started?;
            ready.insert(name);
            services.push(service);
        }
    }

    /// Starts one service unless it runs, or anew if its entrypoint has exited.
    pub async fn start_service(
        &self,
        parent: &CachedSandbox,
        name: &str,
    ) -> Result<Arc<CachedSandbox>, Failure> {
        let run = parent.container();
        let found = async {
            let service = self.cache.get(&Scope::All, &run.record.id.of_service(name)).await?;
            Ok((self.cache.refresh_before_start(&service).await?, service))
        };
        let (container, service) = not_found_as_none(found.await)?.ok_or_else(|| {
            let message = "its container was removed: destroy the sandbox, and create a new one";
            Failure::new(ErrorReason::StartFailed, message)
        })?;
        // One that is older than its parent's run is still stopping, in the last run's network.
        let mut must_stop = !container.is_new() && container.started_at < run.started_at;
        if container.is_running() && !must_stop {
            // In a pod its guest runs from the start, so its entrypoint may not have run yet.
            let has_run = self.has_run_entrypoint(&service).await?;
            match self.wait_until_ready(&service).await {
                Err(failure) if has_run && failure.metadata.contains_key("exit_code") => {
                    must_stop = true
                }
                outcome => return outcome.map(|()| service),
            }
        }
        if must_stop && container.status != SandboxStatus::Stopped {
            self.runtime.stop(&container, StopReason::ParentStopped).await?;
            self.cache.refresh_before_start(&service).await?;
        }
        self.boot_beside(parent, &service).await?;
        self.wait_until_ready(&service).await.map(|()| service)
    }

    async fn has_run_entrypoint(&self, service: &Arc<CachedSandbox>) -> Result<bool, Failure> {
        let link = self.guests.link(service).await?;
        let mut client = ProcessesClient::new(link.channel());
        match link.answer(ANSWER_TIMEOUT, client.read_logs(ReadLogsRequest::default())).await {
            Err(failure) if failure.reason == ErrorReason::ProcessNotFound => Ok(false),
            logs => logs.map(|_| true),
        }
    }

    /// Podman starts a stopped parent along with its service, which would undo a stop.
    async fn boot_beside(
        &self,
        parent: &CachedSandbox,
        service: &Arc<CachedSandbox>,
    ) -> Result<(), Failure> {
        let before = self.cache.refresh_running(parent).await?;
        let booted = self.boot(service).await;
        if self.cache.refresh_running(parent).await?.started_at != before.started_at {
            stop_all(&*self.runtime, &self.cache, parent, StopReason::Requested).await?;
            self.cache.refresh_running(parent).await?;
        }
        booted
    }

    async fn wait_until_ready(&self, sandbox: &Arc<CachedSandbox>) -> Result<(), Failure> {
        let container = sandbox.container();
        let link = self.guests.link(sandbox).await?;
        let mut entrypoint = container.record.entrypoint.clone();
        // The look-up may be slow, and a guest that has been ready needs no entrypoint.
        if entrypoint.is_none()
            && container.record.runs_entrypoint()
            && hello(sandbox, &link, Handover::Unspecified).await?.starting
        {
            entrypoint = self.runtime.entrypoint(&sandbox.container()).await?;
        }
        let request = request_for(&container.record, entrypoint);
        let (seconds, mut client) = (request.timeout_seconds, link.client());
        let limit = Duration::from_secs(seconds.into()) + ANSWER_TIMEOUT;
        match link.answer(limit, client.run_startup(request)).await {
            Ok(answer) if answer.ready => Ok(()),
            Ok(answer) => Err(not_ready(&container.record, seconds, &answer)),
            // If the sandbox has stopped, a new link fails with that better reason.
            Err(failure) => self.guests.link(sandbox).await.and(Err(failure)),
        }
    }
}

fn request_for(record: &Record, entrypoint: Option<Entrypoint>) -> RunStartupRequest {
    let spec = &record.requested_spec;
    let (entrypoint, stop_signal) =
        entrypoint.map(|own| (own.argv, own.stop_signal)).unwrap_or_default();
    let ready = spec.ready.clone().unwrap_or_default();
    let exit_rule = match &record.parent {
        None => ExitRule::Unspecified,
        Some(parent) if parent.one_shot => ExitRule::MustExit,
        Some(_) => ExitRule::MustRun,
    };
    RunStartupRequest {
        entrypoint,
        stop_signal,
        exit_rule: exit_rule.into(),
        ready_command: ready.text,
        ready_argv: ready.argv,
        timeout_seconds: spec.ready_timeout_seconds.unwrap_or(DEFAULT_READY_TIMEOUT_SECONDS),
    }
}

fn not_ready(record: &Record, seconds: u32, answer: &RunStartupResponse) -> Failure {
    let output = last_text(&answer.output, SHOWN_OUTPUT_BYTES);
    let is_hardened = Profile::parse(&record.requested_spec.profile) == Ok(Profile::Hardened);
    let lower = String::from_utf8_lossy(&answer.output).to_lowercase();
    let was_denied = ["not permitted", "permission denied"].iter().any(|text| lower.contains(text));
    let cause = match answer.exit_code {
        Some(code) => format!("the entrypoint exited with code {code}"),
        None => format!("it was not ready within {seconds} s"),
    };
    let remedy = match answer.exit_code {
        _ if answer.out_of_memory => "It ran out of memory: raise its `mem_limit`",
        _ if is_hardened && was_denied => {
            "Under the profile hardened even root cannot chown or change its user: set `user` to \
             the server's own, or set profile=\"dev\", which the policy must allow"
        }
        Some(0) => "Keep the server in the foreground, or set `one_shot` if it is meant to exit",
        Some(_) => "Check its `command` and `env`",
        None => "Check its `ready`, or raise `ready_timeout_seconds`",
    };
    let mut message = format!("{cause}. {remedy}.");
    let check_output = last_text(&answer.ready_output, SHOWN_CHECK_BYTES);
    if answer.exit_code.is_none() && !check_output.is_empty() {
        message += &format!(" `ready` last said: {check_output}\n");
    }
    if !output.is_empty() {
        let space = if message.ends_with('\n') { "" } else { " " };
        message += &format!("{space}The entrypoint's last output:\n{output}");
    }
    let failure = Failure::new(ErrorReason::NotReady, message.trim_end());
    answer.exit_code.into_iter().fold(failure, |failure, code| failure.with("exit_code", code))
}

/// The end of a workload's output, without the characters that would control a terminal.
fn last_text(output: &[u8], max_bytes: usize) -> String {
    let mut text = String::from_utf8_lossy(output).into_owned();
    text.retain(|c| !c.is_control() || c == '\n' || c == '\t');
    let text = text.trim();
    text[text.ceil_char_boundary(text.len().saturating_sub(max_bytes))..].to_owned()
}
