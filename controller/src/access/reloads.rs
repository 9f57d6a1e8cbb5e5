//! The files whose last reload failed. All still works then, so only a check shows it.

use std::{collections::BTreeMap, sync::Mutex};

use sandgate_proto::v1::{HostCheck, HostCheckResult};

#[derive(Default)]
pub struct Reloads(Mutex<BTreeMap<&'static str, String>>);

impl Reloads {
    pub fn record(&self, subject: &'static str, problem: Option<String>) {
        let mut failed = self.0.lock().unwrap();
        match problem {
            Some(problem) => failed.insert(subject, problem),
            None => failed.remove(subject),
        };
    }

    /// A problem can quote the file, which is not for every caller to see.
    pub(super) fn checks(&self, with_problem: bool) -> Vec<HostCheck> {
        let check = |(subject, problem): (&&str, &String)| {
            let problem = if with_problem { problem } else { "see the controller's log" };
            HostCheck {
                name: subject.to_string(),
                result: HostCheckResult::Warning.into(),
                detail: format!("the last change is not in force: {problem}"),
                remedy: "Correct the file; the controller then loads it by itself".to_owned(),
            }
        };
        self.0.lock().unwrap().iter().map(check).collect()
    }
}
