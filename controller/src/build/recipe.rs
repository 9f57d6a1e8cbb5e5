//! Writes the Dockerfile that the engine gets.

use std::collections::BTreeMap;

use sandgate_proto::Failure;

use super::{
    copy::{Copy, Files},
    dockerfile::Instruction,
    limits::{MAX_LINE_BYTES, MAX_STEPS},
    plan::{NamedImage, Plan, Source, Stage, declare_args},
    run,
    words::{self, Variables, literal},
};
use crate::{
    runtime::{BaseImage, BuildLabels},
    spec::RESERVED_PREFIX,
};

/// These arguments need no ARG.
const PROXY_ARGS: [&str; 5] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"];
const MAX_SHOWN_BYTES: usize = 200;

/// The caller's instruction that a step carries out.
#[derive(Clone)]
pub struct Origin {
    pub line: usize,
    /// As it was written, and so with no argument's value.
    pub text: String,
    pub note: &'static str,
}

#[derive(Default)]
pub struct Recipe {
    /// Each line for the engine.
    pub steps: Vec<(String, Origin)>,
    pub files: Files,
}

/// What a stage passes on to one that is based on it.
#[derive(Clone)]
struct State {
    variables: Variables,
    shell: Vec<String>,
    /// The instructions of ONBUILD. None if the engine cannot tell.
    triggers: Option<Vec<String>>,
}

struct Writer<'a> {
    plan: &'a Plan,
    images: &'a BTreeMap<NamedImage, BaseImage>,
    needs_watchdog: bool,
    recipe: Recipe,
}

impl Recipe {
    /// `images` has each of [`Plan::images`]. With `needs_watchdog`, each command of a shell ends
    /// itself when the build is stopped.
    pub fn new(
        plan: &Plan,
        images: &BTreeMap<NamedImage, BaseImage>,
        needs_watchdog: bool,
    ) -> Result<Self, Failure> {
        let mut writer = Writer { plan, images, needs_watchdog, recipe: Self::default() };
        let (mut states, root) = (BTreeMap::<usize, State>::new(), Variables::default());
        for (position, stage) in &plan.stages {
            let mut state = match &stage.base {
                Source::Stage(earlier) => states[earlier].clone(),
                Source::Image(image) => State::of(&images[image], &root),
                Source::Scratch => State::of(&BaseImage::scratch(), &root),
            };
            writer.begin_stage(*position, stage, &mut state)?;
            for (instruction, from) in &stage.body {
                writer.write(instruction, from.as_ref(), &mut state)?;
            }
            states.insert(*position, state);
        }
        Ok(writer.recipe)
    }

    /// All that decides the result, besides the context and the settings.
    pub fn content(&self) -> Vec<u8> {
        let lines: Vec<_> = self.steps.iter().map(|(line, _)| line).collect();
        serde_json::to_vec(&(lines, &self.files.inline)).expect("it is plain text")
    }

    pub fn add_labels(&mut self, labels: &BuildLabels) {
        for (line, origin) in std::mem::take(&mut self.steps) {
            let label = line.starts_with("FROM ").then(|| format!("LABEL {}", labels.each_stage));
            self.steps.push((line, origin.clone()));
            self.steps.extend(label.map(|label| (label, origin)));
        }
        let last = self.steps.last().map(|(_, origin)| origin.clone());
        self.steps.extend(last.map(|origin| (format!("LABEL {}", labels.result), origin)));
    }
}

impl State {
    fn of(image: &BaseImage, root: &Variables) -> Self {
        let mut variables = root.of_new_stage();
        let env = image.env.iter().filter_map(|entry| entry.split_once('='));
        variables.env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let shell = image.shell.clone().unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]);
        Self { variables, shell, triggers: image.triggers.clone() }
    }
}

