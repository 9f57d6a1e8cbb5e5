//! The eight tools of a coding agent, for any agent framework.

use std::{path::PathBuf, time::Duration};

use futures_util::StreamExt;
use sandgate_proto::{
    limits::MAX_UNARY_DATA_BYTES,
    v1::{self, read_text_response::Content},
};

use crate::{
    Command, Event, GrepOptions, Result, Sandbox, limits::TIMEOUT_MARGIN, size::format_size,
};

/// As timeout(1) reports it.
const TIMED_OUT: i32 = 124;
const FAILED: i32 = 1;
const CUT_NOTICE: &str = "\n\n[The page was cut at its size limit. Read on from the next offset.]";

/// Runs an agent's commands and file tools in one sandbox. It never creates or destroys a
/// sandbox, so a token with `exec`, `files.read` and `files.write` is enough.
#[derive(Clone, Debug)]
pub struct Backend {
    sandbox: Sandbox,
    working_dir: Option<String>,
    command_timeout: Duration,
    max_output_bytes: u64,
    prefer_bash: bool,
}

/// A command's result as a model should see it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Execution {
    /// Stdout and stderr in the order written, then any notes.
    pub output: String,
    pub exit_code: i32,
    /// Some of the output is left out.
    pub truncated: bool,
}

impl Backend {
    /// Commands get 150 s and 1 MiB of output, and run under bash where the image has it.
    pub fn new(sandbox: Sandbox) -> Self {
        let command_timeout = Duration::from_secs(150);
        Self {
            sandbox,
            working_dir: None,
            command_timeout,
            max_output_bytes: 1 << 20,
            prefer_bash: true,
        }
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

    /// With `false`, commands run under the spec's `shell`, whose default is `sh -c`.
    #[must_use]
    pub fn with_prefer_bash(mut self, on: bool) -> Self {
        self.prefer_bash = on;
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
        let mut description = format!(
            "{} Your commands start in {}, and are ended after {} s unless they are given another \
             timeout. Output over {} loses its middle.",
            state.description,
            if working_dir.is_empty() { "the working directory" } else { &working_dir },
            self.command_timeout.as_secs_f64(),
            format_size(self.max_output_bytes)
        );
        // The controller's sentences are for a caller that asks for bash and names no user.
        let shell = state.spec.as_ref().map(|spec| spec.shell.join(" ")).unwrap_or_default();
        if !self.prefer_bash && matches!(shell.as_str(), "" | "sh -c") {
            description +=
                " Bash is turned off for your commands: they run under sh, so write POSIX shell.";
        }
        let user = self.sandbox.user();
        if !user.is_empty() && user != state.user {
            description += &format!(
                " Your commands and file tools act as {user}, not as the container's default user."
            );
        }
        description.trim_start().to_owned()
    }

    /// Runs a shell command, and never fails. A timeout gives 124 with the output so far. A failure
    /// of the sandbox gives 1, with output that starts with `Sandbox error:`.
    pub async fn execute(&self, command: &str, timeout: Option<Duration>) -> Execution {
        let timeout = timeout.unwrap_or(self.command_timeout);
        let without_result = |output, exit_code| Execution { output, exit_code, truncated: false };
        if timeout.is_zero() {
            let note = "[The timeout must be positive, but it is 0. Nothing was run.]\n";
            return without_result(note.to_owned(), FAILED);
        }
        let command = Command::shell(command)
            .prefer_bash(self.prefer_bash)
            .cwd(self.working_dir.clone().unwrap_or_default())
            .timeout(timeout)
            .merge_output()
            .max_output_bytes(self.max_output_bytes);
        match tokio::time::timeout(timeout.saturating_add(TIMEOUT_MARGIN), self.run(command)).await
        {
            Ok(Ok(response)) => Execution::from_response(response),
            Ok(Err(error)) => without_result(format!("Sandbox error: {error}"), FAILED),
            Err(_) => {
                let note = format!(
                    "[The command timed out after {} s and the sandbox does not answer. The \
                     command's state is unknown: it may still run.]\n",
                    timeout.as_secs_f64()
                );
                without_result(note, TIMED_OUT)
            }
        }
    }

    async fn run(&self, command: Command) -> Result<v1::RunResponse> {
        if self.max_output_bytes <= MAX_UNARY_DATA_BYTES as u64 {
            return self.sandbox.run_annotated(command).await;
        }
        // Run's answer cannot hold this much output, so build the same answer from a stream.
        let mut process = self.sandbox.spawn(command.annotate()).await?;
        let (mut response, mut text) = (v1::RunResponse::default(), Vec::new());
        while let Some(event) = process.next().await {
            match event {
                Ok(Event::Stdout(output) | Event::Stderr(output)) => text.extend(output.data),
                Ok(Event::Gap(gap)) => response.gaps.push(gap),
                Ok(Event::Result(result)) => response.results.push(result),
                Ok(Event::CellError(error)) => response.cell_error = Some(error),
                Ok(Event::Exit(exit)) => response.exit = Some(exit),
                Err(error) => {
                    response.error = error.to_string();
                    break;
                }
            }
            if !process.note().is_empty() && text.last().is_some_and(|&last| last != b'\n') {
                text.push(b'\n');
            }
            text.extend(process.note().bytes());
        }
        Ok(v1::RunResponse { stdout: text.into(), ..response })
    }

    /// Lists one directory, sorted by name.
    pub async fn ls(&self, path: &str) -> Result<Vec<v1::FileInfo>> {
        self.sandbox.list_dir(&self.resolve(path)).await
    }

    /// As [`Sandbox::read_text`], with a notice for the model if the page was cut. Text that is
    /// not UTF-8 is read as Latin-1.
    pub async fn read(&self, path: &str, offset: u64, limit: Option<u64>) -> Result<Content> {
        let request = v1::ReadTextRequest {
            cut_notice: CUT_NOTICE.into(),
            latin1_fallback: true,
            ..self.sandbox.page_request(&self.resolve(path), offset, limit)
        };
        self.sandbox.read_page(request).await
    }

    /// Creates or replaces a file, and makes its parents.
    pub async fn write(&self, path: &str, content: &str) -> Result<()> {
        self.sandbox.write_file(&self.resolve(path), content.to_owned()).await
    }

    /// Replaces literal text as [`read`](Self::read) shows it, and returns the number of
    /// replacements.
    pub async fn edit(&self, path: &str, old: &str, new: &str, replace_all: bool) -> Result<u64> {
        let request = self.sandbox.edit_request(&self.resolve(path), old, new, replace_all);
        self.sandbox.send_edit(v1::EditFileRequest { latin1_fallback: true, ..request }).await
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

    /// An empty path stays empty, so that it is refused and not taken as the working directory.
    fn resolve(&self, path: &str) -> String {
        match &self.working_dir {
            Some(directory) if !path.is_empty() && !path.starts_with('/') => {
                format!("{}/{path}", directory.trim_end_matches('/'))
            }
            _ => path.to_owned(),
        }
    }
}

impl Execution {
    fn from_response(response: v1::RunResponse) -> Self {
        let output = String::from_utf8_lossy(&response.stdout).into_owned();
        let Some(exit) = response.exit else {
            let heading = if output.is_empty() { "" } else { "\nThe output until then:\n" };
            let output = format!("Sandbox error: {}{heading}{output}", response.error);
            return Self { output, exit_code: FAILED, truncated: !response.gaps.is_empty() };
        };
        Self { output, exit_code: exit_code(&exit), truncated: exit.truncated }
    }
}

/// The command's own code, or 124 after a timeout.
pub(crate) fn exit_code(exit: &v1::Exit) -> i32 {
    if exit.timed_out { TIMED_OUT } else { exit.code }
}
