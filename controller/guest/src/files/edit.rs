//! EditFile.

use std::{
    io::{self, BufWriter, Write},
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use memchr::memmem::Finder;
use sandgate_proto::v1::{EditFileRequest, EditFileResponse, ErrorReason};

use super::{
    dir_entry::DirEntryRef,
    error::{PathError, Result},
    latin1,
    limits::MAX_EDIT_BYTES,
    paths::open_regular,
    staged_file::{Published, ReadOnlyFile, StagedFile, WriteLock},
    window::{WINDOW_BYTES, Window, utf8_prefix},
};

#[derive(Clone, Copy)]
enum LineEnds {
    AsGiven,
    CrLf,
    Lf,
}

const LINE_ENDS: [LineEnds; 3] = [LineEnds::AsGiven, LineEnds::CrLf, LineEnds::Lf];

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Latin1,
}

impl Encoding {
    fn encode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Utf8 => Some(text.into()),
            Self::Latin1 => latin1::encode(text),
        }
    }
}

impl LineEnds {
    fn apply(self, text: &str) -> std::borrow::Cow<'_, str> {
        match self {
            Self::AsGiven => text.into(),
            Self::CrLf => text.replace("\r\n", "\n").replace('\n', "\r\n").into(),
            Self::Lf => text.replace("\r\n", "\n").into(),
        }
    }
}

pub async fn edit(
    path: &Path,
    request: &EditFileRequest,
    lock: &WriteLock<'_>,
) -> Result<EditFileResponse> {
    if request.old_text.is_empty() {
        return Err(PathError::invalid("old_text", "the text to replace is empty"));
    }
    let (file, status) = open_regular(path)?;
    check_size(status.st_size as u64)?;
    // The text may double with CRLF, and the window must advance by at least as much.
    let window = Window::new(WINDOW_BYTES + 4 * request.old_text.len());
    let mut source = Source { file: file.as_fd(), window };
    let encodings: &[Encoding] = match source.detect().await? {
        Some(Encoding::Utf8) => &[Encoding::Utf8],
        // A file with stray bytes may have UTF-8 too.
        Some(Encoding::Latin1) if request.latin1_fallback => &[Encoding::Latin1, Encoding::Utf8],
        _ => return Err(PathError::new(ErrorReason::NotText, "is not a UTF-8 text file")),
    };
    let forms = encodings.iter().flat_map(|encoding| LINE_ENDS.map(|ends| (*encoding, ends)));
    for (encoding, line_ends) in forms.collect::<Vec<_>>() {
        let Some(old) = encoding.encode(&line_ends.apply(&request.old_text)) else { continue };
        let count = source.replace(&old, b"", &mut io::sink()).await?;
        if count == 0 {
            continue;
        }
        if count > 1 && !request.replace_all {
            let problem = format!(
                "the text occurs multiple times ({count}); quote more of it, or replace all"
            );
            return Err(
                PathError::new(ErrorReason::TextAmbiguous, problem).with("occurrences", count)
            );
        }
        let new = encoding.encode(&line_ends.apply(&request.new_text)).ok_or_else(|| {
            let problem = "is not UTF-8, and the new text has a character that Latin-1 lacks; \
                           leave it out, or convert the file with iconv";
            PathError::new(ErrorReason::NotText, problem)
        })?;
        check_size(status.st_size as u64 + count * new.len().saturating_sub(old.len()) as u64)?;

        let staged =
            StagedFile::begin(DirEntryRef::of(path)?.follow_links()?, ReadOnlyFile::Refuse)?;
        let mut output = BufWriter::with_capacity(WINDOW_BYTES, staged.file());
        if source.replace(&old, &new, &mut output).await? != count {
            let problem = "a command changed the file during the edit; try again";
            return Err(PathError::new(ErrorReason::FileIo, problem));
        }
        output.into_inner().map_err(io::IntoInnerError::into_error)?;
        let written_in_place = staged.publish(None, lock)? == Published::InPlace;
        return Ok(EditFileResponse { occurrences: count, written_in_place });
    }
    let problem = "the text to replace was not found; read the file and quote it exactly";
    Err(PathError::new(ErrorReason::TextNotFound, problem))
}

fn check_size(size: u64) -> Result<()> {
    if size > MAX_EDIT_BYTES {
        return Err(PathError::too_large(MAX_EDIT_BYTES, "change such a file with a command"));
    }
    Ok(())
}

struct Source<'a> {
    file: BorrowedFd<'a>,
    window: Window,
}

impl Source<'_> {
    /// None for a binary file.
    async fn detect(&mut self) -> Result<Option<Encoding>> {
        let (mut is_utf8, mut is_text) = (true, true);
        while is_utf8 || is_text {
            self.window.fill(self.file).await?;
            let (bytes, at_end) = (self.window.bytes(), self.window.at_end());
            let whole_characters = utf8_prefix(bytes).filter(|len| !at_end || *len == bytes.len());
            is_utf8 &= whole_characters.is_some();
            is_text = is_text && latin1::looks_like_text(bytes);
            if at_end {
                break;
            }
            self.window.consume(whole_characters.unwrap_or(bytes.len()));
        }
        Ok(if is_utf8 { Some(Encoding::Utf8) } else { is_text.then_some(Encoding::Latin1) })
    }

    /// Writes the file with `new` for each `old`, and counts them.
    async fn replace(&mut self, old: &[u8], new: &[u8], output: &mut impl Write) -> Result<u64> {
        let finder = Finder::new(old);
        let mut count = 0;
        self.window.rewind();
        loop {
            self.window.fill(self.file).await?;
            let bytes = self.window.bytes();
            let mut written = 0;
            for at in finder.find_iter(bytes) {
                output.write_all(&bytes[written..at])?;
                output.write_all(new)?;
                written = at + old.len();
                count += 1;
            }
            if self.window.at_end() {
                output.write_all(&bytes[written..])?;
                return Ok(count);
            }
            // The last bytes may begin an occurrence.
            let settled = written.max(bytes.len() + 1 - old.len());
            output.write_all(&bytes[written..settled])?;
            self.window.consume(settled);
        }
    }
}
