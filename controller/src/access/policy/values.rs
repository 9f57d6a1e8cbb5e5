//! The values of a policy file. Each is checked as it is read, so that an error can name its line.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use sandgate_proto::v1::Capability;
use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

use crate::{
    model::{HostPattern, format_size, parse_duration, parse_size},
    spec::{Profile, limits::*, parse_capabilities},
};

pub const UNLIMITED: &str = "unlimited";

/// The engines' default, which applies to a spec without `shm_size` regardless of the policy.
const DEFAULT_SHM_BYTES: u64 = 64 << 20;

/// None if the key is left out.
pub type Given<T> = Option<T>;
/// `Some(None)` if it is `"unlimited"`.
pub type Ceiling<T> = Given<Option<T>>;

/// A spec's default is lowered to its ceiling, and an engine treats zero as unlimited. So each
/// `read` function refuses a ceiling below the minimum that a spec could request.
fn ceiling<'de, D: Deserializer<'de>, T>(
    input: D,
    read: impl FnOnce(&Value) -> Option<T>,
    expected: &str,
) -> Result<Ceiling<T>, D::Error> {
    let value = Value::deserialize(input)?;
    if value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(UNLIMITED)) {
        return Ok(Some(None));
    }
    let invalid = || D::Error::custom(format!("expected {expected}, or \"{UNLIMITED}\""));
    Ok(Some(Some(read(&value).ok_or_else(invalid)?)))
}

fn size<'de, D: Deserializer<'de>>(input: D, min: u64) -> Result<Ceiling<u64>, D::Error> {
    let read = |value: &Value| {
        let bytes = value.as_integer().and_then(|bytes| bytes.try_into().ok());
        bytes.or_else(|| parse_size(value.as_str()?).ok()).filter(|bytes| *bytes >= min)
    };
    ceiling(input, read, &format!("a size of at least \"{}\", such as \"4g\"", format_size(min)))
}

fn integer<'de, D: Deserializer<'de>>(input: D, min: u32) -> Result<Ceiling<u32>, D::Error> {
    let read = |value: &Value| u32::try_from(value.as_integer()?).ok().filter(|n| *n >= min);
    ceiling(input, read, &format!("a whole number from {min} to {}", u32::MAX))
}

pub fn memory<'de, D: Deserializer<'de>>(input: D) -> Result<Ceiling<u64>, D::Error> {
    size(input, MIN_MEMORY_BYTES)
}

pub fn disk<'de, D: Deserializer<'de>>(input: D) -> Result<Ceiling<u64>, D::Error> {
    size(input, MIN_DISK_BYTES)
}

pub fn shm<'de, D: Deserializer<'de>>(input: D) -> Result<Ceiling<u64>, D::Error> {
    size(input, DEFAULT_SHM_BYTES)
}

pub fn count<'de, D: Deserializer<'de>>(input: D) -> Result<Ceiling<u32>, D::Error> {
    integer(input, 0)
}

pub fn pids<'de, D: Deserializer<'de>>(input: D) -> Result<Ceiling<u32>, D::Error> {
    integer(input, MIN_PIDS)
}

pub fn cpus<'de, D: Deserializer<'de>>(input: D) -> Result<Ceiling<f64>, D::Error> {
    let read = |value: &Value| {
        let cpus = value.as_float().or(value.as_integer().map(|cpus| cpus as f64));
        cpus.filter(|cpus| (MIN_CPUS..=MAX_CPUS).contains(cpus))
    };
    ceiling(input, read, &format!("a number from {MIN_CPUS} to {MAX_CPUS}"))
}

pub fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Ceiling<u32>, D::Error> {
    let read = |value: &Value| {
        let duration = parse_duration(value.as_str()?)?;
        u32::try_from(duration.as_secs()).ok().filter(|time| (1..=MAX_SECONDS).contains(time))
    };
    ceiling(input, read, "a time from \"1s\" to \"366d\", such as \"90m\" or \"24h\"")
}

fn list<'de, D: Deserializer<'de>, T, C: FromIterator<T>>(
    input: D,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Given<C>, D::Error> {
    let items = Vec::<String>::deserialize(input)?;
    let items: Result<C, _> = items.iter().map(|item| read(item.trim())).collect();
    items.map(Some).map_err(D::Error::custom)
}

pub fn capabilities<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Given<BTreeSet<Capability>>, D::Error> {
    list(input, |name| {
        Capability::from_name(&name.to_ascii_lowercase()).ok_or_else(|| {
            let known = Capability::GRANTABLE.map(Capability::name).join(", ");
            format!("{name:?} is not a capability: choose from {known}")
        })
    })
}

pub fn linux_capabilities<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Given<BTreeSet<String>>, D::Error> {
    parse_capabilities(&Vec::<String>::deserialize(input)?).map(Some).map_err(D::Error::custom)
}

pub fn hosts<'de, D: Deserializer<'de>>(input: D) -> Result<Given<Vec<HostPattern>>, D::Error> {
    list(input, HostPattern::parse)
}

pub fn profiles<'de, D: Deserializer<'de>>(input: D) -> Result<Given<Vec<Profile>>, D::Error> {
    list(input, Profile::parse)
}

pub fn ranges<'de, D: Deserializer<'de>>(input: D) -> Result<Given<Vec<IpNet>>, D::Error> {
    list(input, |text| {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        range.map_err(|_| format!("{text:?} is not an address or a range such as 10.1.0.0/16"))
    })
}

pub fn names<'de, D: Deserializer<'de>>(input: D) -> Result<Given<Vec<String>>, D::Error> {
    list(input, |text| parse_name(text, "_.-"))
}

pub fn platforms<'de, D: Deserializer<'de>>(input: D) -> Result<Given<Vec<String>>, D::Error> {
    list(input, |text| parse_name(text, "_.-/"))
}

pub fn name_patterns<'de, D: Deserializer<'de>>(input: D) -> Result<Given<Vec<String>>, D::Error> {
    list(input, |text| parse_name(text, "_.-*"))
}

/// An empty string overrides a name that `[default]` sets.
pub fn optional_name<'de, D: Deserializer<'de>>(input: D) -> Result<Given<String>, D::Error> {
    match String::deserialize(input)?.trim() {
        "" => Ok(Some(String::new())),
        text => parse_name(text, "_.-").map(Some).map_err(D::Error::custom),
    }
}

fn parse_name(text: &str, punctuation: &str) -> Result<String, String> {
    if text.is_empty()
        || !text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    {
        return Err(format!("{text:?} is not a name: use letters, digits and {punctuation}"));
    }
    Ok(text.to_owned())
}
