//! ReadText.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use sandgate_proto::v1::{ErrorReason, ReadTextRequest, TextPage, read_text_response::Content};

use super::{
    error::{PathError, Result},
    latin1,
    limits::{
        DEFAULT_PAGE_LINES, MAX_COUNTED_BYTES, MAX_CUT_NOTICE_BYTES, MAX_PAGE_BYTES,
        TEXT_PROBE_BYTES,
    },
    paths::open_regular,
    window::{WINDOW_BYTES, Window, utf8_prefix},
};

/// Files that a model is shown as they are, even if they begin as text.
const MEDIA_SUFFIXES: [&str; 26] = [
    "3gpp", "aac", "aiff", "avi", "flac", "flv", "gif", "heic", "heif", "jpeg", "jpg", "mkv",
    "mov", "mp3", "mp4", "mpeg", "mpg", "ogg", "pdf", "png", "ppt", "pptx", "wav", "webm", "webp",
    "wmv",
];

pub async fn read_text(path: &Path, request: &ReadTextRequest) -> Result<Content> {
    if request.cut_notice.len() > MAX_CUT_NOTICE_BYTES {
        let problem = format!("`cut_notice` is longer than {MAX_CUT_NOTICE_BYTES} bytes");
        return Err(PathError::invalid("cut_notice", problem));
    }
    let (file, status) = open_regular(path)?;
    let mut window = Window::new(WINDOW_BYTES);
    window.fill(file.as_fd()).await?;
    let start = &window.bytes()[..window.bytes().len().min(TEXT_PROBE_BYTES)];
    if start.is_empty() {
        return Ok(Content::Empty(true));
    }
    let is_old_text = || request.latin1_fallback && latin1::looks_like_text(start);
    if is_media(path) || (utf8_prefix(start).is_none() && !is_old_text()) {
        return whole(file.as_fd(), window).await;
    }
    if request.limit == Some(0) {
        return Ok(Content::Text(TextPage::default()));
    }
    let lines = Lines { file: file.as_fd(), window, count: 0, after_cr: false };
    page(lines, request, status.st_size as u64 <= MAX_COUNTED_BYTES).await.map(Content::Text)
}

fn is_media(path: &Path) -> bool {
    path.extension()
        .is_some_and(|suffix| MEDIA_SUFFIXES.iter().any(|media| suffix.eq_ignore_ascii_case(media)))
}

async fn whole(file: BorrowedFd<'_>, mut window: Window) -> Result<Content> {
    let mut content = Vec::new();
    loop {
        content.extend_from_slice(window.bytes());
        if content.len() > MAX_PAGE_BYTES {
            return Err(PathError::too_large(
                MAX_PAGE_BYTES as u64,
                "download a binary file instead",
            ));
        }
        if window.at_end() {
            return Ok(Content::Binary(content.into()));
        }
        window.consume(window.bytes().len());
        window.fill(file).await?;
    }
}

async fn page(
    mut lines: Lines<'_>,
    request: &ReadTextRequest,
    count_all: bool,
) -> Result<TextPage> {
    let mut line = Vec::new();
    while lines.count < request.offset && lines.next(&mut line, 0).await? {}

    let limit = request.limit.unwrap_or(DEFAULT_PAGE_LINES);
    let room = MAX_PAGE_BYTES - request.cut_notice.len();
    let (mut text, mut given, mut cut) = (String::new(), 0, false);
    // Reading one character past the room shows whether the line fits.
    while given < limit && lines.next(&mut line, room - text.len() + size_of::<char>()).await? {
        if given > 0 {
            text.push('\n');
        }
        match request.latin1_fallback {
            true => text.push_str(&latin1::decode(&line)),
            false => text.push_str(&String::from_utf8_lossy(&line)),
        }
        if text.len() > room {
            text.truncate(text.floor_char_boundary(room));
            text.push_str(&request.cut_notice);
            // A line that is longer than a page counts as read, or paging would never get past it.
            (given, cut) = (given.max(1), true);
            break;
        }
        given += 1;
    }
    if given == 0 {
        let problem =
            format!("Line offset {} exceeds file length ({} lines)", request.offset, lines.count);
        return Err(
            PathError::new(ErrorReason::OffsetOutOfRange, problem).with("total_lines", lines.count)
        );
    }

    while count_all && lines.next(&mut line, 0).await? {}
    let total_lines = (!lines.has_more().await?).then_some(lines.count);
    let end_line = request.offset + given;
    let next_offset = (total_lines != Some(end_line)).then_some(end_line);
    Ok(TextPage { text, start_line: request.offset + 1, end_line, next_offset, total_lines, cut })
}

struct Lines<'a> {
    file: BorrowedFd<'a>,
    window: Window,
    count: u64,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_cr: bool,
}

impl Lines<'_> {
    async fn has_more(&mut self) -> Result<bool> {
        loop {
            if self.window.bytes().is_empty() {
                self.window.fill(self.file).await?;
            }
            let first = self.window.bytes().first().copied();
            if !(std::mem::take(&mut self.after_cr) && first == Some(b'\n')) {
                return Ok(first.is_some());
            }
            self.window.consume(1);
        }
    }

    /// Passes one line, and keeps at most `keep` bytes of it. False at the end of the file.
    async fn next(&mut self, line: &mut Vec<u8>, keep: usize) -> Result<bool> {
        line.clear();
        if !self.has_more().await? {
            return Ok(false);
        }
        self.count += 1;
        loop {
            let bytes = self.window.bytes();
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            line.extend_from_slice(&bytes[..end.unwrap_or(bytes.len()).min(keep - line.len())]);
            self.after_cr = end.is_some_and(|end| bytes[end] == b'\r');
            self.window.consume(end.map_or(bytes.len(), |end| end + 1));
            if end.is_some() || !self.has_more().await? {
                return Ok(true);
            }
        }
    }
}
