//! The difference between a platform's clock and the controller's. An engine in a virtual machine
//! can be behind by as long as its host has slept.

use std::{
    fmt,
    ops::Range,
    time::{Duration, SystemTime},
};

/// An offset stays while it is right to within this, so that reported times do not jitter.
const TOLERANCE: Duration = Duration::from_secs(2);

/// The seconds by which the platform's clock is ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockOffset(i64);

impl ClockOffset {
    /// The offset, given that the platform's clock showed `reading` at some moment of `during`.
    pub fn updated(self, reading: SystemTime, during: Range<SystemTime>) -> Self {
        let possible = during.start - TOLERANCE..during.end + TOLERANCE;
        let fits = |offset: &Self| possible.contains(&offset.to_controller(reading));
        [Self::default(), self].into_iter().find(fits).unwrap_or_else(|| {
            Self(match reading.duration_since(during.end) {
                Ok(ahead) => ahead.as_secs() as i64,
                Err(behind) => -(behind.duration().as_secs() as i64),
            })
        })
    }

    pub fn size(self) -> Duration {
        Duration::from_secs(self.0.unsigned_abs())
    }

    pub fn to_platform(self, time: SystemTime) -> SystemTime {
        if self.0 < 0 { time - self.size() } else { time + self.size() }
    }

    pub fn to_controller(self, time: SystemTime) -> SystemTime {
        Self(-self.0).to_platform(time)
    }
}

/// Completes "the platform's clock is ... the controller's".
impl fmt::Display for ClockOffset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = humantime::format_duration(self.size());
        match self.0 {
            0 => write!(formatter, "the same as"),
            ..0 => write!(formatter, "{size} behind"),
            _ => write!(formatter, "{size} ahead of"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_changes_only_if_a_reading_contradicts_it() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        for (before, reading, after) in [
            (0, 9005, 0),
            (0, 9011, 0),
            (0, 1010, -8000),
            (0, 17_010, 8000),
            (-8000, 1001, -8000),
            (-8000, 510, -8500),
            (-8000, 9001, 0),
        ] {
            let updated = ClockOffset(before).updated(at(reading), at(9000)..at(9010));
            assert_eq!(updated, ClockOffset(after), "{before} {reading}");
        }
    }
}
