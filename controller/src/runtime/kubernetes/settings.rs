//! The `[sandboxes.kubernetes]` table.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use sandgate_proto::{Failure, v1::ErrorReason};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;

use super::{architecture::Architecture, limits::*, quantity};
use crate::{
    model::{deserialize_duration, parse_size},
    spec::limits::MIN_DISK_BYTES,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    /// Default: the namespace of the kubeconfig's context, or of the controller's pod.
    pub(super) namespace: Option<String>,
    /// Holds `/usr/local/bin/sandgate-guest`, as the controller's own image does.
    pub(super) guest_image: String,
    /// Those that `guest_image` has. The first is for a spec that names no `platform`.
    pub(super) architectures: Vec<Architecture>,
    /// The controller's own, if it runs in a pod.
    #[serde(skip)]
    pub(super) own_architecture: Option<Architecture>,
    pub(super) accept_unenforced: Vec<Unenforced>,
    #[serde(deserialize_with = "wait")]
    pub(super) schedule_timeout: Duration,
    #[serde(deserialize_with = "wait")]
    pub(super) start_timeout: Duration,
    #[serde(deserialize_with = "deserialize_duration")]
    pub(super) max_extension: Duration,
    /// With none, a stopped sandbox cannot start again.
    pub(super) storage: Option<ClaimSettings>,
    pub(super) template: Template,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: None,
            guest_image: String::new(),
            architectures: Vec::new(),
            own_architecture: None,
            accept_unenforced: Vec::new(),
            schedule_timeout: DEFAULT_SCHEDULE_TIMEOUT,
            start_timeout: DEFAULT_START_TIMEOUT,
            max_extension: DEFAULT_MAX_EXTENSION,
            storage: None,
            template: Template::default(),
        }
    }
}

impl Settings {
    pub(super) fn accepts(&self, field: Unenforced) -> bool {
        self.accept_unenforced.contains(&field)
    }
}

/// The claim that keeps a sandbox's working directory.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ClaimSettings {
    #[serde(deserialize_with = "storage_class")]
    pub class: String,
    #[serde(default, deserialize_with = "claim_size")]
    pub size: Option<u64>,
}

/// A field of the spec that a cluster may leave unenforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unenforced {
    PidsLimit,
    NetworkMode,
}

impl Unenforced {
    pub fn field(self) -> &'static str {
        match self {
            Self::PidsLimit => "pids_limit",
            Self::NetworkMode => "network_mode",
        }
    }

    pub fn refusal(self, cause: &str) -> Failure {
        let field = self.field();
        let remedy = match self {
            Self::PidsLimit => "Ask for no process limit",
            Self::NetworkMode => "Ask for network_mode \"bridge\"",
        };
        let in_chart = match self {
            Self::PidsLimit => "{pids_limit}",
            Self::NetworkMode => "{pids_limit,network_mode}",
        };
        let message = format!(
            "{field} would not be enforced: {cause}. {remedy}, or have the operator add \
             \"{field}\" to accept_unenforced in [sandboxes.kubernetes]. With the Helm chart, that \
             is --set 'sandboxes.acceptUnenforced={in_chart}'"
        );
        Failure::new(ErrorReason::NotEnforced, message).with("field", field)
    }
}

/// What the operator adds to every pod. None of it can loosen what a spec asks for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Template {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub node_selector: BTreeMap<String, String>,
    #[serde(deserialize_with = "deny_unknown_keys")]
    pub tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "deny_unknown_keys")]
    pub affinity: Option<Affinity>,
    pub image_pull_secrets: Vec<String>,
    pub priority_class: Option<String>,
    /// For a spec that names no `runtime`.
    pub runtime_class: Option<String>,
    /// For a spec that names no `user`.
    pub user: Option<User>,
    pub fs_group: FsGroup,
    pub requests: Requests,
}

/// The group that is given a sandbox's writable claims.
#[derive(Clone, Copy, Debug, Default)]
pub enum FsGroup {
    #[default]
    OfUser,
    Fixed(u32),
    Off,
}

impl<'de> Deserialize<'de> for FsGroup {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = text_or_number(deserializer)?;
        match User::parse(&text) {
            Ok(User { uid: id, gid: None }) => Ok(Self::Fixed(id)),
            _ if text == "false" => Ok(Self::Off),
            _ => Err(Error::custom(format!("{text:?} is no group: write it as in 1000, or false"))),
        }
    }
}

/// What the scheduler reserves for a sandbox, unless its limit is lower.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Requests {
    #[serde(deserialize_with = "cpus")]
    pub cpu: f64,
    #[serde(deserialize_with = "bytes")]
    pub memory: u64,
    /// For a sandbox with no disk limit.
    #[serde(deserialize_with = "some_bytes")]
    pub disk: Option<u64>,
}

