//! Reads a policy file.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    path::Path,
    sync::Arc,
};

use ipnet::IpNet;
use sandgate_proto::v1::Capability;
use serde::{Deserialize, de::DeserializeOwned};
use toml::Spanned;

use super::{
    ADMINISTRATOR, Grant, Policy, administrator_identity,
    egress::SecretTable,
    host_paths::HostPathRule,
    images::ImagePattern,
    values::{self, Ceiling, Given},
    violation::quoted,
};
use crate::{
    access::limits::MAX_POLICY_BYTES,
    model::{HostPattern, Identity, toml_problem},
    spec::Profile,
};

const VERSION: i64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("line {line}: {problem}")]
    At { line: usize, problem: String },
    #[error("it is larger than {MAX_POLICY_BYTES} bytes: move what identities share to [default]")]
    TooLarge,
    /// A file is empty for a moment while it is saved, and that must not lock out every caller.
    #[error("it is empty: to grant nothing, write `version = {VERSION}`")]
    Empty,
}

#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<i64>,
    default: Option<Table>,
    identities: Option<BTreeMap<Spanned<String>, Table>>,
    secrets: Option<BTreeMap<Spanned<String>, SecretTable>>,
}

/// Declares `Table`, from the keys that do not apply to an administrator. Each key has a type, and
/// may have a function that deserializes it.
macro_rules! table {
    ($($key:ident: $type:ty $(= $reader:literal)?,)*) => {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        struct Table {
            administrator: Given<Spanned<bool>>,
            #[serde(deserialize_with = "values::ranges")]
            private_addresses: Given<Vec<IpNet>>,
            $($(#[serde(deserialize_with = $reader)])? $key: $type,)*
        }

        impl Table {
            fn apply_to(self, mut grant: Grant) -> Grant {
                grant.private_addresses = self.private_addresses.unwrap_or(grant.private_addresses);
                $(grant.$key = self.$key.unwrap_or(grant.$key);)*
                grant
            }

            fn first_restriction(&self) -> Option<&'static str> {
                None$(.or(self.$key.as_ref().map(|_| stringify!($key))))*
            }
        }
    };
}

table! {
    capabilities: Given<BTreeSet<Capability>> = "values::capabilities",
    view_all: Given<bool>,
    max_sandboxes: Ceiling<u32> = "values::count",
    max_snapshots: Ceiling<u32> = "values::count",
    max_snapshot_size: Ceiling<u64> = "values::disk",
    max_memory: Ceiling<u64> = "values::memory",
    max_cpus: Ceiling<f64> = "values::cpus",
    max_pids: Ceiling<u32> = "values::pids",
    max_lifetime: Ceiling<u32> = "values::seconds",
    max_idle_timeout: Ceiling<u32> = "values::seconds",
    max_disk: Ceiling<u64> = "values::disk",
    max_shm: Ceiling<u64> = "values::shm",
    images: Given<Vec<ImagePattern>>,
    platforms: Given<Vec<String>> = "values::platforms",
    networks: Given<Vec<String>> = "values::names",
    allow_hosts: Given<Vec<HostPattern>> = "values::hosts",
    secrets: Given<Vec<String>> = "values::names",
    profiles: Given<Vec<Profile>> = "values::profiles",
    cap_add: Given<BTreeSet<String>> = "values::linux_capabilities",
    allow_engine_capabilities: Given<bool>,
    allow_new_privileges: Given<bool>,
    host_paths: Given<Vec<HostPathRule>>,
    writable_host_paths: Given<Vec<HostPathRule>>,
    volumes: Given<Vec<String>> = "values::name_patterns",
    writable_volumes: Given<Vec<String>> = "values::name_patterns",
    runtimes: Given<Vec<String>> = "values::names",
    required_runtime: Given<String> = "values::optional_name",
}

impl Policy {
    #[cfg(test)]
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        Self::parse_in(text, Path::new(""))
    }

    /// `dir` holds the policy file. A secret's relative path starts there.
    pub fn parse_in(text: &str, dir: &Path) -> Result<Self, PolicyError> {
        let File { default, identities, secrets: secret_tables, .. } = read_file(text)?;
        let mut secrets = BTreeMap::new();
        for (name, table) in secret_tables.unwrap_or_default() {
            let secret = table.into_secret(name.get_ref(), dir);
            let secret = secret.map_err(|problem| at(text, name.span(), &problem))?;
            secrets.insert(name.into_inner(), Arc::new(secret));
        }
        let default = default.unwrap_or_default();
        if let Some(flag) = &default.administrator {
            let problem = "`administrator` cannot be a default: set it under [identities.NAME]";
            return Err(at(text, flag.span(), problem));
        }
        // A `[default]` that only sets ceilings must not grant anything to unlisted identities.
        let admits_unlisted = default.capabilities.is_some();
        let base = default.apply_to(Grant::default());

        let administrator = Arc::new(base.clone().into_administrator());
        let mut listed = HashMap::from([(administrator_identity(), administrator)]);
        for (name, table) in identities.unwrap_or_default() {
            let refuse = |problem: &str| at(text, name.span(), problem);
            let identity = Identity::parse(name.get_ref()).map_err(|bad| refuse(&bad.message))?;
            let flag = table.administrator.as_ref().map(|flag| *flag.get_ref());
            let grant = match (flag.unwrap_or(identity.as_str() == ADMINISTRATOR), table) {
                (false, table) => table.apply_to(base.clone()),
                (true, table) => match table.first_restriction() {
                    None => table.apply_to(base.clone()).into_administrator(),
                    Some(key) => {
                        return Err(refuse(&format!(
                            "`{key}` would have no effect, since {identity} is an administrator: \
                             remove it, or set `administrator = false`"
                        )));
                    }
                },
            };
            listed.insert(identity, Arc::new(grant));
        }

        let mut unlisted = base;
        if !admits_unlisted {
            unlisted.capabilities.clear();
        }
        Ok(Self { listed, unlisted: Arc::new(unlisted), secrets })
    }
}

