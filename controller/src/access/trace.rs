//! The caller's W3C trace context.

#[derive(Debug, PartialEq)]
pub struct TraceParent {
    pub trace_id: String,
    pub parent_id: String,
}

impl TraceParent {
    /// None for a malformed header, which the standard says to ignore.
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.split('-');
        let mut hex = |digits| {
            let lower_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            fields.next().filter(|field| field.len() == digits && field.bytes().all(lower_hex))
        };
        let (version, trace_id, parent_id, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        let is_zero = |id: &str| id.bytes().all(|digit| digit == b'0');
        // Only later versions may have more fields.
        let bad_version = version == "ff" || (version == "00" && fields.next().is_some());
        if bad_version || is_zero(trace_id) || is_zero(parent_id) {
            return None;
        }
        Some(Self { trace_id: trace_id.to_owned(), parent_id: parent_id.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_malformed_header_is_ignored() {
        let (trace, parent) = ("a1".repeat(16), "b2".repeat(8));
        assert!(TraceParent::parse(&format!("01-{trace}-{parent}-01-more")).is_some());
        for header in [
            format!("00-{trace}-{parent}-01-more"),
            format!("ff-{trace}-{parent}-01"),
            format!("00-{trace}-{parent}"),
            format!("00-{}-{parent}-01", trace.to_uppercase()),
            format!("00-{}-{parent}-01", "0".repeat(32)),
            format!("00-{trace}-{}-01", "0".repeat(16)),
        ] {
            assert_eq!(TraceParent::parse(&header), None, "{header}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_only_hex_reaches_the_logs(
            trace_id in "[1-9a-f]{31}[1-9a-g\"\n€-]",
            parent_id in "[1-9a-f]{16}",
        ) {
            let parsed = TraceParent::parse(&format!("00-{trace_id}-{parent_id}-01"));
            let is_hex = trace_id.bytes().all(|byte| byte.is_ascii_hexdigit());
            prop_assert_eq!(parsed, is_hex.then_some(TraceParent { trace_id, parent_id }));
        }
    }
}
