//! Glob patterns. A walk carries the set of positions that its path has reached in the pattern, so
//! matching never backtracks over directories and skips those below which nothing can match.

use sandgate_proto::{Failure, v1::ErrorReason};

use super::limits::{MAX_GLOB_BYTES, MAX_GLOB_EXPANSIONS};

/// The segments of every alternative, one after another.
#[derive(Clone)]
pub struct Pattern {
    segments: Vec<Segment>,
    starts: Vec<usize>,
}

/// Indices of the segments that the next name may match, ascending.
pub struct Positions(Vec<usize>);

#[derive(Clone)]
enum Segment {
    /// Any number of directories.
    Directories {
        hidden_too: bool,
    },
    Directory(Name),
    /// Ends an alternative.
    File(Name),
}

#[derive(Clone)]
struct Name(Vec<Token>);

#[derive(Clone, PartialEq)]
enum Token {
    Literal(char),
    AnyOne,
    AnyRun,
    Class { negated: bool, ranges: Box<[(char, char)]> },
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        if text.is_empty() {
            return Err(invalid("the pattern is empty; `*` matches every name".into()));
        }
        if text.len() > MAX_GLOB_BYTES {
            return Err(invalid(format!("the pattern is longer than {MAX_GLOB_BYTES} bytes")));
        }
        let mut pattern = Self { segments: Vec::new(), starts: Vec::new() };
        for alternative in expand_braces(text)? {
            if alternative.split('/').any(|name| name == "..") {
                return Err(invalid("a pattern cannot hold `..`; search from higher up".into()));
            }
            pattern.add(&alternative, text.contains('/'));
        }
        Ok(pattern)
    }

    fn add(&mut self, alternative: &str, anchored: bool) {
        let mut names: Vec<_> =
            alternative.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if anchored && names.last() == Some(&"**") {
            names.push("*");
        } else if alternative.ends_with('/') {
            // It names directories, and only files match.
            return;
        }
        let Some(file) = names.pop() else { return };
        self.starts.push(self.segments.len());
        if !anchored {
            self.segments.push(Segment::Directories { hidden_too: true });
        }
        names.dedup_by(|next, before| *next == "**" && *before == "**");
        self.segments.extend(names.into_iter().map(|name| match name {
            "**" => Segment::Directories { hidden_too: false },
            _ => Segment::Directory(Name::parse(name)),
        }));
        self.segments.push(Segment::File(Name::parse(file)));
    }

    pub fn at_top(&self) -> Positions {
        self.positions(self.starts.iter().copied())
    }

    /// None if nothing below that directory can match.
    pub fn enter(&self, positions: &Positions, directory: &str) -> Option<Positions> {
        let below = self.positions(positions.0.iter().filter_map(|&at| match &self.segments[at] {
            Segment::Directories { hidden_too } => {
                (*hidden_too || !directory.starts_with('.')).then_some(at)
            }
            Segment::Directory(name) => name.matches(directory).then_some(at + 1),
            Segment::File(_) => None,
        }));
        (!below.0.is_empty()).then_some(below)
    }

    pub fn matches(&self, positions: &Positions, file: &str) -> bool {
        positions
            .0
            .iter()
            .any(|&at| matches!(&self.segments[at], Segment::File(name) if name.matches(file)))
    }

    /// Adds the position after each `**`, which may match nothing.
    fn positions(&self, reached: impl Iterator<Item = usize>) -> Positions {
        let mut positions = Vec::new();
        for at in reached {
            positions.push(at);
            if matches!(self.segments[at], Segment::Directories { .. }) {
                positions.push(at + 1);
            }
        }
        positions.sort_unstable();
        positions.dedup();
        Positions(positions)
    }
}

