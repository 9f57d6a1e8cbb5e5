//! `doctor`: each step from the configuration to the host's limits, with a remedy for each fault.

use std::{
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, SystemTime},
};

use serde_json::json;
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate};

use super::{
    fault::{Fault, Outcome, code},
    output::{self, escape, relative},
};
use crate::{
    Config, Error, ErrorReason,
    transport::tls::read_certificates,
    v1::{HostCheck, HostCheckResult as Verdict},
};

const EXPIRY_WARNING: Duration = Duration::from_secs(14 * 24 * 3600);
const REISSUE: &str = "Get new files with `sandgate-controller issue`";

#[derive(Default)]
struct Report(Vec<HostCheck>);

pub async fn run(config: &Path, as_json: bool) -> Outcome {
    let mut report = Report::default();
    report.examine(config).await;
    let word = |check: &HostCheck| match check.result() {
        Verdict::Passed => "ok",
        Verdict::Failed => "failed",
        _ => "warning",
    };
    if as_json {
        let entry = |check: &HostCheck| {
            let remedy = Some(&check.remedy).filter(|remedy| !remedy.is_empty());
            json!({ "name": check.name, "result": word(check), "detail": check.detail, "remedy": remedy })
        };
        output::json(&report.0.iter().map(entry).collect())?;
    } else {
        let width = report.0.iter().map(|check| check.name.len()).max().unwrap_or_default();
        for check in &report.0 {
            output::line(&escape(&format!(
                "{:7}  {:width$}  {}",
                word(check),
                check.name,
                check.detail
            )))?;
            if !check.remedy.is_empty() {
                output::line(&escape(&format!("{:7}  {:width$}  -> {}", "", "", check.remedy)))?;
            }
        }
    }
    if report.0.iter().any(|check| check.result() == Verdict::Failed) {
        return Err(Fault::Exit(code::FAILED));
    }
    Ok(())
}

impl Report {
    fn add(&mut self, name: &str, verdict: Verdict, detail: impl Into<String>, remedy: &str) {
        let (name, detail, remedy) = (name.to_owned(), detail.into(), remedy.to_owned());
        self.0.push(HostCheck { name, result: verdict.into(), detail, remedy });
    }

    /// Gives the value, or notes the failure. Of several sentences, the last is the remedy.
    fn step<T>(&mut self, name: &str, outcome: Result<T, Error>) -> Option<T> {
        let note = |error: Error| {
            // Without the request's id, which would pass for the last sentence.
            let message = error.api().map_or(error.to_string(), |api| api.failure.to_string());
            let otherwise = match error {
                Error::Config { .. } => {
                    "Correct the file, or replace it by `sandgate-controller issue`"
                }
                _ => "Do as it says; the controller's log may tell more",
            };
            let (detail, remedy) = message.rsplit_once(". ").unwrap_or((&message, otherwise));
            self.add(name, Verdict::Failed, detail, remedy);
        };
        outcome.map_err(note).ok()
    }

    /// Stops at a failure that the later steps would only repeat.
    async fn examine(&mut self, path: &Path) -> Option<()> {
        let config = self.step("config", Config::load(path))?;
        self.add("config", Verdict::Passed, path.display().to_string(), "");
        let (ca, cert) =
            (self.certificate("ca", &config.ca), self.certificate("cert", &config.cert));
        ca.and(cert)?;
        let client = match super::client(path) {
            Err(error) if error.reason().is_some() => self.step("token", Err(error)),
            outcome => self.step("key", outcome),
        };
        let client = client?.with_retry_window(Duration::ZERO);
        self.key_mode(&config.key);

        let me = self.step("controller", client.who_am_i().await)?;
        let detail =
            format!("version {} at {}, as {}", me.controller_version, config.endpoint, me.identity);
        self.add("controller", Verdict::Passed, detail, "");
        match client.check_host().await {
            Err(error) if error.reason() == Some(ErrorReason::CapabilityMissing) => {
                let remedy = "Run this as the administrator, or with the `inspect` capability";
                self.add(
                    "engine",
                    Verdict::Warning,
                    "not checked: this caller may not ask",
                    remedy,
                );
            }
            outcome => {
                let checks = self.step("engine", outcome)?;
                self.0.extend(checks);
            }
        }
        Some(())
    }

    fn certificate(&mut self, name: &str, path: &Path) -> Option<()> {
        let chain = self.step(name, read_certificates(path))?;
        let parsed: Result<Vec<_>, _> =
            chain.iter().map(|der| X509Certificate::from_der(der)).collect();
        let Ok(parsed) = parsed else {
            self.add(name, Verdict::Failed, format!("{} is damaged", path.display()), REISSUE);
            return None;
        };
        // Of a bundle of CAs one good one is enough; of a chain the first is ours.
        let (_, certificate) = match name {
            "ca" => parsed.iter().max_by_key(|(_, one)| one.validity().not_after.timestamp())?,
            _ => parsed.first()?,
        };
        let validity = certificate.validity();
        let (start, end) = (system_time(validity.not_before), system_time(validity.not_after));
        let (verdict, finding, remedy) = judge(start, end, SystemTime::now());
        self.add(name, verdict, format!("{} {finding}", certificate.subject()), remedy);
        (verdict != Verdict::Failed).then_some(())
    }

    fn key_mode(&mut self, path: &Path) {
        let is_open = path.metadata().is_ok_and(|found| found.permissions().mode() & 0o004 != 0);
        if is_open {
            let remedy = format!("Run `chmod 600 {}`", path.display());
            self.add("key", Verdict::Warning, "other users can read it", &remedy);
        } else {
            self.add("key", Verdict::Passed, "matches the certificate", "");
        }
    }
}

fn system_time(time: ASN1Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
}

fn judge(start: SystemTime, end: SystemTime, now: SystemTime) -> (Verdict, String, &'static str) {
    let (starts, ends) = (relative(Some(start)), relative(Some(end)));
    if now < start {
        (Verdict::Failed, format!("becomes valid {starts}"), "Check this machine's clock")
    } else if end < now {
        (Verdict::Failed, format!("expired {ends}"), REISSUE)
    } else if end < now + EXPIRY_WARNING {
        (Verdict::Warning, format!("expires {ends}"), REISSUE)
    } else {
        (Verdict::Passed, format!("expires {ends}"), "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_judged_by_its_dates() {
        let day = |number: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(number * 86_400);
        let verdicts = [5, 20, 90, 101].map(|now| judge(day(10), day(100), day(now)).0);
        assert_eq!(verdicts, [Verdict::Failed, Verdict::Passed, Verdict::Warning, Verdict::Failed]);
    }
}
