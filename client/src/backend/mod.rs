//! The eight tools of a coding agent, for any agent framework.

pub(crate) mod notes;

use std::{path::PathBuf, time::Duration};

use futures_util::StreamExt;
use sandgate_proto::v1::{self, read_text_response::Content};

use crate::{Command, Error, Event, GrepOptions, Result, Sandbox, limits::ANSWER_MARGIN};

/// As timeout(1) reports it.
pub(crate) const TIMED_OUT: i32 = 124;
const FAILED: i32 = 1;
const CUT_NOTICE: &str = "\n\n[The page was cut at its size limit. Read on from the next offset.]";

/// Room for the notes on gaps, beyond the output that was asked for.
const NOTES_ALLOWANCE_BYTES: u64 = 4096;

/// Runs an agent's commands and file tools in one sandbox. It never creates or destroys one, so
/// a token with `exec`, `files.read` and `files.write` is enough.
#[derive(Clone, Debug)]
pub struct Backend {
    sandbox: Sandbox,
    working_dir: Option<String>,
    command_timeout: Duration,
    max_output_bytes: u64,
}

/// A command's result as a model should see it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Execution {
    /// Stdout and stderr in the order written, then any notes.
    pub output: String,
    pub exit_code: i32,
    /// The middle of the output is left out.
    pub truncated: bool,
}

impl Backend {
    /// Commands get 150 s and 1 MiB of output.
    pub fn new(sandbox: Sandbox) -> Self {
        let command_timeout = Duration::from_secs(150);
        Self { sandbox, working_dir: None, command_timeout, max_output_bytes: 1 << 20 }
    }

    /// Where commands run and relative paths resolve. Default: the sandbox's working directory.
    #[must_use]
    pub fn with_working_dir(mut self, path: impl Into<String>) -> Self {
        self.working_dir = Some(path.into()).filter(|path| !path.is_empty());
        self
    }

