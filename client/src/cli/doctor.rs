//! `doctor`: checks each step from the configuration to the host's limits, and gives remedies.

use std::{
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, SystemTime},
};

use serde_json::json;
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate};

use super::{
    error::{CliError, CliResult, code},
    output::{self, escape, relative_time},
};
use crate::{
    Config, Error, ErrorReason,
    transport::tls::{parse_certificates, read_pem},
    v1::{HostCheck, HostCheckResult},
};

const EXPIRY_WARNING: Duration = Duration::from_secs(14 * 24 * 3600);
const REISSUE: &str = "Get new files with `sandgate-controller issue`";

#[derive(Default)]
struct Report(Vec<HostCheck>);

pub async fn run(config: &Path, as_json: bool) -> CliResult {
    let mut report = Report::default();
    report.run_checks(config).await;
    let word = |check: &HostCheck| match check.result() {
        HostCheckResult::Passed => "ok",
        HostCheckResult::Failed => "failed",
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
    if report.0.iter().any(|check| check.result() == HostCheckResult::Failed) {
        return Err(CliError::Exit(code::FAILED));
    }
    Ok(())
}

impl Report {
    fn add(
        &mut self,
        name: &str,
        result: HostCheckResult,
        detail: impl Into<String>,
        remedy: &str,
    ) {
        let (name, detail, remedy) = (name.to_owned(), detail.into(), remedy.to_owned());
        self.0.push(HostCheck { name, result: result.into(), detail, remedy });
    }

    /// Returns the value, or records the failure. An error's last sentence is taken as its remedy.
    fn step<T>(&mut self, name: &str, outcome: Result<T, Error>) -> Option<T> {
        let record = |error: Error| {
            // Leave out the request id, which would be taken as part of the remedy.
            let message = error.api().map_or(error.to_string(), |api| api.failure.to_string());
            let default_remedy = match error {
                Error::Config { .. } => {
                    "Correct the file, or get a new one with `sandgate-controller issue`"
                }
                _ => "Follow the message; the controller's log may have details",
            };
            let (detail, remedy) = message.rsplit_once(". ").unwrap_or((&message, default_remedy));
            self.add(name, HostCheckResult::Failed, detail, remedy);
        };
        outcome.map_err(record).ok()
    }

    /// Stops at a failure that the later steps would only repeat.
    async fn run_checks(&mut self, path: &Path) -> Option<()> {
        let config = self.step("config", Config::load(path))?;
        self.add("config", HostCheckResult::Passed, path.display().to_string(), "");
        let (ca, cert) = (
            self.check_certificate("ca", &config.ca),
            self.check_certificate("cert", &config.cert),
        );
        ca.and(cert)?;
        let client = match super::client(path) {
            Err(error) if error.reason().is_some() => self.step("token", Err(error)),
            outcome => self.step("key", outcome),
        };
        let client = client?.with_retry_window(Duration::ZERO);
        self.check_key_mode(&config.key);

        let me = self.step("controller", client.who_am_i().await)?;
        let detail =
            format!("version {} at {}, as {}", me.controller_version, config.endpoint, me.identity);
        self.add("controller", HostCheckResult::Passed, detail, "");
        match client.check_host().await {
            Err(error) if error.reason() == Some(ErrorReason::CapabilityMissing) => {
                let remedy = "Run this as the administrator, or with the `inspect` capability";
                self.add(
                    "engine",
                    HostCheckResult::Warning,
                    "not checked: this identity lacks the capability",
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

    fn check_certificate(&mut self, name: &str, path: &Path) -> Option<()> {
        let chain = read_pem(path).and_then(|pem| parse_certificates(path, &pem));
        let chain = self.step(name, chain)?;
        let parsed: Result<Vec<_>, _> =
            chain.iter().map(|der| X509Certificate::from_der(der)).collect();
        let Ok(parsed) = parsed else {
            self.add(
                name,
                HostCheckResult::Failed,
                format!("{} is damaged", path.display()),
                REISSUE,
            );
            return None;
        };
        // In a bundle of CAs, one valid CA is enough. In a chain, the first is the client's own.
        let (_, certificate) = match name {
            "ca" => parsed.iter().max_by_key(|(_, ca)| ca.validity().not_after.timestamp())?,
            _ => parsed.first()?,
        };
        let validity = certificate.validity();
        let (start, end) = (system_time(validity.not_before), system_time(validity.not_after));
        let (result, finding, remedy) = check_dates(start, end, SystemTime::now());
        self.add(name, result, format!("{} {finding}", certificate.subject()), remedy);
        (result != HostCheckResult::Failed).then_some(())
    }

    fn check_key_mode(&mut self, path: &Path) {
        let is_world_readable =
            path.metadata().is_ok_and(|found| found.permissions().mode() & 0o004 != 0);
        if is_world_readable {
            let remedy = format!("Run `chmod 600 {}`", path.display());
            self.add("key", HostCheckResult::Warning, "other users can read it", &remedy);
        } else {
            self.add("key", HostCheckResult::Passed, "matches the certificate", "");
        }
    }
}

fn system_time(time: ASN1Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
}

fn check_dates(
    start: SystemTime,
    end: SystemTime,
    now: SystemTime,
) -> (HostCheckResult, String, &'static str) {
    let (starts, ends) = (relative_time(Some(start)), relative_time(Some(end)));
    if now < start {
        (HostCheckResult::Failed, format!("becomes valid {starts}"), "Check this machine's clock")
    } else if end < now {
        (HostCheckResult::Failed, format!("expired {ends}"), REISSUE)
    } else if end < now + EXPIRY_WARNING {
        (HostCheckResult::Warning, format!("expires {ends}"), REISSUE)
    } else {
        (HostCheckResult::Passed, format!("expires {ends}"), "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_checked_by_its_dates() {
        let day = |number: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(number * 86_400);
        let results = [5, 20, 90, 101].map(|now| check_dates(day(10), day(100), day(now)).0);
        assert_eq!(
            results,
            [
                HostCheckResult::Failed,
                HostCheckResult::Passed,
                HostCheckResult::Warning,
                HostCheckResult::Failed
            ]
        );
    }
}
