//! Reads the engine's build log, where its own remarks and the steps' output are mixed.
//!
//! A step can print what looks like a remark. That confuses only its own log: nothing that is
//! read here names an image.

use crate::runtime::BuildEvent;

const MAX_CAUSE_BYTES: usize = 300;

pub struct Reader {
    keywords: Vec<String>,
    begun: usize,
    /// Docker ends a step's heading in a message of its own.
    is_in_heading: bool,
}

impl Reader {
    pub fn new(keywords: Vec<String>) -> Self {
        Self { keywords, begun: 0, is_in_heading: false }
    }

    pub fn has_begun(&self) -> bool {
        self.begun > 0
    }

    pub fn has_ended(&self) -> bool {
        self.begun == self.keywords.len()
    }

    /// A heading is never passed on, since it may have an argument's value.
    pub fn read(&mut self, message: &str) -> Option<BuildEvent> {
        if std::mem::take(&mut self.is_in_heading) && message == "\n" {
            return None;
        }
        if let Some(keyword) = heading(message) {
            self.is_in_heading = !message.ends_with('\n');
            let is_next = self.keywords.get(self.begun).is_some_and(|next| next == keyword);
            self.begun += usize::from(is_next);
            return is_next.then(|| BuildEvent::Step(self.begun - 1));
        }
        let remark = message.strip_prefix(" ---> ").or(message.strip_prefix("--> "));
        if let Some(remark) = remark.filter(|remark| is_remark(remark)) {
            return remark.starts_with("Using cache").then_some(BuildEvent::Cached);
        }
        // The last step is a label, so all that follows it is the engine's.
        if self.has_ended() || message.starts_with("Removing intermediate container ") {
            return None;
        }
        // Docker colours stderr.
        let stderr = message.strip_prefix("\x1b[91m").and_then(|it| it.strip_suffix("\x1b[0m"));
        // A step's watchdog writes NULs.
        let text = stderr.unwrap_or(message).replace('\0', "");
        (!text.is_empty()).then_some(BuildEvent::Output(text))
    }
}

/// The keyword in `Step 2/5 : RUN ...`, or in Podman's `[1/2] STEP 2/5: RUN ...`.
fn heading(message: &str) -> Option<&str> {
    let is_count = |char: char| char.is_ascii_digit() || "[/] ".contains(char);
    let rest = message.trim_start_matches(is_count);
    let rest = rest.strip_prefix("Step ").or(rest.strip_prefix("STEP "))?;
    let (count, instruction) = rest.split_once(": ")?;
    let keyword = instruction.split(' ').next()?;
    let is_keyword = keyword.len() > 2 && keyword.chars().all(|char| char.is_ascii_uppercase());
    (count.contains('/') && count.chars().all(is_count) && is_keyword).then_some(keyword)
}

/// Each ends with an id, except Docker's note on its cache.
fn is_remark(text: &str) -> bool {
    let last = text.split_whitespace().next_back().unwrap_or_default();
    text == "\n"
        || text == "Using cache\n"
        || (last.len() >= 11 && last.chars().all(|char| char.is_ascii_hexdigit()))
}

/// A busy Podman 4.3 now and then fails a step through no fault of the step. It loses the process
/// that runs it, or looks for a cached step in an image that is being removed.
pub fn is_podmans_fault(cause: &str) -> bool {
    let cause = cause.trim_end();
    cause.ends_with("while running runtime: signal: killed")
        || (cause.contains("checking if cached image exists") && cause.ends_with(" not known"))
}

/// The engine quotes the whole command before its exit code.
pub fn failure(cause: &str) -> BuildEvent {
    let code = ["returned a non-zero code: ", "exit status "]
        .iter()
        .find_map(|words| cause.trim_end().rsplit_once(words)?.1.parse().ok());
    let cause = cause.trim();
    let cause =
        cause[cause.ceil_char_boundary(cause.len().saturating_sub(MAX_CAUSE_BYTES))..].into();
    BuildEvent::Failed { cause, exit_code: code }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::{BuildEvent::*, *};

    #[test]
    fn podmans_own_failure_is_told_from_a_steps() {
        assert!(is_podmans_fault("checking if cached image exists: top layer: layer not known\n"));
        let cause = |end| format!("building at STEP \"RUN a\": while running runtime: {end}\n");
        assert!(is_podmans_fault(&cause("signal: killed")));
        assert!(!is_podmans_fault(&cause("exit status 137")));
    }

    #[test]
    fn both_engines_logs_give_the_same_events() {
        let docker = "Step 1/3 : FROM a|\n| ---> 0123456789ab\n|Step 2/3 : RUN b|\n| ---> Using cache\n|\
                      \x1b[91m--> out\n\x1b[0m|Step 3/3 : LABEL c|\n|Successfully built 0123456789ab\n";
        let podman = "[2/2] STEP 1/3: FROM a\n|--> 0123456789a\n|[2/2] STEP 2/3: RUN b\n|\
                      --> Using cache 0123456789ab\n|--> out\n|[2/2] STEP 3/3: LABEL c\n|COMMIT\n";
        for log in [docker, podman] {
            let mut reader = Reader::new(["FROM", "RUN", "LABEL"].map(String::from).into());
            let events: Vec<_> = log.split('|').filter_map(|text| reader.read(text)).collect();
            assert_eq!(events, [Step(0), Step(1), Cached, Output("--> out\n".into()), Step(2)]);
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_steps_begin_in_order_and_no_heading_is_output(
            log in vec("(Step 1/3 |STEP 2/3): (FROM|RUN|COPY) hunter2\n?|\n|--> .{0,12}|.{0,6}", 0..12),
        ) {
            let mut reader = Reader::new(["FROM", "RUN", "RUN"].map(String::from).into());
            let mut begun = 0;
            for message in &log {
                match reader.read(message) {
                    Some(BuildEvent::Step(index)) => {
                        prop_assert_eq!(index, begun);
                        begun += 1;
                    }
                    Some(BuildEvent::Output(text)) => prop_assert!(!text.contains("hunter2")),
                    _ => {}
                }
            }
            prop_assert_eq!(reader.has_ended(), begun == 3);
        }

        #[test]
        fn prop_a_failure_has_the_last_code_and_a_short_cause(
            command in "(.{0,40}|exit status 7){0,8}",
            code in any::<u32>(),
        ) {
            let event = failure(&format!("'{command}' returned a non-zero code: {code}\n"));
            let BuildEvent::Failed { cause, exit_code } = event else { panic!("it is no failure") };
            prop_assert_eq!(exit_code, Some(code));
            prop_assert!(cause.len() <= MAX_CAUSE_BYTES);
        }
    }
}
