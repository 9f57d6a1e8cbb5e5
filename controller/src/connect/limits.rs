//! The limits on a request in JSON. Once decoded, the request must also fit gRPC's limits.

use std::time::Duration;

use sandgate_proto::limits::MAX_MESSAGE_ITEMS;

/// A message in JSON may be this many times as large as in protobuf, for base64 and escapes.
pub const JSON_SIZE_FACTOR: usize = 2;

/// The values in one message, at any depth. A value of two bytes can take a hundred in memory.
pub const MAX_JSON_VALUES: usize = MAX_MESSAGE_ITEMS;

/// A larger message is parsed on a thread of its own, so that it does not delay other calls.
pub const MAX_INLINE_JSON_BYTES: usize = 1 << 20;

/// The larger messages that are parsed at once. Further ones wait.
pub const MAX_PARSING_THREADS: usize = 4;

/// The protocol's bound on `Connect-Timeout-Ms`: ten digits.
pub const MAX_TIMEOUT_MS: u64 = 9_999_999_999;

/// How long the rest of a refused HTTP/2 request is read and discarded.
pub const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
