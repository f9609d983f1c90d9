//! `cargo xtask bench`. Each part compares within one run; docs/performance.md has the method.

#![expect(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    reason = "a benchmark that cannot run panics"
)]

mod check;
mod contenders;
mod creates;
mod crowd;
mod floor;
mod load;
mod measure;
mod reviews;
mod webhook;
mod year;

use std::path::Path;

use anyhow::{Result, ensure};

type Part = fn() -> Result<()>;

const PARTS: [(&str, Part); 10] = [
    ("cpu", webhook::cpu),
    ("latency", webhook::latency),
    ("policies", webhook::policies),
    ("size", webhook::size),
    ("memory", webhook::memory),
    ("creates", creates::run),
    ("crowd", crowd::run),
    ("burst", check::burst),
    ("cluster", check::cluster),
    ("year", year::run),
];

fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_gpugate"))
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [command, port, folder] = words.as_slice()
        && command == "floor"
    {
        return floor::serve(port.parse()?, folder.as_ref());
    }
    let names = PARTS.map(|(name, _)| name);
    ensure!(words.iter().all(|word| names.contains(&word.as_str())), "the parts are {names:?}");
    for (name, part) in
        PARTS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name))
    {
        println!("\n## {name}");
        part()?;
    }
    Ok(())
}
