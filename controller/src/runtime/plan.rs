//! What a runtime is given to create a sandbox.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use sandgate_proto::guest::GuestConfig;

use super::{container::QualifiedName, record::Record};
use crate::spec::Spec;

/// The directory that holds the guest in a sandbox, and the guest's own path.
pub const GUEST_DIR: &str = "/.sandgate/bin";
pub const GUEST_PATH: &str = "/.sandgate/bin/sandgate-guest";

/// Everything that a runtime needs to create one sandbox.
pub struct CreatePlan {
    pub qualified_name: QualifiedName,
    pub spec: Spec,
    /// The runtime corrects the record to what it really applies, and stores it with the sandbox.
    pub record: Record,
    /// Maps each host path of the spec to the resolved path that the policy checked.
    pub host_paths: BTreeMap<String, String>,
    pub guest: GuestConfig,
    /// Each is given to [`super::Runtime::create`] once this sandbox runs, unless the runtime
    /// [creates services](super::Runtime::creates_services) by itself.
    pub services: Vec<CreatePlan>,
}

/// The value of [`sandgate_proto::guest::CONFIG_VARIABLE`].
pub fn encode_guest_config(config: &GuestConfig) -> String {
    BASE64_STANDARD.encode(config.encode_to_vec())
}

pub fn decode_guest_config(text: &str) -> Option<GuestConfig> {
    GuestConfig::decode(BASE64_STANDARD.decode(text).ok()?.as_slice()).ok()
}
