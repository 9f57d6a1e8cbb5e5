//! A tool's result, within the limits on text and images.

use std::collections::VecDeque;

use base64::{Engine, prelude::BASE64_STANDARD};
use imagesize::ImageType;
use rmcp::model::{CallToolResult, ContentBlock};

use super::limits::{MAX_IMAGE_BYTES, MAX_IMAGE_SIDE_PIXELS, MAX_TEXT_BYTES};

/// A failure that the model reads, with its cause and remedy.
pub struct ToolError(pub String);

impl ToolError {
    pub fn closing() -> Self {
        Self("The call was cancelled, since the server is shutting down.".to_owned())
    }
}

impl From<crate::Error> for ToolError {
    fn from(error: crate::Error) -> Self {
        Self(error.to_string())
    }
}

pub struct Reply {
    content: Vec<ContentBlock>,
    is_error: bool,
}

impl Reply {
    pub fn text(text: &str) -> Self {
        let mut capped = CappedText::new(MAX_TEXT_BYTES);
        capped.push(text.as_bytes());
        Self { content: vec![ContentBlock::text(capped.finish())], is_error: false }
    }

    #[must_use]
    pub fn with_image(mut self, image: Image) -> Self {
        self.content.push(ContentBlock::image(image.base64, image.mime_type));
        self
    }

    #[must_use]
    pub fn failed_if(self, is_error: bool) -> Self {
        Self { is_error, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// The notices come last, so that the first block is always the tool's own text.
    pub fn into_result(mut self, notices: Vec<String>) -> CallToolResult {
        self.content.extend(notices.into_iter().map(ContentBlock::text));
        match self.is_error {
            true => CallToolResult::error(self.content),
            false => CallToolResult::success(self.content),
        }
    }
}

impl From<ToolError> for Reply {
    fn from(ToolError(message): ToolError) -> Self {
        Self::text(&message).failed_if(true)
    }
}

/// An image of a format and a size that model providers accept.
pub struct Image {
    base64: String,
    mime_type: &'static str,
    pub width: usize,
    pub height: usize,
}

impl Image {
    /// Goes by the content, since a provider refuses an image whose stated type is wrong.
    pub fn new(data: &[u8]) -> Result<Self, ToolError> {
        let (mime_type, size) = match (imagesize::image_type(data), imagesize::blob_size(data)) {
            (Ok(ImageType::Png), Ok(size)) => ("image/png", size),
            (Ok(ImageType::Jpeg), Ok(size)) => ("image/jpeg", size),
            (Ok(ImageType::Gif), Ok(size)) => ("image/gif", size),
            (Ok(ImageType::Webp), Ok(size)) => ("image/webp", size),
            _ => {
                let message = "It is neither text nor a PNG, JPEG, GIF or WebP image. Inspect or \
                               convert it with run_command.";
                return Err(ToolError(message.to_owned()));
            }
        };
        if data.len() > MAX_IMAGE_BYTES || size.width.max(size.height) > MAX_IMAGE_SIDE_PIXELS {
            return Err(Self::too_large());
        }
        let base64 = BASE64_STANDARD.encode(data);
        Ok(Self { base64, mime_type, width: size.width, height: size.height })
    }

    pub fn too_large() -> ToolError {
        ToolError(format!(
            "The image is too large to show. Make a copy of at most {} MiB, and at most \
             {MAX_IMAGE_SIDE_PIXELS} pixels a side.",
            MAX_IMAGE_BYTES >> 20
        ))
    }
}

/// Keeps the head and the tail of a text that arrives in pieces.
pub struct CappedText {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: usize,
}

impl CappedText {
    pub fn new(max_bytes: usize) -> Self {
        Self { half: max_bytes / 2, head: Vec::new(), tail: VecDeque::new(), omitted: 0 }
    }

    pub fn push(&mut self, data: &[u8]) {
        let (head, rest) = data.split_at(data.len().min(self.half - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.omitted += excess;
    }

    pub fn finish(mut self) -> String {
        if self.omitted > 0 {
            self.head.extend(format!("\n... [{} bytes truncated] ...\n", self.omitted).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

/// Adds a line of its own to a text. An empty line adds nothing.
pub fn push_line(text: &mut String, line: &str) {
    if !line.is_empty() && !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(line);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_capped_text_keeps_both_ends(pieces in prop::collection::vec("[a-z]{0,9}", 0..6)) {
            let (mut capped, whole) = (CappedText::new(16), pieces.concat());
            pieces.iter().for_each(|piece| capped.push(piece.as_bytes()));
            let expected = match whole.len().saturating_sub(16) {
                0 => whole,
                n => format!("{}\n... [{n} bytes truncated] ...\n{}", &whole[..8], &whole[8 + n..]),
            };
            prop_assert_eq!(capped.finish(), expected);
        }

        #[test]
        fn prop_any_header_gives_a_small_image_or_a_reason(
            magic in prop::sample::select(vec![&b"\x89PNG"[..], b"\xff\xd8\xff", b"GIF8", b"RIFF....WEBPVP8"]),
            rest in prop::collection::vec(any::<u8>(), 0..64),
        ) {
            if let Ok(image) = Image::new(&[magic, &rest].concat()) {
                prop_assert!(image.width.max(image.height) <= MAX_IMAGE_SIDE_PIXELS);
            }
        }
    }
}
