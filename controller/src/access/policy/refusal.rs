//! Refusals that end with the policy line that would allow the call.

use std::fmt::Display;

use sandgate_proto::{Failure, v1::ErrorReason};

use crate::model::{Identity, format_size};

/// Something in a spec that a grant does not allow.
#[derive(Debug)]
pub struct Excess {
    pub field: &'static str,
    /// Follows "may not".
    pub action: String,
    pub line: String,
}

impl Excess {
    pub fn by(self, identity: &Identity) -> Failure {
        let problem = format!("{}: {identity} may not {}", self.field, self.action);
        refusal(ErrorReason::PolicyDenied, identity, &problem, &self.line).with("field", self.field)
    }
}

pub fn refusal(reason: ErrorReason, identity: &Identity, problem: &str, line: &str) -> Failure {
    let name = identity.as_str();
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let table = format!("[identities.{}]", if is_bare { name.to_owned() } else { quoted(name) });
    let message =
        format!("{problem}. To allow it, the controller's policy needs under {table}: {line}");
    Failure::new(reason, message).with("policy_table", table).with("policy_line", line)
}

/// Adds the line to a refusal for the policy's quota, which gives a count or a snapshot's size.
/// Leaves other failures as they are, a cluster's own quota among them.
pub fn over_quota(failure: Failure, identity: &Identity, count_key: &str) -> Failure {
    let number = |key: &str| failure.metadata.get(key)?.parse::<u64>().ok();
    let line = match (failure.reason, number("count"), number("size_bytes")) {
        (ErrorReason::QuotaExceeded, Some(count), _) => format!("{count_key} = {}", count + 1),
        (ErrorReason::PolicyDenied, _, Some(bytes)) => {
            format!("max_snapshot_size = {}", quoted(format_size(bytes.next_multiple_of(1 << 20))))
        }
        _ => return failure,
    };
    let mut refusal = refusal(failure.reason, identity, &failure.message, &line);
    refusal.metadata.extend(failure.metadata);
    refusal
}

/// The whole list, so that the line can replace the old one.
pub fn list_line(
    key: &str,
    held: impl IntoIterator<Item: Display>,
    added: impl IntoIterator<Item: Display>,
) -> String {
    let held = held.into_iter().map(quoted);
    let items: Vec<_> = held.chain(added.into_iter().map(quoted)).collect();
    format!("{key} = [{}]", items.join(", "))
}

/// A TOML string on one line. JSON's escapes are TOML's, but that JSON leaves DEL as it is.
pub fn quoted(text: impl Display) -> String {
    serde_json::Value::from(text.to_string()).to_string().replace('\x7f', "\\u007f")
}
