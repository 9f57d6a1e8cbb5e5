//! Reads a pod's events, the only place where a node says why it cannot set the pod up.

use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};

use super::api_server::call;

/// None also if the events cannot be read: they only add detail to another error.
pub async fn last_warning(events: &Api<Event>, pod_uid: &str) -> Option<String> {
    let about_pod = format!("involvedObject.uid={pod_uid},type=Warning");
    let options = ListParams::default().fields(&about_pod);
    let warnings = call("list events", events.list(&options)).await.ok()?;
    let last = warnings.into_iter().max_by_key(|event| event.last_timestamp.clone())?;
    Some(format!("{}: {}", last.reason?, last.message?))
}
