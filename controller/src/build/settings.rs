//! The fields of a build's request, parsed.

use std::time::Duration;

use sandgate_proto::{Failure, v1};

use super::{limits::MAX_BUILD_ARG_BYTES, words::Values};
use crate::{
    model::describe_size,
    runtime::{Cpu, MAX_BUILD_TIME},
    spec::NO_NETWORK,
};

pub struct Settings {
    pub args: Values,
    /// Empty for the last stage.
    pub target: String,
    pub network: String,
    /// Empty if the request names none.
    pub platform: String,
    pub engine_platform: String,
    pub timeout: Option<Duration>,
    pub no_cache: bool,
    pub is_administrator: bool,
}

impl Settings {
    pub fn parse(
        request: &v1::BuildImageRequest,
        engine_platform: String,
        is_administrator: bool,
    ) -> Result<Self, Failure> {
        let network = match request.network.as_str() {
            "" if is_administrator => "default",
            "" => NO_NETWORK,
            name if is_name(name) => name,
            name => {
                let problem = format!("{name:?} is not valid: use none, default, host or a name");
                return Err(Failure::invalid("network", problem));
            }
        };
        let timeout = request.timeout.map(|timeout| {
            (Duration::try_from(timeout).ok())
                .filter(|timeout| !timeout.is_zero() && *timeout <= MAX_BUILD_TIME)
                .ok_or_else(|| Failure::invalid("timeout", "give a time of up to 6 hours"))
        });
        check_args(&request.build_args).map_err(|text| Failure::invalid("build_args", text))?;
        Ok(Self {
            args: request.build_args.clone(),
            target: request.target.to_ascii_lowercase(),
            network: network.to_owned(),
            platform: platform(&request.platform).map_err(|it| Failure::invalid("platform", it))?,
            engine_platform,
            timeout: timeout.transpose()?,
            no_cache: request.no_cache,
            is_administrator,
        })
    }
}

/// The name of an argument, a stage or a network.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text.chars().all(|char| char.is_ascii_alphanumeric() || "_.-".contains(char))
}

/// Gives `linux/ARCHITECTURE[/VARIANT]` with the engine's name for the CPU. Empty stays empty.
pub(super) fn platform(text: &str) -> Result<String, String> {
    let rest = text.strip_prefix("linux/").unwrap_or(text);
    let (cpu, variant) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    match Cpu::named(cpu) {
        _ if text.is_empty() => Ok(String::new()),
        Some(cpu) if variant.is_empty() || is_name(&variant[1..]) => {
            Ok(format!("linux/{}{variant}", cpu.name))
        }
        _ => Err(format!("{text:?} is not a platform: write one such as linux/arm64")),
    }
}

/// The errors never quote a value, nor an invalid name, which could be `NAME=secret`.
fn check_args(args: &Values) -> Result<(), String> {
    if args.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
        > MAX_BUILD_ARG_BYTES
    {
        let max = describe_size(MAX_BUILD_ARG_BYTES as u64);
        return Err(format!("may have at most {max}: put large values in files of the context"));
    }
    for (name, value) in args {
        if !is_name(name) {
            return Err("a name is not valid: use letters, digits and _.-".into());
        }
        if value.contains(['\n', '\r', '\0']) {
            return Err(format!("{name} has a line break or NUL: encode it, such as in base64"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_an_accepted_platform_is_one_word_that_parses_to_itself(
            text in "(linux/|windows/)?(amd64|arm64|aarch64|x86_64|é)?(/[v8 &/é]{0,3})?",
        ) {
            if let Ok(found) = platform(&text) {
                prop_assert!(!found.contains([' ', '&']) && found.matches('/').count() <= 2);
                prop_assert_eq!(platform(&found), Ok(found.clone()));
            }
        }
    }
}
