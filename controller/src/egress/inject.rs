//! Decides whether a request gets the secrets whose placeholders it has, and puts them in.

use std::collections::BTreeMap;

use http::{HeaderName, request::Parts};
use sandgate_proto::secret::find_placeholder;

use super::{
    limits::MAX_PLACEHOLDERS_PER_REQUEST, request::Target, rules::Rules, session::Session,
};
use crate::{audit_backlog, model::SecretValue, secrets::headers, store::SecretRecord};

/// A host answers these by repeating the request.
const ECHO_METHODS: [&str; 2] = ["TRACE", "TRACK"];
/// Many frameworks take the method from one of these.
const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// One occurrence of a placeholder, and the secret that it stands for.
struct Use<'a> {
    placeholder: &'a str,
    variable: &'a str,
    secret: &'a SecretRecord,
}

/// A refused request.
struct Denial<'a> {
    /// None if the request does not show which secret it wants.
    variable: Option<&'a str>,
    why: String,
}

/// The request gets all its secrets or none. The error says why it is refused.
pub async fn inject(session: &Session, target: &Target, request: &mut Parts) -> Result<(), String> {
    let found = headers::placeholders(&request.headers);
    if found.is_empty() && !has_placeholder_in_url(request) {
        return Ok(());
    }
    // Each secret that is used gets an audit line.
    for _ in 0..found.len().clamp(1, MAX_PLACEHOLDERS_PER_REQUEST) {
        session.secret_requests.wait().await;
    }
    if audit_backlog::is_full() {
        return Err(audit_backlog::FULL_MESSAGE.to_owned());
    }
    let rules = session.rules().await;
    let opened = match check(session, &rules, target, request, &found) {
        Ok(uses) => open(session, &rules, &uses).await.map(|values| (uses, values)),
        Err(denial) => Err(denial),
    };
    match opened {
        Ok((uses, values)) => {
            for Use { variable, secret, .. } in uses {
                let mut line = session.audit("Secret", &target.text);
                (line.secret, line.secret_name) = (Some(variable), secret.name());
                line.allowed("OK");
            }
            headers::replace(&mut request.headers, &values);
            Ok(())
        }
        Err(Denial { variable, why }) => {
            let mut line = session.audit("Secret", &target.text);
            line.secret = variable;
            line.denied("SECRET_NOT_ALLOWED");
            Err(why)
        }
    }
}

fn has_placeholder_in_url(request: &Parts) -> bool {
    let path = request.uri.path_and_query();
    path.is_some_and(|path| find_placeholder(path.as_str().as_bytes()).is_some())
}

/// Returns each secret once.
fn check<'a>(
    session: &Session,
    rules: &'a Rules,
    target: &Target,
    request: &Parts,
    found: &'a [(HeaderName, String)],
) -> Result<Vec<Use<'a>>, Denial<'a>> {
    let deny = |why: &str| Denial { variable: None, why: why.to_owned() };
    if has_placeholder_in_url(request) {
        return Err(deny("a secret works only in its headers, and never in the URL"));
    }
    let overrides = METHOD_HEADERS.iter().flat_map(|name| request.headers.get_all(*name));
    let mut methods = overrides.flat_map(|value| value.to_str()).chain([request.method.as_str()]);
    if methods.any(|method| ECHO_METHODS.iter().any(|echo| method.eq_ignore_ascii_case(echo))) {
        return Err(deny("a secret is never sent with a method that echoes the request"));
    }
    if found.len() > MAX_PLACEHOLDERS_PER_REQUEST {
        return Err(deny(&format!("it has over {MAX_PLACEHOLDERS_PER_REQUEST} placeholders")));
    }
    let mut uses = BTreeMap::new();
    for (header, placeholder) in found {
        let mut secrets = rules.record.iter().flat_map(|record| &record.secrets);
        let (variable, secret) = secrets
            .find(|(variable, _)| {
                session.egress.secrets.placeholder(&session.recorder.id, variable) == *placeholder
            })
            .ok_or_else(|| {
                deny(&format!(
                    "the placeholder in its header {header} is of another sandbox, or of a secret \
                     that was removed. Use this sandbox's own variable"
                ))
            })?;
        rules.check_secret(secret, &target.host, target.port, header.as_str()).map_err(|why| {
            Denial { variable: Some(variable), why: format!("the secret {variable} {why}") }
        })?;
        uses.insert(variable, Use { placeholder, variable, secret });
    }
    Ok(uses.into_values().collect())
}

/// The values by placeholder.
async fn open<'a>(
    session: &Session,
    rules: &Rules,
    uses: &[Use<'a>],
) -> Result<BTreeMap<String, SecretValue>, Denial<'a>> {
    let mut values = BTreeMap::new();
    for &Use { placeholder, variable, secret } in uses {
        let value = match rules.named(secret) {
            Some(named) => named.read().await.map_err(|failure| failure.message),
            None => (session.egress.secrets.unseal(&session.recorder.id, variable, secret))
                .ok_or_else(|| {
                    format!("the record of the secret {variable} is damaged: have it set again")
                }),
        };
        let value = value.map_err(|why| Denial { variable: Some(variable), why })?;
        values.insert(placeholder.to_owned(), value);
    }
    Ok(values)
}
