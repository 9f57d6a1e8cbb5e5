//! Text in an old encoding. Each byte that is not UTF-8 stands for its Latin-1 character, so the
//! text can be shown and edited without knowing the encoding, and without changing other bytes.

/// Whether bytes that are not UTF-8 are still text: binary files have control characters.
pub fn looks_like_text(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte >= b' ' || b"\t\n\x0c\r\x1a\x1b".contains(byte))
}

pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| char::from(*byte)));
    }
    text
}

/// None if the text has a character that Latin-1 lacks.
pub fn encode(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|character| u8::try_from(character).ok()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        /// A letter follows each high byte, so that no two bytes happen to form UTF-8.
        #[test]
        fn prop_latin1_and_utf8_both_decode_to_their_text(text in "([\u{a0}-\u{ff}]?[a-z])*") {
            prop_assert_eq!(&decode(&encode(&text).unwrap()), &text);
            prop_assert_eq!(decode(text.as_bytes()), text);
        }
    }
}
