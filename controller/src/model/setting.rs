//! Values of a config or policy file, as people type them.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{Error, IntoDeserializer},
};

use super::{format_size, parse_size};

/// For an enum whose names are in lower case.
pub fn deserialize_any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let name = String::deserialize(deserializer)?.trim().to_lowercase();
    T::deserialize(name.into_deserializer())
}

/// A size such as `"2g"`, or a number of bytes.
pub fn deserialize_size<'de, D: Deserializer<'de>>(
    input: D,
    key: &str,
    min: u64,
) -> Result<u64, D::Error> {
    let value = toml::Value::deserialize(input)?;
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let bytes = parse_size(&text).map_err(Error::custom)?;
    if bytes < min {
        let min = format_size(min);
        return Err(Error::custom(format!("`{key}` is {value}; write at least {min:?}")));
    }
    Ok(bytes)
}

/// What is wrong with a TOML file. The parser's message does not name a character that was pasted
/// from a web page, and that looks like the right one.
pub fn toml_problem(text: &str, error: &toml::de::Error) -> String {
    let at = error.span().map_or(0, |span| span.start);
    let line = text.lines().nth(text.bytes().take(at).filter(|byte| *byte == b'\n').count());
    let hint = match line.unwrap_or_default() {
        line if line.contains('\u{a0}') => "; the line has a no-break space: type a plain one",
        line if line.contains(['“', '”', '‘', '’']) => {
            "; the line has curly quotes: type plain ones"
        }
        _ => "",
    };
    format!("{}{hint}", error.message().trim_end())
}

/// A relative path starts at `dir`, and a leading `~` is the home directory. It refuses what else
/// only a shell would expand, which would otherwise become a folder of that name.
pub fn resolve_path(dir: &Path, path: impl AsRef<Path>) -> Result<PathBuf, String> {
    match dir.join(&path) {
        // The first release did make such folders, and one may hold an installation's keys.
        literal if literal.exists() => Ok(literal),
        _ => Ok(dir.join(expand(path.as_ref(), env::home_dir())?)),
    }
}

fn expand(path: &Path, home: Option<PathBuf>) -> Result<PathBuf, String> {
    let is_for_a_shell = matches!(path.as_os_str().as_encoded_bytes(), [b'~' | b'$', ..]);
    match (path.strip_prefix("~"), home.filter(|home| home.is_absolute())) {
        (Ok(rest), Some(home)) => Ok(home.join(rest)),
        _ if is_for_a_shell => Err(format!("cannot expand {path:?}: write the full path")),
        _ => Ok(path.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_folder_that_an_earlier_release_made_is_still_found() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(dir.path().join("~/state")).unwrap();
        assert_eq!(resolve_path(dir.path(), "~/state"), Ok(dir.path().join("~/state")));
    }

    #[test]
    fn no_path_becomes_a_folder_that_is_named_for_a_shell() {
        let expand = |path, home: &str| expand(Path::new(path), Some(home.into())).ok();
        assert_eq!(expand("~/ci", "/home/me"), Some("/home/me/ci".into()));
        assert_eq!(expand("~//ci", "/home/me"), Some("/home/me/ci".into()));
        assert_eq!(expand("./~/ci~", "/home/me"), Some("./~/ci~".into()));
        for (path, home) in [("~me/ci", "/a"), ("$HOME/ci", "/a"), ("${HOME}", "/a"), ("~/ci", "")]
        {
            assert_eq!(expand(path, home), None, "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_path_is_kept_or_below_the_home_and_never_left_for_a_shell(text in "[~$/a]{0,6}") {
            let found = expand(Path::new(&text), Some("/home/ann".into()));
            if text == "~" || text.starts_with("~/") {
                prop_assert!(found.unwrap().starts_with("/home/ann"));
            } else {
                let expected = (!text.starts_with(['~', '$'])).then(|| PathBuf::from(&text));
                prop_assert_eq!(found.ok(), expected);
            }
        }
    }
}
