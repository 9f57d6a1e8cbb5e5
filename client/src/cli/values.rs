//! Parsers for the values of flags.

use std::{env, num::NonZeroU16, path, str::FromStr, time::Duration};

use crate::{Capability, config::read_text, v1};

type Parsed<T> = Result<T, String>;
pub type Pairs = Vec<(String, String)>;

/// Seconds, or a number with a unit, such as `90s`, `1.5h` or `1h 30m`.
pub fn duration(text: &str) -> Parsed<Duration> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // In lower case `5M` is minutes, as its writer meant, and not months.
        Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
    };
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "give a positive duration, such as 90, 90s, 15m or 2h".to_owned())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit<T> {
    Unlimited,
    Of(T),
}

pub fn limit<T: FromStr>(text: &str) -> Parsed<Limit<T>> {
    if text.eq_ignore_ascii_case("unlimited") || text == "-1" {
        return Ok(Limit::Unlimited);
    }
    text.parse().map(Limit::Of).map_err(|_| "give a number, or `unlimited`".to_owned())
}

pub fn label(text: &str) -> Parsed<(String, String)> {
    match text.split_once('=').unwrap_or((text, "")) {
        ("", _) => Err("give KEY=VALUE".to_owned()),
        (key, value) => Ok((key.to_owned(), value.to_owned())),
    }
}

/// `KEY=` is most often an unset shell variable, and would match every value.
pub fn label_filter(text: &str) -> Parsed<(String, String)> {
    match label(text)? {
        (key, value) if value.is_empty() && key != text => {
            Err(format!("the value is empty; to match any value, give `{key}` alone"))
        }
        pair => Ok(pair),
    }
}

/// `NAME=VALUE`, or `NAME` for this process's value. As in docker, an unset variable is left out.
/// The error never quotes the text, which may be a secret.
pub fn variable(text: &str) -> Parsed<Option<(String, String)>> {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c == '\0') {
        return Err("give NAME=VALUE or NAME, with no space in the name".to_owned());
    }
    let value = match value.map_or_else(|| env::var(name), |value| Ok(value.to_owned())) {
        Ok(value) => value,
        Err(env::VarError::NotPresent) => return Ok(None),
        Err(env::VarError::NotUnicode(_)) => return Err(format!("{name} is not UTF-8")),
    };
    Ok(Some((name.to_owned(), value)))
}

/// The variables of `--env-file` and then of `--env`, so that the latter win.
pub fn variables(files: &[path::PathBuf], flags: &[String]) -> Parsed<Pairs> {
    let mut pairs = Vec::new();
    for file in files {
        let read = read_text(file).map_err(|error| error.to_string());
        let found = read.and_then(|text| env_file(&text));
        let found = found.map_err(|problem| format!("{}: {problem}", file.display()))?;
        for (name, _) in found.iter().filter(|(_, value)| looks_like_shell(value)) {
            let file = file.display();
            super::output::message(&format!(
                "{file}: as in docker, quotes and # stay in the value of {name}"
            ));
        }
        pairs.extend(found);
    }
    for flag in flags {
        pairs.extend(variable(flag).map_err(|problem| format!("--env: {problem}"))?);
    }
    Ok(pairs)
}

fn looks_like_shell(value: &str) -> bool {
    value.starts_with(['"', '\'']) || value.contains(" #")
}

/// Docker's format: one variable a line, and a value is taken literally, quotes too.
fn env_file(text: &str) -> Parsed<Pairs> {
    let mut pairs = Vec::new();
    for (index, line) in text.lines().map(str::trim_start).enumerate() {
        if line.contains('\r') {
            return Err(format!("line {}: end lines with LF or CRLF, not CR alone", index + 1));
        }
        if !line.is_empty() && !line.starts_with('#') {
            pairs.extend(variable(line).map_err(|why| format!("line {}: {why}", index + 1))?);
        }
    }
    Ok(pairs)
}

/// `SOURCE:TARGET[:ro|:rw]`. As in docker it is writable unless it says `ro`.
pub fn volume(text: &str) -> Parsed<v1::Volume> {
    let (source, target, writable) = match text.split(':').collect::<Vec<_>>()[..] {
        [source, target] | [source, target, "rw"] => (source, target, true),
        [source, target, "ro"] => (source, target, false),
        _ => ("", "", false),
    };
    if source.is_empty() || !target.starts_with('/') {
        return Err("give SOURCE:/TARGET, with :ro or :rw after it if you like".to_owned());
    }
    let is_relative_path =
        !source.starts_with('/') && (source.starts_with('.') || source.contains('/'));
    let source = if is_relative_path {
        let resolved =
            std::fs::canonicalize(source).map_err(|error| format!("{source}: {error}"))?;
        resolved.into_os_string().into_string().map_err(|_| format!("{source} is not UTF-8"))?
    } else {
        source.to_owned()
    };
    Ok(v1::Volume { source, target: target.to_owned(), writable })
}

