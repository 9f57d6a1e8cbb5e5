//! Where Podman's version of Docker's API differs from Docker's.

use std::path::Path;

use bollard::{
    BollardRequest,
    errors::Error,
    models::{Mount, MountType},
};
use bytes::BytesMut;
use futures_util::TryStreamExt;
use http::{Uri, uri::PathAndQuery};
use sandgate_proto::{Failure, v1::ErrorReason};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{POLL_INTERVAL, errors::status_of};

/// Sends an inspect or list request, and retries on status 500. Podman fails that way if a
/// container stops, or a container or an image is removed, during the request.
pub async fn retry_read<T, Response>(request: impl Fn() -> Response) -> Result<T, Error>
where
    T: DeserializeOwned,
    Response: Future<Output = Result<T, Error>>,
{
    const RETRIES: usize = 5;
    for _ in 0..RETRIES {
        match with_dockers_states(request().await) {
            Err(error) if status_of(&error) == Some(500) => {}
            answer => return answer,
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    with_dockers_states(request().await)
}

/// If a response failed to parse, parses it again with Podman's own states mapped to Docker's.
fn with_dockers_states<T: DeserializeOwned>(answer: Result<T, Error>) -> Result<T, Error> {
    let Err(Error::JsonDataError { contents, .. }) = &answer else { return answer };
    let Ok(mut document) = serde_json::from_str::<Value>(contents) else { return answer };
    match &mut document {
        Value::Array(listing) => {
            for entry in listing {
                remove_health(entry);
                entry.get_mut("State").into_iter().for_each(translate);
            }
        }
        inspection => {
            inspection.get_mut("State").into_iter().for_each(remove_health);
            inspection.pointer_mut("/State/Status").into_iter().for_each(translate);
        }
    }
    serde_json::from_value(document).or(answer)
}

/// Podman has health states of its own too, and Sandgate reads none.
fn remove_health(parent: &mut Value) {
    if let Some(fields) = parent.as_object_mut() {
        fields.remove("Health");
    }
}

fn translate(state: &mut Value) {
    *state = Value::from(match state.as_str() {
        Some("configured" | "initialized") => "created",
        Some("stopping") => "running",
        Some("stopped") => "exited",
        Some("unknown") => "dead",
        _ => return,
    });
}

/// The cgroup controllers that Podman may use, which only its own API reports.
pub async fn cgroup_controllers(api: &bollard::Docker) -> Option<Vec<String>> {
    // bollard has no call for an arbitrary path, so this redirects one that returns raw bytes.
    let api = api.clone().with_request_modifier(|mut request: BollardRequest| {
        let mut parts = request.uri().clone().into_parts();
        parts.path_and_query = Some(PathAndQuery::from_static("/v4.0.0/libpod/info"));
        *request.uri_mut() = Uri::from_parts(parts).expect("only the path has changed");
        request
    });
    let body: BytesMut = api.export_container("none").try_collect().await.ok()?;
    let mut info: Value = serde_json::from_slice(&body).ok()?;
    let listed = info.pointer_mut("/host/cgroupControllers")?.take();
    serde_json::from_value::<Option<_>>(listed).ok().map(Option::unwrap_or_default)
}

/// Podman joins a mount's fields with commas and parses them again, so a path could add options
/// to its mount, even another source. It also creates a host path that is missing.
pub fn check_mounts(mounts: &[Mount], sees_its_files: bool) -> Result<(), Failure> {
    for mount in mounts {
        let mut paths = mount.source.iter().chain(&mount.target);
        if let Some(path) = paths.find(|path| path.contains([',', '"', '\n', '\r'])) {
            let message = format!(
                "volumes: Podman cannot mount {path:?}: use a path with no comma, double quote \
                 or line break"
            );
            return Err(Failure::new(ErrorReason::Unsupported, message).with("field", "volumes"));
        }
        if sees_its_files
            && mount.typ == Some(MountType::BIND)
            && let Some(source) = &mount.source
            && Path::new(source).try_exists().is_ok_and(|exists| !exists)
        {
            return Err(Failure::invalid("volumes", format!("{source:?} is missing: create it")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use bollard::models::{
        ContainerInspectResponse, ContainerStateStatusEnum, ContainerSummary,
        ContainerSummaryStateEnum,
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_passing_fault_is_asked_again_and_a_lasting_one_reported() {
        for (faults, expected) in [(2, Some(7)), (100, None)] {
            let asked = std::cell::Cell::new(0);
            let request = || async {
                let fault =
                    Error::DockerResponseServerError { status_code: 500, message: "".into() };
                if asked.replace(asked.get() + 1) < faults { Err(fault) } else { Ok(7) }
            };
            assert_eq!(retry_read(request).await.ok(), expected);
        }
    }

    fn read<T: DeserializeOwned>(contents: &str) -> Result<T, Error> {
        let (message, contents) = (String::new(), contents.to_owned());
        with_dockers_states(Err(Error::JsonDataError { message, contents, column: 0 }))
    }

    /// Podman 5.3 added both states.
    #[test]
    fn a_health_state_that_docker_lacks_hides_no_container() {
        for health in [r#""Health":{"Status":"reset"}"#, r#""Health":{"Status":"stopped"}"#] {
            let one = format!(r#"{{"State":{{"Status":"running",{health}}}}}"#);
            assert!(serde_json::from_str::<ContainerInspectResponse>(&one).is_err());
            let one: ContainerInspectResponse = read(&one).unwrap();
            assert_eq!(one.state.unwrap().status, Some(ContainerStateStatusEnum::RUNNING));
            let all: Vec<ContainerSummary> = read(&format!("[{{{health}}}]")).unwrap();
            assert_eq!(all.len(), 1);
        }
    }

    #[test]
    fn podmans_own_states_are_read_as_dockers() {
        let one: ContainerInspectResponse = read(r#"{"State":{"Status":"stopped"}}"#).unwrap();
        assert_eq!(one.state.unwrap().status, Some(ContainerStateStatusEnum::EXITED));
        let all: Vec<ContainerSummary> =
            read(r#"[{"State":"initialized"},{"State":"paused"}]"#).unwrap();
        let states: Vec<_> = all.into_iter().filter_map(|summary| summary.state).collect();
        assert_eq!(states, [ContainerSummaryStateEnum::CREATED, ContainerSummaryStateEnum::PAUSED]);
        assert!(read::<ContainerInspectResponse>(r#"{"State":7}"#).is_err());
    }
}
