//! Splits a Dockerfile into its instructions.

use std::fmt::Display;

use sandgate_proto::{Failure, v1::ErrorReason};

use super::{limits::MAX_DOCKERFILE_BYTES, words};
use crate::{model::describe_size, spec::ImageReference};

const KEYWORDS: [&str; 18] = [
    "ADD",
    "ARG",
    "CMD",
    "COPY",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "FROM",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "RUN",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
];

/// Where an instruction stands, for errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line(pub usize);

#[derive(Debug, PartialEq, Eq)]
pub struct Instruction {
    pub line: Line,
    pub keyword: &'static str,
    /// Each `--name=value`, or `--name` with an empty value.
    pub flags: Vec<(String, String)>,
    /// The rest, with its continuation lines joined.
    pub arguments: String,
    pub heredocs: Vec<Heredoc>,
    /// Keyword, flags and arguments, as they were written.
    pub text: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Heredoc {
    pub name: String,
    pub is_quoted: bool,
    pub content: String,
}

impl Line {
    pub fn invalid(self, problem: impl Display) -> Failure {
        self.failure(ErrorReason::InvalidArgument, problem)
    }

    pub fn unsupported(self, problem: impl Display) -> Failure {
        self.failure(ErrorReason::Unsupported, problem)
    }

    pub fn for_administrators(self, action: &str, remedy: &str) -> Failure {
        let problem = format!("only an administrator may {action}: {remedy}");
        self.failure(ErrorReason::PolicyDenied, problem)
    }

    fn failure(self, reason: ErrorReason, problem: impl Display) -> Failure {
        let message = format!("dockerfile: line {}: {problem}", self.0);
        Failure::new(reason, message).with("field", "dockerfile").with("line", self.0)
    }
}

impl Instruction {
    /// The arguments, if they are in the JSON form.
    pub fn json(&self) -> Option<Vec<String>> {
        serde_json::from_str(&self.arguments).ok()
    }

    pub fn unknown_flag(&self, name: &str) -> Failure {
        let keyword = self.keyword;
        self.line.unsupported(format!("`{keyword} --{name}` is not supported: leave the flag out"))
    }
}

pub fn parse(dockerfile: &[u8], is_administrator: bool) -> Result<Vec<Instruction>, Failure> {
    if dockerfile.len() > MAX_DOCKERFILE_BYTES {
        let max = describe_size(MAX_DOCKERFILE_BYTES as u64);
        let problem = format!("is larger than {max}: move its scripts to files of the context");
        return Err(Failure::invalid("dockerfile", problem));
    }
    let text = str::from_utf8(dockerfile).ok().filter(|text| !text.contains('\0'));
    let text =
        text.ok_or_else(|| Failure::invalid("dockerfile", "is not UTF-8 text: save it as UTF-8"))?;
    let mut lines = (1..).map(Line).zip(text.trim_start_matches('\u{feff}').lines());
    check_directives(lines.clone(), is_administrator)?;

    let has_code = |(_, text): &(Line, &str)| text.trim().chars().next().is_some_and(|c| c != '#');
    let mut instructions = Vec::new();
    while let Some((line, mut piece)) = lines.find(has_code) {
        let mut text = String::new();
        while let Some(continued) = piece.trim_end_matches([' ', '\t', '\r']).strip_suffix('\\') {
            text += continued;
            piece = lines.find(has_code).map_or("", |(_, piece)| piece);
        }
        text += piece;
        let mut instruction = instruction(line, text.trim())?;
        if matches!(instruction.keyword, "RUN" | "COPY" | "ADD") && instruction.json().is_none() {
            instruction.heredocs = heredocs(&instruction, &mut lines)?;
        }
        instructions.push(instruction);
    }
    Ok(instructions)
}

fn check_directives<'a>(
    lines: impl Iterator<Item = (Line, &'a str)>,
    is_administrator: bool,
) -> Result<(), Failure> {
    let directives = lines
        .map_while(|(line, text)| Some((line, text.trim().strip_prefix('#')?.split_once('=')?)));
    for (line, (name, value)) in directives {
        let frontend = ImageReference::parse(value.trim());
        match name.trim().to_ascii_lowercase().as_str() {
            "syntax" if !is_administrator => {
                return Err(line.for_administrators("use `# syntax=`", "remove the line"));
            }
            "syntax" if !frontend.is_on_docker_hub() || frontend.path != "docker/dockerfile" => {
                let problem = "no frontend but docker/dockerfile is supported: remove the line";
                return Err(line.unsupported(problem));
            }
            "escape" if value.trim() != "\\" => {
                return Err(line.unsupported("`# escape=` is not supported: escape with `\\`"));
            }
            "syntax" | "escape" | "check" => {}
            _ => break,
        }
    }
    Ok(())
}

fn instruction(line: Line, text: &str) -> Result<Instruction, Failure> {
    fn first_word(text: &str) -> (&str, &str) {
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        (word, rest.trim_start())
    }
    let (word, mut rest) = first_word(text);
    let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
    let keyword = keyword.ok_or_else(|| {
        line.invalid(format!("{word:?} is no instruction. To go on with a line, end it with `\\`"))
    })?;
    let mut flags = Vec::new();
    while let Some((flag, after)) = rest.strip_prefix("--").map(first_word) {
        let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
        flags.push((name.to_owned(), value.to_owned()));
        rest = after;
    }
    if rest.is_empty() {
        return Err(line.invalid(format!("{keyword} needs an argument")));
    }
    let (arguments, text) = (rest.to_owned(), text.to_owned());
    Ok(Instruction { line, keyword, flags, arguments, heredocs: Vec::new(), text })
}

fn heredocs<'a>(
    instruction: &Instruction,
    lines: &mut impl Iterator<Item = (Line, &'a str)>,
) -> Result<Vec<Heredoc>, Failure> {
    let (mut words, mut heredocs) = (words::split(&instruction.arguments).into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let operator = word.trim_start_matches(|char: char| char.is_ascii_digit());
        let Some(rest) = operator.strip_prefix("<<") else { continue };
        let (strips_tabs, rest) = rest.strip_prefix('-').map_or((false, rest), |rest| (true, rest));
        let written = if rest.is_empty() { words.next().unwrap_or_default() } else { rest };
        let name = written.replace(['\'', '"', '\\'], "");
        // This leaves out a shift, as in `$((1 << 2))`, and `<<<`.
        let is_name = name.starts_with(|char: char| char.is_alphabetic() || "_.".contains(char))
            && name.chars().all(|char| char.is_alphanumeric() || "_.-".contains(char));
        if !is_name {
            continue;
        }
        let mut content = String::new();
        loop {
            let unended = || instruction.line.invalid(format!("no line `{name}` ends the heredoc"));
            let (_, text) = lines.next().ok_or_else(unended)?;
            let text = if strips_tabs { text.trim_start_matches('\t') } else { text };
            if text == name {
                break;
            }
            content.extend([text, "\n"]);
        }
        heredocs.push(Heredoc { is_quoted: name != written, name, content });
    }
    Ok(heredocs)
}
