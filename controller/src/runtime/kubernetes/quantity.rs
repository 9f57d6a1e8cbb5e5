//! Kubernetes' way to write an amount, in which `m` is a thousandth and `M` a million.

const SUFFIXES: [(&str, f64); 11] = [
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
];

pub fn parse(text: &str) -> Option<f64> {
    let text = text.trim();
    let suffixed =
        SUFFIXES.iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, *unit)));
    let (number, unit) = suffixed.unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * unit).filter(|amount| amount.is_finite() && *amount >= 0.0)
}

/// The finest that Kubernetes divides a CPU.
pub fn millicores(cpus: f64) -> u64 {
    (cpus * 1000.0).round() as u64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_kind_of_suffix_has_its_own_scale() {
        let amounts = ["250m", "2", "1.5k", "1G", "1Gi", "1e3"].map(|text| parse(text).unwrap());
        assert_eq!(amounts, [0.25, 2.0, 1500.0, 1e9, 1073741824.0, 1000.0]);
        for text in ["", "m", "-1", "1 cpu", "inf", "NaN", "1,5"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_millicores_survive_their_text(millis in 0u64..10_000_000) {
            prop_assert_eq!(parse(&format!("{millis}m")).map(millicores), Some(millis));
        }
    }
}
