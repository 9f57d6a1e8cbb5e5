//! How many bytes of audit lines are waiting to be written, and how many lines are lost.
//!
//! An audit line is never dropped, and writing it never blocks. So when the log's reader stalls,
//! whatever would cause new lines must be refused. The count is global, as the log itself is.

use std::sync::atomic::{AtomicUsize, Ordering};

use sandgate_proto::v1::{HostCheck, HostCheckResult};

pub const MAX_BYTES: usize = 4 << 20;

/// Further room for the calls that end work, so that sandboxes can still be stopped.
const RESERVE_BYTES: usize = 4 << 20;

pub const FULL_MESSAGE: &str = "the controller cannot write its audit log fast enough. Try again \
    shortly; the operator should check what reads the controller's stderr or `log.audit_file`.";

static BYTES: AtomicUsize = AtomicUsize::new(0);
static LOST_LINES: AtomicUsize = AtomicUsize::new(0);

pub fn set(bytes: usize) {
    BYTES.store(bytes, Ordering::Relaxed);
}

pub fn is_full() -> bool {
    BYTES.load(Ordering::Relaxed) >= MAX_BYTES
}

pub fn is_reserve_full() -> bool {
    BYTES.load(Ordering::Relaxed) >= MAX_BYTES + RESERVE_BYTES
}

/// For the lines that stderr refuses, as it does once its reader is gone.
pub fn add_lost_lines(count: usize) {
    LOST_LINES.fetch_add(count, Ordering::Relaxed);
}

pub fn lost_lines() -> usize {
    LOST_LINES.load(Ordering::Relaxed)
}

/// A warning for CheckHost, since the log itself cannot tell of these.
pub fn check() -> Option<HostCheck> {
    (lost_lines() > 0).then(|| HostCheck {
        name: "audit log".to_owned(),
        result: HostCheckResult::Warning.into(),
        detail: "lines are lost, since the controller's stderr is closed or full".to_owned(),
        remedy: "Restart the controller with a working stderr, or set `log.audit_file`".to_owned(),
    })
}
