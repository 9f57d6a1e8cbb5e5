//! The limits of the file calls. `docs/limits.md` has the main ones.

use std::time::Duration;

/// Linux's own limit, less the closing NUL.
pub const MAX_PATH_BYTES: usize = 4095;

/// Directories within one another. A walk holds a descriptor for each.
pub const MAX_DEPTH: usize = 256;

/// Links that lead to links, as in Linux.
pub const MAX_LINK_HOPS: usize = 40;

/// A listing or a search's result, well within one response.
pub const MAX_RESULT_BYTES: usize = 3 << 20;

/// What an item of a result is charged beside its text: more than its other fields encode to.
pub const ITEM_OVERHEAD_BYTES: usize = 64;

/// The names in one page of a listing.
pub const MAX_PAGE_ENTRIES: usize = 32_768;

/// A page of text, or a binary file that is read whole.
pub const MAX_PAGE_BYTES: usize = 512_000;
pub const DEFAULT_PAGE_LINES: u64 = 2000;
pub const MAX_CUT_NOTICE_BYTES: usize = 1024;

/// The start of a file, by which it counts as text or not.
pub const TEXT_PROBE_BYTES: usize = 8192;

/// Up to this size a file's lines are counted for every page.
pub const MAX_COUNTED_BYTES: u64 = 1 << 20;

pub const MAX_GLOB_BYTES: usize = 1024;
pub const MAX_GLOB_EXPANSIONS: usize = 1000;
pub const MAX_GLOB_MATCHES: usize = 10_000;
pub const GLOB_TIME: Duration = Duration::from_secs(5);

pub const MAX_GREP_PATTERN_BYTES: usize = 4096;
pub const MAX_GREP_LINE_BYTES: usize = 8192;
pub const GREP_TIME: Duration = Duration::from_secs(25);

/// A file before and after an edit. Other writes wait for an edit, so it must stay short.
pub const MAX_EDIT_BYTES: u64 = 256 << 20;

/// The failed entries of one upload.
pub const MAX_PUT_FAILURES: usize = 10_000;

/// The read-only directories of one upload, whose modes are set at its end.
pub const MAX_READ_ONLY_DIRECTORIES: usize = 65_536;

/// A recursive removal goes through the tree again while it makes progress, at most this often.
pub const MAX_REMOVE_PASSES: u32 = 64;
