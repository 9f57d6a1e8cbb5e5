//! What is stored with a sandbox, in its labels. It never changes.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use sandgate_proto::{Failure, v1::SandboxSpec};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    model::SandboxId,
    spec::{CanonicalSpec, EffectiveLimits, SNAPSHOT_SCHEME, in_service},
};

pub const INSTALLATION_LABEL: &str = "sandgate.installation";
pub const ID_LABEL: &str = "sandgate.id";
pub const RECORD_LABEL: &str = "sandgate.record";

/// A new field needs a default, and no new version. A reader leaves alone a sandbox whose
/// version it does not know.
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    #[serde(serialize_with = "write_id", deserialize_with = "read_id")]
    pub id: SandboxId,
    /// Without the values of `env` and `secrets`. Stored as protobuf, which stays readable as the
    /// API grows.
    #[serde(rename = "asked", serialize_with = "write_spec", deserialize_with = "read_spec")]
    pub requested_spec: SandboxSpec,
    pub canonical: CanonicalSpec,
    pub limits: EffectiveLimits,
    /// Empty if the image decides and the runtime cannot read the image. The guest then reports it.
    pub working_dir: String,
    /// The spec's user, or else the image's.
    #[serde(default)]
    pub user: String,
    /// A keyed digest of the create's idempotency key.
    #[serde(default)]
    pub key_digest: Option<String>,
    /// The sandbox began in a pool, so its guest starts its timers only when a controller says so.
    #[serde(default)]
    pub pooled: bool,
    /// A fork runs an image of its parent's files, and its spec still names the parent's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<ForkOrigin>,
    #[serde(default)]
    pub adopted: bool,
    #[serde(default)]
    pub unenforced: Vec<String>,
    /// The mount points of the anonymous volumes, which are removed with the sandbox.
    #[serde(default)]
    pub own_volumes: Vec<String>,
    /// The host paths that a policy checked, which must stay free of symlinks.
    #[serde(default)]
    pub checked_paths: Vec<String>,
    /// The directory on the engine's host that holds the shared socket.
    #[serde(default)]
    pub dial_dir: Option<String>,
    /// When the create began, by the controller's clock.
    #[serde(default)]
    pub requested_at: Option<SystemTime>,
    /// Only the mutable record says which hosts and secrets the sandbox has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub egress_in_store: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entrypoint: Option<Entrypoint>,
    /// Set for a service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
}

/// What the spec and the image together say to run at each start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entrypoint {
    pub argv: Vec<String>,
    pub stop_signal: i32,
}

/// The sandbox that a service belongs to, and what that sandbox's spec says of the service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    #[serde(serialize_with = "write_id", deserialize_with = "read_id")]
    pub id: SandboxId,
    pub service_name: String,
    pub one_shot: bool,
}

/// What the forks of one request have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForkOrigin {
    /// The parent's id.
    pub parent: String,
    /// The name of their image, which derives from the request's id.
    pub image: String,
    pub count: u32,
    /// There is no such image: they run the spec's, with a copy of the parent's working directory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub working_dir_only: bool,
}

impl Record {
    pub fn new(id: SandboxId) -> Self {
        Self {
            version: VERSION,
            id,
            requested_spec: SandboxSpec::default(),
            canonical: CanonicalSpec::default(),
            limits: EffectiveLimits::default(),
            working_dir: String::new(),
            user: String::new(),
            key_digest: None,
            pooled: false,
            fork: None,
            adopted: false,
            unenforced: Vec::new(),
            own_volumes: Vec::new(),
            checked_paths: Vec::new(),
            dial_dir: None,
            requested_at: None,
            egress_in_store: false,
            entrypoint: None,
            parent: None,
        }
    }

    /// Each service's name and id.
    pub fn services(&self) -> Vec<(String, SandboxId)> {
        let names = self.requested_spec.services.keys();
        names.map(|name| (name.clone(), self.id.of_service(name))).collect()
    }

    /// Names the service in a failure, if the sandbox is one.
    pub fn about(&self, failure: Failure) -> Failure {
        match &self.parent {
            Some(parent) => in_service(&parent.service_name, failure),
            None => failure,
        }
    }

    pub fn runs_entrypoint(&self) -> bool {
        let spec = &self.requested_spec;
        self.entrypoint.is_some()
            || spec.run_entrypoint
            || spec.entrypoint.is_some()
            || spec.command.is_some()
    }

    /// Whether a start has more to do than to boot the guest.
    pub fn has_startup(&self) -> bool {
        let spec = &self.requested_spec;
        self.runs_entrypoint() || spec.ready.is_some() || !spec.services.is_empty()
    }

    /// Whether the spec's hosts and secrets hold for good. An update could not take one away, since
    /// losing the mutable record would bring it back.
    pub fn has_fixed_egress(&self) -> bool {
        let SandboxSpec { allow_hosts, secrets, .. } = &self.requested_spec;
        !(self.egress_in_store || (allow_hosts.is_empty() && secrets.is_empty()))
    }

    pub fn forks_working_dir(&self) -> bool {
        self.fork.as_ref().is_some_and(|fork| fork.working_dir_only)
    }

    /// Whether Sandgate saved the image, so that its label can be trusted.
    pub fn runs_snapshot(&self) -> bool {
        self.fork.is_some() || self.requested_spec.image.starts_with(SNAPSHOT_SCHEME)
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a record has only text keys")
    }

    pub fn decode(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|record: &Self| record.version == VERSION)
    }
}

fn write_id<S: Serializer>(id: &SandboxId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(id.as_str())
}

fn read_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SandboxId, D::Error> {
    SandboxId::parse(&String::deserialize(deserializer)?).map_err(Error::custom)
}

fn write_spec<S: Serializer>(spec: &SandboxSpec, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(spec.encode_to_vec()))
}

fn read_spec<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SandboxSpec, D::Error> {
    let bytes =
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(Error::custom)?;
    SandboxSpec::decode(bytes.as_slice()).map_err(Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version":1,"id":"0123456789abcdef01234567","asked":"CgNhOjE=",
        "canonical":{"image":"a:1"},"limits":{"memory_bytes":2147483648,"cpus":2.0,"pids":512,
        "lifetime_seconds":3600,"network_mode":"none"},"working_dir":"/workspace","pooled":true}"#;

    #[test]
    fn a_record_of_version_1_opens_whole() {
        let record = Record::decode(VERSION_1).unwrap();
        assert_eq!(record.id.as_str(), "0123456789abcdef01234567");
        assert_eq!((record.requested_spec.image.as_str(), record.pooled), ("a:1", true));
        assert_eq!((record.limits.pids, record.limits.lifetime_seconds), (Some(512), Some(3600)));
        assert_eq!(Record::decode(&record.encode()), Some(record));
    }

    #[test]
    fn a_services_record_and_id_keep_their_form() {
        let service = r#""entrypoint":{"argv":["a"],"stop_signal":2},
            "parent":{"id":"p","service_name":"db","one_shot":true},"pooled""#;
        let record = Record::decode(&VERSION_1.replace(r#""pooled""#, service)).unwrap();
        assert_eq!(record.id.of_service("db").as_str(), "e9bd77c60846a90f49c6367d");
        assert_eq!(record.entrypoint, Some(Entrypoint { argv: vec!["a".into()], stop_signal: 2 }));
        assert!(record.parent.is_some_and(|parent| parent.one_shot && parent.id.as_str() == "p"));
    }

    #[test]
    fn a_record_of_a_later_version_is_left_alone() {
        assert_eq!(Record::decode(&VERSION_1.replace(r#""version":1"#, r#""version":2"#)), None);
    }
}