impl Writer<'_> {
    fn begin_stage(
        &mut self,
        position: usize,
        stage: &Stage,
        state: &mut State,
    ) -> Result<(), Failure> {
        let Stage { from, base, platform, .. } = stage;
        self.check_triggers(from, state.triggers.replace(Vec::new()))?;
        let flag =
            if platform.is_empty() { String::new() } else { format!("--platform={platform} ") };
        self.push(from, format!("FROM {flag}{} AS stage-{position}", self.name_of(base)))?;

        let is_proxy = |name: &str| PROXY_ARGS.iter().any(|it| it.eq_ignore_ascii_case(name));
        let proxies = self.plan.settings.args.iter().filter(|(name, _)| is_proxy(name));
        state.variables.args.extend(proxies.map(|(name, value)| (name.clone(), value.clone())));
        // The engines forget a stage's arguments, and BuildKit passes them on.
        for (name, value) in &state.variables.args {
            self.push(from, format!("ARG {name}={}", literal(value)))?;
        }
        Ok(())
    }

    /// The engine runs a base's triggers as they are, unchecked and without the context's prefix.
    fn check_triggers(
        &self,
        from: &Instruction,
        triggers: Option<Vec<String>>,
    ) -> Result<(), Failure> {
        if !self.plan.settings.is_administrator && triggers.as_ref().is_none_or(|it| !it.is_empty())
        {
            let action = match triggers {
                Some(_) => "build on an image that has ONBUILD instructions",
                None => "build for another platform here, since the engine hides its ONBUILD",
            };
            return Err(from.line.for_administrators(action, "use another base"));
        }
        let needs_rewrite = |trigger: &String| {
            let trigger = trigger.trim_start().to_ascii_lowercase();
            trigger.starts_with("copy")
                || trigger.starts_with("add")
                || (trigger.starts_with("label") && trigger.contains(RESERVED_PREFIX))
        };
        match triggers.into_iter().flatten().find(needs_rewrite) {
            Some(trigger) => Err(from.line.unsupported(format!(
                "the base has `ONBUILD {trigger}`, which is not supported: use a base without \
                 it, and write its steps in the Dockerfile"
            ))),
            None => Ok(()),
        }
    }

    fn write(
        &mut self,
        instruction: &Instruction,
        from: Option<&Source>,
        state: &mut State,
    ) -> Result<(), Failure> {
        let Instruction { line, keyword, arguments, .. } = instruction;
        let (settings, invalid) = (&self.plan.settings, |problem: String| line.invalid(problem));
        if let Some((name, _)) = instruction.flags.first()
            && !matches!(*keyword, "RUN" | "COPY" | "ADD" | "HEALTHCHECK")
        {
            return Err(instruction.unknown_flag(name));
        }
        let (variables, mut note) = (&mut state.variables, "");
        let arguments = match *keyword {
            // The values stand in the Dockerfile, since an engine may log a request's query.
            "ARG" => {
                let names =
                    declare_args(instruction, variables, &settings.args, &self.plan.global_args);
                return names.map_err(invalid)?.iter().try_for_each(|name| {
                    self.push(instruction, format!("ARG {name}={}", literal(&variables.args[name])))
                });
            }
            "ENV" => {
                let pairs = pairs(arguments, variables).map_err(invalid)?;
                let written = write_pairs(&pairs);
                variables.env.extend(pairs);
                written
            }
            "LABEL" => {
                let pairs = pairs(arguments, variables).map_err(invalid)?;
                if let Some((key, _)) = pairs.iter().find(|it| it.0.starts_with(RESERVED_PREFIX)) {
                    return Err(invalid(format!("{key:?} is reserved: choose another key")));
                }
                write_pairs(&pairs)
            }
            "RUN" => {
                if run::check_flags(instruction)? {
                    note = run::CACHE_NOTE;
                }
                run::arguments(instruction, &state.shell, self.needs_watchdog)
            }
            "COPY" | "ADD" => {
                let from = from.map(|source| self.name_of(source));
                let is_administrator = settings.is_administrator;
                Copy { instruction, from, variables, is_administrator }
                    .rewrite(&mut self.recipe.files)?
            }
            "SHELL" => {
                let shell = instruction.json().filter(|shell| !shell.is_empty());
                state.shell = shell.ok_or_else(|| line.invalid(r#"write `SHELL ["sh", "-c"]`"#))?;
                words::json(&state.shell)
            }
            "ONBUILD" if !settings.is_administrator => {
                return Err(line.for_administrators("use ONBUILD", "remove the line"));
            }
            "ONBUILD" => {
                state.triggers.get_or_insert_default().push(arguments.clone());
                arguments.clone()
            }
            _ => instruction.text[keyword.len()..].trim_start().to_owned(),
        };
        self.push_with_note(instruction, format!("{keyword} {arguments}"), note)
    }

    fn name_of(&self, source: &Source) -> String {
        match source {
            Source::Scratch => "scratch".to_owned(),
            Source::Stage(position) => format!("stage-{position}"),
            Source::Image(image) => self.images[image].id.clone(),
        }
    }

    fn push(&mut self, instruction: &Instruction, step: String) -> Result<(), Failure> {
        self.push_with_note(instruction, step, "")
    }

    /// The last guard: each step is one line, and the engine joins it with no other.
    fn push_with_note(
        &mut self,
        Instruction { line, text, .. }: &Instruction,
        step: String,
        note: &'static str,
    ) -> Result<(), Failure> {
        if step.contains(['\n', '\r', '\0']) || step.trim_end().ends_with('\\') {
            return Err(line.invalid("it holds a line break or ends in `\\`: remove that"));
        }
        if step.len() > MAX_LINE_BYTES {
            let problem = format!("it has over {MAX_LINE_BYTES} bytes: move its text to a file");
            return Err(line.invalid(problem));
        }
        if self.recipe.steps.len() >= MAX_STEPS {
            return Err(line.invalid(format!("a build may have at most {MAX_STEPS} steps")));
        }
        let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if text.len() > MAX_SHOWN_BYTES {
            text = format!("{}...", &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)]);
        }
        self.recipe.steps.push((step, Origin { line: line.0, text, note }));
        Ok(())
    }
}

/// Reads `KEY=VALUE ...`, or the older `KEY VALUE`.
fn pairs(arguments: &str, variables: &Variables) -> Result<Vec<(String, String)>, String> {
    let words = words::split(arguments);
    let written: Option<Vec<_>> = match words.first().is_some_and(|word| word.contains('=')) {
        true => words.iter().map(|word| word.split_once('=')).collect(),
        false => (arguments.split_once(char::is_whitespace))
            .map(|(key, value)| vec![(key, value.trim_start())]),
    };
    let usage = "write `KEY=VALUE`, with quotes around a value that has spaces";
    let pair = |(key, value)| match variables.expand(key)? {
        key if key.is_empty() || key.contains('=') => Err(usage.to_owned()),
        key => Ok((key, variables.expand(value)?)),
    };
    written.ok_or(usage)?.into_iter().map(pair).collect()
}

fn write_pairs(pairs: &[(String, String)]) -> String {
    // A key that begins with `--` would be read as a flag.
    let key =
        |key: &str| if key.starts_with('-') { format!("''{}", literal(key)) } else { literal(key) };
    let pairs = pairs.iter().map(|(name, value)| format!("{}={}", key(name), literal(value)));
    pairs.collect::<Vec<_>>().join(" ")
}
