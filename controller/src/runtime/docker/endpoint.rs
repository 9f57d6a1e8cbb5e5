//! Finds the engine as `docker` does: `DOCKER_HOST`, the current context, then the usual sockets.

use std::{
    env, fs,
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD, prelude::BASE64_URL_SAFE};
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use sandgate_proto::{Failure, v1::ErrorReason};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{errors::cause, ssh};

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const REQUEST_TIMEOUT_SECONDS: u64 = 120;

#[derive(Debug, PartialEq)]
struct Endpoint {
    host: String,
    /// A context's own certificates. With `DOCKER_HOST`, docker's variables name them.
    certificates: Option<PathBuf>,
}

/// Returns the client, and the engine's address for messages. Nothing is sent yet.
pub fn connect(only_podman: bool) -> Result<(Docker, String), Failure> {
    let Endpoint { host, certificates } = find(only_podman)?;
    let api = match certificates {
        _ if host.starts_with(ssh::SCHEME) => ssh::connect(&host, REQUEST_TIMEOUT_SECONDS),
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
    let remedy = if host.starts_with(ssh::SCHEME) {
        "Check that ssh logs in there with no prompt, and that `docker version` works there"
    } else if cause.contains("ermission denied") {
        "Join its group (`sudo usermod -aG docker $USER`, then log in again), or start a rootless \
         engine (`systemctl --user enable --now podman.socket`)"
    } else {
        "Start Docker, or Podman's socket (`systemctl --user enable --now podman.socket`, or \
         `podman machine start`), or set DOCKER_HOST to the engine's unix://, tcp:// or ssh:// \
         address"
    };
    let message = format!("no engine answers at {host}: {cause}. {remedy}");
    Failure::new(ErrorReason::EngineUnavailable, message)
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn config_dir() -> PathBuf {
    let in_home = || env::home_dir().unwrap_or_default().join(".docker");
    variable("DOCKER_CONFIG").map_or_else(in_home, PathBuf::from)
}

fn find(only_podman: bool) -> Result<Endpoint, Failure> {
    if let Some(host) = variable("DOCKER_HOST") {
        return Ok(Endpoint { host, certificates: None });
    }
    let config_dir = config_dir();
    let current =
        || Some(read_json(&config_dir.join("config.json"))?["currentContext"].as_str()?.into());
    match variable("DOCKER_CONTEXT").or_else(current).filter(|_| !only_podman) {
        Some(name) if !matches!(name.as_str(), "" | "default") => context(&config_dir, &name),
        _ => {
            let connect = |socket: &Path| UnixStream::connect(socket).map(drop);
            let mut sockets = usual_sockets();
            sockets.retain(|socket| !only_podman || socket.iter().any(|part| part == "podman"));
            let host = format!("unix://{}", choose(&sockets, connect).display());
            Ok(Endpoint { host, certificates: None })
        }
    }
}

pub fn read_json(path: &Path) -> Option<Value> {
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

fn usual_sockets() -> Vec<PathBuf> {
    const MACHINE: &str = "podman/podman-machine-default-api.sock";
    let login_dir = || format!("/run/user/{}", rustix::process::getuid().as_raw());
    let runtime_dir = PathBuf::from(variable("XDG_RUNTIME_DIR").unwrap_or_else(login_dir));
    let mut sockets = vec![
        DEFAULT_SOCKET.into(),
        runtime_dir.join("docker.sock"),
        runtime_dir.join("podman/podman.sock"),
        "/run/podman/podman.sock".into(),
        runtime_dir.join(MACHINE),
    ];
    // Another user could put a socket into a shared temporary directory. A Mac's is private.
    let temp_dir = variable("TMPDIR").filter(|_| cfg!(target_os = "macos"));
    sockets.extend(temp_dir.map(|dir| Path::new(&dir).join(MACHINE)));
    if let Some(home) = env::home_dir() {
        sockets.push(home.join(".docker/run/docker.sock"));
        sockets.push(home.join(".local/share/containers/podman/machine/podman.sock"));
    }
    sockets
}

/// The first socket that this user may open. Failing that, the one whose error says most.
///
/// An engine that is only stopped is still chosen. On the next engine the sweep would find none of
/// the sandboxes, and would delete their records.
fn choose(sockets: &[PathBuf], connect: impl Fn(&Path) -> io::Result<()>) -> &Path {
    let mut forbidden = None;
    for socket in sockets {
        match connect(socket).map_err(|error| error.kind()) {
            Ok(()) | Err(ErrorKind::ConnectionRefused) => return socket,
            Err(ErrorKind::PermissionDenied) => forbidden = forbidden.or(Some(socket)),
            Err(_) => {}
        }
    }
    forbidden.unwrap_or(&sockets[0])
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
    fn a_forbidden_socket_is_passed_over_and_a_stopped_engines_is_not() {
        let connect = |socket: &Path| match socket.to_str().unwrap() {
            "missing" => Err(ErrorKind::NotFound.into()),
            "forbidden" => Err(ErrorKind::PermissionDenied.into()),
            "stopped" => Err(ErrorKind::ConnectionRefused.into()),
            _ => Ok(()),
        };
        for (sockets, expected) in [
            ("missing forbidden open", "open"),
            ("missing stopped open", "stopped"),
            ("missing forbidden", "forbidden"),
            ("missing", "missing"),
        ] {
            let sockets: Vec<_> = sockets.split(' ').map(PathBuf::from).collect();
            assert_eq!(choose(&sockets, connect), Path::new(expected));
        }
    }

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
