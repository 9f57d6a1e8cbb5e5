//! All that the page can ask for. It cannot run a command, reach a file or make a token.

use std::time::SystemTime;

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, stream::BoxStream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    Client, Error, ErrorReason, Event, Result,
    cli::{
        fleet::{Entry, Fleet, Sample},
        json,
        processes::Listing,
    },
    v1::{self, Capability},
};

const HISTORY_PAGE_SIZE: u32 = 100;

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Call {
    Identity,
    Fleet { since: u64 },
    Sandbox { id: String },
    Processes { id: String },
    Output { id: String, process_id: String, offset: u64 },
    History { id: String, since_seconds: i64 },
    Stop { id: String },
    Destroy { id: String },
}

pub enum Answer {
    One(Value),
    Stream(BoxStream<'static, Value>),
}

pub struct Api {
    pub client: Client,
    pub fleet: watch::Receiver<Fleet>,
}

impl Api {
    pub async fn answer(&self, call: Call) -> Result<Answer> {
        let client = &self.client;
        Ok(Answer::One(match call {
            Call::Identity => {
                let me = client.who_am_i().await?;
                json!({
                    "identity": me.identity,
                    "administrator": me.administrator,
                    "capabilities": Vec::from_iter(me.capabilities().map(Capability::name)),
                })
            }
            Call::Fleet { since } => fleet_json(&self.fleet.borrow(), since),
            Call::Sandbox { id } => json::sandbox(client.get(&id).await?.state()),
            Call::Processes { id } => {
                let listing = Listing::of(&client.sandbox(id)).await?;
                json!({
                    "commands": listing.commands_json(true),
                    "os_processes": listing.os_processes_json(),
                    "omitted": listing.omitted(),
                })
            }
            Call::Output { id, process_id, offset } => {
                let process = client.sandbox(id).attach_passively(&process_id, offset).await?;
                let events = process.map(|event| event.map_or_else(|e| error_json(&e), event_json));
                return Ok(Answer::Stream(events.boxed()));
            }
            Call::History { id, since_seconds } => {
                let request = v1::ListHistoryRequest {
                    sandbox: id,
                    // Leaves out the history's gaps from before the sandbox existed.
                    since: Some(prost_types::Timestamp { seconds: since_seconds, nanos: 0 }),
                    newest_first: true,
                    page_size: HISTORY_PAGE_SIZE,
                    ..Default::default()
                };
                let page = client.history(request).await?;
                let events: Value = page.events.iter().map(history_json).collect();
                json!({ "events": events, "has_more": !page.next_page_token.is_empty() })
            }
            Call::Stop { id } => client.sandbox(id).stop().await.map(|()| json!({}))?,
            Call::Destroy { id } => client.sandbox(id).destroy().await.map(|()| json!({}))?,
        }))
    }
}

pub fn error_json(error: &Error) -> Value {
    let reason = error.reason().map(ErrorReason::name);
    // Without the request's id, which would change the text at each poll.
    let message = error.api().map_or_else(|| error.to_string(), |api| api.failure.message.clone());
    json!({ "error": { "reason": reason, "message": message } })
}

/// Every sandbox's id, with its state and samples if they are newer than the version `since`.
fn fleet_json(fleet: &Fleet, since: u64) -> Value {
    let entry_json = |entry: &Entry| {
        let samples = entry.samples.iter().filter(|sample| sample.version > since);
        json!({
            "id": entry.state.id,
            "state": (entry.version > since).then(|| json::sandbox(&entry.state)),
            "samples": samples.map(sample_json).collect::<Value>(),
            "is_current": fleet.current(entry).is_some(),
        })
    };
    let sandboxes: Value = fleet.entries.values().map(entry_json).collect();
    let mut answer = json!({ "version": fleet.version, "error": fleet.error(), "now": milliseconds(SystemTime::now()) });
    // Not inside `json!`, which would copy it.
    answer["sandboxes"] = sandboxes;
    answer
}

/// An array, since a first answer can hold 150 for each sandbox.
fn sample_json(Sample { time, cpus, stats, .. }: &Sample) -> Value {
    json!([milliseconds(*time), cpus, stats.memory_bytes, stats.pids, stats.disk_bytes])
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn history_json(event: &v1::HistoryEvent) -> Value {
    json!({
        "time": json::time(event.time),
        "kind": event.kind().name(),
        "summary": event.summary,
        "identity": json::text(&event.identity),
        "exit": event.exit.as_ref().map(json::exit),
    })
}

/// `end` is the offset after the event. A cell's results are shown only as text.
fn event_json(event: Event) -> Value {
    let output = |channel: &str, data: &[u8], offset: u64, length: usize| {
        let end = offset.saturating_add(length as u64);
        json!({ "channel": channel, "data": STANDARD.encode(data), "end": end })
    };
    match event {
        Event::Stdout(out) => output("stdout", &out.data, out.offset, out.data.len()),
        Event::Stderr(out) => output("stderr", &out.data, out.offset, out.data.len()),
        Event::Result(mut result) => {
            let text = result.text.remove("text/plain").unwrap_or_default() + "\n";
            output("stdout", text.as_bytes(), result.offset, 1)
        }
        Event::CellError(error) => output("stderr", error.traceback.as_bytes(), error.offset, 1),
        Event::Gap(gap) => {
            json!({ "gap": gap.length, "end": gap.offset.saturating_add(gap.length) })
        }
        Event::Exit(exit) => json!({ "exit": json::exit(&exit) }),
    }
}
