//! The files whose last reload failed. The old contents stay in force and calls still work, so
//! CheckHost reports the failure.

use std::{collections::BTreeMap, sync::Mutex};

use sandgate_proto::v1::{HostCheck, HostCheckResult};

#[derive(Default)]
pub struct FailedReloads(Mutex<BTreeMap<&'static str, String>>);

impl FailedReloads {
    pub fn record(&self, subject: &'static str, problem: Option<String>) {
        let mut failed = self.0.lock().unwrap();
        match problem {
            Some(problem) => failed.insert(subject, problem),
            None => failed.remove(subject),
        };
    }

    /// A problem's text can quote the file, so only administrators get it (`with_problem`).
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
