//! The patterns of a `.dockerignore`, as Docker reads them.
//!
//! All patterns form one automaton that reads a path a character at a time. Unlike a library's
//! matcher it also tells whether an exception could match below a directory, which is what lets a
//! client skip an ignored tree.

use std::{ops::RangeInclusive, str::Chars};

use sandgate_proto::{Failure, v1::ErrorReason};

use super::limits::{MAX_DOCKERIGNORE_BYTES, MAX_MATCH_STEPS};
use crate::model::describe_size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Kept,
    /// Ignored, but an exception may keep something below it.
    Searched,
    Ignored,
}

enum Token {
    Char(char),
    /// `?`
    AnyChar,
    Class {
        is_negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
    /// `*`
    AnyName,
    /// Any text, slashes too.
    AnyText,
    /// Matches nothing, and may skip the next two tokens. With them it forms `**/`.
    Optional,
    End,
}

#[derive(Clone, Default)]
struct State {
    /// The tokens that may read the next character, in order.
    positions: Vec<usize>,
    /// The last pattern that matched the path so far, or one of its directories.
    winner: Option<usize>,
}

#[derive(Default)]
pub struct Patterns {
    /// Each token with the index of its pattern.
    tokens: Vec<(Token, usize)>,
    is_exception: Vec<bool>,
    start: State,
    /// Paths come by directory, so the state after the last directory is kept.
    last_directory: Option<(String, State)>,
    steps: u64,
}

/// For each path, whether a client should send it.
pub fn filter(dockerignore: &[u8], paths: &[impl AsRef<[u8]>]) -> Result<Vec<bool>, Failure> {
    let mut patterns = Patterns::parse(dockerignore)?;
    paths.iter().map(|path| Ok(patterns.judge(path.as_ref())? != Verdict::Ignored)).collect()
}

/// Resolves `.` and `..` by the text alone. A `..` above the root stays.
pub fn clean(path: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if names.last().is_some_and(|last| *last != "..") || path.starts_with('/') => {
                names.pop();
            }
            name => names.push(name),
        }
    }
    names
}

