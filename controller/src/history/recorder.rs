//! Fills in whose sandbox an event happened in, and who caused it.

use std::time::SystemTime;

use sandgate_proto::v1::{HistoryEvent, HistoryKind};

use super::History;
use crate::model::{Identity, Name, SandboxId};

/// Who made a call.
#[derive(Clone)]
pub struct Actor {
    pub identity: Identity,
    pub token_id: Option<String>,
}

impl From<&Identity> for Actor {
    fn from(identity: &Identity) -> Self {
        Self { identity: identity.clone(), token_id: None }
    }
}

/// The history of one sandbox.
#[derive(Clone)]
pub struct Recorder {
    pub history: History,
    pub id: SandboxId,
    pub name: Name,
    pub owner: Identity,
}

impl Recorder {
    /// An event that happens now, for the caller to complete and record.
    pub fn event(&self, kind: HistoryKind, actor: Option<&Actor>) -> HistoryEvent {
        HistoryEvent {
            time: Some(SystemTime::now().into()),
            kind: kind.into(),
            sandbox_id: self.id.to_string(),
            sandbox_name: self.name.to_string(),
            owner: self.owner.to_string(),
            identity: actor.map(|actor| actor.identity.to_string()).unwrap_or_default(),
            token_id: actor.and_then(|actor| actor.token_id.clone()).unwrap_or_default(),
            ..Default::default()
        }
    }
}
