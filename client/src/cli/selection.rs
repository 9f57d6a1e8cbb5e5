//! Chooses sandboxes by label and owner.

use clap::{Args, builder::NonEmptyStringValueParser};

use super::{
    args::LabelFilter,
    error::{CliError, CliResult},
};
use crate::{Client, ErrorReason, Failure, Sandbox, v1};

#[derive(Args, Default)]
pub struct Filter {
    #[command(flatten)]
    pub labels: LabelFilter,
    /// Only those of this identity
    #[arg(long, value_name = "IDENTITY", value_parser = NonEmptyStringValueParser::new())]
    owner: Option<String>,
}

/// The sandboxes that a verb changes: those that are named, or all that match a filter.
#[derive(Args)]
pub struct Selection {
    // Not with `--owner`, or `rm --owner ann $name` would remove all of ann's once `$name` is empty.
    #[arg(
        value_name = "SANDBOX",
        required_unless_present_any = ["labels", "owner"],
        conflicts_with_all = ["labels", "owner"]
    )]
    pub named: Vec<String>,
    #[command(flatten)]
    filter: Filter,
}

impl Filter {
    pub fn matches_owner(&self, state: &v1::Sandbox) -> bool {
        self.owner.as_ref().is_none_or(|owner| *owner == state.owner)
    }

    /// An empty list must not pass for "that owner has none" if the caller cannot see them.
    pub async fn check_owner_is_visible(&self, client: &Client) -> CliResult {
        let Some(owner) = &self.owner else { return Ok(()) };
        let me = client.who_am_i().await?;
        if me.administrator || me.view_all || me.identity == *owner {
            return Ok(());
        }
        Err(CliError::Message(format!(
            "{} cannot see the sandboxes of {owner}; use an administrator's client.toml",
            me.identity
        )))
    }

    pub async fn list(&self, client: &Client) -> CliResult<Vec<Sandbox>> {
        self.check_owner_is_visible(client).await?;
        let mut sandboxes = client.list(&self.labels.pairs()?).await?;
        sandboxes.retain(|sandbox| self.matches_owner(sandbox.state()));
        Ok(sandboxes)
    }
}

impl Selection {
    /// An owner with no sandbox is more likely a typo than a job done, so that fails unless `force`.
    pub async fn matching(&self, client: &Client, force: bool) -> CliResult<Vec<Sandbox>> {
        let sandboxes = self.filter.list(client).await?;
        match &self.filter.owner {
            Some(owner) if sandboxes.is_empty() && !force => {
                let message =
                    format!("no sandbox of {owner:?} matches; `sandgate ls` shows the owners");
                Err(CliError::Client(Failure::new(ErrorReason::SandboxNotFound, message).into()))
            }
            _ => Ok(sandboxes),
        }
    }
}
