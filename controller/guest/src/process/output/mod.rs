//! A command's output, on its way: the pump reads it, a limiter caps or captures it, and the
//! log holds it for the streams.

mod cap;
mod capture;
mod log;
mod pump;
#[cfg(test)]
mod tests;
mod utf8;

use std::path::Path;

use bytes::Bytes;
use sandgate_proto::v1::{CellError, CellResult, Exit, GapCause};

use self::{cap::Cap, capture::Capture};
pub use self::{
    log::Log,
    pump::{Pump, ReplayBudget},
};
use super::command::OutputLimit;
use crate::users::User;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Data(Channel, Bytes),
    Gap { length: u64, cause: GapCause, lines: u64 },
    Result(Box<CellResult>),
    Error(Box<CellError>),
}

#[derive(Default)]
pub enum Limiter {
    #[default]
    Unlimited,
    Capped(Cap),
    Captured(Capture),
}

impl Limiter {
    pub fn new(output_limit: &OutputLimit, working_dir: &Path, user: User) -> Self {
        match output_limit {
            OutputLimit::Unlimited => Self::Unlimited,
            OutputLimit::Capped(max_bytes) => Self::Capped(Cap::new(*max_bytes)),
            OutputLimit::Captured(capture) => {
                Self::Captured(Capture::new(capture, working_dir, user))
            }
        }
    }

    /// Returns the part of `data` that is sent now.
    pub fn pass(&mut self, channel: Channel, mut data: Bytes) -> Bytes {
        match self {
            Self::Unlimited => data,
            Self::Capped(cap) => match cap.pass(channel, &data) {
                length if length == data.len() => data,
                // A copy, so that a few bytes do not keep a whole chunk alive.
                length => Bytes::copy_from_slice(&data[..length]),
            },
            Self::Captured(capture) => {
                if !capture.take(&data) {
                    // No file can be made, so as much is sent as would have been without one.
                    let (max_bytes, held) = capture.give_up();
                    *self = Self::Capped(Cap::new(max_bytes));
                    data = [&held[..], &data].concat().into();
                    return self.pass(channel, data);
                }
                Bytes::new()
            }
        }
    }

    /// What is sent at the end, and an exit that says `truncated` and `captured`.
    pub fn finish(self) -> (Vec<Piece>, Exit) {
        match self {
            Self::Unlimited => Default::default(),
            Self::Capped(cap) => {
                let pieces = cap.finish();
                let truncated = matches!(pieces.first(), Some(Piece::Gap { .. }));
                (pieces, Exit { truncated, ..Exit::default() })
            }
            Self::Captured(capture) => capture.finish(),
        }
    }
}
