//! Which of the host's paths a sandbox may mount. Links are resolved first, and the path that
//! was checked is the one that is mounted.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Component, Path, PathBuf},
};

use sandgate_proto::{Failure, v1::ErrorReason};
use serde::Deserialize;
use tokio::fs::canonicalize;

use super::violation::{PolicyViolation, list_line};
use crate::{model::Identity, spec::Volume};

const CHILDREN: &str = "/*";

/// `/dir` allows that directory and everything below it. `/dir/*` allows only its direct children,
/// so a sandbox that mounts a child cannot replace any allowed path with a link.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPathRule(String);

impl HostPathRule {
    fn root(&self) -> &Path {
        Path::new(self.0.strip_suffix('*').filter(|_| self.children_only()).unwrap_or(&self.0))
    }

    fn children_only(&self) -> bool {
        self.0.ends_with(CHILDREN)
    }

    fn covers(&self, root: &Path, path: &Path) -> bool {
        if self.children_only() { path.parent() == Some(root) } else { path.starts_with(root) }
    }

    async fn allows(&self, resolved: &Path) -> bool {
        canonicalize(self.root()).await.is_ok_and(|root| self.covers(&root, resolved))
    }
}

/// The host paths of one grant.
pub struct HostPathRules<'a> {
    pub read_only: &'a [HostPathRule],
    pub writable: &'a [HostPathRule],
}

impl HostPathRules<'_> {
    /// Maps each requested host path to the path that it resolves to.
    pub async fn resolve_all(
        &self,
        identity: &Identity,
        volumes: &[Volume],
        shares_filesystem: bool,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let mut paths = BTreeMap::new();
        for volume in volumes.iter().filter(|volume| volume.is_host_path()) {
            let resolved = self.resolve(identity, volume, shares_filesystem).await?;
            let resolved = resolved.into_os_string().into_string().map_err(|_| {
                let problem = format!("{:?} leads to a name that is not UTF-8", volume.source);
                Failure::invalid("volumes", format!("{problem}: rename it"))
            })?;
            // Two mounts of one source must resolve alike, or one would use a path that was
            // checked only for the other.
            if *paths.entry(volume.source.clone()).or_insert_with(|| resolved.clone()) != resolved {
                let problem = format!("{:?} changed while it was checked", volume.source);
                return Err(Failure::invalid("volumes", format!("{problem}: try again")));
            }
        }
        Ok(paths)
    }

    async fn resolve(
        &self,
        identity: &Identity,
        volume: &Volume,
        shares_filesystem: bool,
    ) -> Result<PathBuf, Failure> {
        let source = &volume.source;
        if !shares_filesystem {
            let message = format!(
                "volumes: the controller cannot see the engine's filesystem to resolve the links \
                 in {source:?}, so only an administrator may mount it. Use a named volume, or \
                 upload the files."
            );
            return Err(Failure::new(ErrorReason::PolicyDenied, message).with("field", "volumes"));
        }
        let read_only: &[_] = if volume.writable { &[] } else { self.read_only };
        let rules: Vec<_> = self.writable.iter().chain(read_only).collect();
        let resolved = canonicalize(source).await;
        if let Ok(resolved) = &resolved {
            for rule in &rules {
                if rule.allows(resolved).await {
                    return Ok(resolved.clone());
                }
            }
        }

        // The error reveals what is on the host only if a rule covers the path as it was written.
        let is_named = rules.iter().any(|rule| rule.covers(rule.root(), Path::new(source)));
        let (path, note) = match resolved {
            Ok(resolved) if is_named => {
                (resolved.display().to_string(), format!(", to which {source:?} leads"))
            }
            Err(error) if is_named => {
                let problem = format!("cannot resolve {source:?} on the host: {error}");
                return Err(Failure::invalid("volumes", format!("{problem}. Create it first")));
            }
            _ => (source.clone(), String::new()),
        };
        let (how, key, held) = match volume.writable {
            true => ("write to", "writable_host_paths", self.writable),
            false => ("mount", "host_paths", self.read_only),
        };
        let action = format!("{how} the host path {path:?}{note}");
        Err(PolicyViolation { field: "volumes", action, line: list_line(key, held, [path]) }
            .into_failure(identity))
    }
}

impl TryFrom<String> for HostPathRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let root = text.strip_suffix(CHILDREN).unwrap_or(&text);
        let has_parent_dir = Path::new(root).components().any(|part| part == Component::ParentDir);
        if !text.starts_with('/') || has_parent_dir || root.contains('*') {
            return Err(format!(
                "{text:?} is not a host path: write an absolute one without `..`, as in /srv/data, \
                 or /srv/jobs/* for a directory's children"
            ));
        }
        Ok(Self(text))
    }
}

impl fmt::Display for HostPathRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
