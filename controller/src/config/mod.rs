//! The controller's config file.

#[cfg(test)]
mod tests;

use std::{
    num::NonZeroU32,
    path::{self, Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Deserializer, de::Error as _};

use crate::{
    access::CallLimits,
    disk, history, lifecycle, memory,
    model::{Identity, deserialize_size, resolve_path, toml_problem},
    pki::{Address, Host, Readers, Validity},
    telemetry::LogSettings,
};

const VERSION: i64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] disk::Error),
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Checked first, through `VersionOnly`.
    #[serde(rename = "version")]
    _version: Option<i64>,
    pub listen: Address,
    pub policy: Option<PathBuf>,
    pub installation_key_file: Option<PathBuf>,
    pub tls: Tls,
    pub client_folders: Vec<ClientFolderSettings>,
    pub limits: Limits,
    pub monitoring: Monitoring,
    pub log: LogSettings,
    pub history: history::Settings,
    pub shutdown: Shutdown,
    pub sandboxes: lifecycle::Settings,
}

/// The version is read first, because a later format would fail on its unknown keys.
#[derive(Deserialize)]
struct VersionOnly {
    version: Option<i64>,
}

#[derive(Deserialize)]
#[serde(try_from = "TlsTable")]
pub enum Tls {
    BuiltIn { san: Vec<Host>, valid_for: Validity },
    Operator { ca: PathBuf, cert: PathBuf, key: PathBuf },
}

impl Default for Tls {
    fn default() -> Self {
        Self::BuiltIn { san: Vec::new(), valid_for: Validity::default() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct TlsTable {
    san: Option<Vec<Host>>,
    valid_for: Option<Validity>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl TryFrom<TlsTable> for Tls {
    type Error = &'static str;

    fn try_from(table: TlsTable) -> Result<Self, Self::Error> {
        let TlsTable { san, valid_for, ca, cert, key } = table;
        match (ca, cert, key) {
            (None, None, None) => Ok(Self::BuiltIn {
                san: san.unwrap_or_default(),
                valid_for: valid_for.unwrap_or_default(),
            }),
            (Some(ca), Some(cert), Some(key)) if san.is_none() && valid_for.is_none() => {
                Ok(Self::Operator { ca, cert, key })
            }
            (Some(_), Some(_), Some(_)) => {
                Err("`san` and `valid_for` are for the built-in CA; remove them, or \
                 `ca`, `cert` and `key`")
            }
            _ => Err(
                "`ca`, `cert` and `key` go together; give all three, or none for the built-in CA",
            ),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ClientFolderSettings {
    #[serde(deserialize_with = "identity")]
    pub identity: Identity,
    pub dir: PathBuf,
    #[serde(default, deserialize_with = "crate::model::deserialize_any_case")]
    pub readable_by: Readers,
    pub endpoint: Option<Address>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    pub connections_per_identity: NonZeroU32,
    calls_per_identity: NonZeroU32,
    streams_per_identity: NonZeroU32,
    calls_per_second_per_identity: NonZeroU32,
    #[serde(deserialize_with = "memory_limit")]
    pub memory: u64,
}

impl Limits {
    pub fn calls(&self) -> CallLimits {
        CallLimits {
            calls_per_identity: self.calls_per_identity,
            streams_per_identity: self.streams_per_identity,
            calls_per_second_per_identity: self.calls_per_second_per_identity,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        let calls = CallLimits::default();
        Self {
            connections_per_identity: const { NonZeroU32::new(1024).unwrap() },
            calls_per_identity: calls.calls_per_identity,
            streams_per_identity: calls.streams_per_identity,
            calls_per_second_per_identity: calls.calls_per_second_per_identity,
            memory: memory::default_limit(),
        }
    }
}

fn memory_limit<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    deserialize_size(input, "memory", memory::MIN_LIMIT_BYTES)
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Monitoring {
    pub listen: Option<Address>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Shutdown {
    #[serde(deserialize_with = "crate::model::deserialize_duration")]
    pub delay: Duration,
    #[serde(deserialize_with = "crate::model::deserialize_duration")]
    pub timeout: Duration,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { delay: Duration::ZERO, timeout: Duration::from_secs(20) }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let invalid = |problem| Error::Invalid { path: path.to_owned(), problem };
        let mut config = Self::parse(&disk::read_text(path)?).map_err(invalid)?;
        let path = path::absolute(path).map_err(|error| disk::Error::new("find", path, error))?;
        for relative in config.paths() {
            *relative = resolve_path(disk::parent(&path), &relative).map_err(invalid)?;
        }
        Ok(config)
    }

    fn parse(text: &str) -> Result<Self, String> {
        // toml's own error message quotes the line, which may hold a proxy's password.
        let locate = |error: toml::de::Error| match error.span() {
            Some(span) => {
                let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
                format!("line {line}: {}", toml_problem(text, &error))
            }
            None => error.message().to_owned(),
        };
        let header: VersionOnly = toml::from_str(text).map_err(locate)?;
        if let Some(version) = header.version.filter(|&version| version != VERSION) {
            return Err(format!(
                "it has version {version}, and this release reads version {VERSION}"
            ));
        }
        let config: Self = toml::from_str(text).map_err(locate)?;
        if matches!(config.tls, Tls::Operator { .. }) && !config.client_folders.is_empty() {
            return Err(
                "`client_folders` are signed by the built-in CA, which `tls.ca` replaces; \
                        get their certificates from your own CA"
                    .to_owned(),
            );
        }
        Ok(config)
    }

    fn paths(&mut self) -> Vec<&mut PathBuf> {
        let mut paths = Vec::new();
        paths.extend(&mut self.policy);
        paths.extend(&mut self.installation_key_file);
        paths.extend(&mut self.log.audit_file);
        paths.extend(&mut self.sandboxes.guest_binary);
        paths.extend(self.client_folders.iter_mut().map(|folder| &mut folder.dir));
        if let Tls::Operator { ca, cert, key } = &mut self.tls {
            paths.extend([ca, cert, key]);
        }
        paths
    }
}

fn identity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Identity, D::Error> {
    Identity::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}
