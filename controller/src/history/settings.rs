//! The table `[history]` of the config file.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

use super::limits::MIN_SIZE_BYTES;
use crate::model::{deserialize_duration, deserialize_size};

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    pub enabled: bool,
    /// Off by default, since a command can hold a secret.
    pub command_text: bool,
    #[serde(deserialize_with = "retention")]
    pub retention: Duration,
    #[serde(deserialize_with = "max_size")]
    pub max_size: u64,
}

impl Default for Settings {
    fn default() -> Self {
        let retention = Duration::from_hours(30 * 24);
        Self { enabled: true, command_text: false, retention, max_size: 256 << 20 }
    }
}

fn retention<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Some(deserialize_duration(input)?).filter(|retention| !retention.is_zero()).ok_or_else(|| {
        Error::custom("`retention` must be above 0; for no history, set `enabled = false`")
    })
}

fn max_size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    deserialize_size(input, "max_size", MIN_SIZE_BYTES)
}
