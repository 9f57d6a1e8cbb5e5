//! The MCP server's limits. `docs/limits.md` has the main ones.

use std::time::Duration;

/// A command's output, a page of a file, or a listing. About 8,000 tokens of code.
pub const MAX_OUTPUT_BYTES: usize = 32 << 10;

/// Any one text of a result. It leaves room for the notes around the output.
pub const MAX_TEXT_BYTES: usize = 40 << 10;

/// In base64 this is 4 MiB, which the model providers accept.
pub const MAX_IMAGE_BYTES: usize = 3 << 20;

/// Providers refuse a whole conversation that holds a wider or taller image.
pub const MAX_IMAGE_SIDE_PIXELS: usize = 8000;

/// In the result of one cell of Python.
pub const MAX_IMAGES: usize = 8;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(150);
pub const DEFAULT_WAIT: Duration = Duration::from_secs(2);

/// The longest `timeout` or `wait`.
pub const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

/// How long a call to the controller is retried. Many hosts give a tool call only 60 s.
pub const RETRY_WINDOW: Duration = Duration::from_secs(15);

pub const CONTROLLER_START_TIMEOUT: Duration = Duration::from_secs(60);

/// For removing the sandbox, and again for stopping a private controller.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
