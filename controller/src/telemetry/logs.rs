//! Where log and audit lines go, and how they look.

use std::{
    env,
    fmt::{self, Write as _},
    fs::{File, OpenOptions},
    io::{self, IsTerminal, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

use serde::Deserialize;
use tracing::{field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    field::MakeExt,
    filter::Targets,
    fmt::format::{Writer, debug_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use super::line_queue::LineQueue;
use crate::{audit_backlog, disk};

const AUDIT: &str = "audit";

/// How long the controller waits at exit for a stalled reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for the line that then says that audit lines are lost.
const LAST_LINE_TIMEOUT: Duration = Duration::from_millis(500);
/// How often to try a full stderr that does not block.
const FULL_PIPE_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LogSettings {
    #[serde(deserialize_with = "crate::model::deserialize_any_case")]
    pub format: LogFormat,
    #[serde(deserialize_with = "crate::model::deserialize_any_case")]
    pub level: LogLevel,
    pub audit_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    #[serde(alias = "warning")]
    #[value(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
}

/// Dropping this writes the lines that are still queued. If audit lines stay unwritten, it ends the
/// process with exit code 1.
pub struct Logs {
    stderr: LineQueue,
    audit: LineQueue,
}

impl Logs {
    pub fn start(settings: &LogSettings) -> Result<Self, Box<dyn std::error::Error>> {
        let stderr = LineQueue::start(to_stderr)?;
        let audit = match settings.audit_file.clone() {
            Some(path) => {
                open_audit_file(&path).map_err(|error| disk::Error::new("write", &path, error))?;
                LineQueue::start(move |lines| to_audit_file(&path, lines))?
            }
            None => stderr.clone(),
        };
        audit.report_backlog_to(audit_backlog::set);

        let level = match settings.level {
            LogLevel::Error => LevelFilter::ERROR,
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Debug => LevelFilter::DEBUG,
        };
        // Libraries log only warnings and errors, because their debug lines quote secrets.
        let targets = Targets::new()
            .with_default(level.min(LevelFilter::WARN))
            .with_target(env!("CARGO_CRATE_NAME"), level)
            .with_target(AUDIT, LevelFilter::OFF);
        let lines = tracing_subscriber::fmt::layer().with_writer(stderr.clone());
        let lines = match settings.format {
            LogFormat::Text => lines
                .with_target(false)
                .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
                .fmt_fields(debug_fn(write_field).delimited(" "))
                .boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        let audit_lines = tracing_subscriber::fmt::layer()
            .with_writer(audit.lossless())
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .with_span_list(false);
        tracing_subscriber::registry()
            .with(lines.with_filter(targets))
            .with(audit_lines.with_filter(Targets::new().with_target(AUDIT, LevelFilter::INFO)))
            .try_init()?;
        Ok(Self { stderr, audit })
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        if !self.audit.flush(FLUSH_TIMEOUT) {
            tracing::error!("audit lines lost: their reader has stalled");
            self.stderr.flush(LAST_LINE_TIMEOUT);
            // Not an error for `main` to print, which could wait forever for that same reader.
            process::exit(1);
        }
        self.stderr.flush(FLUSH_TIMEOUT);
        if audit_backlog::lost_lines() > 0 {
            process::exit(1);
        }
    }
}

/// Escapes control characters, so that a caller's text cannot forge a line or control a terminal.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    write!(Escaping(writer), "{value:?}")
}

struct Escaping<W>(W);

impl<W: fmt::Write> fmt::Write for Escaping<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if !text.contains(char::is_control) {
            return self.0.write_str(text);
        }
        text.chars().try_for_each(|character| match character.is_control() {
            true => write!(self.0, "{}", character.escape_default()),
            false => self.0.write_char(character),
        })
    }
}

fn to_stderr(mut lines: &[u8]) {
    // Held for the batch, since the audit file's thread may write here too.
    let mut stderr = io::stderr().lock();
    while !lines.is_empty() {
        match stderr.write(lines).map_err(|error| error.kind()) {
            Ok(written @ 1..) => lines = &lines[written..],
            // The program that made the pipe chose whether it blocks.
            Err(io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                thread::sleep(FULL_PIPE_PAUSE)
            }
            _ => {
                let lost = String::from_utf8_lossy(lines).matches(r#""target":"audit""#).count();
                return audit_backlog::add_lost_lines(lost);
            }
        }
    }
}

/// Opens the file for each batch, so that rotation needs no signal.
fn to_audit_file(path: &Path, lines: &[u8]) {
    if let Err(error) = open_audit_file(path).and_then(|mut file| file.write_all(lines)) {
        tracing::error!(path = %path.display(), %error, "audit lines go to stderr");
        to_stderr(lines);
    }
}

fn open_audit_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(disk::PRIVATE).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_forge_a_line_or_control_a_terminal() {
        let mut line = String::new();
        Escaping(&mut line).write_str("報告\r\n{\"a\":1}\x1b[2J\u{9b}").unwrap();
        assert_eq!(line, r#"報告\r\n{"a":1}\u{1b}[2J\u{9b}"#);
    }
}
