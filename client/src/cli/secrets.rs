//! `--secret` and `update`. A value never comes from the command line, which other users can read.

use std::{collections::BTreeMap, env, path::Path};

use clap::{ArgGroup, Args};

use super::{
    Context,
    error::{CliError, CliResult},
    json, output, resolve,
};
use crate::{Secret, Update, config::read_text};

const FORM: &str = "give VARIABLE, and then any of ,host=HOST ,header=NAME and one of ,env=NAME \
                    ,file=PATH ,name=OPERATORS_SECRET. The value itself is never an argument";

#[derive(Args)]
pub struct SecretFlags {
    /// A credential that it can use and cannot read. The value is that of your VARIABLE, or comes
    /// from ,env=NAME or ,file=PATH or the operator's ,name=NAME. ,header=NAME replaces Authorization
    // Parsed later, since clap's errors quote their input.
    #[arg(long = "secret", value_name = "VARIABLE,host=HOST...", help_heading = "Isolation")]
    secrets: Vec<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true)
    .args(["secrets", "remove_secret", "allow_host", "no_hosts"]))]
pub struct UpdateArgs {
    sandbox: String,
    #[command(flatten)]
    flags: SecretFlags,
    /// Take a secret away, with its hosts
    #[arg(long, value_name = "VARIABLE", help_heading = "Isolation")]
    remove_secret: Vec<String>,
    /// Replace its allowed hosts with these
    #[arg(long, value_name = "HOST", value_delimiter = ',', help_heading = "Isolation")]
    allow_host: Vec<String>,
    /// Allow no hosts but those of its secrets
    #[arg(long, conflicts_with = "allow_host", help_heading = "Isolation")]
    no_hosts: bool,
}

pub async fn update(context: &Context, args: UpdateArgs) -> CliResult {
    let secrets = args.flags.read()?.into_iter();
    let update = secrets.fold(Update::new(), |update, (name, secret)| update.secret(name, secret));
    let mut update = args.remove_secret.into_iter().fold(update, Update::remove_secret);
    if args.no_hosts || !args.allow_host.is_empty() {
        update = update.allow_hosts(args.allow_host);
    }
    let mut sandbox = resolve::sandbox(&context.client, &args.sandbox).await?;
    sandbox.update(update).await?;
    if context.json {
        return output::json(&json::sandbox(sandbox.state()));
    }
    output::line(&output::escape(&args.sandbox))
}

impl SecretFlags {
    /// Each secret by its variable.
    pub fn read(&self) -> CliResult<BTreeMap<String, Secret>> {
        let failed = |problem| CliError::Message(format!("--secret: {problem}"));
        let mut secrets = BTreeMap::new();
        for text in &self.secrets {
            let (variable, secret) = parse(text).map_err(failed)?;
            if secrets.insert(variable.to_owned(), secret).is_some() {
                return Err(failed(format!("{variable} is given twice; keep one")));
            }
        }
        Ok(secrets)
    }
}

/// An error quotes only the variable, since any other part may be a value in the wrong place.
fn parse(text: &str) -> Result<(&str, Secret), String> {
    let mut parts = text.split(',').map(str::trim);
    let variable =
        parts.next().filter(|name| !name.is_empty() && !name.contains('=')).ok_or(FORM)?;
    let options: Vec<_> =
        parts.map(|part| part.split_once('=')).collect::<Option<_>>().ok_or(FORM)?;
    let (lists, sources): (Vec<_>, Vec<_>) =
        options.into_iter().partition(|(key, _)| matches!(*key, "host" | "header"));
    let from_env = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let no_value = |why: &str| format!("{variable} has no value: {why}");
    let secret = match sources[..] {
        [] => Secret::value(from_env(variable).ok_or_else(|| no_value("export that variable"))?),
        [("env", name)] => Secret::value(
            from_env(name).ok_or_else(|| no_value("export the variable that env= names"))?,
        ),
        [("file", path)] => match read_text(Path::new(path)) {
            Ok(text) if text.trim().is_empty() => return Err(no_value("its file is empty")),
            Ok(text) => Secret::value(text.trim()),
            Err(error) => return Err(no_value(&format!("its file cannot be read: {error}"))),
        },
        [("name", name)] => Secret::named(name),
        _ => return Err(FORM.to_owned()),
    };
    let add = |secret: Secret, (key, item): (&str, &str)| match key {
        "host" => secret.host(item),
        _ => secret.header(item),
    };
    Ok((variable, lists.into_iter().fold(secret, add)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let flag =
            format!("T, host=a.test,header=X-Key,host=b.test,file={}", file.path().display());
        let expected = Secret::value("a b").host("a.test").host("b.test").header("X-Key");
        for saved in ["a b", "a b\n", "\u{feff}a b\r\n\r\n"] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(parse(&flag), Ok(("T", expected.clone())));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_a_value_in_the_flag_is_refused_and_not_quoted(
            text in "UNSET_IN_THIS_TEST(,host=a)?(=|,|,value=|,env=|,file=|,name=a,env=)hunter2(,host=a)?",
        ) {
            let problem = parse(&text).unwrap_err();
            prop_assert!(!problem.contains("hunter2"), "{}", problem);
        }
    }
}
