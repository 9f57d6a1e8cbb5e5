//! The values that every layer shares, each parsed once at the edge.

mod duration;
mod host_pattern;
mod ids;
mod installation;
mod secret_value;
mod setting;
mod size;

pub use duration::{deserialize_duration, parse_duration};
pub use host_pattern::HostPattern;
pub use ids::{Identity, Name, SandboxId, Scope};
pub use installation::Installation;
pub use secret_value::SecretValue;
pub use setting::{deserialize_any_case, deserialize_size, resolve_path, toml_problem};
pub use size::{describe_size, format_size, parse_size};

/// Seeded unless `PROPTEST_RNG_SEED` says otherwise, so that a failure repeats.
#[cfg(test)]
pub fn proptest_config() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(7464);
    }
    config
}
