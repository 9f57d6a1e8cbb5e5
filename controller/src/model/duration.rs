//! Durations in the files and flags that operators write.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

/// Ignores case, so that `5M` means five minutes. `humantime` would read five months.
pub fn parse_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.trim().to_ascii_lowercase()).ok()
}

pub fn deserialize_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    // Accepts any TOML value, so that a bare number gets the hint below and not a type error.
    let value = Value::deserialize(input)?;
    value.as_str().and_then(parse_duration).ok_or_else(|| {
        Error::custom(format!("{value} is not a duration such as \"20s\", \"5m\" or \"24h\""))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_case_of_a_unit_changes_nothing() {
        let seconds = |text| parse_duration(text).unwrap().as_secs();
        assert_eq!(["10m", "10M", " 1H 30Min ", "2D"].map(seconds), [600, 600, 5400, 172_800]);
    }
}
