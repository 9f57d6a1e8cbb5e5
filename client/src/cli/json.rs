//! The shapes of `--json`: the API's field names, lower-case enums, and null for what is unset.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use prost_types::Timestamp;
use serde_json::{Value, json};

use super::output::system_time;
use crate::{
    ExecOutput,
    v1::{self, DiskEnforcement, StopReason},
};

/// The last second that RFC 3339 can write.
const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);

pub fn time(stamp: Option<Timestamp>) -> Option<String> {
    let writable = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH + END_OF_9999;
    let time = system_time(stamp).filter(|time| writable.contains(time))?;
    Some(humantime::format_rfc3339_millis(time).to_string())
}

pub fn text(value: &str) -> Option<&str> {
    Some(value).filter(|value| !value.is_empty())
}

pub fn stop_reason(state: &v1::Sandbox) -> Option<String> {
    Some(state.stop_reason())
        .filter(|&reason| reason != StopReason::Unspecified)
        .map(StopReason::name)
}

pub fn sandbox(state: &v1::Sandbox) -> Value {
    json!({
        "id": state.id,
        "name": text(&state.name),
        "owner": state.owner,
        "container_id": state.container_id,
        "status": state.status().name(),
        "stop_reason": stop_reason(state),
        "stop_detail": text(&state.stop_detail),
        "kept_on_stop": (state.kept_on_stop != 0).then(|| state.kept_on_stop().name()),
        "spec": state.spec.as_ref().map(spec),
        "fingerprint": text(&state.fingerprint),
        "image_id": state.image_id,
        "working_dir": state.working_dir,
        "user": text(&state.user),
        "limits": state.limits.as_ref().map(limits),
        "created_at": time(state.created_at),
        "started_at": time(state.started_at),
        "expires_at": time(state.expires_at),
        "stopped_at": time(state.stopped_at),
        "forked_from": text(&state.forked_from),
        "forked_working_dir_only": state.forked_working_dir_only,
        "adopted": state.adopted,
        "unenforced": state.unenforced,
        "services": state.services,
        "parent_id": text(&state.parent_id),
    })
}

fn volume(volume: &v1::Volume) -> Value {
    json!({ "source": volume.source, "target": volume.target, "writable": volume.writable })
}

/// Text, or a list of arguments.
fn command_line(line: &v1::CommandLine) -> Value {
    text(&line.text).map_or_else(|| json!(line.argv), Value::from)
}

fn service(service: &v1::Service) -> Value {
    json!({
        "image": service.image,
        "entrypoint": service.entrypoint.as_ref().map(command_line),
        "command": service.command.as_ref().map(command_line),
        "env": service.env,
        "ready": service.ready.as_ref().map(command_line),
        "ready_timeout_seconds": service.ready_timeout_seconds,
        "depends_on": service.depends_on,
        "one_shot": service.one_shot,
        "aliases": service.aliases,
        "user": text(&service.user),
        "working_dir": text(&service.working_dir),
        "profile": text(&service.profile),
        "mem_limit": text(&service.mem_limit),
        "cpus": service.cpus,
        "pids_limit": service.pids_limit,
        "disk_limit": text(&service.disk_limit),
        "shm_size": text(&service.shm_size),
        "cap_add": service.cap_add,
        "volumes": service.volumes.iter().map(volume).collect::<Value>(),
        "read_only_root": service.read_only_root,
        "platform": text(&service.platform),
    })
}

fn spec(spec: &v1::SandboxSpec) -> Value {
    let services = spec.services.iter().map(|(name, each)| (name.clone(), service(each)));
    json!({
        "image": spec.image,
        "name": text(&spec.name),
        "working_dir": text(&spec.working_dir),
        "keep_image_working_dir": spec.keep_image_working_dir,
        "max_lifetime_seconds": spec.max_lifetime_seconds,
        "mem_limit": text(&spec.mem_limit),
        "cpus": spec.cpus,
        "unlimited_cpus": spec.unlimited_cpus,
        "pids_limit": spec.pids_limit,
        "unlimited_pids": spec.unlimited_pids,
        "network_mode": text(&spec.network_mode),
        "no_new_privileges": spec.no_new_privileges,
        "cap_drop_all": spec.cap_drop_all,
        "cap_add": spec.cap_add,
        "volumes": spec.volumes.iter().map(volume).collect::<Value>(),
        "labels": spec.labels,
        "env": spec.env,
        "user": text(&spec.user),
        "shell": spec.shell,
        "platform": text(&spec.platform),
        "shm_size": text(&spec.shm_size),
        "read_only_root": spec.read_only_root,
        "runtime": text(&spec.runtime),
        "idle_timeout_seconds": spec.idle_timeout_seconds,
        "disk_limit": text(&spec.disk_limit),
        "allow_hosts": spec.allow_hosts,
        "secrets": secrets(&spec.secrets),
        "profile": text(&spec.profile),
        "resume_on_use": spec.resume_on_use,
        "run_entrypoint": spec.run_entrypoint,
        "entrypoint": spec.entrypoint.as_ref().map(command_line),
        "command": spec.command.as_ref().map(command_line),
        "ready": spec.ready.as_ref().map(command_line),
        "ready_timeout_seconds": spec.ready_timeout_seconds,
        "services": Value::Object(services.collect()),
        "aliases": spec.aliases,
    })
}

