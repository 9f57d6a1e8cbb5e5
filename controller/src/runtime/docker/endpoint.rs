//! Finds the engine as `docker` does: `DOCKER_HOST`, the current context, then the usual sockets.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD, prelude::BASE64_URL_SAFE};
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use sandgate_proto::{Failure, v1::ErrorReason};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::errors::cause;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const REQUEST_TIMEOUT_SECONDS: u64 = 120;

#[derive(Debug, PartialEq)]
struct Endpoint {
    host: String,
    /// A context's own certificates. With `DOCKER_HOST`, docker's variables name them.
    certificates: Option<PathBuf>,
}

/// Returns the client, and the engine's address for messages. Nothing is sent yet.
pub fn connect() -> Result<(Docker, String), Failure> {
    let Endpoint { host, certificates } = find()?;
    let api = match certificates {
        Some(dir) => Docker::connect_with_ssl(
            &host,
            &dir.join("key.pem"),
            &dir.join("cert.pem"),
            &dir.join("ca.pem"),
            REQUEST_TIMEOUT_SECONDS,
            API_DEFAULT_VERSION,
        ),
        None => Docker::connect_with_host(&host),
    };
    let api = api.map_err(|error| unreachable(&host, &cause(&error)))?;
    Ok((api.with_request_modifier(with_url_safe_credentials), host))
}

pub fn unreachable(host: &str, cause: &str) -> Failure {
    let remedy = if cause.contains("ermission denied") {
        "Join its group (`sudo usermod -aG docker $USER`, then log in again), or use a rootless engine"
    } else {
        "Start Docker or Podman, or set DOCKER_HOST to its unix:// or tcp:// address"
    };
    let message = format!("no engine answers at {host}: {cause}. {remedy}");
    Failure::new(ErrorReason::EngineUnavailable, message)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn find() -> Result<Endpoint, Failure> {
    if let Some(host) = variable("DOCKER_HOST") {
        return Ok(Endpoint { host, certificates: None });
    }
    let home_config = || env::home_dir().unwrap_or_default().join(".docker");
    let config_dir = variable("DOCKER_CONFIG").map_or_else(home_config, PathBuf::from);
    let current =
        || Some(read_json(&config_dir.join("config.json"))?["currentContext"].as_str()?.into());
    match variable("DOCKER_CONTEXT").or_else(current) {
        Some(name) if !matches!(name.as_str(), "" | "default") => context(&config_dir, &name),
        _ => Ok(Endpoint { host: format!("unix://{}", usual_socket()), certificates: None }),
    }
}

fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_str(fs::read_to_string(path).ok()?.trim_start_matches('\u{feff}')).ok()
}

fn context(config_dir: &Path, name: &str) -> Result<Endpoint, Failure> {
    let digest = hex::encode(Sha256::digest(name));
    let meta = read_json(&config_dir.join("contexts/meta").join(&digest).join("meta.json"));
    let host = meta.as_ref().and_then(|meta| meta["Endpoints"]["docker"]["Host"].as_str());
    let host =
        host.ok_or_else(|| unreachable(&format!("the context {name:?}"), "it does not exist"))?;
    let certificates = config_dir.join("contexts/tls").join(digest).join("docker");
    Ok(Endpoint {
        host: host.to_owned(),
        certificates: certificates.is_dir().then_some(certificates),
    })
}

fn usual_socket() -> String {
    let rootless = variable("XDG_RUNTIME_DIR")
        .into_iter()
        .flat_map(|dir| [format!("{dir}/docker.sock"), format!("{dir}/podman/podman.sock")]);
    std::iter::once(DEFAULT_SOCKET.to_owned())
        .chain(rootless)
        .chain(["/run/podman/podman.sock".to_owned()])
        .find(|socket| Path::new(socket).exists())
        .unwrap_or_else(|| DEFAULT_SOCKET.to_owned())
}

/// bollard 0.21 uses the standard alphabet, and an engine ignores a header that it cannot decode.
fn with_url_safe_credentials(mut request: BollardRequest) -> BollardRequest {
    if let Some(header) = request.headers_mut().get_mut("x-registry-auth")
        && let Ok(credentials) = BASE64_STANDARD.decode(&*header)
        && let Ok(url_safe) = BASE64_URL_SAFE.encode(credentials).try_into()
    {
        *header = url_safe;
    }
    request
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_gives_its_host_and_a_missing_one_is_no_fallback() {
        let config = tempfile::tempdir().unwrap();
        let meta = config.path().join("contexts/meta").join(hex::encode(Sha256::digest("desk")));
        fs::create_dir_all(&meta).unwrap();
        fs::write(meta.join("meta.json"), r#"{"Endpoints":{"docker":{"Host":"unix:///d.sock"}}}"#)
            .unwrap();
        let expected = Endpoint { host: "unix:///d.sock".into(), certificates: None };
        assert_eq!(context(config.path(), "desk"), Ok(expected));
        assert!(context(config.path(), "other").unwrap_err().message.contains("\"other\""));
    }
}
