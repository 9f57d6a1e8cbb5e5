//! An event as one line for people.

use std::time::Duration;

use sandgate_proto::v1::{Exit, HistoryEvent, HistoryKind};

use super::entry::duration_of;

pub fn of(event: &HistoryEvent) -> String {
    use HistoryKind::*;
    let HistoryEvent { path, target, reason, count, .. } = event;
    let mut notes = Vec::new();
    let subject = match event.kind() {
        Gap => gap(reason, *count),
        Command | Cell => {
            notes.extend(match &event.exit {
                Some(exit) => Some(ending(exit)),
                None => (!event.outcome_unknown).then(|| "running".to_owned()),
            });
            match event.command.as_str() {
                "" => format!("process {}", event.process_id),
                text => text.to_owned(),
            }
        }
        FileMoved => format!("{path} to {target}"),
        FileWritten if *count > 0 => format!("{count} more entries, from {path} on"),
        FileWritten | FileRemoved | DirectoryMade => path.clone(),
        Stopped => reason.replace('_', " "),
        _ => {
            notes.extend((!reason.is_empty()).then(|| reason.replace('_', " ")));
            notes.extend((*count > 1).then(|| format!("{count} times")));
            target.clone()
        }
    };
    notes.extend(event.outcome_unknown.then(|| "outcome unknown".to_owned()));
    notes.extend((!event.user.is_empty()).then(|| format!("as {}", event.user)));
    // The notes come first, so that no command or path can pose as them.
    let line = if notes.is_empty() { subject } else { format!("{}: {subject}", notes.join(", ")) };
    one_line(&line)
}

fn ending(exit: &Exit) -> String {
    let cause = match exit {
        Exit { out_of_memory: true, .. } => " (out of memory)",
        Exit { timed_out: true, .. } => " (timed out)",
        Exit { cancelled: true, .. } => " (cancelled)",
        _ => "",
    };
    let took = match duration_of(exit).unwrap_or_default() {
        short if short.as_secs() == 0 => format!("{}ms", short.as_millis()),
        short if short.as_secs() < 60 => format!("{:.1}s", short.as_secs_f64()),
        long => humantime::format_duration(Duration::from_secs(long.as_secs())).to_string(),
    };
    format!("exit {}{cause} in {took}", exit.code)
}

fn gap(reason: &str, count: u64) -> String {
    let cause = match reason {
        "queue_full" => "they came faster than the disk took them",
        "write_failed" => "the history could not be written",
        "damaged" => "the history's file was damaged or removed",
        "size_limit" => "the history reached `history.max_size`",
        "unclean_exit" => "a controller ended before it had written all",
        other => other,
    };
    match (reason, count) {
        ("unclean_exit", _) => format!("earlier events may be missing: {cause}"),
        (_, 0) => format!("earlier events are missing: {cause}"),
        _ => format!("earlier events are missing ({count}): {cause}"),
    }
}

fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}
