//! Finds the sandbox that an argument names.

use super::{
    error::{CliError, CliResult},
    output,
};
use crate::{Client, ErrorReason, Failure, Sandbox};

const ID_DIGITS: usize = 24;
const MIN_REMOVAL_PREFIX_DIGITS: usize = 4;
const MAX_IDS_IN_ERROR: usize = 5;

/// `SANDBOX`, or `SANDBOX/SERVICE`.
pub async fn sandbox(client: &Client, text: &str) -> CliResult<Sandbox> {
    match text.split_once('/') {
        Some((parent, service)) => Ok(find(client, parent).await?.service(service).await?),
        None => find(client, text).await,
    }
}

/// Tries the token's sandbox, an id, a name, and then the start of an id.
async fn find(client: &Client, text: &str) -> CliResult<Sandbox> {
    if text.is_empty() {
        return Err(not_found(text, "give a name or an id"));
    }
    if client.transport.has_token() {
        let own = client.token_sandbox().await?;
        return own
            .filter(|own| own.state().name == text || own.id().starts_with(text))
            .ok_or_else(|| {
                not_found(text, "`sandgate whoami` shows the one that SANDGATE_TOKEN is for")
            });
    }
    if text.len() == ID_DIGITS && is_hex(text) {
        match client.get(text).await {
            Err(error) if error.reason() == Some(ErrorReason::SandboxNotFound) => {}
            // A caller without the `inspect` capability can still act on a whole id, and an
            // overloaded controller still stops and destroys.
            Err(error)
                if matches!(
                    error.reason(),
                    Some(ErrorReason::CapabilityMissing | ErrorReason::Overloaded)
                ) =>
            {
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
    let mut matches = client.list(&[]).await?;
    // Before the start of an id, or `stop a1` could stop something other than the a1 in `ls`.
    refuse_anothers_name(&matches, text)?;
    matches.retain(|sandbox| sandbox.id().starts_with(text));
    match matches.len() {
        0 => Err(not_found(text, "`sandgate ls` lists yours")),
        1 => Ok(matches.swap_remove(0)),
        count => {
            Err(CliError::Message(format!("{count} ids start with {text:?}; give more of it")))
        }
    }
}

/// A name is unique only for its owner, so another owner's sandbox must be named by its id. The
/// error is not "not found", which `rm -f` would take for success.
fn refuse_anothers_name(visible: &[Sandbox], text: &str) -> CliResult {
    let named = visible.iter().map(Sandbox::state).filter(|state| state.name == text);
    let ids: Vec<_> = named.map(|state| format!("{} (owner {})", state.id, state.owner)).collect();
    if ids.is_empty() {
        return Ok(());
    }
    let more =
        if ids.len() > MAX_IDS_IN_ERROR { ", or another that `sandgate ls` shows" } else { "" };
    Err(CliError::Message(format!(
        "you have no sandbox named {text:?}, but another owner has. Give its id: {}{more}",
        ids[..ids.len().min(MAX_IDS_IN_ERROR)].join(", ")
    )))
}

/// Refuses a short prefix, so that a name such as `db`, once removed, cannot match an id by chance.
/// With `force`, None stands for an absent sandbox.
pub async fn sandbox_to_remove(
    client: &Client,
    text: &str,
    force: bool,
) -> CliResult<Option<Sandbox>> {
    let found = match sandbox(client, text).await {
        Err(error) if force && error.is_sandbox_not_found() => return Ok(None),
        found => found?,
    };
    if found.state().name == text || text.len() >= MIN_REMOVAL_PREFIX_DIGITS {
        return Ok(Some(found));
    }
    let remedy = format!("give at least {MIN_REMOVAL_PREFIX_DIGITS} digits of an id");
    if !force {
        return Err(not_found(text, &remedy));
    }
    output::message(&format!("no sandbox is named {text:?}; to remove {}, {remedy}", found.id()));
    Ok(None)
}

fn not_found(text: &str, remedy: &str) -> CliError {
    let message = format!("no such sandbox: {text:?}; {remedy}");
    CliError::Client(Failure::new(ErrorReason::SandboxNotFound, message).into())
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
