//! The tools that read, change and search files.

use std::{num::NonZeroU64, path::Path};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    limits::{MAX_IMAGE_BYTES, MAX_OUTPUT_BYTES},
    reply::{Image, Reply, push_line},
    tool::{Outcome, Target, Tool},
};
use crate::{
    GrepOptions,
    v1::{self, FileKind, Truncation, read_text_response::Content},
};

const IMAGE_SUFFIXES: [&str; 5] = ["gif", "jpeg", "jpg", "png", "webp"];

/// More matches than can be shown.
const MAX_GREP_MATCHES: u64 = 5000;

pub fn tools() -> [Tool; 6] {
    let (kib, mib) = (MAX_OUTPUT_BYTES >> 10, MAX_IMAGE_BYTES >> 20);
    let read = format!(
        "Reads a file in the sandbox. Text comes in pages of up to {kib} KiB. Each line starts with \
         its number and a tab, which are not part of the file. A PNG, JPEG, GIF or WebP file of up \
         to {mib} MiB is returned as an image."
    );
    let write = "Creates or replaces a text file in the sandbox, and makes its parent directories. \
                 To change a part of a file, use edit_file.";
    let edit = "Replaces exact text in a file in the sandbox. Unless `replace_all` is set, \
                `old_text` must occur exactly once, so include enough lines around the change.";
    let list = format!(
        "Lists one directory in the sandbox, hidden entries too, up to {kib} KiB. A directory ends \
         in `/`, a link shows its target, and a file shows its size."
    );
    let glob = format!(
        "Finds files in the sandbox by a pattern of their names, and returns their sorted absolute \
         paths, up to {kib} KiB."
    );
    let grep = format!(
        "Finds the lines that hold a literal, case-sensitive text in the sandbox's files, and \
         returns PATH:LINE:TEXT for each, up to {kib} KiB. It skips `.git` and binary files. For a \
         regular expression, run `grep -E` with run_command."
    );
    [
        Tool::new("read_file", read, read_file).read_only(),
        Tool::new("write_file", write.to_owned(), write_file),
        Tool::new("edit_file", edit.to_owned(), edit_file),
        Tool::new("list_directory", list, list_directory).read_only(),
        Tool::new("glob", glob, find_files).read_only(),
        Tool::new("grep", grep, find_lines).read_only(),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadArguments {
    /// Absolute, or relative to the working directory.
    path: String,
    /// How many lines to skip. Default: 0.
    #[serde(default)]
    offset: u64,
    /// The most lines to return. Default: 2000.
    limit: Option<NonZeroU64>,
}

async fn read_file(Target { backend, .. }: Target, arguments: ReadArguments) -> Outcome {
    let ReadArguments { path, offset, limit } = arguments;
    let suffix = Path::new(&path).extension().unwrap_or_default();
    // ReadText would refuse an image of more than 512,000 bytes.
    let data = if IMAGE_SUFFIXES.iter().any(|known| suffix.eq_ignore_ascii_case(known)) {
        if backend.sandbox().stat(&path).await?.size > MAX_IMAGE_BYTES as u64 {
            return Err(Image::too_large());
        }
        backend.sandbox().read_file_range(&path, 0, MAX_IMAGE_BYTES as u64).await?
    } else {
        match backend.read(&path, offset, limit.map(u64::from)).await? {
            Content::Text(page) => return Ok(Reply::text(&numbered(&page))),
            Content::Binary(data) => data.into(),
            _ => Vec::new(),
        }
    };
    if data.is_empty() {
        return Ok(Reply::text("[The file is empty.]"));
    }
    let image = Image::new(&data)?;
    Ok(Reply::text(&format!("{path}: {} x {} pixels", image.width, image.height)).with_image(image))
}

fn numbered(page: &v1::TextPage) -> String {
    let lines = (page.start_line..=page.end_line).zip(page.text.split('\n'));
    let (mut text, count) = first_lines(lines.map(|(number, line)| format!("{number}\t{line}")));
    let next = (page.start_line + count as u64).saturating_sub(1);
    if next < page.end_line || page.next_offset.is_some() {
        let of = page.total_lines.map(|total| format!(" of {total}")).unwrap_or_default();
        push_line(
            &mut text,
            &format!("[This ends at line {next}{of}. Read on with offset {next}.]"),
        );
    }
    text
}

/// Joins as many whole lines as fit, and counts them. A first line that does not fit is cut.
fn first_lines(lines: impl Iterator<Item = String>) -> (String, usize) {
    let (mut text, mut count) = (String::new(), 0);
    for line in lines {
        if text.len() + line.len() >= MAX_OUTPUT_BYTES {
            if count > 0 {
                break;
            }
            let start = &line[..line.floor_char_boundary(MAX_OUTPUT_BYTES)];
            return (format!("{start}\n[This line is cut. See the rest with run_command.]"), 1);
        }
        push_line(&mut text, &line);
        count += 1;
    }
    (text, count)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteArguments {
    /// Absolute, or relative to the working directory.
    path: String,
    /// The file's whole text.
    content: String,
}

async fn write_file(target: Target, WriteArguments { path, content }: WriteArguments) -> Outcome {
    target.backend.write(&path, &content).await?;
    Ok(Reply::text(&format!("Wrote {} bytes to {path}.", content.len())))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditArguments {
    /// Absolute, or relative to the working directory.
    path: String,
    /// The text to replace, with its indentation and without read_file's line numbers.
    old_text: String,
    /// The text to put in its place.
    new_text: String,
    /// Replace every occurrence.
    #[serde(default)]
    replace_all: bool,
}

async fn edit_file(target: Target, arguments: EditArguments) -> Outcome {
    let EditArguments { path, old_text, new_text, replace_all } = arguments;
    let count = target.backend.edit(&path, &old_text, &new_text, replace_all).await?;
    let plural = if count == 1 { "" } else { "s" };
    Ok(Reply::text(&format!("Replaced {count} occurrence{plural} in {path}.")))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListArguments {
    /// Default: the working directory.
    #[serde(default)]
    path: String,
}

async fn list_directory(target: Target, ListArguments { path }: ListArguments) -> Outcome {
    let entries = target.backend.ls(if path.is_empty() { "." } else { &path }).await?;
    let lines = entries.iter().map(|entry| {
        let name = entry.path.rsplit('/').next().unwrap_or_default();
        match entry.kind() {
            FileKind::Directory => format!("{name}/"),
            FileKind::Symlink => format!("{name} -> {}", entry.link_target),
            FileKind::File => format!("{name} ({} bytes)", entry.size),
            _ => name.to_owned(),
        }
    });
    Ok(listing(lines, Truncation::Unspecified, "[The directory is empty.]"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GlobArguments {
    /// Such as `*.py` or `src/**/*.{c,h}`. With no slash it matches a name at any depth. Only a
    /// leading dot matches a hidden name.
    pattern: String,
    /// The directory to search. Default: the working directory.
    path: Option<String>,
}

async fn find_files(target: Target, GlobArguments { pattern, path }: GlobArguments) -> Outcome {
    let found = target.backend.glob(&pattern, path.as_deref()).await?;
    let lines = found.matches.iter().map(|file| file.path.clone());
    Ok(listing(lines, found.truncation(), "[No file matches.]"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GrepArguments {
    /// The literal text to find. It is not a regular expression.
    pattern: String,
    /// The file or directory to search. Default: the working directory.
    #[serde(default)]
    path: String,
    /// Search only the files that match this pattern, such as `*.py`.
    #[serde(default)]
    glob: String,
    /// Names of directories to skip, such as `node_modules`.
    #[serde(default)]
    exclude_dirs: Vec<String>,
}

async fn find_lines(target: Target, arguments: GrepArguments) -> Outcome {
    let excluded: Vec<&str> = arguments.exclude_dirs.iter().map(String::as_str).collect();
    let options = GrepOptions::default().path(&arguments.path).glob(&arguments.glob);
    let options = options.exclude_dirs(&excluded).max_count(MAX_GREP_MATCHES);
    let found = target.backend.grep(&arguments.pattern, options).await?;
    let lines = found.matches.iter().map(|hit| format!("{}:{}:{}", hit.path, hit.line, hit.text));
    Ok(listing(lines, found.truncation(), "[No line holds that literal text.]"))
}

fn listing(
    lines: impl ExactSizeIterator<Item = String>,
    truncation: Truncation,
    if_empty: &str,
) -> Reply {
    let total = lines.len();
    let (mut text, count) = first_lines(lines);
    if count < total || truncation == Truncation::Budget {
        let note = format!("[The list stops after {count}. Search a narrower path or pattern.]");
        push_line(&mut text, &note);
    } else if total == 0 {
        text.push_str(if_empty);
    }
    if truncation == Truncation::Unreadable {
        push_line(&mut text, "[Some files or directories could not be read.]");
    }
    Reply::text(&text)
}
