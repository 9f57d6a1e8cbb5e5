//! Durations in the files that operators write.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

pub fn deserialize_duration<'de, D: Deserializer<'de>>(text: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(text)?;
    humantime::parse_duration(text.trim()).map_err(|_| {
        Error::custom(format!("{text:?} is not a duration such as \"20s\", \"5m\" or \"24h\""))
    })
}
