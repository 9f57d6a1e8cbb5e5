//! The sizes that guest, controller and clients must agree on.

const MIB: usize = 1 << 20;

/// The data in one message of a stream.
pub const CHUNK_BYTES: usize = 256 << 10;

/// One request: a command with its input, or an edit that quotes a whole file.
pub const MAX_REQUEST_BYTES: usize = 16 * MIB;

/// The fields of one message, each item of a list counted.
pub const MAX_MESSAGE_ITEMS: usize = 1 << 17;

/// One response. It is what every gRPC client accepts by default.
pub const MAX_RESPONSE_BYTES: usize = 4 * MIB;

/// The output in Run's answer, and the data in ReadFile's. The rest of a response is left for notes.
pub const MAX_UNARY_DATA_BYTES: usize = 3 * MIB;

/// A `request_id`.
pub const MAX_REQUEST_ID_BYTES: usize = 64;

/// The HTTP/2 window of one stream, on every hop. The guest's replay buffer is larger than
/// all of them together, so that what a lost link held can be sent again.
pub const STREAM_WINDOW_BYTES: u32 = 1 << 20;

/// The streams on one link between controller and guest.
pub const MAX_STREAMS: u32 = 1024;

/// The HTTP/2 window of a link. It covers all streams, so a stalled stream blocks no other.
pub const CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS * STREAM_WINDOW_BYTES;

/// The HTTP/2 window of a connection between client and controller, which carries more streams
/// than a link. This is the largest window that HTTP/2 allows.
pub const API_CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;
