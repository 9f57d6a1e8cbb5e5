//! Keeps track of the engine's clock.

use std::time::SystemTime;

use sandgate_proto::Failure;

use super::{Docker, errors::EngineResult, inspect::timestamp};
use crate::runtime::ClockOffset;

impl Docker {
    pub(super) fn clock_offset(&self) -> ClockOffset {
        *self.clock_offset.lock().unwrap()
    }

    /// The time by the engine's clock.
    pub(super) fn now(&self) -> SystemTime {
        self.clock_offset().to_platform(SystemTime::now())
    }

    /// Asks the engine for the time, and updates the offset.
    pub(super) async fn read_clock(&self) -> Result<Option<SystemTime>, Failure> {
        let asked_at = SystemTime::now();
        let info = self.api.info().await.or_engine_error("report its time")?;
        let Some(reading) = timestamp(&info.system_time) else { return Ok(None) };
        let mut offset = self.clock_offset.lock().unwrap();
        let updated = offset.updated(reading, asked_at..SystemTime::now());
        if std::mem::replace(&mut *offset, updated) != updated {
            tracing::info!(offset = %updated, "the engine's clock has moved");
        }
        Ok(Some(reading))
    }
}
