//! The names by which people, policies and error metadata know the API's enums.

use crate::v1::{Capability, ErrorReason, HistoryKind, KeptOnStop, SandboxStatus, StopReason};

impl Capability {
    /// Every capability that a policy can grant.
    pub const GRANTABLE: [Self; 15] = [
        Self::Create,
        Self::Inspect,
        Self::Control,
        Self::Destroy,
        Self::Adopt,
        Self::Snapshot,
        Self::Exec,
        Self::FilesRead,
        Self::FilesWrite,
        Self::Forward,
        Self::Delegate,
        Self::Update,
        Self::Build,
        Self::Revoke,
        Self::History,
    ];

    /// Such as `files.read`.
    pub fn name(self) -> String {
        lower_case(self.as_str_name(), "CAPABILITY_").replace('_', ".")
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::GRANTABLE.into_iter().find(|capability| capability.name() == name)
    }
}

impl SandboxStatus {
    /// Such as `running`.
    pub fn name(self) -> String {
        lower_case(self.as_str_name(), "SANDBOX_STATUS_")
    }
}

impl StopReason {
    /// Such as `out_of_memory`.
    pub fn name(self) -> String {
        lower_case(self.as_str_name(), "STOP_REASON_")
    }
}

impl KeptOnStop {
    /// Such as `working_dir`.
    pub fn name(self) -> String {
        lower_case(self.as_str_name(), "KEPT_ON_STOP_")
    }
}

impl HistoryKind {
    /// Such as `file_written`.
    pub fn name(self) -> String {
        lower_case(self.as_str_name(), "HISTORY_KIND_")
    }
}

impl ErrorReason {
    /// As in `ErrorInfo`, such as `NAME_IN_USE`.
    pub fn name(self) -> &'static str {
        self.as_str_name().trim_start_matches("ERROR_REASON_")
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::from_str_name(&format!("ERROR_REASON_{name}"))
    }
}

fn lower_case(proto_name: &str, prefix: &str) -> String {
    proto_name.trim_start_matches(prefix).to_ascii_lowercase()
}
