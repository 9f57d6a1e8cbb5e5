//! Reloads the policy, and reloads or renews certificates. If a new file is invalid, the
//! previous contents stay in force.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::{signal::unix::Signal, sync::watch};

use super::{credentials::Credentials, watched_files::WatchedFiles};
use crate::{
    access::{Authorizer, Policy},
    disk,
    pki::Trust,
    telemetry::Metrics,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct PolicyFile(WatchedFiles<1>);

impl PolicyFile {
    pub fn new(path: PathBuf) -> Self {
        Self(WatchedFiles::new([path]))
    }

    pub fn parse(&self) -> Result<Policy, String> {
        let ([path], [contents]) = (&self.0.paths, self.0.contents()?);
        let policy = match str::from_utf8(contents) {
            Ok(text) => {
                Policy::parse_in(text, disk::parent(path)).map_err(|error| error.to_string())
            }
            Err(_) => Err("it is not UTF-8 text; save it as UTF-8".to_owned()),
        };
        policy.map_err(|problem| format!("{}: {problem}", path.display()))
    }
}

pub struct Reloader {
    pub policy: Option<PolicyFile>,
    pub authorizer: Arc<Authorizer>,
    pub credentials: Credentials,
    pub trust: watch::Sender<Arc<Trust>>,
    pub metrics: Arc<Metrics>,
}

impl Reloader {
    pub async fn run(mut self, mut hangup: Signal) {
        loop {
            let _ = tokio::time::timeout(POLL_INTERVAL, hangup.recv()).await;
            // On a blocking thread, so that a slow disk does not delay calls.
            let round = tokio::task::spawn_blocking(move || {
                self.refresh_policy();
                self.refresh_certificates();
                self
            });
            let Ok(reloader) = round.await else { return };
            self = reloader;
        }
    }

    fn record<T>(&self, subject: &'static str, outcome: &Result<T, impl ToString>) {
        self.metrics.record_reload(subject, outcome.is_ok());
        self.authorizer
            .failed_reloads
            .record(subject, outcome.as_ref().err().map(ToString::to_string));
    }

    fn refresh_policy(&mut self) {
        let Some(file) = &mut self.policy else { return };
        if !file.0.refresh() {
            return;
        }
        let reloaded = file.parse().map(|policy| self.authorizer.set_policy(policy));
        self.record("policy", &reloaded);
        match reloaded {
            Ok(()) => tracing::info!("policy reloaded"),
            Err(error) => {
                tracing::error!(%error, "policy not reloaded; the old one stays in force")
            }
        }
    }

    fn refresh_certificates(&mut self) {
        let Some(found) = self.credentials.refresh() else { return };
        let reloaded = found.map(|trust| self.trust.send_replace(Arc::new(trust)));
        self.record("certificates", &reloaded);
        match reloaded {
            Ok(_) => tracing::info!("certificates reloaded"),
            Err(error) => {
                tracing::error!(%error, "certificates not reloaded; the old ones stay in force");
            }
        }
    }
}
