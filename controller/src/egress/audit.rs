//! The audit lines of connections and of secrets' uses. Connections also go in the history.

use std::net::IpAddr;

use sandgate_proto::v1::HistoryKind;
use tokio::time::Instant;

use crate::history::Recorder;

/// Written when it is dropped, so that a guest cannot hide a lookup by breaking its link.
pub struct AuditLine<'a> {
    sandbox: &'a Recorder,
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
    pub fn new(sandbox: &'a Recorder, verb: &'static str, target: &'a str) -> Self {
        Self {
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

    /// The like connections of one minute share an event, so that they do not crowd out the rest.
    fn record(&self) {
        let kind = match (self.allowed, self.outcome) {
            (true, "OK") => HistoryKind::HostReached,
            (true, _) => HistoryKind::HostFailed,
            (false, _) => HistoryKind::HostRefused,
        };
        let mut event = self.sandbox.event(kind, None);
        (event.target, event.count) = (self.target.to_owned(), 1);
        if kind != HistoryKind::HostReached {
            event.reason = self.outcome.to_ascii_lowercase();
        }
        let minute = event.time.unwrap_or_default().seconds / 60;
        let key = format!("host {minute} {} {}", self.outcome, self.target);
        self.sandbox.history.record(Some(key), event);
    }
}

impl Drop for AuditLine<'_> {
    fn drop(&mut self) {
        if self.verb == "Egress" {
            self.record();
        }
        tracing::info!(
            target: "audit",
            parent: None,
            identity = self.sandbox.owner.as_str(),
            verb = self.verb,
            sandbox = self.sandbox.id.as_str(),
            sandbox_name = self.sandbox.name.as_str(),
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
