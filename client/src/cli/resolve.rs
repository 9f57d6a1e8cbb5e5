//! From what a person typed to a sandbox.

use super::fault::{Fault, Outcome};
use crate::{Client, ErrorReason, Failure, Sandbox};

const ID_DIGITS: usize = 24;
const SURE_PREFIX_DIGITS: usize = 4;

/// Tries the token's sandbox, an id, a name, and then the start of an id.
pub async fn sandbox(client: &Client, text: &str) -> Outcome<Sandbox> {
    if text.is_empty() {
        return Err(absent(text, "give a name or an id"));
    }
    if client.transport.has_token() {
        let own = client.token_sandbox().await?;
        return own
            .filter(|own| own.state().name == text || own.id().starts_with(text))
            .ok_or_else(|| {
                absent(text, "`sandgate whoami` shows the one that SANDGATE_TOKEN is for")
            });
    }
    if text.len() == ID_DIGITS && is_hex(text) {
        match client.get(text).await {
            Err(error) if error.reason() == Some(ErrorReason::SandboxNotFound) => {}
            // A caller that may not look can still act on a whole id.
            Err(error) if error.reason() == Some(ErrorReason::CapabilityMissing) => {
                return Ok(client.sandbox(text));
            }
            found => return Ok(found?),
        }
    }
    match client.find(text).await {
        Ok(Some(sandbox)) => return Ok(sandbox),
        Err(error) if error.reason() != Some(ErrorReason::InvalidArgument) => {
            return Err(error.into());
        }
        _ => {}
    }
    let mut matches = if is_hex(text) { client.list(&[]).await? } else { Vec::new() };
    matches.retain(|sandbox| sandbox.id().starts_with(text));
    match matches.len() {
        0 => Err(absent(text, "`sandgate ls` lists yours")),
        1 => Ok(matches.swap_remove(0)),
        count => Err(Fault::Message(format!("{count} ids start with {text:?}; give more of it"))),
    }
}

/// For a removal. A short name such as `db`, once it is gone, must not hit an id by chance.
pub async fn sandbox_surely(client: &Client, text: &str) -> Outcome<Sandbox> {
    let found = sandbox(client, text).await?;
    if found.state().name != text && text.len() < SURE_PREFIX_DIGITS {
        return Err(absent(text, &format!("give at least {SURE_PREFIX_DIGITS} digits of an id")));
    }
    Ok(found)
}

fn absent(text: &str, remedy: &str) -> Fault {
    let message = format!("no such sandbox: {text:?}; {remedy}");
    Fault::Client(Failure::new(ErrorReason::SandboxNotFound, message).into())
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
