//! The replay buffer: a command's latest output, by offset.

use std::collections::VecDeque;

use prost::Message;
use sandgate_proto::{
    limits::CHUNK_BYTES,
    v1::{CellError, CellResult, Gap, GapCause, Output, process_event::Event},
};

use super::{Channel, Piece};

/// What a piece costs beside its data: its slot, its allocation and its reference count.
const PIECE_OVERHEAD_BYTES: usize = 128;
/// Pieces are joined up to this size, so that a line at a time does not cost mostly overhead.
const JOIN_BYTES: usize = 4096;

#[derive(Default)]
pub struct Log {
    /// Each with its offset.
    pieces: VecDeque<(u64, Piece)>,
    end: u64,
    held_bytes: usize,
    /// The offset and the size of each result among the pieces.
    results: VecDeque<(u64, usize)>,
}

impl Log {
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// How much there is from `offset` on. A result takes one offset, and counts at its size.
    pub fn bytes_from(&self, offset: u64) -> u64 {
        let results = self.results.iter().rev().take_while(|(start, _)| *start >= offset);
        self.end - offset + results.map(|(_, bytes)| *bytes as u64).sum::<u64>()
    }

    pub fn push(&mut self, piece: Piece) {
        let offset = self.end;
        if matches!(piece, Piece::Result(_)) {
            self.results.push_back((offset, cost(&piece)));
        }
        self.end += length(&piece);
        match (self.pieces.back_mut(), &piece) {
            _ if self.end == offset => {}
            (Some((_, Piece::Data(last_channel, last))), Piece::Data(channel, data))
                if last_channel == channel && last.len() + data.len() <= JOIN_BYTES =>
            {
                *last = [&last[..], data].concat().into();
                self.held_bytes += data.len();
            }
            _ => {
                self.held_bytes += cost(&piece);
                self.pieces.push_back((offset, piece));
            }
        }
    }

    /// Drops the oldest output down to `max_bytes`, but none from `keep_from` on.
    pub fn trim(&mut self, max_bytes: usize, keep_from: u64) {
        while let Some((offset, piece)) = self.pieces.front()
            && self.held_bytes > max_bytes
            && offset + length(piece) <= keep_from
        {
            self.held_bytes -= cost(piece);
            if matches!(piece, Piece::Result(_)) {
                self.results.pop_front();
            }
            self.pieces.pop_front();
        }
        if self.pieces.is_empty() {
            self.shrink();
        }
    }

    pub fn shrink(&mut self) {
        self.pieces.shrink_to_fit();
        self.results.shrink_to_fit();
    }

    /// The last `max_bytes` of the output that is still held.
    pub fn tail(&self, max_bytes: usize) -> Vec<u8> {
        let (mut tail, mut offset) = (Vec::new(), self.end.saturating_sub(max_bytes as u64));
        while let Some((event, end)) = self.read(offset) {
            if let Event::Stdout(output) | Event::Stderr(output) = event {
                tail.extend(output.data);
            }
            offset = end;
        }
        tail
    }

    /// The event at `offset` and the offset after it, or None at the end.
    pub fn read(&self, offset: u64) -> Option<(Event, u64)> {
        if offset >= self.end {
            return None;
        }
        let gap = |end: u64, cause: GapCause, lines| {
            (Event::Gap(Gap { offset, length: end - offset, cause: cause.into(), lines }), end)
        };
        let Some(index) = self.pieces.partition_point(|(start, _)| *start <= offset).checked_sub(1)
        else {
            let oldest = self.pieces.front().map_or(self.end, |(start, _)| *start);
            return Some(gap(oldest, GapCause::Dropped, 0));
        };
        Some(match &self.pieces[index] {
            (start, Piece::Gap { length, cause, lines }) => gap(start + length, *cause, *lines),
            (_, Piece::Result(result)) => {
                (Event::Result(CellResult { offset, ..*result.clone() }), offset + 1)
            }
            (_, Piece::Error(error)) => {
                (Event::CellError(CellError { offset, ..*error.clone() }), offset + 1)
            }
            (start, Piece::Data(channel, data)) => {
                let skipped = (offset - start) as usize;
                let data = data.slice(skipped..data.len().min(skipped + CHUNK_BYTES));
                let end = offset + data.len() as u64;
                match channel {
                    Channel::Stdout => (Event::Stdout(Output { offset, data }), end),
                    Channel::Stderr => (Event::Stderr(Output { offset, data }), end),
                }
            }
        })
    }
}

fn length(piece: &Piece) -> u64 {
    match piece {
        Piece::Data(_, data) => data.len() as u64,
        Piece::Gap { length, .. } => *length,
        Piece::Result(_) | Piece::Error(_) => 1,
    }
}

fn cost(piece: &Piece) -> usize {
    let content = match piece {
        Piece::Data(_, data) => data.len(),
        Piece::Gap { .. } => 0,
        Piece::Result(result) => result.encoded_len(),
        Piece::Error(error) => error.encoded_len(),
    };
    PIECE_OVERHEAD_BYTES + content
}
