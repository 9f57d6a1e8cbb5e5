//! The audit lines of connections and of secrets' uses.

use std::net::IpAddr;

use tokio::time::Instant;

use crate::model::{Identity, SandboxId};

/// Written when it is dropped, so that a guest cannot hide a lookup by breaking its link.
pub struct AuditLine<'a> {
    owner: &'a Identity,
    sandbox: &'a SandboxId,
    verb: &'static str,
    target: &'a str,
    started: Instant,
    allowed: bool,
    outcome: &'static str,
    pub dialed: Option<IpAddr>,
    /// A secret's variable.
    pub secret: Option<&'a str>,
    /// The name of an operator's secret.
    pub secret_name: Option<&'a str>,
}

impl<'a> AuditLine<'a> {
    pub fn new(
        owner: &'a Identity,
        sandbox: &'a SandboxId,
        verb: &'static str,
        target: &'a str,
    ) -> Self {
        Self {
            owner,
            sandbox,
            verb,
            target,
            started: Instant::now(),
            allowed: true,
            outcome: "CANCELLED",
            dialed: None,
            secret: None,
            secret_name: None,
        }
    }

    pub fn allowed(mut self, outcome: &'static str) {
        self.outcome = outcome;
    }

    pub fn denied(mut self, outcome: &'static str) {
        (self.allowed, self.outcome) = (false, outcome);
    }
}

impl Drop for AuditLine<'_> {
    fn drop(&mut self) {
        tracing::info!(
            target: "audit",
            parent: None,
            identity = self.owner.as_str(),
            verb = self.verb,
            sandbox = self.sandbox.as_str(),
            object = self.target,
            dialed = self.dialed.map(tracing::field::display),
            secret = self.secret,
            secret_name = self.secret_name,
            allowed = self.allowed,
            outcome = self.outcome,
            duration_us = self.started.elapsed().as_micros() as u64,
            "egress"
        );
    }
}
