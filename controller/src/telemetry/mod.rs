//! What the controller tells its operator: logs, audit lines and metrics.

mod line_queue;
mod logs;
mod metrics;

pub use logs::{LogFormat, LogLevel, LogSettings, Logs};
pub use metrics::{Gauges, Metrics};
