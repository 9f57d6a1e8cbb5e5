//! `max_output_bytes`: the head passes as it is written, and the tail waits for the end.

use std::collections::VecDeque;

use bytes::Bytes;
use sandgate_proto::v1::GapCause;

use super::{Channel, Piece, utf8};
use crate::limits::MAX_TAIL_BYTES;

pub struct Cap {
    max_bytes: u64,
    /// What the head may still take. None once it is closed.
    head_room: Option<u64>,
    sent: u64,
    /// For each channel, the bytes that its last character in the head lacks. Room is
    /// reserved for those bytes, so they pass even after the head has closed.
    owed: [usize; 2],
    tail: VecDeque<u8>,
    /// Which channel each run of the tail's bytes came from.
    runs: VecDeque<(Channel, usize)>,
    /// For each channel.
    dropped: [u64; 2],
}

impl Cap {
    pub fn new(max_bytes: u64) -> Self {
        Self {
            max_bytes,
            head_room: Some(max_bytes - MAX_TAIL_BYTES.min(max_bytes / 2)),
            sent: 0,
            owed: [0; 2],
            tail: VecDeque::new(),
            runs: VecDeque::new(),
            dropped: [0; 2],
        }
    }

    /// Whether output from here on waits for the end.
    pub fn is_head_closed(&self) -> bool {
        self.head_room.is_none()
    }

    /// Returns how much of `data` belongs to the head.
    pub fn pass(&mut self, channel: Channel, data: &[u8]) -> usize {
        let owed = &mut self.owed[channel as usize];
        let paid = utf8::leading_continuation(data, *owed);
        let length = if paid == data.len() {
            *owed -= paid;
            paid
        } else {
            // Room that was kept for a character that never came is free again.
            self.head_room = self.head_room.map(|room| room + (*owed - paid) as u64);
            *owed = 0;
            paid + self.fill_head(channel, &data[paid..])
        };
        self.sent += length as u64;
        self.keep(channel, &data[length..]);
        length
    }

    fn fill_head(&mut self, channel: Channel, data: &[u8]) -> usize {
        let Some(room) = self.head_room else { return 0 };
        let fitting = &data[..data.len().min(room.try_into().unwrap_or(usize::MAX))];
        let (whole, lacking) = utf8::whole_characters(fitting);
        self.head_room = room.checked_sub((data.len() + lacking) as u64);
        if self.head_room.is_none() {
            return whole;
        }
        self.owed[channel as usize] = lacking;
        data.len()
    }

    fn keep(&mut self, channel: Channel, data: &[u8]) {
        if !data.is_empty() {
            match self.runs.back_mut() {
                Some((last, length)) if *last == channel => *length += data.len(),
                _ => self.runs.push_back((channel, data.len())),
            }
        }
        let room = usize::try_from(self.max_bytes - self.sent).unwrap_or(usize::MAX);
        let mut excess = (self.tail.len() + data.len()).saturating_sub(room);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&data[excess - from_tail..]);
        while let Some((channel, length)) = self.runs.front_mut().filter(|_| excess > 0) {
            let cut = excess.min(*length);
            self.dropped[*channel as usize] += cut as u64;
            excess -= cut;
            *length -= cut;
            if *length == 0 {
                self.runs.pop_front();
            }
        }
    }

    /// A gap if anything was dropped, then the tail.
    pub fn finish(self) -> Vec<Piece> {
        let mut tail = Bytes::from(Vec::from(self.tail));
        let mut length: u64 = self.dropped.iter().sum();
        // A channel that lost bytes may resume within a character.
        let mut suspect =
            self.dropped.map(|lost| if lost > 0 { utf8::MAX_CONTINUATION } else { 0 });
        let mut pieces = Vec::new();
        for (channel, run) in self.runs {
            let (data, suspect) = (tail.split_to(run), &mut suspect[channel as usize]);
            let stray = utf8::leading_continuation(&data, *suspect);
            *suspect = if stray == run { *suspect - stray } else { 0 };
            length += stray as u64;
            pieces.push(Piece::Data(channel, data.slice(stray..)));
        }
        if length > 0 {
            pieces.insert(0, Piece::Gap { length, cause: GapCause::OutputCap, lines: 0 });
        }
        pieces
    }
}
