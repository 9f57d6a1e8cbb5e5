//! The audit line that is written for each call, however the call ends.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use sandgate_proto::{Failure, v1::ErrorReason};
use tokio::time::Instant;
use tonic::{Code, Status};

use super::{
    caller::Peer, limits::MAX_AUDITED_NAME_BYTES, rpc::Rpc, token::Token, trace::TraceParent,
};
use crate::model::Identity;

/// What metrics need to know of a call.
pub struct FinishedCall {
    /// `unknown` if there is no such RPC, so that a caller cannot invent label values.
    pub method: &'static str,
    /// `OK`, `CANCELLED`, `FAILED` or an error's reason.
    pub outcome: &'static str,
    pub denied: bool,
    pub duration: Duration,
}

pub type Observer = Arc<dyn Fn(&FinishedCall) + Send + Sync>;

/// What a call works on. Its handler fills this in.
#[derive(Default)]
pub struct Targets {
    sandbox: OnceLock<String>,
    sandbox_name: OnceLock<String>,
    object: OnceLock<String>,
    exit_code: OnceLock<i32>,
}

impl Targets {
    pub fn note_sandbox(&self, id: &str) {
        self.sandbox.get_or_init(|| truncate(id));
    }

    pub fn note_sandbox_name(&self, name: &str) {
        self.sandbox_name.get_or_init(|| name.to_owned());
    }

    pub fn has_sandbox_name(&self) -> bool {
        self.sandbox_name.get().is_some()
    }

    /// Of the command whose exit the call returned.
    pub fn note_exit_code(&self, code: i32) {
        self.exit_code.get_or_init(|| code);
    }

    /// An image, snapshot, container, name or new token's id.
    pub fn note_object(&self, name: &str) {
        self.object.get_or_init(|| truncate(name));
    }
}

fn truncate(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_AUDITED_NAME_BYTES)].to_owned()
}

/// Written when dropped, so that no early return or cancellation can skip it.
pub struct AuditLine {
    pub request_id: String,
    pub rpc: Option<&'static Rpc>,
    pub trace: Option<TraceParent>,
    pub peer: Arc<Peer>,
    pub targets: Arc<Targets>,
    token: Option<(String, Identity)>,
    /// None if the caller cancelled the call.
    outcome: Option<(Code, Option<ErrorReason>)>,
    began: Instant,
    observer: Observer,
    is_suppressed: bool,
}

impl AuditLine {
    pub fn begin(rpc: Option<&'static Rpc>, peer: Arc<Peer>, observer: Observer) -> Self {
        Self {
            request_id: random_id(),
            rpc,
            trace: None,
            peer,
            targets: Arc::default(),
            token: None,
            outcome: None,
            began: Instant::now(),
            observer,
            is_suppressed: false,
        }
    }

    /// Counts the call in the metrics only. For a call that is refused because the log is full.
    pub fn suppress(&mut self) {
        self.is_suppressed = true;
    }

    pub fn method(&self) -> &'static str {
        self.rpc.map_or("unknown", |rpc| &rpc.name)
    }

    pub fn note_token(&mut self, token: &Token) {
        self.token = Some((token.id.clone(), token.issuer.clone()));
    }

    pub fn note_outcome(&mut self, status: &Status) {
        let failure = (status.code() != Code::Ok).then(|| Failure::from_status(status)).flatten();
        self.outcome = Some((status.code(), failure.map(|failure| failure.reason)));
    }
}

impl Drop for AuditLine {
    fn drop(&mut self) {
        let (code, reason) = self.outcome.unwrap_or((Code::Cancelled, None));
        // Only the reason is logged, because an error's message may quote a command or a file.
        let outcome = match (reason, code) {
            (Some(reason), _) => reason.name(),
            (None, Code::Ok) => "OK",
            (None, Code::Cancelled) => "CANCELLED",
            (None, _) => "FAILED",
        };
        let call = FinishedCall {
            method: self.method(),
            outcome,
            denied: reason.is_some_and(is_denial),
            duration: self.began.elapsed(),
        };
        (self.observer)(&call);
        if self.is_suppressed {
            return;
        }
        tracing::info!(
            target: "audit",
            parent: None,
            request_id = self.request_id,
            identity = self.peer.identity().as_str(),
            key_id = &*self.peer.certificate().key_id,
            address = %self.peer.address,
            token_id = self.token.as_ref().map(|(id, _)| id),
            token_issuer = self.token.as_ref().map(|(_, issuer)| issuer.as_str()),
            verb = call.method,
            sandbox = self.targets.sandbox.get(),
            sandbox_name = self.targets.sandbox_name.get(),
            object = self.targets.object.get(),
            allowed = !call.denied,
            outcome,
            exit_code = self.targets.exit_code.get(),
            duration_us = call.duration.as_micros() as u64,
            trace_id = self.trace.as_ref().map(|trace| &trace.trace_id),
            "call"
        );
    }
}

fn is_denial(reason: ErrorReason) -> bool {
    use ErrorReason::*;
    matches!(
        reason,
        Unauthenticated | InvalidToken | CapabilityMissing | PolicyDenied | QuotaExceeded
    )
}

pub fn random_id() -> String {
    hex::encode(rand::random::<[u8; 12]>())
}
