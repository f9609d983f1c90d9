//! Backfill over a simulated month, and the cost of a decision while many jobs are held.
//!
//! Both are ignored unit tests, because only the library can run on a simulated clock.

use anyhow::Result;
use xtask::tools;

pub fn backfill() -> Result<()> {
    run_and_print("a_month_under_three_orders")
}

pub fn held() -> Result<()> {
    run_and_print("a_decision_with_many_held_jobs")
}

fn run_and_print(test: &str) -> Result<()> {
    let arguments = ["test", "--release", "--lib", "--", "--ignored", "--nocapture", test];
    println!("{}", tools::run(tools::cargo().args(arguments))?.trim());
    Ok(())
}
