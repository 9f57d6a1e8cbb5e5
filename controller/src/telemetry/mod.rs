//! What the controller tells its operator: logs, audit lines and metrics.

mod logs;
mod metrics;
mod spool;

pub use logs::{LogFormat, LogLevel, LogSettings, Logs};
pub use metrics::{Metrics, Snapshot};
