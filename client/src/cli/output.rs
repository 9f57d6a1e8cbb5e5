//! Printing. Names, labels and messages may come from a sandbox, so control characters are escaped.

use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

use comfy_table::{Table, presets};
use prost_types::Timestamp;
use serde_json::Value;

use super::error::CliResult;

pub fn line(text: &str) -> CliResult {
    Ok(writeln!(io::stdout().lock(), "{text}")?)
}

/// A message for people, on stderr. Later lines are indented, so that they cannot pose as another
/// message.
pub fn message(text: &str) {
    let lines: Vec<String> = text.lines().map(escape).collect();
    let _ = writeln!(io::stderr().lock(), "sandgate: {}", lines.join("\n  "));
}

pub fn json(value: &Value) -> CliResult {
    line(&escape_json(&format!("{value:#}")))
}

pub fn json_line(value: &Value) -> CliResult {
    line(&escape_json(&value.to_string()))
}

pub fn json_diagnostic(value: &Value) {
    let _ = writeln!(io::stderr().lock(), "{}", escape_json(&value.to_string()));
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> CliResult {
    line(&render_table(header, rows))
}

pub fn render_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// Such as `3 / 10`, `3` with no limit, or `- / 10` if the use is unknown.
pub fn of_limit<T>(used: Option<T>, limit: Option<T>, show: impl Fn(T) -> String) -> String {
    let used = used.map_or_else(|| "-".to_owned(), &show);
    limit.map_or_else(|| used.clone(), |limit| format!("{used} / {}", show(limit)))
}

pub fn escape(text: &str) -> String {
    replace_unsafe(text, |character| character.escape_default().to_string())
}

/// JSON escapes only the control characters below U+0020. The line breaks of its layout must stay.
fn escape_json(text: &str) -> String {
    replace_unsafe(text, |character| match character {
        '\n' => "\n".to_owned(),
        _ => format!("\\u{:04x}", u32::from(character)),
    })
}

fn replace_unsafe(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            safe.push_str(&replacement(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

pub fn system_time(stamp: Option<Timestamp>) -> Option<SystemTime> {
    stamp?.try_into().ok()
}

/// Such as `3m ago` or `in 2h`.
pub fn relative_time(time: Option<SystemTime>) -> String {
    match time.map(|time| time.elapsed()) {
        None => "-".to_owned(),
        Some(Ok(past)) => format!("{} ago", rounded(past)),
        Some(Err(future)) => format!("in {}", rounded(future.duration())),
    }
}

pub fn rounded(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn controls_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(escape("報告\x1b[2J\n\u{202e}é"), r"報告\u{1b}[2J\n\u{202e}é");
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_escaped_json_is_inert_and_means_the_same(text in any::<Vec<char>>()) {
            let value = Value::String(text.into_iter().chain(['\u{9b}']).collect());
            let printed = escape_json(&value.to_string());
            prop_assert!(!printed.chars().any(char::is_control));
            prop_assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
        }
    }
}
