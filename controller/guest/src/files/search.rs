//! What Glob and Grep share: the files of a tree that a pattern selects, within a time.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use rustix::fs::{self, FileType};
use sandgate_proto::v1::Truncation;
use wildmatch::WildMatch;

use super::{
    error::Result,
    pattern::{Pattern, Positions},
    time_slices::yield_if_due,
    walk::{Step, Walk},
};

/// The kernel's own trees, left out of a search from `/`.
const KERNEL_TREES: [&[u8]; 3] = [b"dev", b"proc", b"sys"];

pub struct Search {
    pub walk: Walk,
    /// With its positions in each directory that the walk is in.
    pattern: Option<(Pattern, Vec<Positions>)>,
    skipped_dirs: Vec<WildMatch>,
    from_root: bool,
    pub deadline: Instant,
    pub truncation: Truncation,
}

impl Search {
    pub fn new(top: &Path, pattern: Option<Pattern>, time: Duration) -> Result<Self> {
        let walk = Walk::open(top)?;
        let (top, root) = (fs::fstat(walk.dir())?, fs::stat("/")?);
        Ok(Self {
            walk,
            pattern: pattern.map(|pattern| {
                let positions = vec![pattern.at_top()];
                (pattern, positions)
            }),
            skipped_dirs: Vec::new(),
            from_root: (top.st_dev, top.st_ino) == (root.st_dev, root.st_ino),
            deadline: Instant::now() + time,
            truncation: Truncation::Unspecified,
        })
    }

    pub fn skipping<'a>(self, directory_names: impl Iterator<Item = &'a str>) -> Self {
        Self { skipped_dirs: directory_names.map(WildMatch::new).collect(), ..self }
    }

    /// Records a gap in the result. `Unreadable` ranks highest, since no narrower search mends it.
    pub fn note(&mut self, truncation: Truncation) {
        self.truncation = self.truncation.max(truncation);
    }

    /// Moves the walk to the next selected entry that is no directory, and gives its kind.
    pub async fn next(&mut self) -> Option<FileType> {
        loop {
            yield_if_due().await;
            let step = self.walk.step()?;
            if Instant::now() >= self.deadline {
                self.note(Truncation::Budget);
                return None;
            }
            match step {
                Step::Entry(FileType::Directory) => self.enter(),
                Step::Entry(FileType::Unknown) | Step::Failed(_) => {
                    self.note(Truncation::Unreadable);
                }
                Step::Entry(kind) if self.is_selected() => return Some(kind),
                Step::Entry(_) | Step::Left => {}
            }
        }
    }

    fn is_selected(&self) -> bool {
        self.pattern.as_ref().is_none_or(|(pattern, positions)| {
            pattern
                .matches(&positions[self.walk.depth()], &String::from_utf8_lossy(self.walk.name()))
        })
    }

    fn enter(&mut self) {
        let (name, depth) = (self.walk.name(), self.walk.depth());
        let text = String::from_utf8_lossy(name);
        if self.skipped_dirs.iter().any(|skipped| skipped.matches(&text))
            || (self.from_root && depth == 0 && KERNEL_TREES.contains(&name))
        {
            return;
        }
        if let Some((pattern, positions)) = &mut self.pattern {
            let Some(below) = pattern.enter(&positions[depth], &text) else { return };
            positions.truncate(depth + 1);
            positions.push(below);
        }
        if let Err(cause) = self.walk.enter() {
            self.note(cause.truncation());
        }
    }
}
