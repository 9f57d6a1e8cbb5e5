//! The tool that runs a cell of Python.

use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    limits::{DEFAULT_TIMEOUT, MAX_IMAGES, MAX_OUTPUT_BYTES},
    reply::{Image, Reply, ToolError, push_line},
    tool::{Outcome, Seconds, Target, Tool},
};
use crate::{Command, Event};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub fn tool() -> Tool {
    let (kib, seconds) = (MAX_OUTPUT_BYTES >> 10, DEFAULT_TIMEOUT.as_secs());
    let description = format!(
        "Runs Python in the sandbox, like a notebook's cell: variables and imports are kept between \
         calls, so load data once. Returns what the code prints, the value of its last expression, \
         whatever it passes to display(), and up to {MAX_IMAGES} matplotlib figures as images. \
         A figure is closed once it is shown, so draw and save it in one call. Top-level await \
         works. Output over {kib} KiB loses its middle. The code is interrupted \
         after {seconds} s unless you give a `timeout`."
    );
    Tool::new("run_python", description, run_python)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PythonArguments {
    /// Plain Python, without IPython's `!` and `%` lines.
    code: String,
    /// Seconds after which the code is interrupted.
    timeout: Option<Seconds>,
}

async fn run_python(target: Target, arguments: PythonArguments) -> Outcome {
    let cell = Command::python(arguments.code)
        .timeout(arguments.timeout.map_or(DEFAULT_TIMEOUT, |Seconds(limit)| limit))
        .merge_output()
        .annotate()
        .max_output_bytes(MAX_OUTPUT_BYTES as u64);
    let mut process = target.backend.sandbox().spawn(cell).await?;
    let (mut output, mut images, mut failed) = (Vec::new(), Vec::new(), false);
    while let Some(event) = process.next().await {
        let mut note = process.note().to_owned();
        match event {
            Ok(Event::Stdout(part) | Event::Stderr(part)) => output.extend(part.data),
            Ok(Event::Result(result)) => {
                let data = IMAGE_TYPES.iter().find_map(|&kind| result.binary.get(kind));
                match data.map(|data| Image::new(data)) {
                    Some(Ok(image)) => images.push(image),
                    Some(Err(ToolError(problem))) => note += &format!("[{problem}]\n"),
                    None => {}
                }
            }
            Ok(Event::Exit(exit)) => failed = exit.code != 0 || exit.timed_out,
            Ok(_) => {}
            Err(error) => (note, failed) = (format!("[{error}]"), true),
        }
        if !note.is_empty() && output.last().is_some_and(|&last| last != b'\n') {
            output.push(b'\n');
        }
        output.extend(note.bytes());
    }

    let mut text = String::from_utf8_lossy(&output).into_owned();
    if images.len() > MAX_IMAGES {
        let note = format!("[Only the first {MAX_IMAGES} of {} images are shown.]", images.len());
        push_line(&mut text, &note);
    }
    let text = if text.is_empty() { "[The code ran, and showed nothing.]" } else { &text };
    let reply = Reply::text(text).failed_if(failed);
    Ok(images.into_iter().take(MAX_IMAGES).fold(reply, Reply::with_image))
}
