//! The ability to build images. A built image is stored as a snapshot.

use std::{io, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use sandgate_proto::Failure;

use super::{abilities::NewSnapshot, streams::Updates};
use crate::model::Identity;

/// The Dockerfile's place in [`BuildJob::archive`].
pub const DOCKERFILE_PATH: &str = "Dockerfile";
/// An unfinished image that is older than this belongs to no build.
pub const MAX_BUILD_TIME: Duration = Duration::from_secs(6 * 3600);

/// An image that a Dockerfile names.
#[derive(Clone)]
pub struct BaseImage {
    /// Names it in a Dockerfile, whatever becomes of its tag.
    pub id: String,
    pub env: Vec<String>,
    pub shell: Option<Vec<String>>,
    /// The instructions of ONBUILD. None if the engine cannot tell.
    pub triggers: Option<Vec<String>>,
}

impl BaseImage {
    pub fn scratch() -> Self {
        Self { id: String::new(), env: Vec::new(), shell: None, triggers: Some(Vec::new()) }
    }
}

/// The arguments of two LABEL instructions.
pub struct BuildLabels {
    /// Follows each FROM. It makes every later image the owner's, so that the engine's cache gives
    /// a layer to no other owner, and to no build with another network.
    pub each_stage: String,
    /// Ends the Dockerfile.
    pub result: String,
}

/// None is unlimited.
#[derive(Clone, Copy, Default)]
pub struct StepLimits {
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
}

pub struct BuildJob {
    /// An uncompressed tar archive.
    pub archive: BoxStream<'static, io::Result<Bytes>>,
    /// The first word of each line of the Dockerfile.
    pub keywords: Vec<String>,
    pub network: String,
    /// Empty for the engine's.
    pub platform: String,
    pub no_cache: bool,
    pub limits: StepLimits,
}

#[derive(Debug, PartialEq, Eq)]
pub enum BuildEvent {
    /// The line with this index has begun.
    Step(usize),
    /// The step's layer comes from the engine's cache.
    Cached,
    /// The engine sent this much of its log, whatever it held.
    Received(usize),
    Output(String),
    /// The last event of a build that failed in a step.
    Failed {
        cause: String,
        exit_code: Option<u32>,
    },
    /// The last event of any other build. The image has no name yet.
    Built {
        image_id: String,
        size_bytes: u64,
    },
}

#[async_trait]
pub trait ImageBuilder: Sync {
    /// The engine's own platform, such as `linux/amd64`.
    fn platform(&self) -> String;

    /// Describes an image that has been pulled. Another owner's image looks absent. Unless
    /// `must_find_triggers`, a quick search for ONBUILD will do, which a forged image could evade.
    async fn base_image(
        &self,
        owner: &Identity,
        image: &str,
        platform: &str,
        must_find_triggers: bool,
    ) -> Result<BaseImage, Failure>;

    fn labels(&self, new: &NewSnapshot, network: &str) -> BuildLabels;

    /// Whether the engine kills the running step of a build that is stopped.
    fn stops_steps(&self) -> bool;

    /// Dropping the stream stops the build.
    fn build(&self, job: BuildJob) -> Result<Updates<BuildEvent>, Failure>;

    /// Makes a built image a snapshot, in place of any with that name.
    async fn keep(&self, image_id: &str, new: &NewSnapshot) -> Result<(), Failure>;

    /// Removes the images that an owner's builds left, except those that a snapshot or a sandbox
    /// needs. None of the owner's builds may run. One that `was_stopped` may still be ending.
    async fn remove_unfinished(&self, owner: &Identity, was_stopped: bool) -> Result<(), Failure>;
}
