//! A request to create a sandbox.

use std::sync::Arc;

use sandgate_proto::Failure;

use super::{idempotency::KeyDigest, resume::StartRights, working_dir::Archive};
use crate::{
    model::{Identity, Installation, Name},
    runtime::{ForkOrigin, QualifiedName},
    spec::{Bounds, CanonicalSpec, Spec},
};

/// A create that the policy has allowed.
#[derive(Clone)]
pub struct CreateRequest {
    pub owner: Identity,
    pub spec: Spec,
    pub bounds: Bounds,
    pub get_or_create: bool,
    pub use_pool: bool,
    /// Empty for none.
    pub idempotency_key: String,
    pub max_sandboxes: Option<u32>,
    /// For a `get_or_create` that finds a stopped sandbox with `resume_on_use`.
    pub start_rights: Arc<dyn StartRights>,
    pub fork: Option<Fork>,
}

#[derive(Clone)]
pub struct Fork {
    pub origin: ForkOrigin,
    /// Set if the origin has no image.
    pub working_dir_archive: Option<Arc<Archive>>,
}

/// A checked request, with the values derived from it.
pub struct PreparedCreate {
    pub request: CreateRequest,
    pub qualified_name: QualifiedName,
    pub canonical: CanonicalSpec,
    pub key: Option<KeyDigest>,
}

impl PreparedCreate {
    pub fn new(request: CreateRequest, installation: &Installation) -> Result<Self, Failure> {
        let CreateRequest { owner, spec, idempotency_key, .. } = &request;
        let key = match idempotency_key.as_str() {
            "" => None,
            key => Some(KeyDigest::new(installation, owner, key)?),
        };
        let name = match (&spec.name, key) {
            (Some(name), _) => name.clone(),
            (None, _) if request.get_or_create => {
                let problem = "get_or_create finds a sandbox by its name: give a name";
                return Err(Failure::invalid("name", problem));
            }
            (None, Some(key)) => key.generated_name(),
            (None, None) => Name::generate(&rand::random()),
        };
        Ok(Self {
            qualified_name: QualifiedName::owned(owner, name),
            canonical: spec.canonical(installation),
            key,
            request,
        })
    }
}
