//! The `secrets` of a spec or of an update.

use std::collections::{BTreeMap, BTreeSet};

use http::HeaderName;
use sandgate_proto::{Failure, v1};

use super::{
    limits::{MAX_SECRET_HEADERS, MAX_SECRET_HOSTS, MAX_SECRET_NAME_BYTES, MAX_SECRETS},
    parse::{Checked, at_most, field, hosts},
};
use crate::model::{HostPattern, SecretValue};

pub const DEFAULT_SECRET_HEADER: &str = "authorization";

/// These decide where a request goes or ends, and are not for the host's application.
const RESERVED_HEADERS: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Each secret by its variable.
pub type SecretMap = BTreeMap<String, Secret>;

#[derive(Clone, Debug)]
pub struct Secret {
    pub source: SecretSource,
    /// Empty in a rotation, and in a named secret until the policy has completed it.
    pub hosts: Vec<HostPattern>,
    /// In lower case. It may be empty where `hosts` may be.
    pub headers: Vec<String>,
    /// Redacted, and without what the policy added, so that no edit of it changes a fingerprint.
    pub requested: v1::Secret,
}

#[derive(Clone, Debug)]
pub enum SecretSource {
    Value(SecretValue),
    /// One of the operator's.
    Named(String),
}

impl Secret {
    fn parse(secret: v1::Secret) -> Checked<Self> {
        let v1::Secret { value, name, hosts, headers } = secret;
        let source = match (value.is_empty(), name.is_empty()) {
            (false, true) => SecretSource::Value(
                SecretValue::parse(value).map_err(|problem| format!("the value {problem}"))?,
            ),
            (true, false) => SecretSource::Named(secret_name(&name)?),
            _ => return Err("give either a `value`, or the `name` of an operator's secret".into()),
        };
        let (hosts, mut headers) = (secret_hosts(&hosts)?, secret_headers(&headers)?);
        if matches!(source, SecretSource::Value(_)) && !hosts.is_empty() && headers.is_empty() {
            headers.push(DEFAULT_SECRET_HEADER.to_owned());
        }
        let secret = Self { source, hosts, headers, requested: v1::Secret::default() };
        Ok(Self { requested: secret.redacted(), ..secret })
    }

    /// A new value for a secret that keeps its hosts.
    pub fn is_rotation(&self) -> bool {
        matches!(self.source, SecretSource::Value(_)) && self.hosts.is_empty()
    }

    pub fn redacted(&self) -> v1::Secret {
        v1::Secret {
            value: String::new(),
            name: match &self.source {
                SecretSource::Value(_) => String::new(),
                SecretSource::Named(name) => name.clone(),
            },
            hosts: self.hosts.iter().map(ToString::to_string).collect(),
            headers: self.headers.clone(),
        }
    }
}

/// Accepts rotations too.
pub(super) fn parse_secrets(secrets: BTreeMap<String, v1::Secret>) -> Result<SecretMap, Failure> {
    field("secrets", at_most(secrets.len(), MAX_SECRETS))?;
    let parse = |(variable, secret): (String, _)| {
        field("secrets", check_variable(&variable))?;
        let secret =
            Secret::parse(secret).map_err(|problem| invalid_secret(&variable, &problem))?;
        Ok((variable, secret))
    };
    secrets.into_iter().map(parse).collect()
}

pub fn invalid_secret(variable: &str, problem: &str) -> Failure {
    Failure::invalid("secrets", format!("{variable}: {problem}"))
}

/// The spec's `env` would hide the placeholder.
pub fn check_not_in_env(
    secrets: &SecretMap,
    env: &BTreeMap<String, String>,
) -> Result<(), Failure> {
    match secrets.keys().find(|variable| env.contains_key(*variable)) {
        Some(variable) => Err(invalid_secret(variable, "`env` has that variable too: keep one")),
        None => Ok(()),
    }
}

/// The error does not quote the text, which could be `NAME=secret`.
pub(super) fn check_variable(text: &str) -> Checked<()> {
    if !is_name(text, "_") || text.starts_with(|first: char| first.is_ascii_digit()) {
        return Err(format!(
            "each key must be a variable's name, of up to {MAX_SECRET_NAME_BYTES} letters, digits \
             and _, the first no digit"
        ));
    }
    Ok(())
}

