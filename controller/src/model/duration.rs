//! Durations in the files that operators write.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

pub fn deserialize_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    // Any value, so that a bare number is told what it lacks.
    let value = Value::deserialize(input)?;
    value.as_str().and_then(|text| humantime::parse_duration(text.trim()).ok()).ok_or_else(|| {
        Error::custom(format!("{value} is not a duration such as \"20s\", \"5m\" or \"24h\""))
    })
}
