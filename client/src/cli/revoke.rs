//! `revoke`.

use std::{
    io::{self, Read},
    path::PathBuf,
};

use clap::{ArgGroup, Args};
use serde_json::{Value, json};

use super::{
    Context,
    error::{CliError, CliResult},
    json,
    output::{self, relative_time, system_time},
};
use crate::{
    config::read_text,
    limits::MAX_CONFIG_FILE_BYTES,
    v1::{Revocation, RevokeCertificatesRequest},
};

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true)))]
pub struct RevokeArgs {
    /// A token, - to read one from stdin, or a token_id from the audit log
    #[arg(group = "what")]
    token: Option<String>,
    /// The certificate in this PEM file, with its renewals
    #[arg(long, value_name = "FILE", group = "what")]
    certificate: Option<PathBuf>,
    /// All certificates and tokens that this identity has so far, and its sandboxes' hosts
    #[arg(long, value_name = "NAME", group = "what", value_parser = not_empty)]
    identity: Option<String>,
    /// Only the identity's certificates that have this key_id, from the audit log or `whoami`
    #[arg(long, value_name = "KEY_ID", value_parser = not_empty)]
    #[arg(conflicts_with_all = ["token", "certificate", "list", "undo"])]
    key: Option<String>,
    /// Revoke even the certificate that makes this call
    #[arg(long)]
    force: bool,
    /// List the revocations in force
    #[arg(long, group = "what")]
    list: bool,
    /// Take back the revocation that has this id in the list
    #[arg(long, value_name = "ID", group = "what")]
    undo: Option<String>,
}

/// With an empty `--key "$KEY"`, the whole identity would be revoked.
fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

pub async fn run(context: &Context, args: RevokeArgs) -> CliResult {
    let client = &context.client;
    let (done, revocation) = match args {
        RevokeArgs { list: true, .. } => return list(context).await,
        RevokeArgs { undo: Some(id), .. } => {
            let missing = format!("there is no revocation {id}; see `sandgate revoke --list`");
            (
                "Removed the revocation of",
                client.delete_revocation(&id).await?.ok_or(CliError::Message(missing))?,
            )
        }
        RevokeArgs { token: Some(mut token), .. } => {
            if token == "-" {
                token = io::read_to_string(io::stdin().take(MAX_CONFIG_FILE_BYTES))?;
            }
            ("Revoked", client.revoke(&token).await?)
        }
        RevokeArgs { certificate, identity, key, force, .. } => {
            let request = RevokeCertificatesRequest {
                certificate: certificate.map(read_certificate).transpose()?.unwrap_or_default(),
                identity: identity.unwrap_or_default(),
                key_id: key.unwrap_or_default(),
                force,
            };
            ("Revoked", client.revoke_certificates(request).await?)
        }
    };
    if context.json {
        return output::json(&to_json(&revocation));
    }
    let what = match revocation.identity.as_str() {
        "" => target(&revocation),
        identity => format!("{} of {identity}", target(&revocation)),
    };
    output::line(&output::escape(&format!("{done} {what} (id {})", revocation.id)))
}

/// Only the first certificate is sent, since the file may also hold its key.
fn read_certificate(path: PathBuf) -> CliResult<String> {
    const END: &str = "-----END CERTIFICATE-----";
    let problem = |problem| CliError::Message(format!("{}: {problem}", path.display()));
    let text = read_text(&path).map_err(|error| problem(format!("{error}; give a cert.pem")))?;
    let start = text.find("-----BEGIN CERTIFICATE-----");
    let certificate = start.and_then(|start| text[start..].split_inclusive(END).next());
    let none = || problem("it holds no certificate in PEM form; give a cert.pem".to_owned());
    certificate.map(str::to_owned).ok_or_else(none)
}

async fn list(context: &Context) -> CliResult {
    let mut revocations = context.client.revocations().await?;
    revocations.sort_by_key(|revocation| system_time(revocation.revoked_at));
    if context.json {
        return output::json(&revocations.iter().map(to_json).collect());
    }
    let row = |revocation: Revocation| {
        let target = target(&revocation);
        let [at, expiry] =
            [revocation.revoked_at, revocation.expires_at].map(system_time).map(relative_time);
        [revocation.id, revocation.identity, target, revocation.revoked_by, at, expiry]
    };
    output::table(
        ["ID", "IDENTITY", "WHAT", "BY", "REVOKED", "EXPIRES"],
        revocations.into_iter().map(row),
    )
}

fn target(revocation: &Revocation) -> String {
    match (revocation.token_id.as_str(), revocation.key_id.as_str()) {
        ("", "") => "all certificates".to_owned(),
        ("", key_id) => format!("key {key_id}"),
        (token_id, _) => format!("token {token_id}"),
    }
}

fn to_json(revocation: &Revocation) -> Value {
    let optional = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    json!({
        "id": revocation.id,
        "identity": optional(&revocation.identity),
        "key_id": optional(&revocation.key_id),
        "token_id": optional(&revocation.token_id),
        "revoked_by": revocation.revoked_by,
        "revoked_at": json::time(revocation.revoked_at),
        "expires_at": json::time(revocation.expires_at),
    })
}
