//! Installs and starts a guest in a container that Sandgate did not create.

use std::path::Path;

use async_trait::async_trait;
use bollard::models::{ContainerInspectResponse, ExecConfig};
use futures_util::StreamExt;
use sandgate_proto::{
    Failure,
    guest::{CONFIG_VARIABLE, GuestConfig},
    v1::ErrorReason,
};
use tokio::{io::AsyncWriteExt, time::sleep};

use super::{Docker, POLL_INTERVAL, archive::Archive, errors::EngineResult, inspect};
use crate::runtime::{
    Container, ForeignContainer, ForeignContainers, GuestStream, encode_guest_config,
};

const USUAL_DIRS: [&str; 3] = ["/tmp", "/var/tmp", "/run"];
const MAX_OUTPUT_BYTES: usize = 512;

/// A directory in which the guest can be installed.
#[derive(Debug, PartialEq)]
struct InstallDir {
    path: String,
    /// The engine's archive calls do not see the container's own tmpfs.
    is_tmpfs: bool,
}

#[async_trait]
impl ForeignContainers for Docker {
    async fn inspect_foreign(&self, name: &str) -> Result<Option<ForeignContainer>, Failure> {
        Ok(self.inspect(name).await?.map(inspect::foreign))
    }

    async fn connect_foreign(
        &self,
        container: &Container,
        guest: &GuestConfig,
    ) -> Result<GuestStream, Failure> {
        let path = self.launch_guest(container, guest).await?;
        self.bridge(&container.container_id, &path, &guest.socket_name).await
    }
}

impl Docker {
    /// Returns the guest's path in the container, once the guest listens.
    async fn launch_guest(
        &self,
        container: &Container,
        guest: &GuestConfig,
    ) -> Result<String, Failure> {
        let (id, sandbox_id) = (&container.container_id, &container.record.id);
        let details = self.inspect(id).await?.ok_or_else(|| sandbox_id.not_found())?;
        let user = details.config.as_ref().and_then(|config| config.user.as_deref());
        let name = format!(".sandgate-{sandbox_id}");
        let env = Some(vec![format!("{CONFIG_VARIABLE}={}", encode_guest_config(guest))]);
        let config = ExecConfig { env, ..Default::default() };
        let mut failures = Vec::new();
        for install_dir in install_dirs(&details) {
            let path = Path::new(&install_dir.path).join(&name).to_string_lossy().into_owned();
            let argv = [path.as_str(), "detach"];
            let launch = async {
                if self.run(id, &argv, config.clone(), &[]).await.is_err() {
                    self.install_binary(id, &install_dir, &name, user.unwrap_or_default()).await?;
                    self.run(id, &argv, config.clone(), &[]).await?;
                }
                Ok::<_, Failure>(())
            };
            match launch.await {
                Ok(()) => return Ok(path),
                Err(failure) if failure.reason == ErrorReason::EngineUnavailable => {
                    return Err(failure);
                }
                Err(failure) => failures.push(format!(" {}: {failure}.", install_dir.path)),
            }
        }
        let message = format!(
            "the container has no writable directory that allows execution.{} \
             Give it one, as with `--tmpfs /tmp:exec` or a volume",
            failures.concat()
        );
        Err(Failure::new(ErrorReason::StartFailed, message))
    }

    async fn install_binary(
        &self,
        id: &str,
        install_dir: &InstallDir,
        name: &str,
        user: &str,
    ) -> Result<(), Failure> {
        let binary = &self.guest.binary;
        if install_dir.is_tmpfs {
            let script = r#"cd "$0" && head -c "$2" >"$1" && chmod 755 "$1""#;
            let argv = ["sh", "-c", script, &install_dir.path, name, &binary.len().to_string()];
            return self.run(id, &argv, ExecConfig::default(), binary).await;
        }
        // As the container's user, so that the guest can remove itself from a sticky directory.
        let owner = self.resolve_user(id, user).await?;
        self.upload(id, &install_dir.path, Archive::new().file(name, owner, binary)).await
    }

    /// Runs a short command to its end, and fails with its output unless it succeeds.
    async fn run(
        &self,
        id: &str,
        argv: &[&str],
        config: ExecConfig,
        input: &[u8],
    ) -> Result<(), Failure> {
        let mut exec = self.exec(id, argv, config).await?;
        let mut output = String::new();
        let read = async {
            while let Some(Ok(frame)) = exec.output.next().await {
                output.extend(
                    frame.to_string().chars().take(MAX_OUTPUT_BYTES.saturating_sub(output.len())),
                );
            }
        };
        // A write fails if the command has failed. The exit code below reports that.
        let write = async {
            drop(exec.input.write_all(input).await);
            drop(exec.input.flush().await);
            std::future::pending::<()>().await;
        };
        tokio::select! { () = read => (), () = write => () }
        loop {
            let state =
                self.api.inspect_exec(&exec.exec_id).await.or_engine_error("inspect an exec")?;
            match state.exit_code.filter(|_| state.running != Some(true)) {
                Some(0) => return Ok(()),
                Some(_) => return Err(Failure::new(ErrorReason::StartFailed, output.trim())),
                None => sleep(POLL_INTERVAL / 10).await,
            }
        }
    }
}

/// The container's own scratch directories come before the mounts that it shares with others.
fn install_dirs(details: &ContainerInspectResponse) -> Vec<InstallDir> {
    let host = details.host_config.clone().unwrap_or_default();
    // Each mount's target, whether it is writable and allows execution, and whether it is a tmpfs.
    let tmpfs = host.tmpfs.into_iter().flatten().map(|(target, options)| {
        let has = |option| options.split(',').any(|given| given == option);
        (target, has("exec") && !has("ro"), true)
    });
    let others = details.mounts.iter().flatten().filter_map(|mount| {
        let is_tmpfs = mount.typ.as_deref() == Some("tmpfs");
        Some((mount.destination.clone()?, mount.rw == Some(true) && !is_tmpfs, is_tmpfs))
    });
    let mut mounts: Vec<_> = others.chain(tmpfs).collect();
    mounts.sort();
    let root = ("/".to_owned(), host.readonly_rootfs != Some(true), false);

    let mut install_dirs = Vec::new();
    let targets = mounts.iter().map(|(target, ..)| target.as_str());
    for dir in USUAL_DIRS.into_iter().chain(["/"]).chain(targets) {
        let above = mounts.iter().filter(|(target, ..)| Path::new(dir).starts_with(target));
        let (_, usable, is_tmpfs) = above.max_by_key(|(target, ..)| target.len()).unwrap_or(&root);
        let install_dir = InstallDir { path: dir.to_owned(), is_tmpfs: *is_tmpfs };
        if *usable && !install_dirs.contains(&install_dir) {
            install_dirs.push(install_dir);
        }
    }
    install_dirs
}
