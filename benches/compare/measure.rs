//! A process's CPU time and memory, from Linux's /proc, and a figure with its spread.

use std::fmt;
use std::fs::read_to_string;

use xtask::process::Process;

/// In microseconds, over all its threads.
pub fn cpu(process: &Process) -> f64 {
    let stat = read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    ticks.map(|count| count.parse::<f64>().unwrap() * 10_000.0).sum()
}

/// In MiB. `VmRSS` is what is resident now, and `VmHWM` the most that ever was.
pub fn memory(process: &Process, field: &str) -> f64 {
    let status = read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// One figure from each round. Shown as the median, with the least and the most.
#[derive(Clone, Default)]
pub struct Rounds(pub Vec<f64>);

impl Rounds {
    /// Each contender is measured once in each round, and each round starts with another.
    pub fn alternate(
        rounds: usize,
        contenders: usize,
        mut measure: impl FnMut(usize) -> anyhow::Result<f64>,
    ) -> anyhow::Result<Vec<Self>> {
        let mut all = vec![Self::default(); contenders];
        for index in (0..rounds)
            .flat_map(|round| (0..contenders).map(move |turn| (round + turn) % contenders))
        {
            all[index].0.push(measure(index)?);
        }
        Ok(all)
    }

    /// Round by round.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| own / other).collect())
    }
}

impl fmt::Display for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut sorted, places) = (self.0.clone(), f.precision().unwrap_or(0));
        sorted.sort_by(f64::total_cmp);
        let median = (sorted[sorted.len() / 2] + sorted[(sorted.len() - 1) / 2]) / 2.0;
        write!(
            f,
            "{median:.places$} ({:.places$}–{:.places$})",
            sorted[0],
            sorted[sorted.len() - 1]
        )
    }
}
