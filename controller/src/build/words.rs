//! The words of an instruction: quotes, escapes and variables.

use std::{cell::Cell, collections::BTreeMap, rc::Rc, str::Chars};

use super::{
    ignore::skip,
    limits::{MAX_EXPANDED_BYTES, MAX_EXPANSION_DEPTH},
};
use crate::model::describe_size;

pub type Values = BTreeMap<String, String>;

/// What an instruction can refer to. ENV hides an ARG of the same name.
#[derive(Clone, Default)]
pub struct Variables {
    pub args: Values,
    pub env: Values,
    /// Shared by all copies, so that the limit holds for a whole Dockerfile.
    expanded_bytes: Rc<Cell<usize>>,
}

impl Variables {
    pub fn of_new_stage(&self) -> Self {
        Self { expanded_bytes: self.expanded_bytes.clone(), ..Self::default() }
    }

    /// Removes quotes and escapes, and fills in variables.
    pub fn expand(&self, word: &str) -> Result<String, String> {
        self.expand_until(&mut word.chars(), None, 0)
    }

    /// Fills in variables, and keeps quotes.
    pub fn expand_heredoc(&self, text: &str) -> Result<String, String> {
        let (mut chars, mut expanded) = (text.chars(), String::new());
        while let Some(char) = chars.next() {
            match char {
                '$' => expanded += &self.variable(&mut chars, 0)?,
                '\\' if chars.as_str().starts_with(['$', '\\']) => expanded.extend(chars.next()),
                char => expanded.push(char),
            }
        }
        Ok(expanded)
    }

    /// Counts text that is copied from one variable to another.
    pub fn count(&self, text: &str) -> Result<(), String> {
        self.expanded_bytes.update(|bytes| bytes + text.len());
        if self.expanded_bytes.get() > MAX_EXPANDED_BYTES {
            let max = describe_size(MAX_EXPANDED_BYTES as u64);
            return Err(format!("variables stand for more than {max} of text: use a file"));
        }
        Ok(())
    }

    fn expand_until(
        &self,
        chars: &mut Chars<'_>,
        end: Option<char>,
        depth: usize,
    ) -> Result<String, String> {
        let (mut expanded, mut quote) = (String::new(), None);
        while let Some(char) = chars.next() {
            match (quote, char) {
                (None, _) if Some(char) == end => return Ok(expanded),
                (None, '\'' | '"') => quote = Some(char),
                (Some(open), _) if char == open => quote = None,
                (Some('\''), _) => expanded.push(char),
                (_, '$') => expanded += &self.variable(chars, depth)?,
                (_, '\\') if quote.is_none() || chars.as_str().starts_with(['"', '$', '\\']) => {
                    expanded.extend(chars.next());
                }
                _ => expanded.push(char),
            }
        }
        match quote.or(end) {
            Some(missing) => Err(format!("a closing {missing} is missing")),
            None => Ok(expanded),
        }
    }

    /// Reads what follows a `$`.
    fn variable(&self, chars: &mut Chars<'_>, depth: usize) -> Result<String, String> {
        let is_braced = skip(chars, '{');
        let rest = chars.as_str();
        let length = rest.find(|char: char| !char.is_alphanumeric() && char != '_');
        let (name, rest) = rest.split_at(length.unwrap_or(rest.len()));
        *chars = rest.chars();
        if name.is_empty() {
            return if is_braced { Err("`${` needs a name".into()) } else { Ok("$".into()) };
        }
        let value = self.env.get(name).or(self.args.get(name));
        self.count(value.map_or("", String::as_str))?;
        if !is_braced || skip(chars, '}') {
            return Ok(value.cloned().unwrap_or_default());
        }
        let must_have_text = skip(chars, ':');
        let value = value.filter(|value| !(must_have_text && value.is_empty()));
        let operator = chars.next().filter(|char| "-+?".contains(*char)).ok_or_else(|| {
            format!("after `${{{name}` write `}}`, `:-`, `:+` or `:?`. Do the rest in a RUN")
        })?;
        if depth >= MAX_EXPANSION_DEPTH {
            return Err(format!("variables are nested more than {MAX_EXPANSION_DEPTH} deep"));
        }
        let word = self.expand_until(chars, Some('}'), depth + 1)?;
        match (operator, value) {
            ('-', None) | ('+', Some(_)) => Ok(word),
            ('?', None) => Err(format!("{name} is not set: give it as a build argument. {word}")),
            (_, value) => Ok(value.cloned().unwrap_or_default()),
        }
    }
}

/// Splits at the white space outside quotes. The words keep their quotes and escapes.
pub fn split(text: &str) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_separator = |char: char| {
        match (quote, char) {
            _ if is_escaped => is_escaped = false,
            (None | Some('"'), '\\') => is_escaped = true,
            (None, '\'' | '"') => quote = Some(char),
            (None, _) => return char.is_whitespace(),
            (Some(open), _) => quote = (char != open).then_some(open),
        }
        false
    };
    text.split(is_separator).filter(|word| !word.is_empty()).collect()
}

/// A word that expands to `text`, whatever the variables are.
pub fn literal(text: &str) -> String {
    let is_plain = |char: char| char.is_ascii_alphanumeric() || "_-./*".contains(char);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

/// The JSON form of an instruction's arguments. No engine can take a part of it for a heredoc.
pub fn json(arguments: &[String]) -> String {
    serde_json::Value::from(arguments).to_string().replace("<<", r"\u003c\u003c")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn variables() -> Variables {
        let args = [("A", "one"), ("EMPTY", "")].map(|(name, value)| (name.into(), value.into()));
        Variables { args: args.into(), ..Default::default() }
    }

    #[test]
    fn words_expand_as_dockers_do() {
        for (word, expected) in [
            ("$A/${A}s/$As", "one/ones/"),
            (r#"'$A'"$A \$A \n"\$A"#, r"$Aone $A \n$A"),
            ("${EMPTY:-x}${EMPTY-y}${NONE-z}", "xz"),
            ("${A:+x}${EMPTY:+y}${EMPTY+z}", "xz"),
            ("${NONE:-${A:-x}}", "one"),
            ("5$", "5$"),
        ] {
            assert_eq!(variables().expand(word).unwrap(), expected, "{word}");
        }
        for word in ["${A", "${}", "'a", "${A%x}", "${NONE:?why}", &"${N:-".repeat(10_000)] {
            assert!(variables().expand(word).is_err(), "{word}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_a_literal_is_one_word_that_gives_its_text(text in r#"[aA$'"\\{}<= é]{0,12}"#) {
            let word = literal(&text);
            prop_assert_eq!(split(&word), [&word]);
            prop_assert_eq!(variables().expand(&word), Ok(text.clone()));
            let encoded = json(std::slice::from_ref(&text));
            prop_assert!(!encoded.contains("<<"));
            prop_assert_eq!(serde_json::from_str::<[String; 1]>(&encoded).unwrap(), [text]);
        }
    }
}
