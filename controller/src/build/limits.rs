//! The limits on builds. `docs/limits.md` has the main ones.

use std::time::Duration;

pub const MAX_CONTEXT_BYTES: u64 = 4 << 30;
/// Of all contexts that a controller holds. They share a disk with its records.
pub const MAX_STORED_BYTES: u64 = 16 << 30;
pub const MAX_CONTEXT_ENTRIES: usize = 250_000;
/// All paths and link targets of a context, which are held in memory.
pub const MAX_CONTEXT_NAME_BYTES: usize = 32 << 20;
pub const MAX_PATH_BYTES: usize = 4000;

pub const MAX_DOCKERIGNORE_BYTES: usize = 64 << 10;
/// The work of matching one call's paths: a few seconds.
pub const MAX_MATCH_STEPS: u64 = 1 << 30;

pub const MAX_DOCKERFILE_BYTES: usize = 256 << 10;
pub const MAX_STAGES: usize = 64;
pub const MAX_IMAGES: usize = 64;
pub const MAX_STEPS: usize = 2000;
/// The engines read no longer line.
pub const MAX_LINE_BYTES: usize = 65_000;
/// All text that variables stand for. Without it, `ARG A=$A$A` could double it in each line.
pub const MAX_EXPANDED_BYTES: usize = 1 << 20;
pub const MAX_EXPANSION_DEPTH: usize = 16;
/// Each mode of `COPY --chmod` sends its files to the engine once more.
pub const MAX_CHMOD_MODES: usize = 8;
pub const MAX_BUILD_ARG_BYTES: usize = 32 << 10;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
/// Docker keeps a step's output on its disk while the step runs.
pub const MAX_LOG_BYTES: usize = 64 << 20;

pub const MAX_BUILDS: usize = 8;
pub const MAX_BUILDS_PER_OWNER: usize = 4;
pub const MAX_CONTEXTS_PER_OWNER: usize = 16;
/// How long a context waits for its build, and an upload for its next message.
pub const CONTEXT_TIMEOUT: Duration = Duration::from_secs(60);
pub const UPLOAD_TIMEOUT: Duration = Duration::from_secs(3600);
/// After so many builds of an owner who is never idle, its new builds wait for a clean-up.
pub const MAX_BUILDS_BETWEEN_CLEANUPS: usize = 32;
