//! The lifecycle's races, on the in-memory runtime and under paused time.

mod creates;
mod destroy_by_key;
mod extensions;
mod fixture;
mod pools;
mod repeats;
mod resumes;
mod rollbacks;
mod stops;
mod store_outages;
mod sweeps;
mod updates;
