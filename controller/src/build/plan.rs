//! Finds the stages that a build's target needs, and every image that those name.

use std::collections::{BTreeMap, BTreeSet};

use sandgate_proto::Failure;

use super::{
    dockerfile::{self, Instruction},
    limits::{MAX_IMAGES, MAX_STAGES},
    settings::{self, Settings, is_name},
    words::{self, Values, Variables},
};
use crate::spec::check_image;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedImage {
    pub reference: String,
    pub platform: String,
}

/// What FROM or `COPY --from` names.
pub(super) enum Source {
    Scratch,
    /// An earlier stage, by its position in the Dockerfile.
    Stage(usize),
    Image(NamedImage),
}

pub(super) struct Stage {
    pub from: Instruction,
    pub base: Source,
    pub platform: String,
    /// Each instruction, with what its `--from` names.
    pub body: Vec<(Instruction, Option<Source>)>,
}

pub struct Plan {
    pub settings: Settings,
    /// The arguments before the first FROM.
    pub(super) global_args: Values,
    /// The stages that the target needs, by position. The target is the last.
    pub(super) stages: BTreeMap<usize, Stage>,
}

impl Plan {
    pub fn new(dockerfile: &[u8], settings: Settings) -> Result<Self, Failure> {
        let mut reader = Reader {
            global: platform_args(&settings),
            settings: &settings,
            stages: Vec::new(),
            names: Vec::new(),
            args: Vec::new(),
        };
        for instruction in dockerfile::parse(dockerfile, settings.is_administrator)? {
            let line = instruction.line;
            reader.read(instruction).map_err(|problem| line.invalid(problem))?;
        }
        let mut needed = BTreeSet::from([reader.target()?]);
        let mut stages = BTreeMap::new();
        for (index, stage) in reader.stages.into_iter().enumerate().rev() {
            if needed.contains(&index) {
                needed.extend(stage.sources().filter_map(|source| match source {
                    Source::Stage(earlier) => Some(*earlier),
                    _ => None,
                }));
                stages.insert(index, stage);
            }
        }
        let plan = Self { global_args: reader.global.args, stages, settings };
        for stage in plan.stages.values() {
            let copies = stage.body.iter().filter_map(|(it, from)| Some((it, from.as_ref()?)));
            for (instruction, source) in copies.chain([(&stage.from, &stage.base)]) {
                if let Source::Image(image) = source {
                    check_image(&image.reference).map_err(|bad| instruction.line.invalid(bad))?;
                }
            }
        }
        if plan.images().len() > MAX_IMAGES {
            let problem = format!("names more than {MAX_IMAGES} images: split the build");
            return Err(Failure::invalid("dockerfile", problem));
        }
        Ok(plan)
    }

    /// Whether a FROM names the image, so that its triggers would run.
    pub fn builds_on(&self, image: &NamedImage) -> bool {
        self.stages.values().any(|stage| matches!(&stage.base, Source::Image(it) if it == image))
    }

    pub fn images(&self) -> BTreeSet<&NamedImage> {
        let sources = self.stages.values().flat_map(Stage::sources);
        let images = sources.filter_map(|source| match source {
            Source::Image(image) => Some(image),
            _ => None,
        });
        images.collect()
    }
}

impl Stage {
    fn sources(&self) -> impl Iterator<Item = &Source> {
        self.body.iter().filter_map(|(_, from)| from.as_ref()).chain([&self.base])
    }
}

/// The values that an ARG instruction gives: the caller's, else its default, else the global one.
pub(super) fn declare_args(
    instruction: &Instruction,
    variables: &mut Variables,
    given: &Values,
    global: &Values,
) -> Result<Vec<String>, String> {
    let mut declared = Vec::new();
    for word in words::split(&instruction.arguments) {
        let (name, default) = word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
        if !is_name(name) {
            return Err("write `ARG NAME` or `ARG NAME=default`, with any comment above it".into());
        }
        let value = match (given.get(name), default) {
            (None, Some(default)) => Some(variables.expand(default)?),
            (given, _) => given.or(global.get(name)).cloned(),
        };
        if let Some(value) = value {
            variables.count(&value)?;
            variables.args.insert(name.to_owned(), value);
            declared.push(name.to_owned());
        }
    }
    Ok(declared)
}

