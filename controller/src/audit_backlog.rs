//! How many bytes of audit lines are waiting to be written.
//!
//! An audit line is never dropped, and writing it never blocks. So when the log's reader stalls,
//! whatever would cause new lines must be refused. The count is global, as the log itself is.

use std::sync::atomic::{AtomicUsize, Ordering};

pub const MAX_BYTES: usize = 4 << 20;

/// Further room for the calls that end work, so that sandboxes can still be stopped.
const RESERVE_BYTES: usize = 4 << 20;

pub const FULL_MESSAGE: &str = "the controller cannot write its audit log fast enough. Try again \
    shortly; the operator should check what reads the controller's stderr or `log.audit_file`.";

static BYTES: AtomicUsize = AtomicUsize::new(0);

pub fn set(bytes: usize) {
    BYTES.store(bytes, Ordering::Relaxed);
}

pub fn is_full() -> bool {
    BYTES.load(Ordering::Relaxed) >= MAX_BYTES
}

pub fn is_reserve_full() -> bool {
    BYTES.load(Ordering::Relaxed) >= MAX_BYTES + RESERVE_BYTES
}
