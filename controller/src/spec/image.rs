//! Image references.

use sandgate_proto::Failure;

use crate::model::Name;

pub const SNAPSHOT_SCHEME: &str = "snapshot://";
const MAX_REFERENCE_BYTES: usize = 512;
const DOCKER_HUB: &str = "docker.io";

/// A reference, split as the engine splits it. Pulls and the policy both use this parser, so they
/// agree on which registry a reference names.
///
/// `oci-spec`'s `Reference` cannot replace it. That parser puts `Host/tool` on Docker Hub, although
/// the engine pulls it from `Host`. It also refuses a policy's `*`, and hides whether a tag was
/// written.
#[derive(Debug, PartialEq, Eq)]
pub struct ImageReference<'a> {
    /// The reference as it was written, without tag and digest.
    pub name: &'a str,
    /// `docker.io` if the reference names no registry.
    pub registry: &'a str,
    /// The name without the registry.
    pub path: &'a str,
    /// The digest if there is one, else the tag. The engine ignores a tag beside a digest.
    pub version: Option<&'a str>,
}

impl<'a> ImageReference<'a> {
    pub fn parse(reference: &'a str) -> Self {
        let (tagged, digest) = match reference.split_once('@') {
            Some((tagged, digest)) => (tagged, Some(digest)),
            None => (reference, None),
        };
        let (name, tag) = match tagged.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (tagged, None),
        };
        let is_host = |first: &str| {
            first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_uppercase())
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((first, path)) if is_host(first) => (first, path),
            _ => (DOCKER_HUB, name),
        };
        Self { name, registry, path, version: digest.or(tag) }
    }

    pub fn version_or_latest(&self) -> &'a str {
        self.version.unwrap_or("latest")
    }

    pub fn is_on_docker_hub(&self) -> bool {
        self.registry == DOCKER_HUB
    }
}

/// A reference becomes part of a URL's path, so this refuses any text that could change that path.
pub fn check_image(image: &str) -> Result<(), Failure> {
    if image.is_empty() {
        return Err(Failure::invalid("image", "is required: name one, such as python:3.13-slim"));
    }
    if let Some(snapshot) = image.strip_prefix(SNAPSHOT_SCHEME) {
        return Name::parse(snapshot).map(drop).map_err(|error| Failure::invalid("image", error));
    }
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    if image.len() > MAX_REFERENCE_BYTES || !image.split(['/', ':', '@']).all(is_word) {
        let problem = format!("{image:?} is not an image: write [REGISTRY/]NAME[:TAG][@DIGEST]");
        return Err(Failure::invalid("image", problem));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_reference_gives_back_its_parts(
            host in option::of("localhost|[a-c]{1,3}(\\.test|:5000)|Host"),
            path in "[a-c]{1,3}(/[a-c]{1,3}){1,2}",
            tag in option::of("[a-c0-9.]{1,4}"),
            digest in option::of("sha256:[0-9a-f]{8}"),
        ) {
            let name = host.as_ref().map_or(path.clone(), |host| format!("{host}/{path}"));
            let tagged = tag.as_ref().map_or(name.clone(), |tag| format!("{name}:{tag}"));
            let text = digest.as_ref().map_or(tagged.clone(), |digest| format!("{tagged}@{digest}"));
            let expected = ImageReference {
                name: &name,
                registry: host.as_deref().unwrap_or(DOCKER_HUB),
                path: &path,
                version: digest.as_deref().or(tag.as_deref()),
            };
            prop_assert_eq!(ImageReference::parse(&text), expected);
        }
    }
}
