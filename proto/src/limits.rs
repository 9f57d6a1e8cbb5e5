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

/// One result of a cell, as it is encoded. `driver.py` has the same number.
pub const MAX_RESULT_BYTES: usize = 2 * MIB;

/// All results of one cell. Each counts as at least [`MIN_RESULT_BYTES`].
pub const MAX_CELL_RESULTS_BYTES: u64 = 8 * MIB as u64;
pub const MIN_RESULT_BYTES: usize = 1 << 10;

/// A cell's error, as it is encoded.
pub const MAX_CELL_ERROR_BYTES: usize = 128 << 10;

/// A `request_id`.
pub const MAX_REQUEST_ID_BYTES: usize = 64;

/// The HTTP/2 window of one stream, on every hop. The guest's replay buffer is larger than
/// all of them together, so that what a lost link held can be sent again.
pub const STREAM_WINDOW_BYTES: u32 = 1 << 20;

/// The HTTP/2 window of a whole connection or link: the largest that HTTP/2 allows. It covers 2,047
/// stalled streams.
pub const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;

/// The calls that the first release's guest takes on one link.
pub const MAX_STREAMS: u32 = 1024;
