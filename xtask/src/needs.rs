//! What some tests need and not every machine has.
//!
//! Such a test is marked `#[ignore = "needs …"]` and lives in a module that [`NEEDS`] names, so plain
//! `cargo test` shows it as ignored. `cargo xtask test` runs it wherever its need is met. Nothing is
//! compiled differently in the two cases.

use std::process::Command;

use crate::tools::{KUBERNETES, run};
use crate::{kueue, node, operators, program_in, upstream};

struct Need {
    /// A part of the full name of every test that has this need, and of no other test.
    name_filter: &'static str,
    is_met: fn() -> bool,
}

/// The name filter of the tests that start a real node.
pub const NODE_TESTS: &str = "needs_node::";

const NEEDS: [Need; 9] = [
    Need { name_filter: "needs_upstream::", is_met: || upstream().is_some() },
    Need { name_filter: "needs_real_kueue::", is_met: || kueue::real_binary().is_some() },
    Need { name_filter: "needs_dra::", is_met: || serves_dra().unwrap_or(true) },
    Need { name_filter: NODE_TESTS, is_met: || node::check_machine().is_ok() },
    Need { name_filter: "needs_previous_kueue::", is_met: || are_set(&kueue::BOTH_RELEASES) },
    Need {
        name_filter: "needs_jobset_and_lws::",
        is_met: || are_set(&[operators::JOBSET, operators::LWS]),
    },
    Need { name_filter: "needs_kuberay::", is_met: || are_set(&[operators::KUBERAY]) },
    Need { name_filter: "needs_cert_manager::", is_met: || are_set(&operators::CERT_MANAGER) },
    // This one only generates a benchmark's input, so `cargo xtask test` never runs it.
    Need { name_filter: "::write_a_year", is_met: || false },
];

/// Of the Kubernetes versions that gpugate supports, only 1.33 has DRA off.
fn serves_dra() -> anyhow::Result<bool> {
    let version = run(Command::new(KUBERNETES.program("kube-apiserver")?).arg("--version"))?;
    Ok(!version.contains("v1.33."))
}

fn are_set(variables: &[&str]) -> bool {
    variables.iter().all(|variable| program_in(variable).is_some())
}

/// The name filters of the tests that cannot run on this machine.
pub fn unmet() -> Vec<&'static str> {
    NEEDS.iter().filter(|need| !(need.is_met)()).map(|need| need.name_filter).collect()
}
