//! Checks a spec field by field, before anything is touched.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    mem,
    ops::RangeInclusive,
    path::Path,
};

use prost::Message;
use sandgate_proto::{Failure, v1};

use super::{
    CREATED_BY_LABEL, NO_NETWORK, Profile, RESERVED_DIR, RESERVED_PREFIX, RequestedLimit, Spec,
    Startup, Volume, check_image, check_not_in_env, invalid_secret, limits::*,
    secret::parse_secrets, service,
};
use crate::model::{HostPattern, Name, describe_size, format_size, parse_size};

const LINUX_CAPABILITIES: &str = "ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF \
    CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL \
    LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST \
    NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE \
    SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

/// What is wrong with a value; [`field`] adds the field's name.
pub(super) type Checked<T> = Result<T, String>;

pub(super) fn field<T>(name: &str, checked: Checked<T>) -> Result<T, Failure> {
    checked.map_err(|problem| Failure::invalid(name, problem))
}

impl Spec {
    pub fn parse(mut requested: v1::SandboxSpec) -> Result<Self, Failure> {
        check_image(&requested.image)?;
        let env = field("env", env(requested.env.clone()))?;
        requested.env.values_mut().for_each(String::clear);
        let services = service::parse_all(&mut requested)?;
        let secrets = parse_secrets(mem::take(&mut requested.secrets))?;
        if let Some((variable, _)) = secrets.iter().find(|(_, secret)| secret.is_rotation()) {
            return Err(invalid_secret(variable, "give the `hosts` that may get its value"));
        }
        check_not_in_env(&secrets, &env)?;
        if requested.encoded_len() > MAX_STORED_BYTES {
            let problem =
                format!("is larger than {}: shorten it", describe_size(MAX_STORED_BYTES as u64));
            return Err(Failure::invalid("spec", problem));
        }
        let seconds = |value| within(value, 1..=MAX_SECONDS);
        let network_mode = field("network_mode", word(&requested.network_mode, ""))?;
        let profile = field("profile", Profile::parse(&requested.profile))?;
        let mut cap_add = field("cap_add", capabilities(&requested.cap_add))?;
        cap_add.retain(|name| !profile.capabilities().contains(&name.as_str()));
        let shell = field("shell", shell(&requested.shell, env_bytes(&env)))?;
        let startup = Startup::parse(&requested, &shell)?;
        let spec = Self {
            profile,
            prefer_bash: profile.is_dev() && requested.shell.is_empty(),
            resume_on_use: requested.resume_on_use,
            image: requested.image.clone(),
            name: name(&requested.name)?,
            working_dir: field("working_dir", working_dir(&requested, startup.runs_entrypoint))?,
            max_lifetime_seconds: field(
                "max_lifetime_seconds",
                limit(requested.max_lifetime_seconds, false, 1..=MAX_SECONDS),
            )?,
            memory_bytes: field("mem_limit", memory(&requested.mem_limit))?,
            cpus: field(
                "cpus",
                limit(requested.cpus, requested.unlimited_cpus, MIN_CPUS..=MAX_CPUS),
            )?,
            pids: field(
                "pids_limit",
                limit(requested.pids_limit, requested.unlimited_pids, MIN_PIDS..=MAX_PIDS),
            )?,
            network_mode: network_mode.unwrap_or_else(|| NO_NETWORK.to_owned()),
            no_new_privileges: requested.no_new_privileges.unwrap_or(!profile.is_dev()),
            cap_drop_all: requested.cap_drop_all.unwrap_or(true),
            cap_add,
            volumes: field("volumes", volumes(&requested.volumes))?,
            labels: field("labels", labels(&requested.labels))?,
            env,
            user: field("user", user(&requested.user))?,
            shell,
            platform: field("platform", word(&requested.platform, "/"))?,
            shm_bytes: field("shm_size", size(&requested.shm_size, MIN_SHM_BYTES))?,
            read_only_root: requested.read_only_root,
            runtime: field("runtime", word(&requested.runtime, ""))?,
            idle_timeout_seconds: field(
                "idle_timeout_seconds",
                requested.idle_timeout_seconds.map(seconds).transpose(),
            )?,
            disk_bytes: field("disk_limit", size(&requested.disk_limit, MIN_DISK_BYTES))?,
            allow_hosts: field("allow_hosts", hosts(&requested.allow_hosts))?,
            secrets,
            startup,
            aliases: field("aliases", service::aliases(&requested.aliases))?,
            services,
            redacted: requested,
        };
        if spec.has_egress() && spec.network_mode != NO_NETWORK {
            let problem =
                "cannot be enforced in a sandbox that has a network: leave network_mode out";
            let field = if spec.allow_hosts.is_empty() { "secrets" } else { "allow_hosts" };
            return Err(Failure::invalid(field, problem));
        }
        Ok(spec)
    }
}