impl Default for Requests {
    fn default() -> Self {
        Self { cpu: 0.1, memory: 128 << 20, disk: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: Option<u32>,
}

impl User {
    pub fn parse(text: &str) -> Result<Self, String> {
        let number = |part: &str| {
            match part {
            "root" => Ok(0),
            _ => part.parse::<i32>().ok().and_then(|id| u32::try_from(id).ok()).ok_or_else(|| {
                format!(
                    "Kubernetes needs a numeric user, and {text:?} is not numeric: write UID or UID:GID"
                )
            }),
        }
        };
        let (uid, gid) = text.split_once(':').map_or((text, None), |(uid, gid)| (uid, Some(gid)));
        Ok(Self { uid: number(uid)?, gid: gid.map(number).transpose()? })
    }
}

impl<'de> Deserialize<'de> for User {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&text_or_number(deserializer)?).map_err(Error::custom)
    }
}

fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    })
}

fn wait<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    const LONGEST: Duration = Duration::from_secs(24 * 3600);
    let wait = deserialize_duration(deserializer)?;
    if wait.is_zero() || wait > LONGEST {
        return Err(Error::custom("give a wait of more than zero, and at most \"24h\""));
    }
    Ok(wait)
}

/// To Kubernetes an empty class means a volume that someone made by hand.
fn storage_class<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let class = String::deserialize(deserializer)?;
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    if class.is_empty() || !class.bytes().all(is_allowed) {
        let problem = format!("{class:?} is no storage class: see `kubectl get storageclass`");
        return Err(Error::custom(problem));
    }
    Ok(class)
}

fn claim_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    match bytes(deserializer)? {
        ..MIN_DISK_BYTES => Err(Error::custom("that is too small: write it as in \"10Gi\"")),
        size => Ok(Some(size)),
    }
}

fn cpus<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let text = text_or_number(deserializer)?;
    quantity::parse(&text).ok_or_else(|| {
        Error::custom(format!("{text:?} is not a number of CPUs: write it as in 0.5 or \"500m\""))
    })
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    parse_size(&text_or_number(deserializer)?).map_err(Error::custom)
}

fn some_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    bytes(deserializer).map(Some)
}

/// Kubernetes' types ignore a key that they do not know, which would hide a typo.
fn deny_unknown_keys<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Serialize,
{
    let given = Value::deserialize(deserializer)?;
    let parsed = T::deserialize(&given).map_err(Error::custom)?;
    match dropped_key(&given, &serde_json::to_value(&parsed).map_err(Error::custom)?) {
        Some(key) => {
            Err(Error::custom(format!("unknown key `{key}`: spell it as in a pod's YAML")))
        }
        None => Ok(parsed),
    }
}

fn dropped_key<'a>(given: &'a Value, kept: &Value) -> Option<&'a str> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(key, value)| match kept.get(key) {
            Some(kept) => dropped_key(value, kept),
            None => Some(key),
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| dropped_key(item, &kept[index]))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn refusal(text: &str) -> String {
        toml::from_str::<Settings>(text).unwrap_err().to_string()
    }

    #[test]
    fn nothing_is_accepted_by_default() {
        let settings: Settings = toml::from_str("").unwrap();
        assert!(
            !settings.accepts(Unenforced::PidsLimit) && !settings.accepts(Unenforced::NetworkMode)
        );
    }

    #[test]
    fn amounts_and_users_are_taken_as_text_or_number() {
        for text in [
            "user = 1000\nrequests = { cpu = 0.5, memory = 1073741824 }",
            "user = '1000'\nrequests = { cpu = '500m', memory = '1Gi' }",
        ] {
            let template: Template = toml::from_str(text).unwrap();
            assert_eq!(template.user, Some(User { uid: 1000, gid: None }));
            assert_eq!((template.requests.cpu, template.requests.memory), (0.5, 1 << 30));
        }
    }

    #[test]
    fn a_typo_is_refused_with_the_right_form() {
        assert!(refusal("accept_unenforced = ['pids']").contains("`pids_limit` or `network_mode`"));
        assert!(
            refusal("template.tolerations = [{ efect = 'x' }]").contains("unknown key `efect`")
        );
        assert!(refusal("template.affinity.nodeAffinity.any = 1").contains("unknown key `any`"));
        assert!(refusal("template.user = 'app'").contains("UID or UID:GID"));
        assert!(refusal("template.fs_group = 'staff'").contains("as in 1000"));
        assert!(refusal("schedule_timeout = 90").contains("such as \"20s\""));
        assert!(refusal("storage.size = '1Gi'").contains("missing field `class`"));
        assert!(refusal("storage.class = ''").contains("kubectl get storageclass"));
        assert!(refusal("storage = { class = 'gp3', size = 10 }").contains("as in \"10Gi\""));
        assert!(refusal("start_timeout = '2d'").contains("at most \"24h\""));
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_user_is_the_numbers_that_were_written_or_is_refused(
            uid in -9i64..1 << 33,
            gid in prop::option::of(-9i64..1 << 32),
        ) {
            let text = gid.map_or_else(|| uid.to_string(), |gid| format!("{uid}:{gid}"));
            let fits = |id: i64| (0..1 << 31).contains(&id);
            let read =
                User::parse(&text).ok().map(|user| (user.uid.into(), user.gid.map(i64::from)));
            prop_assert_eq!(read, (fits(uid) && gid.is_none_or(fits)).then_some((uid, gid)));
            prop_assert!(User::parse(&(text + ":0:0")).is_err());
        }
    }
}
