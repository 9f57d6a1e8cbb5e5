//! Rewrites RUN for builders that have neither heredocs nor mounts.

use sandgate_proto::Failure;

use super::{dockerfile::Instruction, words};

/// `/dev/shm` is in no layer. The interpreter is called by name, since that mount forbids `exec`.
const RUN_SCRIPT: &str = r#"printf %s "$1" >/dev/shm/script && shift && exec "$@" /dev/shm/script"#;

/// Writes a NUL each second. That fails once the engine has dropped the build's output, and all
/// other processes of the step are then killed. It starts only beside a shell that is PID 1. Any
/// other may share the host's processes, or have a parent that waits for the watchdog's output.
const WATCHDOG: &str = "[ $$ = 1 ] && ({ set +x; } 2>/dev/null; trap '' PIPE; \
    while printf '\\0' >&2; do sleep 1 2>/dev/null || exit; done; kill -9 -1) &";
const POSIX_SHELLS: [&str; 5] = ["sh", "ash", "bash", "dash", "zsh"];

pub const CACHE_NOTE: &str =
    "This step runs without its cache mount, so what it writes there stays in the image.\n";

/// Whether the instruction has a cache mount, the only flag that a step can do without.
pub fn check_flags(instruction: &Instruction) -> Result<bool, Failure> {
    let mut has_cache = false;
    for (name, value) in &instruction.flags {
        let is_plain_cache = value.split(',').any(|field| field == "type=cache")
            && !value.to_ascii_lowercase().contains("from=");
        match name.as_str() {
            "network" if value == "default" => {}
            "mount" if is_plain_cache => has_cache = true,
            "mount" => {
                let problem = "`RUN --mount` needs BuildKit, except for `type=cache` without \
                               `from`: COPY the files, in an earlier stage if they must stay out \
                               of the image";
                return Err(instruction.line.unsupported(problem));
            }
            _ => return Err(instruction.unknown_flag(name)),
        }
    }
    Ok(has_cache)
}

pub fn arguments(instruction: &Instruction, shell: &[String], needs_watchdog: bool) -> String {
    let Instruction { arguments, heredocs, .. } = instruction;
    if let Some(argv) = instruction.json() {
        return words::json(&argv);
    }
    let is_posix = shell
        .iter()
        .any(|word| word.rsplit('/').next().is_some_and(|it| POSIX_SHELLS.contains(&it)));
    // The subshell keeps the command from being PID 1, which no process of the step could kill.
    let watched = |script: &str, is_posix: bool| match needs_watchdog && is_posix {
        true => format!("{WATCHDOG} (eval {}); exit", words::literal(script)),
        false => script.to_owned(),
    };
    if !arguments.contains("<<") {
        return watched(arguments, is_posix);
    }
    let is_only_a_heredoc = match words::split(arguments)[..] {
        [word] => word.starts_with("<<"),
        [word, _] => matches!(word, "<<" | "<<-"),
        _ => false,
    };
    let script = match &heredocs[..] {
        [only] if is_only_a_heredoc => only.content.clone(),
        _ => heredocs.iter().fold(arguments.clone(), |script, heredoc| {
            format!("{script}\n{}{}", heredoc.content, heredoc.name)
        }),
    };
    let Some(shebang) = script.strip_prefix("#!").and_then(|rest| rest.lines().next()) else {
        return words::json(&[shell, &[watched(&script, is_posix)]].concat());
    };
    let interpreter = shebang.trim().splitn(2, [' ', '\t']).map(str::trim);
    let launcher = watched(RUN_SCRIPT, true);
    let argv = ["/bin/sh", "-c", &launcher, "sh", &script].into_iter().chain(interpreter);
    words::json(&argv.map(str::to_owned).collect::<Vec<_>>())
}
