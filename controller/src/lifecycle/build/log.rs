//! A build's log for its caller, and the failures that quote it. None of it reaches the
//! controller's own log.

use std::{pin::pin, time::Duration};

use futures_util::FutureExt;
use sandgate_proto::{
    Failure,
    limits::CHUNK_BYTES,
    v1::{BuildImageResponse, ErrorReason, build_image_response::Event},
};
use tokio::sync::mpsc::Sender;

use crate::{
    build::{CONTEXT_DIR, Origin, limits::MAX_LOG_BYTES},
    model::describe_size,
};

/// With the step's text, this fits an error's message.
const TAIL_BYTES: usize = 600;
const KILLED: u32 = 137;

pub struct Log {
    sender: Sender<Result<BuildImageResponse, Failure>>,
    /// One for each of the engine's steps. An instruction may have several.
    origins: Vec<Origin>,
    current: Option<usize>,
    /// The end of the current instruction's output.
    tail: String,
    is_tail_cut: bool,
    bytes: usize,
}

impl Log {
    pub fn new(sender: Sender<Result<BuildImageResponse, Failure>>) -> Self {
        let (origins, tail) = Default::default();
        Self { sender, origins, current: None, tail, is_tail_cut: false, bytes: 0 }
    }

    pub fn begin(&mut self, origins: Vec<Origin>) {
        self.origins = origins;
    }

    /// It waits for a slow caller, and so slows the build.
    pub async fn send(&self, text: String) {
        let mut rest = text.as_str();
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(CHUNK_BYTES));
            let event = Some(Event::Log(piece.to_owned()));
            // A caller that has left is noticed elsewhere.
            drop(self.sender.send(Ok(BuildImageResponse { event })).await);
        }
    }

    /// Says why the build waits, if it has to.
    pub async fn wait<T>(&self, turn: impl Future<Output = T>, reason: &str) -> T {
        let mut turn = pin!(turn);
        if let Some(at_once) = turn.as_mut().now_or_never() {
            return at_once;
        }
        self.send(reason.to_owned()).await;
        turn.await
    }

    pub async fn step(&mut self, index: usize) {
        self.current = Some(index);
        if self.begins_instruction(index) {
            let count = |end| (0..end).filter(|index| self.begins_instruction(*index)).count();
            let (number, total) = (count(index + 1), count(self.origins.len()));
            let Origin { text, note, .. } = &self.origins[index];
            let line_end =
                if self.tail.is_empty() || self.tail.ends_with('\n') { "" } else { "\n" };
            self.send(format!("{line_end}Step {number}/{total}: {text}\n{note}")).await;
            (self.tail, self.is_tail_cut) = (String::new(), false);
        }
    }

    pub async fn cached(&self) {
        if self.current.is_some_and(|index| self.begins_instruction(index)) {
            self.send("Cached\n".to_owned()).await;
        }
    }

    pub fn count(&mut self, bytes: usize) -> Result<(), Failure> {
        self.bytes += bytes;
        if self.bytes > MAX_LOG_BYTES {
            let max = describe_size(MAX_LOG_BYTES as u64);
            let problem = format!("took the build's output past {max}: make it quieter");
            return Err(self.failure(ErrorReason::BuildFailed, &problem));
        }
        Ok(())
    }

    pub async fn output(&mut self, text: String) {
        self.tail += &text;
        let start = self.tail.ceil_char_boundary(self.tail.len().saturating_sub(TAIL_BYTES));
        self.tail.drain(..start);
        self.is_tail_cut |= start > 0;
        self.send(text).await;
    }

    pub fn failed(&self, cause: &str, exit_code: Option<u32>) -> Failure {
        let Some(code) = exit_code else {
            let cause = cause.replace(&format!("{CONTEXT_DIR}/"), "");
            return self.failure(ErrorReason::BuildFailed, &format!("failed: {cause}"));
        };
        let hint = if code == KILLED { ", as when it runs out of memory" } else { "" };
        let problem = format!("failed with exit code {code}{hint}");
        self.failure(ErrorReason::BuildFailed, &problem).with("exit_code", code)
    }

    pub fn timed_out(&self, limit: Duration) -> Failure {
        let limit = humantime::format_duration(limit);
        let problem = format!("had not ended at the time limit of {limit}: raise `timeout`");
        self.failure(ErrorReason::BuildTimedOut, &problem)
    }

    fn begins_instruction(&self, index: usize) -> bool {
        index == 0 || self.origins[index].line != self.origins[index - 1].line
    }

    fn failure(&self, reason: ErrorReason, problem: &str) -> Failure {
        let Some(Origin { line, text, .. }) = self.current.map(|index| &self.origins[index]) else {
            return Failure::new(reason, format!("the build, before its first step, {problem}"));
        };
        let mut message = format!("the build's step at line {line}, `{text}`, {problem}");
        let tail = self.tail.trim_end();
        let whole_lines = tail.split_once('\n').filter(|_| self.is_tail_cut);
        let tail = whole_lines.map_or(tail, |(_, rest)| rest);
        if !tail.is_empty() {
            message += &format!(". Its last output:\n{tail}");
        }
        Failure::new(reason, message).with("step", text).with("line", line)
    }
}
