//! Errors that end with the policy line that would allow the call.

use std::fmt::Display;

use sandgate_proto::{Failure, v1::ErrorReason};

use crate::model::{Identity, format_size};

/// Something in a spec that a grant does not allow.
#[derive(Debug)]
pub struct PolicyViolation {
    pub field: &'static str,
    /// Completes the sentence "IDENTITY may not ...".
    pub action: String,
    /// The policy line that would allow it.
    pub line: String,
}

impl PolicyViolation {
    pub fn into_failure(self, identity: &Identity) -> Failure {
        let problem = format!("{}: {identity} may not {}", self.field, self.action);
        policy_failure(ErrorReason::PolicyDenied, identity, &problem, &self.line)
            .with("field", self.field)
    }
}

pub fn policy_failure(
    reason: ErrorReason,
    identity: &Identity,
    problem: &str,
    line: &str,
) -> Failure {
    let name = identity.as_str();
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let table = format!("[identities.{}]", if is_bare { name.to_owned() } else { quoted(name) });
    let message =
        format!("{problem}. To allow it, the controller's policy needs under {table}: {line}");
    Failure::new(reason, message).with("policy_table", table).with("policy_line", line)
}

/// Adds the policy line to a failure that a quota of the policy caused, which has a count or a
/// snapshot's size in its metadata. Returns other failures unchanged, such as a cluster's quota.
pub fn over_quota(failure: Failure, identity: &Identity, count_key: &str) -> Failure {
    let number = |key: &str| failure.metadata.get(key)?.parse::<u64>().ok();
    let line = match (failure.reason, number("count"), number("size_bytes")) {
        (ErrorReason::QuotaExceeded, Some(count), _) => {
            format!("{count_key} = {}", count + number("requested").unwrap_or(1))
        }
        (ErrorReason::PolicyDenied, _, Some(bytes)) => {
            format!("max_snapshot_size = {}", quoted(format_size(bytes.next_multiple_of(1 << 20))))
        }
        _ => return failure,
    };
    let mut extended = policy_failure(failure.reason, identity, &failure.message, &line);
    extended.metadata.extend(failure.metadata);
    extended
}

/// Formats a policy line with the whole list, so that it can replace the old line.
pub fn list_line(
    key: &str,
    held: impl IntoIterator<Item: Display>,
    added: impl IntoIterator<Item: Display>,
) -> String {
    let held = held.into_iter().map(quoted);
    let items: Vec<_> = held.chain(added.into_iter().map(quoted)).collect();
    format!("{key} = [{}]", items.join(", "))
}

/// A TOML string on one line. JSON's escapes are valid TOML, except that JSON does not escape DEL.
pub fn quoted(text: impl Display) -> String {
    serde_json::Value::from(text.to_string()).to_string().replace('\x7f', "\\u007f")
}
