//! What a model reads of a cell's results, its error and its end.

use sandgate_proto::{
    limits::MAX_RESULT_BYTES,
    v1::{CellError, CellExit, CellResult, Exit, Gap},
};

use super::gap_note;
use crate::model::describe_size;

/// The text of all results of a cell, unless its output cap is less.
const MAX_RESULT_TEXT_BYTES: usize = 64 << 10;
/// Each result gets this much even after that, so that a short last value is not lost.
const MIN_RESULT_TEXT_BYTES: usize = 100;

const NO_IPYTHON: &str = "[A cell is plain Python, without IPython's `!` and `%` lines. Start a \
    program with `subprocess.run`. Charts show with no `%matplotlib`.]";
const NO_INPUT: &str = "[Nobody can answer a cell's `input()`. Put the value in the code.]";

pub struct CellNotes {
    room: usize,
}

impl CellNotes {
    pub fn new(max_output_bytes: Option<u64>) -> Self {
        let room = max_output_bytes.unwrap_or(u64::MAX).min(MAX_RESULT_TEXT_BYTES as u64);
        Self { room: room as usize }
    }

    pub fn result(&mut self, result: &CellResult) -> String {
        // The repr of an object that is only Markdown or HTML has none of its content.
        let is_default_repr = |text: &str| text.starts_with('<') && text.contains(" object");
        let text = ["text/plain", "text/markdown", "text/latex", "application/json", "text/html"]
            .iter()
            .filter_map(|mime_type| result.text.get(*mime_type))
            .min_by_key(|text| is_default_repr(text) && !text.contains('\n'));
        let text = text.map_or("", String::as_str);
        let mut note = without_middle(text, self.room.max(MIN_RESULT_TEXT_BYTES)) + "\n";
        self.room = self.room.saturating_sub(note.len());
        // A model needs no HTML of a table whose text it has.
        if result.binary.is_empty() && result.left_out.iter().any(|name| name.starts_with("image/"))
        {
            let limit = describe_size(MAX_RESULT_BYTES as u64);
            note += &format!("[The image is over {limit}, and is left out. Make it smaller.]\n");
        }
        note
    }
}

fn without_middle(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let (head_end, tail_start) = (
        text.floor_char_boundary(max_bytes / 2),
        text.ceil_char_boundary(text.len() - max_bytes / 2),
    );
    let gap = gap_note(&Gap { length: (tail_start - head_end) as u64, ..Default::default() });
    format!("{}\n{gap}{}", &text[..head_end], &text[tail_start..])
}

pub fn error_note(CellError { name, message, traceback, .. }: &CellError) -> String {
    let has_magic = || traceback.lines().any(|line| line.trim_start().starts_with(['!', '%']));
    match name.as_str() {
        _ if traceback.is_empty() => format!("{name}: {message}\n"),
        "SyntaxError" if has_magic() => format!("{traceback}{NO_IPYTHON}\n"),
        "ModuleNotFoundError" if message.ends_with("'IPython'") => {
            format!("{traceback}[`display()` is built in here, and needs no import.]\n")
        }
        "EOFError" if message == "EOF when reading a line" => format!("{traceback}{NO_INPUT}\n"),
        _ => traceback.clone(),
    }
}

/// `after` says how long the timeout was, if that is known.
pub(super) fn exit_lines(exit: &Exit, cell: &CellExit, after: &str) -> Vec<String> {
    let mut lines = Vec::new();
    if cell.restarted {
        let line = "[The interpreter had ended since the last cell, so this cell got a new one, \
                    without the earlier variables and imports.]";
        lines.push(line.to_owned());
    }
    let outcome = match (cell.state_lost, cell.number) {
        (true, _) => "",
        (false, 0) => " It was still waiting for its turn, and did not run.",
        (false, _) => " Its variables and those of earlier cells are kept.",
    };
    if exit.timed_out {
        lines.push(format!("[The cell timed out{after}.{outcome}]"));
    } else if exit.cancelled {
        lines.push(format!("[The cell was cancelled.{outcome}]"));
    }
    if cell.state_lost {
        let line = "[The interpreter has ended, so all variables and imports are lost. Files are \
                    kept. The next cell starts afresh.]";
        lines.push(line.to_owned());
    }
    if cell.results_left_out > 0 {
        lines.push(format!(
            "[The cell showed too much, so {} of its results are left out. Show less, or save \
             them to files.]",
            cell.results_left_out
        ));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(formats: &[(&str, &str)]) -> CellResult {
        let text = formats.iter().map(|(name, text)| (name.to_string(), text.to_string()));
        CellResult { text: text.collect(), ..Default::default() }
    }

    #[test]
    fn results_share_the_cap_and_a_short_one_always_shows() {
        let mut notes = CellNotes::new(Some(201));
        let note = notes.result(&result(&[("text/plain", &"é".repeat(1000))]));
        let half = "é".repeat(50);
        assert_eq!(note, format!("{half}\n... [1800 bytes truncated] ...\n{half}\n"));
        assert_eq!(notes.result(&result(&[("text/plain", "42")])), "42\n");
    }

    #[test]
    fn a_richer_format_stands_in_for_a_default_repr() {
        let mut notes = CellNotes::new(None);
        let mut note =
            |plain| notes.result(&result(&[("text/plain", plain), ("text/html", "<b>")]));
        assert_eq!(note("<__main__.Report object at 0x7f>"), "<b>\n");
        assert_eq!(note("   a\n0  1"), "   a\n0  1\n");
    }
}
