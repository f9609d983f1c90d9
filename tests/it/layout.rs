//! Promises about the tree that the compiler cannot keep.

use std::fs;
use std::path::{Path, PathBuf};

use xtask::repo;

/// Each module may use only those before it.
const LAYERS: [&str; 15] = [
    "model",
    "policy",
    "ledger",
    "evidence",
    "api",
    "manifest",
    "telemetry",
    "cluster",
    "journal",
    "tls",
    "controller",
    "webhook",
    "views",
    "console",
    "cli",
];
const PURE: [&str; 4] = ["model", "policy", "ledger", "evidence"];

fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files =
        paths.filter(|path| !path.with_extension("").ends_with("tests")).flat_map(
            |path| match path.is_dir() {
                true => sources(&path),
                false => vec![(path.clone(), fs::read_to_string(path).unwrap())],
            },
        );
    files.collect()
}

#[test]
fn dependencies_run_one_way_and_the_core_does_no_io() {
    let impure = [
        "tokio", "kube::", "axum", "tracing", "std::fs", "std::io", "std::env", "::now()",
        "fastrand",
    ];
    for (index, layer) in LAYERS.iter().enumerate() {
        let mut forbidden: Vec<String> =
            LAYERS[index + 1..].iter().map(|later| format!("crate::{later}")).collect();
        forbidden.extend(impure.iter().filter(|_| PURE.contains(layer)).map(ToString::to_string));
        for (path, text) in sources(&repo("src").join(layer)) {
            let used: Vec<&String> = forbidden.iter().filter(|word| text.contains(*word)).collect();
            assert!(used.is_empty(), "{} uses {used:?}", path.display());
        }
    }
    let folders =
        fs::read_dir(repo("src")).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir());
    assert_eq!(folders.count(), LAYERS.len(), "give the new module its place in LAYERS");
}
