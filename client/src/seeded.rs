//! Property tests repeat exactly, unless `PROPTEST_RNG_SEED` names another seed.

use proptest::test_runner::{Config, RngSeed};

pub fn config() -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(7464);
    }
    config
}