/// Permission bits in octal, as chmod takes them.
pub fn mode(text: &str) -> Parsed<u32> {
    u32::from_str_radix(text, 8)
        .ok()
        .filter(|&mode| mode <= 0o7777 && !text.starts_with('+'))
        .ok_or_else(|| "give permission bits in octal, such as 755".to_owned())
}

pub fn capability(text: &str) -> Parsed<Capability> {
    Capability::from_name(&text.trim().to_ascii_lowercase()).ok_or_else(|| {
        format!("choose from {}", Capability::GRANTABLE.map(Capability::name).join(", "))
    })
}

/// A name with or without `SIG`, or a number. The numbers are Linux's, whatever this host is.
pub fn signal(text: &str) -> Parsed<i32> {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let upper = text.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let named = NAMES.split(' ').zip(1..).find(|&(known, _)| known == name).map(|(_, n)| n);
    named
        .or_else(|| text.parse().ok().filter(|number| (1..=64).contains(number)))
        .ok_or_else(|| "give a name such as TERM or SIGINT, or a number from 1 to 64".to_owned())
}

/// `PORT`, `LOCAL:PORT`, or `:PORT` for any free local port. Returns the local port first.
pub fn port_pair(text: &str) -> Parsed<(u16, u16)> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() { Some(0) } else { local.parse().ok() };
    local
        .zip(remote.parse().ok().map(NonZeroU16::get))
        .ok_or_else(|| "give PORT, LOCAL:PORT or :PORT, with ports from 1 to 65535".to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_take_seconds_or_units() {
        for (text, seconds) in [("90", 90.0), ("0.5", 0.5), ("1h 30m", 5400.0), ("5M", 300.0)] {
            assert_eq!(duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        for text in ["0", "-1", "nan", "inf", "1e99", "", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_env_file_skips_comments_and_keeps_values_exact() {
        let pairs = env_file("# note\r\n\r\n  A= x=\"y\" \r\nB=\nUNSET_IN_THIS_TEST\n").unwrap();
        assert_eq!(pairs, [("A".into(), " x=\"y\" ".into()), ("B".into(), String::new())]);
        assert!(env_file("A=1\rB=2\r").is_err());
        let problem = env_file("A=1\nexport KEY=hunter2").unwrap_err();
        assert!(problem.starts_with("line 2") && !problem.contains("hunter2"));
    }

    #[test]
    fn volumes_follow_docker() {
        assert!(volume("cache:/c").is_ok_and(|found| found.writable && found.source == "cache"));
        assert!(volume("/a:/b:ro").is_ok_and(|found| !found.writable));
        assert!(volume(".:/b").is_ok_and(|found| found.source.starts_with('/')));
        for text in ["/a", "/a:b", ":/b", "/a:/b:RO", "/a:/b:ro:x"] {
            assert!(volume(text).is_err(), "{text}");
        }
    }

    #[test]
    fn signals_have_linuxs_numbers() {
        let numbers = ["hup", "SIGKILL", "TERM", "STKFLT", "winch", "SYS", "64"].map(signal);
        assert_eq!(numbers, [1, 9, 15, 16, 28, 31, 64].map(Ok));
        assert!(["0", "65", "", "SIG"].map(signal).iter().all(Result::is_err));
    }

    #[test]
    fn a_mode_is_octal() {
        assert_eq!(["700", "0755", "1777"].map(mode), [0o700, 0o755, 0o1777].map(Ok));
        assert!(["", "8", "+7", "u+x", "17777"].map(mode).iter().all(Result::is_err));
    }

    #[test]
    fn a_filter_with_an_empty_value_is_refused() {
        assert!(label_filter("run=").is_err());
        assert_eq!(label_filter("run"), Ok(("run".into(), String::new())));
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_no_value_panics(text in "([0-9]{0,22}|[-.:=/ a-z]|\\PC){0,6}") {
            prop_assert!(duration(&text).ok().is_none_or(|found| !found.is_zero()));
            prop_assert!(port_pair(&text).ok().is_none_or(|(_, remote)| remote != 0));
            prop_assert!(signal(&text).ok().is_none_or(|number| (1..=64).contains(&number)));
            prop_assert!(volume(&text).ok().is_none_or(|found| found.target.starts_with('/')));
            prop_assert!(mode(&text).ok().is_none_or(|bits| bits <= 0o7777));
            prop_assert!(label(&text).ok().is_none_or(|(key, _)| text.starts_with(&key)));
        }

        #[test]
        fn prop_an_env_file_reads_back(
            pairs in prop::collection::vec(("[A-Z_]{1,5}", "\\PC{0,9}"), 0..5),
            end in "\r?\n",
        ) {
            let text: String = pairs.iter().map(|(name, value)| format!("{name}={value}{end}")).collect();
            prop_assert_eq!(env_file(&text), Ok(pairs));
        }
    }
}
