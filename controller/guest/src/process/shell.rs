//! Hands a command's text to a shell.

use std::{
    fs::File,
    io::{self, Write},
};

use rustix::fs::{MemfdFlags, Mode, fchmod, memfd_create};
use sandgate_proto::guest::GuestConfig;

use super::environment::Environment;
use crate::limits::MAX_ARGUMENT_BYTES;

/// Where a command that is too long for an argument finds its text.
const SCRIPT_PATH: &str = "/proc/self/fd/3";
/// Holds the text of a command that must not appear in the shell's arguments.
const TEXT_VARIABLE: &str = "SANDGATE_COMMAND";
const DEFAULT_SHELL: [&str; 2] = ["sh", "-c"];

pub struct Shell {
    words: Vec<String>,
    prefer_bash: bool,
}

#[derive(Default)]
pub struct Invocation {
    pub argv: Vec<String>,
    pub variable: Option<(&'static str, String)>,
    /// To be the command's descriptor 3.
    pub script: Option<File>,
}

impl Shell {
    pub fn new(config: &GuestConfig) -> Self {
        let words = match &config.shell[..] {
            [] => DEFAULT_SHELL.map(String::from).into(),
            words => words.to_vec(),
        };
        Self { words, prefer_bash: config.prefer_bash }
    }

    pub fn invoke(
        &self,
        text: &str,
        prefer_bash: Option<bool>,
        environment: &Environment,
    ) -> io::Result<Invocation> {
        let prefer_bash = prefer_bash.unwrap_or(self.prefer_bash);
        let mut argv = self.words.clone();
        if prefer_bash && argv == DEFAULT_SHELL && environment.has_program("bash") {
            argv[0] = "bash".to_owned();
        }
        let is_posix = argv.iter().any(|word| {
            let name = word.rsplit('/').next().unwrap_or_default();
            ["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"].contains(&name)
        });
        let hides_text = prefer_bash && is_posix;
        // The shell would take such text for its own options.
        let padding = if is_posix && text.starts_with(['-', '+']) { " " } else { "" };
        let overhead = if hides_text { TEXT_VARIABLE.len() + 1 } else { padding.len() };
        if overhead + text.len() >= MAX_ARGUMENT_BYTES {
            return through_file(argv, text, is_posix);
        }
        if hides_text {
            argv.push(format!("eval \"unset {TEXT_VARIABLE}; ${TEXT_VARIABLE}\""));
            return Ok(Invocation {
                argv,
                variable: Some((TEXT_VARIABLE, text.to_owned())),
                script: None,
            });
        }
        argv.push(format!("{padding}{text}"));
        Ok(Invocation { argv, ..Default::default() })
    }
}

/// Text that fits no argument goes through a file in memory, which leaves stdin alone.
fn through_file(mut argv: Vec<String>, text: &str, is_posix: bool) -> io::Result<Invocation> {
    let mut script = File::from(memfd_create(c"command", MemfdFlags::CLOEXEC)?);
    fchmod(&script, Mode::RUSR)?;
    if is_posix {
        // On the first line, so that line numbers stay right.
        script.write_all(b"exec 3<&-; ")?;
        argv.push(format!(". {SCRIPT_PATH}"));
    } else {
        // An interpreter takes a file in place of its `-c TEXT` or `-e TEXT`.
        argv.pop_if(|flag| flag == "-c" || flag == "-e");
        argv.push(SCRIPT_PATH.to_owned());
    }
    script.write_all(text.as_bytes())?;
    Ok(Invocation { argv, variable: None, script: Some(script) })
}
