//! `delegate` and `whoami`.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::{
    Context,
    error::CliResult,
    json,
    output::{self, relative_time, system_time},
    resolve, values,
};
use crate::Capability;

#[derive(Args)]
pub struct DelegateArgs {
    sandbox: String,
    /// What the holder may do; exec implies access to the files
    #[arg(long, value_name = "CAPABILITY", value_delimiter = ',', value_parser = values::capability)]
    #[arg(default_value = "exec,files.read,files.write")]
    allow: Vec<Capability>,
    /// How long the token holds
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "1h")]
    ttl: Duration,
    /// A user that the holder may act as, beside the sandbox's default user
    #[arg(short, long = "user", value_name = "USER", value_delimiter = ',')]
    users: Vec<String>,
}

pub async fn delegate(context: &Context, args: DelegateArgs) -> CliResult {
    let sandbox = resolve::sandbox(&context.client, &args.sandbox).await?;
    let users: Vec<&str> = args.users.iter().map(String::as_str).collect();
    let grant = sandbox.delegate_with_users(&args.allow, args.ttl, &users).await?;
    if !context.json {
        return output::line(&grant.token);
    }
    let expires_at = json::time(grant.expires_at);
    output::json(
        &json!({ "token": grant.token, "sandbox_id": sandbox.id(), "expires_at": expires_at }),
    )
}

pub async fn whoami(context: &Context) -> CliResult {
    let me = context.client.who_am_i().await?;
    let capabilities: Vec<String> = me.capabilities().map(Capability::name).collect();
    if context.json {
        let token = me.token.map(|token| {
            json!({
                "issuer": token.issuer,
                "sandbox_id": token.sandbox_id,
                "expires_at": json::time(token.expires_at),
                "users": token.users,
            })
        });
        return output::json(&json!({
            "identity": me.identity,
            "administrator": me.administrator,
            "view_all": me.view_all,
            "capabilities": capabilities,
            "key_id": me.key_id,
            "certificate_expires_at": json::time(me.certificate_expires_at),
            "controller_version": me.controller_version,
            "token": token,
        }));
    }
    let role = match (me.administrator, me.view_all) {
        (true, _) => " (administrator)",
        (false, true) => " (sees all sandboxes)",
        (false, false) => "",
    };
    let capabilities =
        if capabilities.is_empty() { "none".to_owned() } else { capabilities.join(", ") };
    let mut lines = vec![
        format!("Identity:      {}{role}", me.identity),
        format!("Capabilities:  {capabilities}"),
        format!("Certificate:   expires {}", relative_time(system_time(me.certificate_expires_at))),
        format!("Key:           {}", me.key_id),
        format!("Controller:    version {}", me.controller_version),
    ];
    if let Some(token) = me.token {
        let gone = if token.sandbox.is_none() { " (gone)" } else { "" };
        let expiry = relative_time(system_time(token.expires_at));
        lines.push(format!(
            "Token:         for {}{gone}, from {}, expires {expiry}",
            token.sandbox_id, token.issuer
        ));
        if !token.users.is_empty() {
            lines.push(format!("Other users:   {}", token.users.join(", ")));
        }
    }
    lines.iter().try_for_each(|line| output::line(&output::escape(line)))
}
