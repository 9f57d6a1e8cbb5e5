//! From what a person typed to a sandbox.

use super::fault::{Fault, Outcome};
use crate::{Client, ErrorReason, Failure, Sandbox};

const ID_DIGITS: usize = 24;

/// Tries the token's sandbox, a name, an id, and then the start of an id.
pub async fn sandbox(client: &Client, text: &str) -> Outcome<Sandbox> {
    let absent = |remedy: &str| {
        let message = format!("no such sandbox: {text:?}; {remedy}");
        Fault::Client(Failure::new(ErrorReason::SandboxNotFound, message).into())
    };
    if text.is_empty() {
        return Err(absent("give a name or an id"));
    }
    if client.transport.has_token() {
        let own = client.token_sandbox().await?;
        return own
            .filter(|own| own.state().name == text || own.id().starts_with(text))
            .ok_or_else(|| absent("`sandgate whoami` shows the one that SANDGATE_TOKEN is for"));
    }
    let (named, by_id) = tokio::join!(client.find(text), client.get(text));
    for found in [named, by_id.map(Some)] {
        match found {
            Ok(Some(sandbox)) => return Ok(sandbox),
            Ok(None) => {}
            Err(error) => match error.reason() {
                Some(ErrorReason::SandboxNotFound | ErrorReason::InvalidArgument) => {}
                // A caller that may not look can still act on a whole id. A name would pass for
                // an absent id, whose removal succeeds.
                Some(ErrorReason::CapabilityMissing) if is_like_an_id(text) => {
                    return Ok(client.sandbox(text));
                }
                _ => return Err(error.into()),
            },
        }
    }
    let mut matches = client.list(&[]).await?;
    matches.retain(|sandbox| sandbox.id().starts_with(text));
    match matches.len() {
        0 => Err(absent("`sandgate ls` lists yours")),
        1 => Ok(matches.swap_remove(0)),
        count => Err(Fault::Message(format!("{count} ids start with {text:?}; give more of it"))),
    }
}

fn is_like_an_id(text: &str) -> bool {
    text.len() >= ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
