//! The stored format of one sandbox's mutable record.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::EgressRecord;

/// A new field needs a default, and no new version. That default must grant nothing, since a lost
/// record reads as the default.
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MutableRecord {
    pub deadline: Option<Deadline>,
    /// StopSandbox was called since the last start. The platform may still report the reason `idle`.
    pub stop_requested: bool,
    pub resume_note: Option<ResumeNote>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<EgressRecord>,
    /// Set if a create wrote the record, which it does before the sandbox exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<SystemTime>,
    /// From then on the sweep removes the sandbox, whose create was interrupted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove_at: Option<SystemTime>,
    /// A destroy of several containers has begun, which the sweep finishes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub destroyed: bool,
}

/// Replaces the deadline that follows from a sandbox's start and its lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    /// None for an unlimited lifetime.
    pub at: Option<SystemTime>,
    /// The deadline holds only while the platform reports this start time. With None it holds
    /// across starts, until it is replaced.
    pub only_for_start: Option<SystemTime>,
}

/// Whether a model has been told of the last resume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResumeNote {
    Pending,
    /// The process id of the command that got the note. A repeat of that command gets it again.
    GivenTo(String),
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    version: u32,
    #[serde(flatten)]
    record: MutableRecord,
}

impl MutableRecord {
    pub fn encode(&self) -> String {
        let versioned = Versioned { version: VERSION, record: self.clone() };
        serde_json::to_string(&versioned).expect("a record's times are after 1970")
    }

    pub fn decode(text: &str) -> Option<Self> {
        let Versioned { version, record } = serde_json::from_str(text).ok()?;
        (version == VERSION).then_some(record)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, sample::Index};

    use std::time::Duration;

    use super::*;

    const VERSION_1: &str = r#"{"version":1,"stop_requested":true,"resume_note":{"given_to":"p"},
        "deadline":{"at":{"secs_since_epoch":9,"nanos_since_epoch":0},
        "only_for_start":{"secs_since_epoch":2,"nanos_since_epoch":5}}}"#;

    #[test]
    fn a_record_of_version_1_opens_whole() {
        let time = |seconds, nanos| Some(SystemTime::UNIX_EPOCH + Duration::new(seconds, nanos));
        let record = MutableRecord {
            deadline: Some(Deadline { at: time(9, 0), only_for_start: time(2, 5) }),
            stop_requested: true,
            resume_note: Some(ResumeNote::GivenTo("p".into())),
            ..Default::default()
        };
        assert_eq!(MutableRecord::decode(VERSION_1).as_ref(), Some(&record));
        assert_eq!(MutableRecord::decode(&record.encode()), Some(record));
    }

    #[test]
    fn a_records_egress_opens_whole() {
        let text = r#"{"version":1,"egress":{"allow_hosts":["a.test"],"secrets":{
            "A":{"value":{"sealed":"AAAA"},"hosts":["b.test"],"headers":["x-key"]},
            "B":{"value":{"named":"forge"},"hosts":["c.test"],"headers":["authorization"]}}}}"#;
        let record = MutableRecord::decode(text).unwrap();
        let egress = record.egress.as_ref().unwrap();
        assert_eq!(Vec::from_iter(egress.hosts()), ["a.test", "b.test", "c.test"]);
        assert_eq!(["A", "B"].map(|key| egress.secrets[key].name()), [None, Some("forge")]);
        assert_eq!(MutableRecord::decode(&record.encode()), Some(record));
    }

    #[test]
    fn a_later_version_and_a_cut_record_are_unreadable() {
        let later = VERSION_1.replace(r#""version":1"#, r#""version":2"#);
        assert_eq!(MutableRecord::decode(&later), None);
        assert!((0..VERSION_1.len()).all(|end| MutableRecord::decode(&VERSION_1[..end]).is_none()));
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_record_reads_back_whole_or_not_at_all(
            nanos in option::of(any::<u64>()),
            given_to in option::of("[ -~]{0,8}"),
            destroyed in any::<bool>(),
            cut in any::<Index>(),
        ) {
            let at = nanos.map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos));
            let record = MutableRecord {
                deadline: Some(Deadline { at, only_for_start: at }),
                resume_note: given_to.map(ResumeNote::GivenTo),
                remove_at: at,
                destroyed,
                ..Default::default()
            };
            let text = record.encode();
            prop_assert_eq!(MutableRecord::decode(&text), Some(record));
            prop_assert_eq!(MutableRecord::decode(&text[..cut.index(text.len())]), None);
        }
    }
}
