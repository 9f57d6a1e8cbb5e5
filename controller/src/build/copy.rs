//! Rewrites COPY and ADD.
//!
//! The context lies in a directory of the engine's archive, and each source gets that prefix. So
//! no source can be a URL unless this module lets it be one, no engine applies a `.dockerignore`
//! again, and `COPY .` takes neither the new Dockerfile nor the files of heredocs.

use std::collections::BTreeMap;

use sandgate_proto::Failure;

use super::{
    dockerfile::Instruction,
    ignore::{Patterns, clean},
    limits::MAX_CHMOD_MODES,
    words::{self, Variables},
};

pub const CONTEXT_DIR: &str = "context";

/// What the engine's archive needs besides the context.
#[derive(Default)]
pub struct Files {
    /// The path, mode and content of each heredoc.
    pub inline: Vec<(String, u32, String)>,
    /// For each mode of `--chmod`, the sources that go into its [`chmod_dir`] with that mode.
    pub chmods: BTreeMap<u32, Patterns>,
    /// The engine fetches a source from a URL.
    pub has_remote: bool,
}

pub fn chmod_dir(mode: u32) -> String {
    format!("{CONTEXT_DIR}-{mode:o}")
}

pub struct Copy<'a> {
    pub instruction: &'a Instruction,
    /// The engine's name for what `--from` names.
    pub from: Option<String>,
    pub variables: &'a Variables,
    pub is_administrator: bool,
}

impl Copy<'_> {
    /// The flags and arguments for the engine.
    pub fn rewrite(&self, files: &mut Files) -> Result<String, Failure> {
        let instruction = self.instruction;
        let (flags, mode) = self.flags()?;
        let written = instruction.json().unwrap_or_else(|| {
            words::split(&instruction.arguments).into_iter().map(str::to_owned).collect()
        });
        let [sources @ .., destination] = &written[..] else { return Err(self.too_few()) };
        let (mut sources, mut heredocs) = (sources.iter(), instruction.heredocs.iter());
        let mut rewritten = Vec::new();
        while let Some(source) = sources.next() {
            let path = if source.starts_with("<<")
                && let Some(heredoc) = heredocs.next()
            {
                if matches!(source.as_str(), "<<" | "<<-") {
                    sources.next();
                }
                if self.from.is_some()
                    || clean(&heredoc.name) != [&heredoc.name]
                    || heredoc.name == ".."
                {
                    return Err(instruction
                        .line
                        .invalid("a heredoc needs a name, and no `--from`"));
                }
                let content = match heredoc.is_quoted {
                    true => Ok(heredoc.content.clone()),
                    false => self.variables.expand_heredoc(&heredoc.content),
                };
                let content = content.map_err(|problem| instruction.line.invalid(problem))?;
                let path = format!("heredoc-{}/{}", files.inline.len(), heredoc.name);
                files.inline.push((path.clone(), mode.unwrap_or(0o644), content));
                path
            } else {
                self.source(self.expand(source)?, mode, files)?
            };
            rewritten.push(words::literal(&path));
        }
        if rewritten.is_empty() {
            return Err(self.too_few());
        }
        rewritten.push(words::literal(&self.expand(destination)?));
        Ok(flags + &words::json(&rewritten))
    }

    /// The flags that the engine takes, and the mode of `--chmod`.
    fn flags(&self) -> Result<(String, Option<u32>), Failure> {
        let line = self.instruction.line;
        let mut flags =
            self.from.as_ref().map(|from| format!("--from={from} ")).unwrap_or_default();
        let mut mode = None;
        for (name, value) in &self.instruction.flags {
            let value = self.expand(value)?;
            match name.as_str() {
                "from" if self.from.is_some() => {}
                // It only changes how BuildKit caches the layer.
                "link" => {}
                "chown" if value.split(':').all(super::settings::is_name) => {
                    flags += &format!("--chown={value} ");
                }
                "chown" => return Err(line.invalid("write `--chown=USER` or `--chown=USER:GROUP`")),
                "chmod" => {
                    let bits = u32::from_str_radix(&value, 8).ok().filter(|bits| *bits <= 0o7777);
                    mode = Some(bits.ok_or_else(|| self.no_chmod())?);
                }
                _ => return Err(self.instruction.unknown_flag(name)),
            }
        }
        Ok((flags, mode))
    }

    fn source(
        &self,
        path: String,
        mode: Option<u32>,
        files: &mut Files,
    ) -> Result<String, Failure> {
        let Instruction { line, keyword, .. } = self.instruction;
        let is_remote = path.contains("://") || path.starts_with("git@");
        if is_remote && !(*keyword == "ADD" && self.is_administrator) {
            return Err(match *keyword {
                "ADD" => line.for_administrators("ADD a URL", "put the file in the context"),
                _ => line.invalid("COPY takes no URL: use ADD"),
            });
        }
        if is_remote {
            let is_git = path.split('#').next().is_some_and(|url| url.ends_with(".git"));
            if is_git || !(path.starts_with("http://") || path.starts_with("https://")) {
                return Err(line.unsupported("ADD of a repository needs BuildKit: RUN `git clone`"));
            }
        }
        files.has_remote |= is_remote;
        if is_remote || self.from.is_some() {
            return if mode.is_some() { Err(self.no_chmod()) } else { Ok(path) };
        }
        let path = clean(&format!("/{path}")).join("/");
        let Some(mode) = mode else { return Ok(format!("{CONTEXT_DIR}/{path}")) };
        let pattern = if path.is_empty() { "**" } else { &path };
        let added = files.chmods.entry(mode).or_default().add(pattern, false);
        added.map_err(|problem| line.invalid(problem))?;
        if files.chmods.len() > MAX_CHMOD_MODES {
            let problem = format!("`--chmod` may have {MAX_CHMOD_MODES} modes in all: RUN `chmod`");
            return Err(line.invalid(problem));
        }
        Ok(format!("{}/{path}", chmod_dir(mode)))
    }

    fn expand(&self, word: &str) -> Result<String, Failure> {
        self.variables.expand(word).map_err(|problem| self.instruction.line.invalid(problem))
    }

    fn too_few(&self) -> Failure {
        let Instruction { line, keyword, .. } = self.instruction;
        line.invalid(format!("{keyword} needs a source and a destination"))
    }

    fn no_chmod(&self) -> Failure {
        self.instruction.line.unsupported(
            "`--chmod` takes an octal mode, for files of the context and heredocs: RUN `chmod`",
        )
    }
}
