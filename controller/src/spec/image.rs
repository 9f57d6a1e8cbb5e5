//! Image references.

use sandgate_proto::Failure;

use crate::model::Name;

pub const SNAPSHOT_SCHEME: &str = "snapshot://";
const MAX_REFERENCE_BYTES: usize = 512;
const DEFAULT_REGISTRY: &str = "docker.io";

/// A reference in its parts, with docker's defaults filled in.
#[derive(Debug, PartialEq, Eq)]
pub struct ImageName<'a> {
    pub registry: &'a str,
    /// As it was written, with the registry if that was.
    pub repository: &'a str,
    /// The digest if there is one, else the tag.
    pub version: &'a str,
}

impl<'a> ImageName<'a> {
    pub fn split(reference: &'a str) -> Self {
        let (tagged, digest) = match reference.split_once('@') {
            Some((tagged, digest)) => (tagged, Some(digest)),
            None => (reference, None),
        };
        let (repository, tag) = match tagged.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, tag),
            _ => (tagged, "latest"),
        };
        let registry = match repository.split_once('/') {
            Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
            _ => DEFAULT_REGISTRY,
        };
        Self { registry, repository, version: digest.unwrap_or(tag) }
    }

    pub fn is_on_docker_hub(&self) -> bool {
        self.registry == DEFAULT_REGISTRY
    }
}

/// A reference becomes part of a URL's path, so nothing that could change that path passes.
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
