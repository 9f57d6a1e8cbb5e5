//! An engine at an `ssh://` address, reached as `docker` reaches it: each connection is an `ssh`
//! process that runs `docker system dial-stdio` on the engine's machine.

use std::{
    future::ready,
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Stdio,
};

use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker, errors::Error};
use futures_util::TryFutureExt;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use tokio::process::Command;

pub const SCHEME: &str = "ssh://";

pub fn connect(address: &str, timeout_seconds: u64) -> Result<Docker, Error> {
    let arguments = arguments(address);
    let connector = tower::service_fn(move |_: http::Uri| ready(dial(&arguments)));
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let send = move |request: BollardRequest| client.request(request).map_err(Error::from);
    let base = Some("http://engine");
    Docker::connect_with_custom_transport(send, base, timeout_seconds, API_DEFAULT_VERSION)
}

/// `address` is `ssh://[USER@]HOST[:PORT][/SOCKET]`.
fn arguments(address: &str) -> Vec<String> {
    let rest = address.trim_start_matches(SCHEME);
    let (destination, socket) = rest.split_once('/').unwrap_or((rest, ""));
    // The other machine's shell reads the command.
    let host_option = match socket.replace('\'', r"'\''") {
        socket if socket.is_empty() => socket,
        socket => format!(" --host 'unix:///{socket}'"),
    };
    let options = ["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "--"].map(String::from);
    let command = format!("docker{host_option} system dial-stdio");
    options.into_iter().chain([format!("{SCHEME}{destination}"), command]).collect()
}

/// The process ends when the returned stream is closed.
fn dial(arguments: &[String]) -> io::Result<TokioIo<tokio::net::UnixStream>> {
    let (near, far) = UnixStream::pair()?;
    let ssh = Command::new("ssh")
        .args(arguments)
        .stdin(OwnedFd::from(far.try_clone()?))
        .stdout(OwnedFd::from(far))
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| io::Error::other(format!("ssh cannot be run: {error}")))?;
    tokio::spawn(async move {
        if let Ok(ended) = ssh.wait_with_output().await
            && !ended.status.success()
            && !ended.stderr.is_empty()
        {
            tracing::warn!(output = String::from_utf8_lossy(&ended.stderr).trim(), "ssh failed");
        }
    });
    near.set_nonblocking(true)?;
    Ok(TokioIo::new(tokio::net::UnixStream::from_std(near)?))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_address_with_no_socket_uses_the_machines_default_engine() {
        let expected = ["--", "ssh://me@box:2222", "docker system dial-stdio"].map(String::from);
        assert!(arguments("ssh://me@box:2222").ends_with(&expected));
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_sockets_path_passes_a_shell_unchanged(path in "[a/ '\"\\\\$é]{1,12}") {
            let command = arguments(&format!("ssh://box/{path}")).pop().unwrap();
            let script = format!("docker() {{ printf %s \"$2\"; }}; {command}");
            let printed = Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(printed).unwrap(), format!("unix:///{path}"));
        }
    }
}