    /// # Panics
    /// If it is zero.
    #[must_use]
    pub fn with_command_timeout(mut self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "the command timeout must be positive");
        self.command_timeout = timeout;
        self
    }

    /// # Panics
    /// If it is zero.
    #[must_use]
    pub fn with_max_output_bytes(mut self, bytes: u64) -> Self {
        assert!(bytes > 0, "the output limit must be positive");
        self.max_output_bytes = bytes;
        self
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// A few sentences for a system prompt, on the limits in force.
    pub fn describe(&self) -> String {
        let state = self.sandbox.state();
        let mut working_dir = PathBuf::from(&state.working_dir);
        working_dir.extend(&self.working_dir);
        let working_dir = working_dir.to_string_lossy();
        notes::describe(state, &working_dir, self.command_timeout, self.max_output_bytes)
    }

    /// Runs a shell command, and never fails: a timeout gives 124 with the output so far, and a
    /// fault of the sandbox gives 1 with output that starts with `Sandbox error:`.
    pub async fn execute(&self, command: &str, timeout: Option<Duration>) -> Execution {
        let timeout = timeout.unwrap_or(self.command_timeout);
        let mut transcript = Transcript::default();
        if timeout.is_zero() {
            transcript.note("The timeout must be positive, but it is 0. Nothing was run.");
            return transcript.end(FAILED);
        }
        let seconds = timeout.as_secs_f64();
        let run = self.run(command, timeout, &mut transcript);
        match tokio::time::timeout(timeout.saturating_add(ANSWER_MARGIN), run).await {
            Ok(Ok(exit)) => {
                transcript.truncated |= exit.truncated;
                for note in notes::exit_notes(&exit, self.sandbox.state().limits.as_ref()) {
                    transcript.note(&note);
                }
                if exit.timed_out {
                    transcript.note(&format!("The command timed out after {seconds} s."));
                }
                transcript.end(if exit.timed_out { TIMED_OUT } else { exit.code })
            }
            Ok(Err(error)) => {
                let mut failed = transcript.end(FAILED);
                let lead = if failed.output.is_empty() { "" } else { "\nThe output until then:\n" };
                failed.output = format!("Sandbox error: {error}{lead}{}", failed.output);
                failed
            }
            Err(_) => {
                transcript.note(&format!(
                    "The command timed out after {seconds} s and the sandbox does not answer. \
                     The command's state is unknown: it may still run."
                ));
                transcript.end(TIMED_OUT)
            }
        }
    }

    async fn run(&self, text: &str, timeout: Duration, out: &mut Transcript) -> Result<v1::Exit> {
        let command = Command::shell(text)
            .cwd(self.working_dir.clone().unwrap_or_default())
            .timeout(timeout)
            .merge_output()
            .max_output_bytes(self.max_output_bytes);
        let mut process = self.sandbox.spawn(command).await?;
        while let Some(event) = process.next().await {
            match event? {
                Event::Stdout(output) | Event::Stderr(output) => out.bytes.extend(output.data),
                Event::Gap(gap) => {
                    out.truncated = true;
                    out.note(&format!("{} bytes of output are left out here.", gap.length));
                }
                Event::Exit(_) => {}
            }
            if out.bytes.len() as u64 > self.max_output_bytes.saturating_add(NOTES_ALLOWANCE_BYTES)
            {
                return Err(Error::Protocol("more output than was asked for".to_owned()));
            }
        }
        process.wait().await
    }

    /// One directory, sorted by name.
    pub async fn ls(&self, path: &str) -> Result<Vec<v1::FileInfo>> {
        self.sandbox.list_dir(&self.resolve(path)).await
    }

    /// `limit` lines (default 2000) after the first `offset`, or a small binary file whole.
    pub async fn read(&self, path: &str, offset: u64, limit: Option<u64>) -> Result<Content> {
        self.sandbox.read_page(&self.resolve(path), offset, limit, CUT_NOTICE).await
    }

    /// Creates or replaces a file, and makes its parents.
    pub async fn write(&self, path: &str, content: &str) -> Result<()> {
        self.sandbox.write_file(&self.resolve(path), content.to_owned()).await
    }

    /// Replaces literal text, and gives the number of places.
    pub async fn edit(&self, path: &str, old: &str, new: &str, replace_all: bool) -> Result<u64> {
        self.sandbox.edit_file(&self.resolve(path), old, new, replace_all).await
    }

    pub async fn glob(&self, pattern: &str, path: Option<&str>) -> Result<v1::GlobResponse> {
        self.sandbox.glob(pattern, self.search_root(path).as_deref()).await
    }

    pub async fn grep(&self, text: &str, options: GrepOptions<'_>) -> Result<v1::GrepResponse> {
        let root = self.search_root(options.path);
        self.sandbox.grep(text, GrepOptions { path: root.as_deref(), ..options }).await
    }

    /// Removes a file, a link or a tree.
    pub async fn delete(&self, path: &str) -> Result<()> {
        self.sandbox.remove_all(&self.resolve(path)).await
    }

    fn search_root(&self, path: Option<&str>) -> Option<String> {
        let path = path.filter(|path| !path.is_empty());
        path.map(|path| self.resolve(path)).or_else(|| self.working_dir.clone())
    }

    /// An empty path stays empty, to be refused: it must not come to mean the working directory.
    fn resolve(&self, path: &str) -> String {
        match &self.working_dir {
            Some(directory) if !path.is_empty() && !path.starts_with('/') => {
                format!("{}/{path}", directory.trim_end_matches('/'))
            }
            _ => path.to_owned(),
        }
    }
}

#[derive(Default)]
struct Transcript {
    bytes: Vec<u8>,
    truncated: bool,
}

impl Transcript {
    fn note(&mut self, text: &str) {
        if self.bytes.last().is_some_and(|&last| last != b'\n') {
            self.bytes.push(b'\n');
        }
        self.bytes.extend_from_slice(format!("[{text}]\n").as_bytes());
    }

    fn end(self, exit_code: i32) -> Execution {
        let output = String::from_utf8_lossy(&self.bytes).into_owned();
        Execution { output, exit_code, truncated: self.truncated }
    }
}