fn name(text: &str) -> Result<Option<Name>, Failure> {
    let name = Name::parse_optional(text)?;
    if name.as_ref().is_some_and(Name::is_generated) {
        let problem = format!("{text:?} has the form of a generated name: choose another");
        return Err(Failure::invalid("name", problem));
    }
    Ok(name)
}

pub(super) fn within<T: PartialOrd + Display>(value: T, range: RangeInclusive<T>) -> Checked<T> {
    if !range.contains(&value) {
        return Err(format!("{value} is out of range: give {} to {}", range.start(), range.end()));
    }
    Ok(value)
}

fn limit<T: PartialOrd + Display>(
    value: Option<T>,
    unlimited: bool,
    range: RangeInclusive<T>,
) -> Checked<RequestedLimit<T>> {
    match (value, unlimited) {
        (None, false) => Ok(RequestedLimit::Default),
        (None, true) => Ok(RequestedLimit::Unlimited),
        (Some(value), false) => within(value, range).map(RequestedLimit::Exactly),
        (Some(_), true) => Err("is both set and unlimited: give one of the two".to_owned()),
    }
}

fn size(text: &str, min_bytes: u64) -> Checked<Option<u64>> {
    match (!text.is_empty()).then(|| parse_size(text)).transpose()? {
        Some(bytes) if bytes < min_bytes => {
            let has_unit = text.contains(char::is_alphabetic);
            let hint = if has_unit { "" } else { ": is the unit missing?" };
            Err(format!(
                "{text:?} is {bytes} bytes, and the minimum is {}{hint}",
                format_size(min_bytes)
            ))
        }
        bytes => Ok(bytes),
    }
}

fn memory(text: &str) -> Checked<RequestedLimit<u64>> {
    if text.trim().eq_ignore_ascii_case("unlimited") {
        return Ok(RequestedLimit::Unlimited);
    }
    Ok(size(text, MIN_MEMORY_BYTES)?.map_or(RequestedLimit::Default, RequestedLimit::Exactly))
}

pub(super) fn at_most(count: usize, max: usize) -> Checked<()> {
    if count > max { Err(format!("has {count} entries, and the maximum is {max}")) } else { Ok(()) }
}

fn plain_text(text: &str) -> Checked<&str> {
    if text.len() > MAX_TEXT_BYTES || text.contains('\0') {
        return Err(format!("a value may have at most {MAX_TEXT_BYTES} bytes, and no NUL"));
    }
    Ok(text)
}

/// The name of something in the engine, such as a network. None if the text is empty.
fn word(text: &str, also_allowed: &str) -> Checked<Option<String>> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if plain_text(text)?.starts_with(['.', '-'])
        || !text.chars().all(|c| is_allowed(c) || also_allowed.contains(c))
    {
        return Err(format!("{text:?} is not valid: use letters, digits and _.-{also_allowed}"));
    }
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

fn user(text: &str) -> Checked<Option<String>> {
    let parts: Vec<_> = text.split(':').collect();
    if !text.is_empty() && (parts.len() > 2 || parts.contains(&"")) {
        return Err(format!("{text:?} is not a user: write USER or USER:GROUP, by name or number"));
    }
    word(text, ":")
}

fn absolute_path(text: &str) -> Checked<String> {
    let names = plain_text(text)?.split('/').filter(|name| !matches!(*name, "" | "."));
    let names: Vec<_> = names.collect();
    if !text.starts_with('/') || names.contains(&"..") {
        return Err(format!("{text:?} must be an absolute path without `..`"));
    }
    Ok(format!("/{}", names.join("/")))
}

fn sandbox_path(text: &str) -> Checked<String> {
    let path = absolute_path(text)?;
    if Path::new(&path).starts_with(RESERVED_DIR) {
        return Err(format!("{RESERVED_DIR} is reserved for Sandgate: choose another path"));
    }
    Ok(path)
}

/// An entrypoint expects the image's directory.
fn working_dir(requested: &v1::SandboxSpec, runs_entrypoint: bool) -> Checked<Option<String>> {
    match (requested.working_dir.as_str(), requested.keep_image_working_dir) {
        ("", true) => Ok(None),
        ("", false) if runs_entrypoint => Ok(None),
        ("", false) => Ok(Some(DEFAULT_WORKING_DIR.to_owned())),
        (path, false) => sandbox_path(path).map(Some),
        (_, true) => Err("is set along with keep_image_working_dir: give one of the two".into()),
    }
}