/// The error does not quote the text, which could be a value in the wrong field.
pub fn secret_name(text: &str) -> Checked<String> {
    if !is_name(text, "_.-") {
        return Err(format!(
            "the name of an operator's secret has up to {MAX_SECRET_NAME_BYTES} letters, digits \
             and _.-"
        ));
    }
    Ok(text.to_owned())
}

fn is_name(text: &str, punctuation: &str) -> bool {
    (1..=MAX_SECRET_NAME_BYTES).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub fn secret_hosts(patterns: &[String]) -> Checked<Vec<HostPattern>> {
    at_most(patterns.len(), MAX_SECRET_HOSTS).map_err(|problem| format!("`hosts` {problem}"))?;
    let patterns = hosts(patterns)?;
    if patterns.iter().any(HostPattern::is_any) {
        return Err("with the host `*` the workload could send it anywhere: name its hosts".into());
    }
    if let Some(plain) = patterns.iter().find(|pattern| pattern.ports() == Some(&[80])) {
        return Err(format!("it is sent only over HTTPS, and so never to {plain}: leave out :80"));
    }
    if let Some(wide) = patterns.iter().find(|pattern| pattern.ports().is_none()) {
        return Err(format!("it is sent only over HTTPS, so name the HTTPS port of {wide}"));
    }
    Ok(patterns)
}

pub fn secret_headers(names: &[String]) -> Checked<Vec<String>> {
    at_most(names.len(), MAX_SECRET_HEADERS).map_err(|problem| format!("`headers` {problem}"))?;
    let parse = |name: &String| match HeaderName::try_from(name.trim()) {
        Ok(name) if RESERVED_HEADERS.contains(&name.as_str()) => {
            Err(format!("the header {name} cannot carry a secret: name another"))
        }
        Ok(name) if name.as_str().len() <= MAX_SECRET_NAME_BYTES => Ok(name.to_string()),
        // Not quoted, since it could be `Name: secret`.
        _ => Err("`headers` takes only names, such as X-Api-Key".to_owned()),
    };
    Ok(names.iter().map(parse).collect::<Checked<BTreeSet<_>>>()?.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(variable: &str, change: impl FnOnce(&mut v1::Secret)) -> Result<Secret, String> {
        let (value, hosts) = ("hunter2".to_owned(), vec!["API.test".to_owned()]);
        let mut secret = v1::Secret { value, hosts, ..Default::default() };
        change(&mut secret);
        let parsed = parse_secrets([(variable.to_owned(), secret)].into());
        parsed.map(|secrets| secrets[variable].clone()).map_err(|failure| failure.message)
    }

    #[test]
    fn a_secret_goes_into_authorization_and_shows_no_value() {
        let secret = parse("TOKEN", |_| ()).unwrap();
        let v1::Secret { value, hosts, headers, .. } = secret.redacted();
        assert_eq!([value, hosts.concat(), headers.concat()], ["", "api.test", "authorization"]);
        assert!(!format!("{secret:?}").contains("hunter2"));
    }

    #[test]
    fn each_refusal_gives_its_cause_and_not_the_value() {
        for (words, refusal) in [
            ("variable's name", parse("TOKEN=hunter2", |_| ())),
            ("line break", parse("T", |secret| secret.value.push_str("\r\nA: b"))),
            ("8192 bytes", parse("T", |secret| secret.value = "hunter2".repeat(2000))),
            ("either", parse("T", |secret| secret.name = "github".into())),
            ("either", parse("T", |secret| secret.value.clear())),
            ("anywhere", parse("T", |secret| secret.hosts.push("*:8443".into()))),
            ("HTTPS", parse("T", |secret| secret.hosts.push("a.test:80".into()))),
            ("HTTPS port", parse("T", |secret| secret.hosts.push("a.test:*".into()))),
            ("host cannot", parse("T", |secret| secret.headers.push("Host".into()))),
            ("only names", parse("T", |secret| secret.headers.push("Key: hunter2".into()))),
        ] {
            let message = refusal.unwrap_err();
            assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_an_accepted_value_fits_in_a_header(text in "(?s).{0,8}|[a\r\n\t\0é ]{0,4}") {
            if let Ok(value) = SecretValue::parse(text) {
                prop_assert!(http::HeaderValue::from_bytes(value.expose()).is_ok());
            }
        }
    }
}
