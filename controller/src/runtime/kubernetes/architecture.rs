//! Chooses the architecture of a pod's node, since the scheduler does not look at an image's.

use std::env;

use sandgate_proto::Failure;
use serde::{Deserialize, Deserializer, de::Error};

use super::{pod::refuse, settings::Settings};
use crate::runtime::cpu::Cpu;

pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture(&'static str);

impl Architecture {
    /// Takes `[linux/]ARCHITECTURE[/VARIANT]`. No label tells a node's variant, so only the
    /// variant that every node of the architecture runs is taken.
    fn parse(platform: &str) -> Option<Self> {
        let platform = platform.to_ascii_lowercase();
        let rest = platform.strip_prefix("linux/").unwrap_or(&platform);
        let (name, variant) =
            rest.split_once('/').map_or((rest, None), |(name, variant)| (name, Some(variant)));
        let label = Cpu::named(name)?.name;
        matches!((label, variant), (_, None) | ("amd64", Some("v1")) | ("arm64", Some("v8" | "8")))
            .then_some(Self(label))
    }

    /// None outside a pod, where the controller's CPU says nothing about the image or the nodes.
    pub fn of_own_pod() -> Option<Self> {
        env::var_os("KUBERNETES_SERVICE_HOST").filter(|host| !host.is_empty())?;
        Self::parse(env::consts::ARCH)
    }
}

impl<'de> Deserialize<'de> for Architecture {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| {
            Error::custom(format!("{text:?} is no architecture: write \"amd64\" or \"arm64\""))
        })
    }
}

/// The value of [`ARCHITECTURE_LABEL`] to select. None leaves the choice to the template.
pub fn choose(
    platform: Option<&str>,
    settings: &Settings,
) -> Result<Option<&'static str>, Failure> {
    let Some(platform) = platform.filter(|platform| !platform.eq_ignore_ascii_case("linux")) else {
        return Ok(default(settings).map(|architecture| architecture.0));
    };
    let wanted = Architecture::parse(platform).ok_or_else(|| {
        refuse("platform", "it picks a node, so write it as in linux/amd64 or linux/arm64")
    })?;
    let offered = &settings.architectures;
    if !offered.is_empty() && !offered.contains(&wanted) {
        let offered = Vec::from_iter(offered.iter().map(|each| each.0)).join(" and ");
        let problem = format!(
            "sandboxes run on {offered} here: leave it out, or have the operator build guest_image \
             for {} and add that to architectures in [sandboxes.kubernetes]",
            wanted.0
        );
        return Err(refuse("platform", &problem));
    }
    Ok(Some(wanted.0))
}

fn default(settings: &Settings) -> Option<Architecture> {
    let template = &settings.template;
    let affinity = serde_json::json!(template.affinity).to_string();
    if template.node_selector.contains_key(ARCHITECTURE_LABEL)
        || affinity.contains(ARCHITECTURE_LABEL)
    {
        return None;
    }
    // The controller usually runs from the guest's image. But a template may select nodes of
    // another architecture by a label of its own.
    let picks_nodes = !template.node_selector.is_empty() || affinity.contains("nodeAffinity");
    settings.architectures.first().copied().or(settings.own_architecture.filter(|_| !picks_nodes))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn on_arm64(text: &str) -> Settings {
        Settings {
            own_architecture: Architecture::parse("aarch64"),
            ..toml::from_str(text).unwrap()
        }
    }

    #[test]
    fn the_default_is_the_templates_or_the_first_listed_or_the_controllers() {
        let chosen = |text| choose(None, &on_arm64(text)).unwrap();
        assert_eq!(chosen(""), Some("arm64"));
        assert_eq!(chosen("architectures = ['x86_64', 'arm64']"), Some("amd64"));
        assert_eq!(chosen("template.node_selector.'kubernetes.io/arch' = 'amd64'"), None);
        assert_eq!(chosen("template.node_selector.pool = 'intel'"), None);
        let affinity = "[template.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution]
            nodeSelectorTerms = [{ matchExpressions = [{ key = 'kubernetes.io/arch', operator = 'In', values = ['amd64'] }] }]";
        assert_eq!(chosen(affinity), None);
        assert_eq!(choose(None, &Settings::default()), Ok(None));
    }

    #[test]
    fn a_platform_is_spelled_as_on_docker() {
        let chosen = |platform| choose(Some(platform), &on_arm64(""));
        for platform in ["x86_64", "linux/amd64", "Linux/X86-64", "linux/amd64/v1"] {
            assert_eq!(chosen(platform), Ok(Some("amd64")), "{platform}");
        }
        for platform in ["linux", "linux/aarch64", "linux/arm64/v8", "linux/aarch64/8"] {
            assert_eq!(chosen(platform), Ok(Some("arm64")), "{platform}");
        }
        for platform in ["windows/amd64", "darwin", "linux/amd46", "linux/", "linux/amd64/v4"] {
            assert_eq!(chosen(platform).unwrap_err().metadata["field"], "platform", "{platform}");
        }
    }

    #[test]
    fn a_platform_that_the_operator_left_out_is_refused() {
        let refusal = choose(Some("linux/amd64"), &on_arm64("architectures = ['arm64']"));
        assert!(refusal.unwrap_err().message.contains("sandboxes run on arm64 here"));
        assert!(toml::from_str::<Settings>("architectures = ['intel']").is_err());
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_parsed_platform_is_a_label_that_parses_to_itself(
            platform in "(linux/|windows/)?(amd64|X86_64|aarch64|arm|\\PC{0,6})(/v?[0-9]){0,2}",
        ) {
            if let Some(parsed) = Architecture::parse(&platform) {
                prop_assert!(!platform.starts_with("windows") && platform.matches('/').count() <= 2);
                prop_assert_eq!(Architecture::parse(parsed.0), Some(parsed));
            }
        }
    }
}