pub fn capabilities(names: &[String]) -> Checked<BTreeSet<String>> {
    at_most(names.len(), MAX_ITEMS)?;
    let known = |name: &String| {
        let upper = name.to_ascii_uppercase();
        let bare = upper.strip_prefix("CAP_").unwrap_or(&upper);
        if !LINUX_CAPABILITIES.split(' ').any(|known| known == bare) {
            return Err(format!("{name:?} is not a Linux capability: see capabilities(7)"));
        }
        Ok(bare.to_owned())
    };
    names.iter().map(known).collect()
}

fn volumes(requested: &[v1::Volume]) -> Checked<Vec<Volume>> {
    at_most(requested.len(), MAX_ITEMS)?;
    let mut by_target = BTreeMap::new();
    for volume in requested {
        let target = sandbox_path(&volume.target)?;
        if target == "/" {
            return Err("nothing can be mounted on /: choose a directory".to_owned());
        }
        let source = volume_source(&volume.source)?;
        let volume = Volume { source, target: target.clone(), writable: volume.writable };
        if let Some(earlier) = by_target.insert(target, volume) {
            return Err(format!("{:?} is the target of two volumes: keep one", earlier.target));
        }
    }
    Ok(by_target.into_values().collect())
}

fn volume_source(text: &str) -> Checked<String> {
    if text.starts_with('/') {
        return absolute_path(text);
    }
    if text.starts_with(RESERVED_PREFIX) {
        return Err(format!("names that start with {RESERVED_PREFIX:?} are reserved for Sandgate"));
    }
    let name = word(text, "").ok().flatten();
    name.ok_or_else(|| format!("{text:?} is neither an absolute path nor a volume's name"))
}

fn labels(labels: &BTreeMap<String, String>) -> Checked<BTreeMap<String, String>> {
    at_most(labels.len(), MAX_ITEMS)?;
    for (key, value) in labels {
        plain_text(value)?;
        if plain_text(key)?.is_empty() || key.contains(|c: char| c == '=' || c.is_control()) {
            return Err(format!("{key:?} is not a key: it needs text without `=` or line breaks"));
        }
        if key == CREATED_BY_LABEL || key.starts_with(RESERVED_PREFIX) {
            return Err(format!("{key:?} is reserved for Sandgate: choose another key"));
        }
    }
    Ok(labels.clone())
}

/// The errors never quote a value, nor an invalid name, which could be `NAME=secret`.
fn env(env: BTreeMap<String, String>) -> Checked<BTreeMap<String, String>> {
    let bytes = env_bytes(&env);
    if bytes > MAX_ENV_BYTES {
        let max = describe_size(MAX_ENV_BYTES as u64);
        return Err(format!("has {bytes} bytes, and the maximum is {max}: upload a file instead"));
    }
    for (key, value) in &env {
        if key.is_empty() || key.contains(['=', '\0']) {
            return Err("a name must not be empty, or contain `=` or NUL".to_owned());
        }
        if value.contains('\0') {
            return Err(format!("the value of {key:?} contains NUL, which a variable cannot hold"));
        }
    }
    Ok(env)
}

fn env_bytes(env: &BTreeMap<String, String>) -> usize {
    const FRAMING_BYTES: usize = 8;
    env.iter().map(|(key, value)| key.len() + value.len() + FRAMING_BYTES).sum()
}

fn shell(words: &[String], env_bytes: usize) -> Checked<Vec<String>> {
    at_most(words.len(), MAX_ITEMS)?;
    if words.iter().map(String::len).sum::<usize>() + env_bytes > MAX_ENV_AND_SHELL_BYTES {
        let max = describe_size(MAX_ENV_AND_SHELL_BYTES as u64);
        return Err(format!("and `env` may have {max} together: upload a script instead"));
    }
    match words.first().map(String::as_str) {
        None => Ok(DEFAULT_SHELL.map(String::from).into()),
        Some("") => Err("must begin with a program, as in [\"bash\", \"-c\"]".to_owned()),
        Some(_) => words.iter().map(|word| plain_text(word).map(String::from)).collect(),
    }
}

pub(super) fn hosts(patterns: &[String]) -> Checked<Vec<HostPattern>> {
    at_most(patterns.len(), MAX_ALLOWED_HOSTS)?;
    let parsed: Checked<BTreeSet<_>> =
        patterns.iter().map(|text| HostPattern::parse(text)).collect();
    Ok(parsed?.into_iter().collect())
}
