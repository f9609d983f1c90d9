//! Shared by the unit tests.

use std::path::Path;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, so that a failure can be repeated.
pub fn seeded() -> Config {
    Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(840),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Compares a committed file with what generates it, or rewrites it under `cargo xtask generate`.
pub fn assert_generated(file: &str, content: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if std::env::var_os("GPUGATE_GENERATE").is_some() {
        std::fs::write(&path, content).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap_or_default().replace("\r\n", "\n");
    assert!(committed == content, "{file} is out of date; run `cargo xtask generate`");
}