impl Name {
    fn parse(text: &str) -> Self {
        let characters: Vec<char> = text.chars().collect();
        let mut rest = &characters[..];
        let mut tokens = Vec::new();
        while let [first, after @ ..] = rest {
            let token;
            (token, rest) = match first {
                '*' => (Token::AnyRun, after),
                '?' => (Token::AnyOne, after),
                '[' => parse_class(after).unwrap_or((Token::Literal('['), after)),
                _ => (Token::Literal(*first), after),
            };
            if token != Token::AnyRun || tokens.last() != Some(&Token::AnyRun) {
                tokens.push(token);
            }
        }
        Self(tokens)
    }

    /// Only the latest `*` is ever retried, which bounds the time by the name's length squared.
    fn matches(&self, name: &str) -> bool {
        if name.starts_with('.') && self.0.first() != Some(&Token::Literal('.')) {
            return false;
        }
        let (mut tokens, mut rest) = (&self.0[..], name.chars());
        let mut retry = None;
        loop {
            if let [Token::AnyRun, after @ ..] = tokens {
                tokens = after;
                retry = Some((after, rest.clone()));
            }
            match (tokens, rest.next(), &mut retry) {
                ([], None, _) => return true,
                ([token, after @ ..], Some(next), _) if token.accepts(next) => tokens = after,
                (_, Some(_), Some((after_run, run_end))) => {
                    run_end.next();
                    (tokens, rest) = (after_run, run_end.clone());
                }
                _ => return false,
            }
        }
    }
}

impl Token {
    fn accepts(&self, character: char) -> bool {
        match self {
            Self::Literal(literal) => *literal == character,
            Self::AnyOne | Self::AnyRun => true,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|(low, high)| (low..=high).contains(&&character)) != *negated
            }
        }
    }
}

/// Takes what follows a `[`. None if the class is never closed.
fn parse_class(text: &[char]) -> Option<(Token, &[char])> {
    let negated = matches!(text.first(), Some('!' | '^'));
    let text = &text[usize::from(negated)..];
    // A `]` that comes first is a member.
    let close = 1 + text.get(1..)?.iter().position(|&character| character == ']')?;
    let mut members = &text[..close];
    let mut ranges = Vec::new();
    while let [low, '-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        ranges.push((*low, *high));
        members = rest;
    }
    Some((Token::Class { negated, ranges: ranges.into() }, &text[close + 1..]))
}

fn expand_braces(text: &str) -> Result<Vec<String>, Failure> {
    let mut expanded = Vec::new();
    // Each text with an offset, before which its braces are literal.
    let mut pending = vec![(text.to_owned(), 0)];
    while let Some((text, from)) = pending.pop() {
        match first_group(&text, from).as_deref() {
            Some(&[_, close]) => pending.push((text, close + 1)),
            Some(marks @ &[open, .., close]) => pending.extend(marks.windows(2).map(|pair| {
                ([&text[..open], &text[pair[0] + 1..pair[1]], &text[close + 1..]].concat(), open)
            })),
            _ => expanded.push(text),
        }
        if expanded.len() + pending.len() > MAX_GLOB_EXPANSIONS {
            let problem = format!("the braces give more than {MAX_GLOB_EXPANSIONS} patterns");
            return Err(invalid(problem).with("limit_expansions", MAX_GLOB_EXPANSIONS));
        }
    }
    Ok(expanded)
}

/// The positions of the next `{`, its own commas and its `}`.
fn first_group(text: &str, from: usize) -> Option<Vec<usize>> {
    let open = from + text[from..].find('{')?;
    let (mut marks, mut depth) = (vec![open], 0);
    for (at, byte) in text.bytes().enumerate().skip(open + 1) {
        match (byte, depth) {
            (b',', 0) => marks.push(at),
            (b'}', 0) => {
                marks.push(at);
                return Some(marks);
            }
            (b'{', _) => depth += 1,
            (b'}', _) => depth -= 1,
            _ => {}
        }
    }
    None
}

fn invalid(problem: String) -> Failure {
    Failure::new(ErrorReason::InvalidPattern, problem)
}
