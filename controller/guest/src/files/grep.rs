//! Grep.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    time::Instant,
};

use memchr::{memchr, memchr_iter, memmem::Finder, memrchr};
use rustix::{
    fs::{self, FileType},
    io::Errno,
};
use sandgate_proto::{
    Failure,
    v1::{ErrorReason, GrepMatch, GrepRequest, GrepResponse, Truncation},
};

use super::{
    error::Result,
    limits::{
        GREP_TIME, ITEM_OVERHEAD_BYTES, MAX_GREP_LINE_BYTES, MAX_GREP_PATTERN_BYTES,
        MAX_RESULT_BYTES,
    },
    paths::{join, kind_of, open_entry, open_regular},
    pattern::Pattern,
    search::Search,
    window::{WINDOW_BYTES, Window},
};

/// Refuses a text that no line could hold, which would look like a search that found nothing.
pub fn check_text(text: &str) -> std::result::Result<(), Failure> {
    let problem = if text.contains('\n') {
        "the pattern holds a line break, but lines are searched one by one".to_owned()
    } else if text.len() > MAX_GREP_PATTERN_BYTES {
        format!("the pattern is longer than {MAX_GREP_PATTERN_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(Failure::new(ErrorReason::InvalidPattern, format!("{problem}; search for a part of it")))
}

/// Searches one of the two shards of the files, 0 or 1, so that two workers can share a search.
/// Each walks the whole tree, which costs far less than opening its files. Neither stops the other
/// at a limit, so that a result that is cut is the same each time.
pub async fn grep(
    top: &Path,
    request: &GrepRequest,
    glob: Option<Pattern>,
    shard: u64,
) -> Result<GrepResponse> {
    let mut window = Window::new(WINDOW_BYTES);
    let mut found = Found::new(request);
    let mut truncation = Truncation::Unspecified;
    if kind_of(&fs::stat(top)?) == FileType::Directory {
        let git = (!request.include_git).then_some(".git");
        let skipped = request.exclude_dirs.iter().map(String::as_str).chain(git);
        let mut search = Search::new(top, glob, GREP_TIME)?.skipping(skipped);
        while !found.overflowed
            && let Some(kind) = search.next().await
        {
            let walk = &search.walk;
            if kind != FileType::RegularFile || shard_of(walk.path()) != shard {
                continue;
            }
            let outcome = match open_entry(walk.dir(), walk.name()) {
                Ok(file) => {
                    found.scan(file.as_fd(), walk.path(), &mut window, search.deadline).await
                }
                Err(errno) => Err(errno),
            };
            if outcome.is_err_and(|errno| errno != Errno::NOENT) {
                search.note(Truncation::Unreadable);
            }
        }
        truncation = search.truncation;
    } else if shard == 0 {
        let (file, _) = open_regular(top)?;
        let name = top.file_name().unwrap_or_default().to_string_lossy();
        if glob.is_none_or(|glob| glob.matches(&glob.at_top(), &name)) {
            found.scan(file.as_fd(), b"", &mut window, Instant::now() + GREP_TIME).await?;
        }
    }
    Ok(found.into_response(truncation))
}

/// The sorted matches of both shards, within the limits of one response.
pub fn merge(request: &GrepRequest, first: GrepResponse, second: GrepResponse) -> GrepResponse {
    let truncation = first.truncation().max(second.truncation());
    let mut matches = first.matches;
    matches.extend(second.matches);
    matches.sort_unstable_by(|a, b| (&a.path, a.line).cmp(&(&b.path, b.line)));
    let mut found = Found::new(request);
    matches.into_iter().for_each(|each| found.add(each));
    found.into_response(truncation)
}

/// By the path and not the position in the walk, which differs if the tree changes meanwhile.
fn shard_of(path: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(path) % 2
}

struct Found<'a> {
    finder: Finder<'a>,
    top: &'a str,
    max_count: u64,
    matches: Vec<GrepMatch>,
    result_bytes: usize,
    /// A match did not fit, or the time ran out.
    overflowed: bool,
}

impl<'a> Found<'a> {
    fn new(request: &'a GrepRequest) -> Self {
        Self {
            finder: Finder::new(&request.pattern),
            top: &request.path,
            max_count: request.max_count.unwrap_or(u64::MAX),
            matches: Vec::new(),
            result_bytes: 0,
            overflowed: false,
        }
    }

    fn into_response(self, mut truncation: Truncation) -> GrepResponse {
        if self.overflowed {
            truncation = truncation.max(Truncation::Budget);
        }
        GrepResponse { matches: self.matches, truncation: truncation.into() }
    }

    async fn scan(
        &mut self,
        file: BorrowedFd<'_>,
        below: &[u8],
        window: &mut Window,
        deadline: Instant,
    ) -> rustix::io::Result<()> {
        let (count_before, bytes_before) = (self.matches.len(), self.result_bytes);
        let mut line = 1;
        window.reset();
        loop {
            window.fill(file).await?;
            let bytes = window.bytes();
            if memchr(0, bytes).is_some() {
                self.matches.truncate(count_before);
                (self.result_bytes, self.overflowed) = (bytes_before, false);
                return Ok(());
            }
            if window.at_end() {
                self.scan_lines(bytes, line, below, count_before);
                return Ok(());
            }
            // An unfinished line waits for its end, unless it is too long already. Then it is
            // searched in pieces, which overlap by more than a pattern or an uncut line.
            let unfinished = memrchr(b'\n', bytes).map_or(0, |end| end + 1);
            let overlap = bytes.len() - (MAX_GREP_LINE_BYTES + 1);
            let searched = if unfinished < overlap { bytes.len() } else { unfinished };
            self.scan_lines(&bytes[..searched], line, below, count_before);
            line += count_lines(&bytes[..unfinished]);
            window.consume(unfinished.max(overlap));
            if Instant::now() >= deadline {
                self.overflowed = true;
                return Ok(());
            }
        }
    }

    /// `bytes` begin in the line numbered `line`. The file's matches begin at `first_of_file`.
    fn scan_lines(&mut self, mut bytes: &[u8], mut line: u64, below: &[u8], first_of_file: usize) {
        while !self.overflowed
            && !bytes.is_empty()
            && let Some(at) = self.finder.find(bytes)
        {
            let start = memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1);
            let end = memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |end| at + end);
            line += count_lines(&bytes[..start]);
            if self.matches[first_of_file..].last().is_none_or(|last| last.line != line) {
                let (text, cut) =
                    excerpt(&bytes[start..end], at - start, self.finder.needle().len());
                self.add(GrepMatch { path: join(self.top, below), line, text, cut });
            }
            bytes = bytes.get(end + 1..).unwrap_or_default();
            line += 1;
        }
    }

    fn add(&mut self, found: GrepMatch) {
        self.result_bytes += found.path.len() + found.text.len() + ITEM_OVERHEAD_BYTES;
        if self.matches.len() as u64 == self.max_count || self.result_bytes > MAX_RESULT_BYTES {
            self.overflowed = true;
        } else {
            self.matches.push(found);
        }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

/// The line, or as much as is allowed around the match in it, and whether it was cut.
fn excerpt(line: &[u8], match_start: usize, match_len: usize) -> (String, bool) {
    if line.len() <= MAX_GREP_LINE_BYTES {
        return (String::from_utf8_lossy(line).into_owned(), false);
    }
    let margin = (MAX_GREP_LINE_BYTES - match_len) / 2;
    let match_end = match_start + match_len;
    let text = |range: std::ops::Range<usize>| String::from_utf8_lossy(&line[range]);
    let before = text(match_start.saturating_sub(margin)..match_start);
    let after = text(match_end..line.len().min(match_end + margin));
    // A cut through a character leaves replacement characters that the file does not have.
    let parts = [
        before.trim_start_matches(char::REPLACEMENT_CHARACTER),
        &text(match_start..match_end),
        after.trim_end_matches(char::REPLACEMENT_CHARACTER),
    ];
    (parts.concat(), true)
}
