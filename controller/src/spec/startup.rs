//! What a sandbox runs at each start, and how it shows that it is ready.

use sandgate_proto::{Failure, v1};

use super::{
    limits::{DEFAULT_READY_TIMEOUT_SECONDS, MAX_READY_TIMEOUT_SECONDS},
    parse::{Checked, field, within},
};

/// The first words that only a shell can run.
const SHELL_BUILTINS: [&str; 12] = [
    ".", ":", "cd", "command", "eval", "exec", "exit", "export", "set", "source", "ulimit", "umask",
];

#[derive(Clone, Debug)]
pub struct Startup {
    pub runs_entrypoint: bool,
    /// None keeps the image's.
    pub entrypoint: Option<Vec<String>>,
    /// Empty keeps the image's.
    pub command: Vec<String>,
    pub ready: Option<v1::CommandLine>,
    pub ready_timeout_seconds: u32,
}

impl Startup {
    pub(super) fn parse(requested: &v1::SandboxSpec, shell: &[String]) -> Result<Self, Failure> {
        let argv = |line: &Option<_>| line.as_ref().map(|line| argv(line, shell)).transpose();
        let entrypoint = field("entrypoint", argv(&requested.entrypoint))?;
        let command = field("command", argv(&requested.command))?;
        if field("ready", argv(&requested.ready))?.is_some_and(|words| words.is_empty()) {
            return Err(Failure::invalid("ready", "is empty: give a command, or leave it out"));
        }
        let seconds = requested.ready_timeout_seconds.unwrap_or(DEFAULT_READY_TIMEOUT_SECONDS);
        let seconds = within(seconds, 1..=MAX_READY_TIMEOUT_SECONDS);
        Ok(Self {
            runs_entrypoint: requested.run_entrypoint || entrypoint.is_some() || command.is_some(),
            entrypoint,
            command: command.unwrap_or_default(),
            ready: requested.ready.clone(),
            ready_timeout_seconds: field("ready_timeout_seconds", seconds)?,
        })
    }

    /// What to run, by Docker's rules, given the image's ENTRYPOINT and CMD.
    pub fn resolve(&self, entrypoint: &[String], cmd: &[String]) -> Result<Vec<String>, Failure> {
        let drops_cmd = self.entrypoint.as_ref().is_some_and(|own| !own.is_empty());
        let command = if drops_cmd || !self.command.is_empty() { &self.command } else { cmd };
        let argv = match self.entrypoint.as_deref().unwrap_or(entrypoint) {
            // What `docker run --entrypoint ""` sends.
            [only] if only.is_empty() => command.to_vec(),
            entrypoint => [entrypoint, command].concat(),
        };
        if argv.is_empty() {
            let problem = "is required, since the image leaves no ENTRYPOINT or CMD to run";
            return Err(Failure::invalid("command", problem));
        }
        Ok(argv)
    }
}

/// Words, quoted or not, are split, since an image's entrypoint goes by its first argument:
/// PostgreSQL's sets up the database for `postgres -c fsync=off`, and not for `sh -c`.
fn argv(line: &v1::CommandLine, shell: &[String]) -> Checked<Vec<String>> {
    let v1::CommandLine { text, argv } = line;
    if argv.iter().chain([text]).any(|word| word.contains('\0')) {
        return Err("cannot contain NUL".to_owned());
    }
    if !argv.is_empty() {
        let both = || "has both `text` and `argv`: give one of the two".to_owned();
        return text.is_empty().then(|| argv.clone()).ok_or_else(both);
    }
    let is_syntax =
        |first: &String| first.contains('=') || SHELL_BUILTINS.contains(&first.as_str());
    let words = words(text.trim()).filter(|words| !words.first().is_some_and(is_syntax));
    Ok(words.unwrap_or_else(|| shell.iter().chain([text]).cloned().collect()))
}

/// None if the text has any shell syntax but quotes. A library that splits words cannot say that.
fn words(text: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in text.chars() {
        // As in `listen_addresses=*`, which is not meant to match files.
        let is_value = c == '*' && word.as_ref().is_some_and(|word| word.ends_with('='));
        match (quote, c) {
            (Some('"'), '$' | '`' | '\\') => return None,
            (Some(open), _) if c == open => quote = None,
            (None, '\'' | '"') => (quote, word) = (Some(c), Some(word.unwrap_or_default())),
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, _) if !(c.is_alphanumeric() || "_-./:=,@%+".contains(c) || is_value) => {
                return None;
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_terminator('|').map(String::from).collect()
    }

    fn of_text(text: &str) -> Vec<String> {
        argv(&v1::CommandLine { text: text.into(), argv: Vec::new() }, &words("sh|-c")).unwrap()
    }

    #[test]
    fn entrypoint_and_command_override_the_image_as_in_docker() {
        for (entrypoint, command, expected) in [
            (None, None, Some("init|serve")),
            (None, Some("a|b"), Some("init|a|b")),
            (None, Some(""), Some("init|serve")),
            (Some("e"), None, Some("e")),
            (Some("e"), Some("a"), Some("e|a")),
            (Some(""), None, Some("serve")),
            (Some("|"), Some("a"), Some("a")),
            (Some("|"), None, None),
        ] {
            let line = |text| v1::CommandLine { argv: words(text), ..Default::default() };
            let (entrypoint, command) = (entrypoint.map(line), command.map(line));
            let spec = v1::SandboxSpec { entrypoint, command, ..Default::default() };
            let argv = Startup::parse(&spec, &[]).unwrap().resolve(&words("init"), &words("serve"));
            assert_eq!(argv.ok(), expected.map(words), "{spec:?}");
        }
    }

    #[test]
    fn only_text_that_needs_no_shell_is_split() {
        assert_eq!(of_text(" postgres  -c fsync=off\r\n"), words("postgres|-c|fsync=off"));
        assert_eq!(of_text(r#"a '' -g 'b $c;' d="e 'f'" g=*"#), words("a||-g|b $c;|d=e 'f'|g=*"));
        for text in ["a && b", "a 'b", r#"a "$B""#, "a $B", "a\nb", "A=1 b", "exec a", "a *", "a ~"]
        {
            assert_eq!(of_text(text), ["sh", "-c", text]);
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_quoted_words_come_back_as_they_were(
            rest in prop::collection::vec("[ab =$;\"*\\n-]{0,6}", 0..4),
        ) {
            let quoted: Vec<_> = rest.iter().map(|word| format!("'{word}'")).collect();
            let argv = of_text(&format!("run {}", quoted.join(" ")));
            prop_assert_eq!(argv, [words("run"), rest].concat());
        }
    }
}