impl Patterns {
    pub fn parse(dockerignore: &[u8]) -> Result<Self, Failure> {
        let invalid = |problem: String| Failure::invalid("dockerignore", problem);
        if dockerignore.len() > MAX_DOCKERIGNORE_BYTES {
            let max = describe_size(MAX_DOCKERIGNORE_BYTES as u64);
            return Err(invalid(format!("is larger than {max}: use fewer, wider patterns")));
        }
        // Docker would match nothing with UTF-16, and send the files that it should leave out.
        if dockerignore.contains(&0) {
            return Err(invalid("is not UTF-8 text: save it as UTF-8".into()));
        }
        let text = String::from_utf8_lossy(dockerignore);
        let mut patterns = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            if line.starts_with('#') {
                continue;
            }
            let added = match line.trim().strip_prefix('!') {
                Some("") => Err("`!` needs a pattern after it"),
                Some(exception) => patterns.add(&clean(exception.trim()).join("/"), true),
                None => patterns.add(&clean(line.trim()).join("/"), false),
            };
            added.map_err(|problem| invalid(format!("line {number}: {problem}")))?;
        }
        Ok(patterns)
    }

    /// `pattern` is a clean, relative path.
    pub fn add(&mut self, pattern: &str, is_exception: bool) -> Result<(), &'static str> {
        let (index, first) = (self.is_exception.len(), self.tokens.len());
        self.tokens.extend(tokenize(pattern)?.into_iter().map(|token| (token, index)));
        self.is_exception.push(is_exception);
        let positions = self.with_skips(vec![first]);
        self.start.positions.extend(positions);
        Ok(())
    }

    /// The last pattern that matches a path, or a directory above it, decides.
    pub fn judge(&mut self, path: &[u8]) -> Result<Verdict, Failure> {
        let path = String::from_utf8_lossy(path);
        let (directory, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let state = match self.last_directory.take() {
            Some((last, state)) if last == directory => state,
            _ => self.read(self.start.clone(), directory)?,
        };
        self.last_directory = Some((directory.to_owned(), state.clone()));
        let state = self.read(state, name)?;
        let State { positions, winner } = self.read(state, "/")?;
        let Some(winner) = winner.filter(|winner| !self.is_exception[*winner]) else {
            return Ok(Verdict::Kept);
        };
        let mut alive = positions.iter().map(|position| self.tokens[*position].1);
        let may_keep = alive.any(|pattern| pattern > winner && self.is_exception[pattern]);
        Ok(if may_keep { Verdict::Searched } else { Verdict::Ignored })
    }

    fn read(&mut self, mut state: State, text: &str) -> Result<State, Failure> {
        for char in text.chars() {
            self.steps += state.positions.len() as u64;
            if self.steps > MAX_MATCH_STEPS {
                let message = "the patterns take too long to match: use fewer that start with `**`";
                return Err(Failure::new(ErrorReason::LimitExceeded, message));
            }
            let mut next = Vec::new();
            for &position in &state.positions {
                match &self.tokens[position] {
                    (Token::End, pattern) if char == '/' => {
                        state.winner = state.winner.max(Some(*pattern));
                    }
                    (Token::AnyText, _) => next.push(position),
                    (Token::AnyName, _) if char != '/' => next.push(position),
                    (Token::AnyChar, _) if char != '/' => next.push(position + 1),
                    (Token::Char(wanted), _) if char == *wanted => next.push(position + 1),
                    (Token::Class { is_negated, ranges }, _) => {
                        self.steps += ranges.len() as u64;
                        if ranges.iter().any(|range| range.contains(&char)) != *is_negated {
                            next.push(position + 1);
                        }
                    }
                    _ => {}
                }
            }
            state.positions = self.with_skips(next);
        }
        Ok(state)
    }

    /// Adds the positions that follow tokens which may match nothing. It only looks ahead, so one
    /// pass in order finds them all, each once.
    fn with_skips(&self, mut pending: Vec<usize>) -> Vec<usize> {
        let mut all = Vec::with_capacity(pending.len());
        pending.reverse();
        while let Some(position) = pending.pop() {
            if all.last() == Some(&position) {
                continue;
            }
            all.push(position);
            let skips: &[usize] = match self.tokens[position].0 {
                Token::AnyName | Token::AnyText => &[1],
                Token::Optional => &[1, 3],
                _ => &[],
            };
            for reached in skips.iter().map(|skip| position + skip) {
                pending.insert(pending.partition_point(|later| *later > reached), reached);
            }
        }
        all
    }
}

fn tokenize(pattern: &str) -> Result<Vec<Token>, &'static str> {
    let (mut tokens, mut chars) = (Vec::new(), pattern.chars());
    // Docker compares the path's end with a pattern such as `**.log`.
    if let Some(suffix) = pattern.strip_prefix("**")
        && !suffix.starts_with('/')
        && !suffix.contains(['*', '?', '[', ']', '\\'])
    {
        tokens.push(Token::AnyText);
        chars = suffix.chars();
    }
    while let Some(char) = chars.next() {
        match char {
            '*' if skip(&mut chars, '*') => {
                skip(&mut chars, '/');
                match chars.as_str() {
                    "" => tokens.push(Token::AnyText),
                    _ => tokens.extend([Token::Optional, Token::AnyText, Token::Char('/')]),
                }
            }
            '*' => tokens.push(Token::AnyName),
            '?' => tokens.push(Token::AnyChar),
            '[' => {
                tokens.push(class(&mut chars).ok_or("a `[...]` is not valid: for `[` write `\\[`")?)
            }
            '\\' => {
                tokens.push(Token::Char(chars.next().ok_or("it ends in `\\`: use `/` in paths")?))
            }
            char => tokens.push(Token::Char(char)),
        }
    }
    tokens.push(Token::End);
    Ok(tokens)
}

fn class(chars: &mut Chars<'_>) -> Option<Token> {
    let member = |chars: &mut Chars<'_>| match chars.next()? {
        '\\' => chars.next(),
        '-' | ']' => None,
        char => Some(char),
    };
    let (is_negated, mut ranges) = (skip(chars, '^'), Vec::new());
    while ranges.is_empty() || !skip(chars, ']') {
        let low = member(chars)?;
        ranges.push(low..=if skip(chars, '-') { member(chars)? } else { low });
    }
    Some(Token::Class { is_negated, ranges })
}

