//! What a build is made of: its context, and its Dockerfile.
//!
//! The engine never sees the caller's Dockerfile. `dockerfile` parses it, `plan` finds the stages
//! and images that the target needs, and `recipe` writes a new one with each image named by its id
//! and each argument filled in. So the engine cannot read an instruction in another way than the
//! policy did, and Docker and Podman take the same syntax.

mod archive;
mod context;
mod copy;
mod dockerfile;
mod ignore;
pub mod limits;
mod plan;
mod recipe;
mod run;
mod settings;
#[cfg(test)]
mod tests;
mod words;

pub use archive::archive;
pub use context::Context;
pub use copy::CONTEXT_DIR;
pub use ignore::filter;
pub use plan::{NamedImage, Plan};
pub use recipe::{Origin, Recipe};
pub use settings::Settings;
