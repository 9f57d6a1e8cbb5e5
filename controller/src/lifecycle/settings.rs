//! The `[sandboxes]` table of the controller's config, and the runtime that it names.

use std::{
    env,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sandgate_proto::Failure;
use serde::{Deserialize, Deserializer, de::Error};

use super::pool::PoolSettings;
use crate::{
    egress,
    model::{Installation, deserialize_duration},
    runtime::{Runtime, docker, kubernetes},
};

static EMBEDDED_GUESTS: &[&[u8]] = include!(concat!(env!("OUT_DIR"), "/guests.rs"));
const GUEST_VARIABLE: &str = "SANDGATE_GUEST_BINARY";

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    #[serde(deserialize_with = "crate::model::deserialize_any_case")]
    pub runtime: RuntimeKind,
    /// How long an unnamed sandbox is kept after it has stopped.
    #[serde(deserialize_with = "deserialize_duration")]
    pub retention: Duration,
    #[serde(deserialize_with = "interval")]
    pub sweep_interval: Duration,
    pub shared_socket: bool,
    pub guest_binary: Option<PathBuf>,
    #[serde(deserialize_with = "installation_id")]
    pub installation_id: Option<String>,
    pub max_concurrent_creates: NonZeroU32,
    pub max_queued_creates: u32,
    pub pools: Vec<PoolSettings>,
    pub egress: egress::Settings,
    pub kubernetes: Option<kubernetes::Settings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuntimeKind {
    /// Also serves Podman.
    Docker,
    /// The same, but of the usual sockets it tries only Podman's.
    Podman,
    Kubernetes,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            runtime: RuntimeKind::Docker,
            retention: Duration::from_secs(24 * 3600),
            sweep_interval: Duration::from_secs(60),
            shared_socket: true,
            guest_binary: None,
            installation_id: None,
            max_concurrent_creates: const { NonZeroU32::new(16).unwrap() },
            max_queued_creates: 1024,
            pools: Vec::new(),
            egress: egress::Settings::default(),
            kubernetes: None,
        }
    }
}

impl Settings {
    pub fn is_kubernetes(&self) -> bool {
        self.runtime == RuntimeKind::Kubernetes
    }

    pub fn installation(&self, installation: Installation) -> Installation {
        match &self.installation_id {
            Some(id) => installation.with_id(id),
            None => installation,
        }
    }

    pub(super) async fn connect(
        &self,
        installation: &Installation,
        state_dir: &Path,
    ) -> Result<Arc<dyn Runtime>, Failure> {
        let installation = installation.clone();
        match self.runtime {
            RuntimeKind::Docker | RuntimeKind::Podman if self.kubernetes.is_some() => {
                Err(Failure::invalid(
                    "sandboxes.kubernetes",
                    "would be ignored: set runtime = \"kubernetes\" in [sandboxes], or remove it",
                ))
            }
            RuntimeKind::Docker | RuntimeKind::Podman => {
                let (guests, shared_socket) = (self.guests().await?, self.shared_socket);
                let only_podman = self.runtime == RuntimeKind::Podman;
                let options =
                    docker::Options { installation, state_dir, guests, shared_socket, only_podman };
                Ok(Arc::new(docker::Docker::connect(options).await?))
            }
            RuntimeKind::Kubernetes => {
                let settings = self.kubernetes.clone().unwrap_or_default();
                Ok(Arc::new(kubernetes::Kubernetes::connect(settings, installation).await?))
            }
        }
    }

    async fn guests(&self) -> Result<docker::Guests, Failure> {
        match self.guest_binary.clone().or_else(|| env::var_os(GUEST_VARIABLE).map(Into::into)) {
            Some(path) => match tokio::fs::read(&path).await {
                Ok(binary) => Ok(docker::Guests::Configured(binary.into())),
                Err(error) => {
                    let problem = format!("cannot read {}: {error}", path.display());
                    Err(Failure::invalid("guest_binary", problem))
                }
            },
            None => Ok(docker::Guests::Embedded(EMBEDDED_GUESTS)),
        }
    }
}

fn interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let interval = deserialize_duration(deserializer)?;
    if interval < Duration::from_millis(100) {
        return Err(Error::custom("that would keep the engine busy: give at least \"100ms\""));
    }
    Ok(interval)
}

fn installation_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Installation::parse_id(&String::deserialize(deserializer)?).map(Some).map_err(Error::custom)
}
