//! This tree beside the last release. Both binaries run throughout, and take turns under one load.

use std::path::Path;

use anyhow::Result;

use crate::contenders::{Contender, policy_and_namespace};
use crate::crowd::{LARGE, SMALL, Setup};
use crate::measure::{Memory, Rounds};
use crate::{binary, webhook};

/// An even number, so that each binary goes first equally often.
const ROUNDS: usize = 10;

pub fn cpu(release: &Path) -> Result<()> {
    let objects = policy_and_namespace()?;
    let ours = Contender::gpugate_binary(binary(), &objects)?;
    let released = Contender::gpugate_binary(release, &objects)?;
    print_header("Review, µs of CPU");
    for case in webhook::cases() {
        let targets = [case.target(&ours)?, case.target(&released)?];
        let [ours, released] = webhook::cpu_per_review(ROUNDS, targets)?;
        print_row(case.name, &ours, &released);
    }
    Ok(())
}

pub fn crowd(release: &Path) -> Result<()> {
    print_header("Decision, ms of CPU");
    let mut memory = String::new();
    for size in [SMALL, LARGE] {
        let setups = [Setup::start(binary(), size)?, Setup::start(release, size)?];
        let [ours, released] =
            Rounds::alternate(ROUNDS, setups.each_ref(), |setup| Ok(setup.cpu_per_decision()))?;
        print_row(&format!("Among {size} Workloads"), &ours, &released);
        let [ours, released] = setups.map(|setup| Memory::of(&setup.gpugate.process));
        memory += &format!("\nMiB with {size} Workloads: this tree {ours}; the release {released}");
    }
    println!("{memory}");
    Ok(())
}

fn print_header(subject: &str) {
    println!("| {subject} | This tree | Release | This tree ÷ release |\n|---|---|---|---|");
}

fn print_row(name: &str, ours: &Rounds, released: &Rounds) {
    println!("| {name} | {ours:.1} | {released:.1} | {:.2} |", ours.divided_by(released));
}
