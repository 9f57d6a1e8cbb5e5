//! Where bytes can be cut without splitting a UTF-8 character. They need not be text.

/// The most bytes that follow a character's first.
pub const MAX_CONTINUATION: usize = 3;

fn is_continuation(byte: &u8) -> bool {
    byte & 0xC0 == 0x80
}

/// How many bytes at the start, up to `most`, belong to a character that began before.
pub fn leading_continuation(bytes: &[u8], most: usize) -> usize {
    bytes.iter().take(most).take_while(|byte| is_continuation(byte)).count()
}

/// Where the whole characters end, and how many bytes the one after them still lacks.
pub fn whole_characters(bytes: &[u8]) -> (usize, usize) {
    let last = bytes.iter().rev().take(MAX_CONTINUATION).position(|byte| !is_continuation(byte));
    let Some(present) = last.map(|distance| distance + 1) else { return (bytes.len(), 0) };
    let start = bytes.len() - present;
    match bytes[start].leading_ones() as usize {
        width @ 2..=4 if width > present => (start, width - present),
        _ => (bytes.len(), 0),
    }
}
