//! A short run under every fault, and proof that its checker can fail.

use anyhow::Result;
use xtask::chaos::{self, Plan};

use crate::{assert_contains, binary};

#[test]
fn every_invariant_holds_under_every_fault() -> Result<()> {
    assert_eq!(
        chaos::run(binary(), &Plan { seed: 840, rounds: 1, plants_bugs: false })?,
        [] as [String; 0]
    );
    Ok(())
}

#[test]
fn the_checker_finds_planted_bugs() -> Result<()> {
    let violations =
        chaos::run(binary(), &Plan { seed: 840, rounds: 0, plants_bugs: true })?.join("\n");
    for expected in ["cap exceeded: team e", "budget exceeded", "bad job admitted", "wrong charge"]
    {
        assert_contains(&violations, expected);
    }
    Ok(())
}
