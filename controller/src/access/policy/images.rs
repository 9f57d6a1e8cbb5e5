//! Patterns for images. Pattern and image are both expanded to the engine's full form first.

use std::fmt;

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::spec::{ImageReference, check_image};
const ANY: &str = "*";

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct ImagePattern(String);

/// Matched part by part, so that a `*` in a registry cannot reach into a path.
struct FullName {
    registry: String,
    path: String,
    /// A digest or a tag, if one was written. The engine ignores a tag beside a digest.
    version: Option<String>,
}

impl ImagePattern {
    pub fn any() -> Self {
        Self(ANY.to_owned())
    }

    pub fn allows(&self, image: &str) -> bool {
        if self.0 == ANY {
            return true;
        }
        let matches = |pattern: &str, text: &str| WildMatch::new(pattern).matches(text);
        let (pattern, image) = (FullName::of(&self.0), FullName::of(image));
        let version = image.version.as_deref().unwrap_or("latest");
        let is_digest = |version: &str| version.contains(':');
        matches(&pattern.registry, &image.registry)
            && matches(&pattern.path, &image.path)
            && pattern.version.filter(|wanted| wanted != ANY).is_none_or(|wanted| {
                is_digest(&wanted) == is_digest(version) && matches(&wanted, version)
            })
    }
}

impl FullName {
    fn of(reference: &str) -> Self {
        // The engine reads hex digits as the id of a local image, which may be from any registry.
        let id = reference.strip_prefix("sha256:").unwrap_or(reference);
        if id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Self { registry: String::new(), path: id.to_owned(), version: None };
        }
        let parsed = ImageReference::parse(reference);
        let path = parsed.path;
        let is_official = parsed.is_on_docker_hub() && !path.contains('/') && path != ANY;
        Self {
            registry: parsed.registry.to_ascii_lowercase(),
            path: if is_official { format!("library/{path}") } else { path.to_owned() },
            version: parsed.version.map(str::to_owned),
        }
    }
}

impl TryFrom<String> for ImagePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match check_image(&text.replace(ANY, "x")) {
            Ok(()) => Ok(Self(text)),
            Err(_) => Err(format!(
                "{text:?} is not an image pattern: write [REGISTRY/]NAME[:TAG], with * for any text"
            )),
        }
    }
}

impl fmt::Display for ImagePattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allows(pattern: &str, image: &str) -> bool {
        ImagePattern::try_from(pattern.to_owned()).unwrap().allows(image)
    }

    #[test]
    fn every_spelling_of_an_image_matches() {
        for (pattern, image) in [
            ("python", "docker.io/library/python:3.13"),
            ("python", "python@sha256:ab"),
            ("python:*", "index.docker.io/python@sha256:ab"),
            ("docker.io/library/python:latest", "python"),
            ("python:3.*-slim", "library/python:3.13-slim"),
            ("python@sha256:ab", "python:3@sha256:ab"),
            ("docker.io/*", "team/tool"),
            ("*.example.org/team/*", "EU.example.org/team/a/b:1"),
            ("localhost:5000/*", "localhost:5000/tool"),
        ] {
            assert!(allows(pattern, image), "{pattern} {image}");
        }
    }

    #[test]
    fn a_lookalike_does_not() {
        for (pattern, image) in [
            ("python", "example.org/python"),
            ("python", "python/tool"),
            ("python:3.13", "python:3.13@sha256:ab"),
            ("python:*b", "python@sha256:ab"),
            ("python:3.13", "python"),
            ("docker.io/*", "Host/tool"),
            ("docker.io/*", "0123abcd"),
            ("docker.io/*", "sha256:0123abcd"),
            ("*.example.org/*", "other.test/a.example.org/tool"),
            ("example.org/team/*", "example.org/team-two/tool"),
        ] {
            assert!(!allows(pattern, image), "{pattern} {image}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_an_image_is_a_pattern_for_itself(image in "[abzA]{1,3}([./:@][abzA]{1,3}){0,5}") {
            prop_assert!(allows(&image, &image));
        }
    }
}
