//! A secret's placeholder, which both the guest and the controller look for in requests.

use std::{fmt, ops::Range};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::v1::Secret;

/// A placeholder is this prefix and hex digits. No character of it needs quoting in a URL or a shell.
pub const PLACEHOLDER_PREFIX: &str = "sandgate_secret_";
pub const PLACEHOLDER_DIGITS: usize = 32;

/// The first text that has the form of a placeholder.
pub fn find_placeholder(text: &[u8]) -> Option<Range<usize>> {
    let length = PLACEHOLDER_PREFIX.len() + PLACEHOLDER_DIGITS;
    let start = text.windows(length).position(|window| {
        let digits = window.strip_prefix(PLACEHOLDER_PREFIX.as_bytes());
        digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    })?;
    Some(start..start + length)
}

/// The `user:password` of a header's value, if that value is Basic authentication.
pub fn basic_credentials(value: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.split_at_checked("Basic ".len())?;
    scheme
        .eq_ignore_ascii_case(b"Basic ")
        .then(|| BASE64_STANDARD.decode(encoded.trim_ascii()).ok())?
}

/// Also looks inside Basic authentication.
pub fn has_placeholder(value: &[u8]) -> bool {
    find_placeholder(basic_credentials(value).as_deref().unwrap_or(value)).is_some()
}

/// Leaves out the value, here and in every message that holds a secret.
impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Secret"))
            .field("name", &self.name)
            .field("hosts", &self.hosts)
            .field("headers", &self.headers)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::UpdateSandboxRequest;

    #[test]
    fn a_placeholder_is_found_in_text_and_in_basic_authentication() {
        let placeholder = format!("{PLACEHOLDER_PREFIX}{}", "a".repeat(PLACEHOLDER_DIGITS));
        assert_eq!(find_placeholder(format!("x {placeholder}a").as_bytes()), Some(2..50));
        let basic = format!("basic  {}", BASE64_STANDARD.encode(format!("me:{placeholder}")));
        assert!(has_placeholder(basic.as_bytes()));
        assert!(has_placeholder(format!("Basic {placeholder}").as_bytes()));
        assert!(!has_placeholder(&placeholder.as_bytes()[..47]));
    }

    #[test]
    fn debug_output_holds_no_value() {
        let secret = Secret { value: "hunter2".into(), ..Default::default() };
        let secrets = [("TOKEN".into(), secret)].into();
        let shown = format!("{:?}", UpdateSandboxRequest { secrets, ..Default::default() });
        assert!(shown.contains("TOKEN") && !shown.contains("hunter2"));
    }
}
