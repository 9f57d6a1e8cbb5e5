//! What a snapshot records beside its files.

use bollard::models::{ImageConfig, ImageInspect};
use serde::{Deserialize, Serialize};

pub const LABEL: &str = "sandgate.snapshot";
const VERSION: u32 = 1;

/// It is stored in a label as hex JSON, because an import parses the label as a line of a
/// Dockerfile. Any image can have or inherit the label, so it counts only under one of our tags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    version: u32,
    pub owner: String,
    pub name: String,
    /// The image's own variables, and none of the spec's.
    pub env: Vec<String>,
    /// The saved sandbox's user and directory, which are the defaults of a sandbox made from it.
    pub user: String,
    pub working_dir: String,
    #[serde(default)]
    pub request_digest: Option<String>,
    /// Empty if it is not known. An old engine marks each import with its own platform.
    #[serde(default)]
    pub platform: String,
    #[serde(default)]
    pub entrypoint: Option<Vec<String>>,
    #[serde(default)]
    pub cmd: Option<Vec<String>>,
    #[serde(default)]
    pub stop_signal: Option<String>,
    /// The base image's own USER and WORKDIR, for its entrypoint. None if they are those above.
    #[serde(default)]
    pub base_user: Option<String>,
    #[serde(default)]
    pub base_working_dir: Option<String>,
    /// The base image's VOLUMEs. Only a fork's image keeps them, so that a fork is like its parent.
    #[serde(default)]
    pub volumes: Vec<String>,
    /// Made from a Dockerfile. Its settings are the image's own.
    #[serde(default)]
    pub built: bool,
}

impl Manifest {
    pub fn new(owner: &str, name: &str) -> Self {
        Self { version: VERSION, owner: owner.into(), name: name.into(), ..Default::default() }
    }

    pub fn encode(&self) -> String {
        hex::encode(serde_json::to_vec(self).expect("a manifest is plain text"))
    }

    pub fn decode(label: &str) -> Option<Self> {
        let manifest: Self = serde_json::from_slice(&hex::decode(label).ok()?).ok()?;
        (manifest.version == VERSION).then_some(manifest)
    }

    pub fn of(image: &ImageInspect) -> Option<Self> {
        Self::decode(label(image)?)
    }

    /// The settings of the image at the start of the chain of snapshots.
    pub fn base_config(&self) -> ImageConfig {
        ImageConfig {
            env: Some(self.env.clone()),
            entrypoint: self.entrypoint.clone(),
            cmd: self.cmd.clone(),
            stop_signal: self.stop_signal.clone(),
            user: Some(self.base_user.as_ref().unwrap_or(&self.user).clone()),
            working_dir: Some(self.base_working_dir.as_ref().unwrap_or(&self.working_dir).clone()),
            volumes: Some(self.volumes.clone()),
            ..Default::default()
        }
    }
}

pub fn label(image: &ImageInspect) -> Option<&String> {
    image.config.as_ref()?.labels.as_ref()?.get(LABEL)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RELEASED: &str = r#"{"version":1,"owner":"alice","name":"saved","env":["PATH=/bin"],
        "user":"1234","working_dir":"/workspace"}"#;

    #[test]
    fn a_released_manifest_opens_and_a_later_version_does_not() {
        let config = Manifest::decode(&hex::encode(RELEASED)).unwrap().base_config();
        assert_eq!((config.user.as_deref(), config.entrypoint), (Some("1234"), None));
        assert_eq!(Manifest::decode(&hex::encode(RELEASED.replace(":1,", ":2,"))), None);
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_any_text_survives_in_a_label_that_needs_no_quotes(words in any::<Vec<String>>()) {
            let manifest =
                Manifest { env: words.clone(), cmd: Some(words), ..Manifest::new("a", "b") };
            let label = manifest.encode();
            prop_assert!(label.bytes().all(|byte| byte.is_ascii_alphanumeric()));
            prop_assert_eq!(Manifest::decode(&label), Some(manifest));
        }
    }
}