/// Takes the next character if it is `wanted`.
pub fn skip(chars: &mut Chars<'_>, wanted: char) -> bool {
    chars.as_str().starts_with(wanted) && chars.next().is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Verdict::*, *};

    fn verdict(dockerignore: &str, path: &str) -> Verdict {
        Patterns::parse(dockerignore.as_bytes()).unwrap().judge(path.as_bytes()).unwrap()
    }

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        for (dockerignore, path, expected) in [
            ("*.log", "a.log", Ignored),
            ("*.log", "d/a.log", Kept),
            ("**/*.log", "a.log", Ignored),
            ("**/*.log", "d/e/a.log", Ignored),
            ("**.log", "d/a.log", Ignored),
            ("a/**/z", "a/z", Ignored),
            ("a/**/z", "a/b/c/z/below", Ignored),
            ("a/**/z", "a/bz", Kept),
            ("a/**", "a", Kept),
            ("a/**", "a/b", Ignored),
            ("/a/", "a/b", Ignored),
            ("./b/../a", "a", Ignored),
            ("../a", "a", Kept),
            (".", "a", Kept),
            ("a?", "aé", Ignored),
            ("a?b", "a/b", Kept),
            ("[a-c]", "b", Ignored),
            ("[^a-c]", "b", Kept),
            ("[!a]", "b", Kept),
            ("\\*", "a", Kept),
            ("a.(b)+", "a.(b)+", Ignored),
            ("#a", "#a", Kept),
            (" #a", "#a", Ignored),
            ("\u{feff}a \r\n\r\nb\r\n", "a", Ignored),
            ("*\n! /a", "a/b", Kept),
            ("!a\n*", "a", Ignored),
            ("*.md\n!README*.md\nREADME-secret.md", "README-secret.md", Ignored),
            ("a\n!a/b/keep", "a/b", Searched),
            ("a\n!a/b/keep", "a/c", Ignored),
            ("a\n!**/keep", "a/c", Searched),
            ("!**/keep\na", "a", Ignored),
        ] {
            assert_eq!(verdict(dockerignore, path), expected, "{dockerignore:?} on {path}");
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_line() {
        for (dockerignore, words) in [
            (&b"a\n!"[..], "line 2"),
            (b"[a", "line 1"),
            (b"\n\n[]", "line 3"),
            (b"dir\\", "line 1"),
            (b"\xff\xfea\0", "UTF-8"),
        ] {
            let message = Patterns::parse(dockerignore).err().unwrap().message;
            assert!(message.contains(words), "{message}");
        }
    }

    /// The definition, by recursion over whole names.
    fn matches(pattern: &[&str], names: &[&str]) -> bool {
        match (pattern, names) {
            ([], _) => true,
            (_, []) => false,
            (["**"], _) => true,
            (["**", rest @ ..], _) => matches(rest, names) || matches(pattern, &names[1..]),
            ([first, rest @ ..], [name, below @ ..]) => {
                wildmatch::WildMatch::new(first).matches(name) && matches(rest, below)
            }
        }
    }

    proptest! {
        #![proptest_config(crate::model::proptest_config())]

        #[test]
        fn prop_the_last_match_wins_and_no_kept_path_is_below_a_skipped_one(
            lines in prop::collection::vec(r"!?((a|b|ab|\*|a\*|\?|\*\*)/){0,2}(a|b|\*|\*b|\*\*)", 0..5),
            paths in prop::collection::vec("((a|b|ab)/){0,3}(a|b|ab)", 1..8),
        ) {
            let mut patterns = Patterns::parse(lines.join("\n").as_bytes()).unwrap();
            for path in paths {
                let names: Vec<_> = path.split('/').collect();
                let last = lines.iter().rfind(|line| matches(&clean(line.trim_start_matches('!')), &names));
                let is_kept = patterns.judge(path.as_bytes()).unwrap() == Kept;
                prop_assert_eq!(is_kept, last.is_none_or(|line| line.starts_with('!')), "{}", path);
                for depth in (1..names.len()).filter(|_| is_kept) {
                    prop_assert_ne!(patterns.judge(names[..depth].join("/").as_bytes()).unwrap(), Ignored);
                }
            }
        }

        #[test]
        fn prop_no_text_makes_it_panic(text in r"[a/*?\[\]^!\\.\n é-]{0,24}", path: Vec<u8>) {
            drop(filter(text.as_bytes(), &[path]));
        }
    }
}