fn read_file(text: &str) -> Result<File, PolicyError> {
    if text.len() > MAX_POLICY_BYTES {
        return Err(PolicyError::TooLarge);
    }
    // The version comes first, since a newer file's keys would be unknown here.
    if let Some(version) = read::<Versioned>(text)?.version
        && *version.get_ref() != VERSION
    {
        let problem = format!("this release reads only `version = {VERSION}`: upgrade Sandgate");
        return Err(at(text, version.span(), &problem));
    }
    match read(text)? {
        File { version: None, default: None, identities: None, secrets: None } => {
            Err(PolicyError::Empty)
        }
        file => Ok(file),
    }
}

fn read<T: DeserializeOwned>(text: &str) -> Result<T, PolicyError> {
    toml::from_str(text).map_err(|error| {
        let span = error.span().unwrap_or(0..0);
        let line = text.lines().nth(line_number(text, &span) - 1).unwrap_or_default();
        let hint = hint_to_quote(line.trim_start_matches('\u{feff}').trim(), error.message());
        at(text, span, &hint.unwrap_or_else(|| toml_problem(text, &error)))
    })
}

/// TOML splits a bare name at its dots, and refuses a colon, a slash or an `@` in it.
fn hint_to_quote(line: &str, problem: &str) -> Option<String> {
    let Some(header) = line.strip_prefix('[') else {
        let key = line.split('=').next()?.trim();
        let field = problem.strip_prefix("unknown field `")?.split('`').next()?;
        return key.contains(&format!(".{field}.")).then(|| {
            format!("unknown field `{field}`: if it is part of a name, put that name in quotes")
        });
    };
    let (table, name) = header.split_once(']')?.0.trim().split_once('.')?;
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let needs_quotes = !name.contains(['"', '\'']) && !name.trim().chars().all(is_bare);
    (matches!(table, "identities" | "secrets") && needs_quotes)
        .then(|| format!("this name needs quotes: write [{table}.{}]", quoted(name.trim())))
}

fn line_number(text: &str, span: &Range<usize>) -> usize {
    1 + text.bytes().take(span.start).filter(|byte| *byte == b'\n').count()
}

fn at(text: &str, span: Range<usize>, problem: &str) -> PolicyError {
    PolicyError::At { line: line_number(text, &span), problem: problem.trim_end().to_owned() }
}
