//! Checks the engine's flag `OOMKilled`. The flag is set when any process of a sandbox is killed
//! for memory, and stays until the next start. Only the engine's events show what ended the guest.

use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
    time::{Duration, SystemTime},
};

use bollard::{models::EventMessage, query_parameters::EventsOptions};
use futures_util::{StreamExt, future::ready};
use tokio::time::sleep;

use super::Docker;
use crate::{model::SandboxId, runtime::Container};

/// The events that explain a stop come at most this long before it, or after it.
const BEFORE_STOP: Duration = Duration::from_secs(5);
const AFTER_STOP: Duration = Duration::from_millis(500);
const EVENTS_TIMEOUT: Duration = Duration::from_millis(1500);

/// The answer for each sandbox's last stop, since an engine keeps only its latest events.
#[derive(Default)]
pub struct CheckedStops(Mutex<HashMap<SandboxId, (SystemTime, bool)>>);

impl CheckedStops {
    pub fn retain(&self, live: &HashSet<SandboxId>) {
        self.0.lock().unwrap().retain(|id, _| live.contains(id));
    }
}

impl Docker {
    /// For a stopped container that has the flag. The flag holds if the events are gone.
    pub(super) async fn ran_out_of_memory(&self, container: &Container) -> bool {
        let (id, Some(stopped_at)) = (&container.record.id, container.stopped_at) else {
            return true;
        };
        let checked = self.checked_stops.0.lock().unwrap().get(id).copied();
        if let Some((_, answer)) = checked.filter(|(at, _)| *at == stopped_at) {
            return answer;
        }
        let events = self.events_around(&container.container_id, stopped_at).await;
        let Some(answer) = judge(&events, !self.host.is_podman) else { return true };
        self.checked_stops.0.lock().unwrap().insert(id.clone(), (stopped_at, answer));
        answer
    }

    async fn events_around(&self, container_id: &str, stopped_at: SystemTime) -> Vec<EventMessage> {
        let text = |time: SystemTime| {
            let time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            Some(format!("{}.{:09}", time.as_secs(), time.subsec_nanos()))
        };
        let options = EventsOptions {
            since: text(stopped_at - BEFORE_STOP),
            until: text(self.now().max(stopped_at + AFTER_STOP)),
            filters: Some([("container".to_owned(), vec![container_id.to_owned()])].into()),
        };
        let events = self.api.events(Some(options)).take_until(sleep(EVENTS_TIMEOUT));
        let events = events.take_while(|event| ready(event.is_ok()));
        events.filter_map(|event| ready(event.ok())).collect().await
    }
}

/// Whether memory ended the container, or None if the events do not say. Podman has no `oom` event,
/// and does not name the signal of a `kill`.
fn judge(events: &[EventMessage], reports_oom: bool) -> Option<bool> {
    let is = |event: &EventMessage, action| event.action.as_deref() == Some(action);
    let last_run = events.rsplit(|event| is(event, "start")).next()?;
    let has = |action| last_run.iter().any(|event| is(event, action));
    let is_sigkill = |event: &EventMessage| {
        let signal =
            event.actor.as_ref().and_then(|actor| actor.attributes.as_ref()?.get("signal"));
        is(event, "kill") && signal.is_none_or(|signal| signal == "9")
    };
    if last_run.iter().any(is_sigkill) {
        return Some(false);
    }
    (has("die") || has("died")).then(|| has("oom") || !reports_oom)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_events_of_the_last_run_decide() {
        let event = |text: &str| {
            let (action, attributes) = match text.split_once(':') {
                Some((action, signal)) => (action, json!({"signal": signal})),
                None => (text, json!({})),
            };
            let event = json!({"Action": action, "Actor": {"Attributes": attributes}});
            serde_json::from_value(event).unwrap()
        };
        for (events, reports_oom, expected) in [
            ("oom die", true, Some(true)),
            ("die oom", true, Some(true)),
            ("oom kill:9 die", true, Some(false)),
            ("kill:15 oom die", true, Some(true)),
            ("die", true, Some(false)),
            ("kill:9 die start oom die", true, Some(true)),
            ("", true, None),
            ("die", false, Some(true)),
            ("kill die", false, Some(false)),
        ] {
            let parsed: Vec<_> = events.split_whitespace().map(event).collect();
            assert_eq!(judge(&parsed, reports_oom), expected, "{events}");
        }
    }
}