/// The arguments that BuildKit defines by itself, such as TARGETARCH.
fn platform_args(settings: &Settings) -> Variables {
    let Settings { platform, engine_platform, .. } = settings;
    let target = if platform.is_empty() { engine_platform } else { platform };
    let mut variables = Variables::default();
    for (prefix, platform) in [("BUILD", engine_platform), ("TARGET", target)] {
        let values = [platform.as_str()].into_iter().chain(platform.split('/')).chain([""]);
        let names = ["PLATFORM", "OS", "ARCH", "VARIANT"].map(|name| format!("{prefix}{name}"));
        variables.args.extend(names.into_iter().zip(values.map(str::to_owned)));
    }
    variables
}

struct Reader<'a> {
    settings: &'a Settings,
    global: Variables,
    stages: Vec<Stage>,
    /// Each stage's name, or nothing.
    names: Vec<String>,
    /// Each stage's arguments so far. `--from` sees these and the global ones, but no ENV.
    args: Vec<Variables>,
}

impl Reader<'_> {
    fn read(&mut self, instruction: Instruction) -> Result<(), String> {
        let given = &self.settings.args;
        match (instruction.keyword, self.args.last_mut()) {
            ("FROM", _) => return self.begin_stage(instruction),
            ("ARG", None) => {
                return declare_args(&instruction, &mut self.global, given, &Values::new())
                    .map(drop);
            }
            (_, None) => return Err("only ARG may come before the first FROM".into()),
            // A default may need ENV, so only the recipe can tell whether this fails.
            ("ARG", Some(args)) => drop(declare_args(&instruction, args, given, &self.global.args)),
            _ => {}
        }
        let current = self.stages.len() - 1;
        let from = instruction.flags.iter().rfind(|(name, _)| name == "from");
        let from = match from.filter(|_| instruction.keyword == "COPY") {
            None => None,
            Some((_, value)) => {
                let name = self.args[current].expand(value)?;
                let position = name.parse().ok().or(self.position(&name));
                Some(match position {
                    Some(position) if position < current => Source::Stage(position),
                    Some(_) => return Err("`--from` must name an earlier stage".into()),
                    None => self.image(name, &self.settings.platform),
                })
            }
        };
        self.stages[current].body.push((instruction, from));
        Ok(())
    }

    fn begin_stage(&mut self, from: Instruction) -> Result<(), String> {
        let (base, name) = match words::split(&from.arguments)[..] {
            [base] => (base, String::new()),
            [base, word, name] if word.eq_ignore_ascii_case("as") && is_name(name) => {
                (base, name.to_ascii_lowercase())
            }
            _ => return Err("write `FROM IMAGE` or `FROM IMAGE AS NAME`".into()),
        };
        if self.stages.len() >= MAX_STAGES {
            return Err(format!("a Dockerfile may have at most {MAX_STAGES} stages"));
        }
        let mut platform = match &from.flags[..] {
            [] => String::new(),
            [(flag, value)] if flag == "platform" => {
                settings::platform(&self.global.expand(value)?)?
            }
            _ => return Err("FROM takes no flag but `--platform`".into()),
        };
        if platform.is_empty() {
            platform.clone_from(&self.settings.platform);
        }
        let reference = self.global.expand(base)?;
        let mut args = self.global.clone();
        let base = match self.position(&reference) {
            Some(position) => {
                args = self.args[position].clone();
                platform.clone_from(&self.stages[position].platform);
                Source::Stage(position)
            }
            None if reference == "scratch" => Source::Scratch,
            None => self.image(reference, &platform),
        };
        if self.position(&name).is_some() {
            return Err(format!("an earlier stage is named {name} too: rename one"));
        }
        self.names.push(name);
        self.args.push(args);
        self.stages.push(Stage { from, base, platform, body: Vec::new() });
        Ok(())
    }

    /// Always for one platform, since a pull for another may have moved the tag.
    fn image(&self, reference: String, platform: &str) -> Source {
        let platform = if platform.is_empty() { &self.settings.engine_platform } else { platform };
        Source::Image(NamedImage { reference, platform: platform.to_owned() })
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| !known.is_empty() && known.eq_ignore_ascii_case(name))
    }

    fn target(&self) -> Result<usize, Failure> {
        let no_stage = || Failure::invalid("dockerfile", "has no FROM: begin it with `FROM IMAGE`");
        let last = self.stages.len().checked_sub(1).ok_or_else(no_stage)?;
        let target = &self.settings.target;
        if target.is_empty() {
            return Ok(last);
        }
        self.position(target).ok_or_else(|| {
            let names: Vec<_> = self.names.iter().filter(|name| !name.is_empty()).collect();
            Failure::invalid(
                "target",
                format!("no stage is named {target:?}: use one of {names:?}"),
            )
        })
    }
}
