//! ListHistory, and what the other verbs add to the history and the audit log.

use std::sync::Arc;

use sandgate_proto::{
    Failure,
    v1::{self, HistoryKind},
};

use super::{Permit, Verb, verb};
use crate::{access::Targets, history::Actor, model::SandboxId};

impl<V: Verb> Permit<V> {
    pub fn actor(&self) -> Actor {
        self.call.caller.actor()
    }

    /// For what the audit line can learn only from the response.
    pub fn audit_targets(&self) -> Arc<Targets> {
        self.call.targets.clone()
    }

    /// Does nothing for a sandbox that is not cached yet, or that the caller may not see.
    pub(super) fn audit_name(&self, id: &SandboxId) {
        let name = || self.lifecycle().call_history.name_of(&self.scope(), id);
        if !self.call.targets.has_sandbox_name()
            && let Some(name) = name()
        {
            self.call.targets.note_sandbox_name(name.as_str());
        }
    }

    /// For a start, a stop or a destroy, which is recorded when it takes effect.
    pub(super) async fn causing<T>(
        &self,
        id: &SandboxId,
        kind: HistoryKind,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let (history, scope) = (&self.lifecycle().call_history, self.scope());
        history.expect(&scope, id, kind, self.actor()).await?;
        self.audit_name(id);
        let result = work.await;
        history.stop_expecting(&scope, id, kind);
        result
    }

    pub(super) fn record(
        &self,
        id: &SandboxId,
        kind: HistoryKind,
        key: Option<String>,
        target: &str,
    ) {
        self.lifecycle().call_history.record(id, kind, self.actor(), key, target);
        self.audit_name(id);
    }
}

impl Permit<verb::History> {
    pub async fn list(
        &self,
        request: v1::ListHistoryRequest,
    ) -> Result<v1::ListHistoryResponse, Failure> {
        if !request.sandbox.is_empty() {
            self.call.targets.note_object(&request.sandbox);
        }
        self.lifecycle().call_history.history().list(self.scope(), request).await
    }
}
