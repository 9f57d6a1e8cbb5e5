//! Sizes as docker's users write them: every unit is a power of 1024.

const UNITS: [&str; 5] = ["", "k", "m", "g", "t"];

/// Larger than any machine, and exact both as an engine's `i64` and as an `f64`.
const MAX_BYTES: f64 = (1u64 << 52) as f64;

pub fn parse_size(text: &str) -> Result<u64, String> {
    let refusal = || format!("{text:?} is not a size: write a number and a unit, as in 512m or 2g");
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len());
    let (number, unit) = lower.split_at(digits);
    let number: f64 = number.parse().map_err(|_| refusal())?;
    let unit = unit.trim_start();
    let power = UNITS.iter().position(|prefix| {
        let rest = unit.strip_prefix(prefix);
        matches!(rest, Some("" | "b")) || (!prefix.is_empty() && matches!(rest, Some("i" | "ib")))
    });
    let bytes = number * (1u64 << (10 * power.ok_or_else(refusal)?)) as f64;
    if bytes > MAX_BYTES {
        return Err(format!(
            "{text:?} is too large: the maximum is {}",
            format_size(MAX_BYTES as u64)
        ));
    }
    Ok(bytes as u64)
}

/// A size for a sentence, rounded, such as `1.5 GiB`.
pub fn describe_size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let (unit, name) = units.into_iter().find(|(unit, _)| bytes >= *unit).unwrap_or((1, "bytes"));
    format!("{} {name}", (bytes as f64 / unit as f64 * 100.0).round() / 100.0)
}

/// A size to paste into a spec or a policy, such as `1536m`. It parses back to the same size.
pub fn format_size(bytes: u64) -> String {
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() as usize / 10 };
    let power = power.min(UNITS.len() - 1);
    format!("{}{}", bytes >> (10 * power), UNITS[power])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_size() {
        for text in
            ["2g", "2G", "2gb", "2GB", "2Gi", "2GiB", " 2 g ", "2048m", "2.0g", "2147483648"]
        {
            assert_eq!(parse_size(text), Ok(2 << 30), "{text}");
        }
        assert_eq!(parse_size("1.5k"), Ok(1536));
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "g", "-1g", "1,5g", "2x", "1e9", "2i", "nan", "1.2.3m", "99999999t"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_formatted_size_parses_back(number in 0u64..1 << 20, shift in 0u32..32) {
            prop_assert_eq!(parse_size(&format_size(number << shift)), Ok(number << shift));
        }

        #[test]
        fn prop_any_text_is_a_bounded_size_or_a_refusal(text in "[0-9.]{0,30} ?\\PC{0,3}") {
            match parse_size(&text) {
                Ok(bytes) => prop_assert!(bytes <= MAX_BYTES as u64),
                Err(message) => prop_assert!(message.starts_with('"')),
            }
        }
    }
}