fn secrets(secrets: &BTreeMap<String, v1::Secret>) -> Value {
    let entry = |(variable, secret): (&String, &v1::Secret)| {
        let v1::Secret { name, hosts, headers, .. } = secret;
        (variable.clone(), json!({ "name": text(name), "hosts": hosts, "headers": headers }))
    };
    Value::Object(secrets.iter().map(entry).collect())
}

fn limits(limits: &v1::Limits) -> Value {
    let disk_enforcement = match limits.disk_enforcement() {
        DiskEnforcement::Quota => Some("quota"),
        DiskEnforcement::Watched => Some("watched"),
        _ => None,
    };
    json!({
        "memory_bytes": limits.memory_bytes,
        "cpus": limits.cpus,
        "pids": limits.pids,
        "max_lifetime_seconds": limits.max_lifetime_seconds,
        "idle_timeout_seconds": limits.idle_timeout_seconds,
        "disk_bytes": limits.disk_bytes,
        "disk_enforcement": disk_enforcement,
        "network_mode": limits.network_mode,
        "allow_hosts": limits.allow_hosts,
        "secrets": secrets(&limits.secrets),
        "read_only_root": limits.read_only_root,
        "runtime": text(&limits.runtime),
        "profile": text(&limits.profile),
    })
}

pub fn exit(exit: &v1::Exit) -> Value {
    let duration = exit.duration.and_then(|duration| Duration::try_from(duration).ok());
    json!({
        "code": exit.code,
        "signal": (exit.signal != 0).then_some(exit.signal),
        "timed_out": exit.timed_out,
        "cancelled": exit.cancelled,
        "out_of_memory": exit.out_of_memory,
        "hit_process_limit": exit.hit_process_limit,
        "disk_full": exit.disk_full,
        "truncated": exit.truncated,
        "duration_seconds": duration.map(|duration| duration.as_secs_f64()),
    })
}

/// In a result, the binary formats are in base64.
pub fn cell(all: &ExecOutput) -> Value {
    let result = |result: &v1::CellResult| {
        let binary = result.binary.iter().map(|(name, data)| (name.clone(), STANDARD.encode(data)));
        Value::from_iter(result.text.clone().into_iter().chain(binary))
    };
    let error = all.error.as_ref().map(|v1::CellError { name, message, traceback, .. }| {
        json!({ "name": name, "message": message, "traceback": traceback })
    });
    let v1::CellExit { state_lost, restarted, .. } = all.exit.cell.unwrap_or_default();
    let results: Value = all.results.iter().map(result).collect();
    json!({ "results": results, "error": error, "state_lost": state_lost, "restarted": restarted })
}

pub fn process(process: &v1::ProcessInfo, memory_bytes: Option<u64>) -> Value {
    json!({
        "process_id": process.process_id,
        "pid": process.pid,
        "command": process.command,
        "started_at": time(process.started_at),
        "exit": process.exit.as_ref().map(exit),
        "output_bytes": process.output_bytes,
        "user": text(&process.user),
        "memory_bytes": memory_bytes,
    })
}

pub fn os_process(process: &v1::OsProcess, background: bool) -> Value {
    json!({
        "pid": process.pid,
        "parent_pid": process.parent_pid,
        "command": process.command,
        "user": process.user,
        "memory_bytes": process.memory_bytes,
        "cpu_seconds": process.cpu_seconds,
        "started_at": time(process.started_at),
        "process_id": text(&process.process_id),
        "background": background,
    })
}

pub fn snapshot(snapshot: &v1::Snapshot) -> Value {
    json!({
        "name": snapshot.name,
        "image": snapshot.image,
        "owner": snapshot.owner,
        "size_bytes": snapshot.size_bytes,
        "created_at": time(snapshot.created_at),
    })
}
