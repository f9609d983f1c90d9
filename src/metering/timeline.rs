//! The arithmetic of "the larger of the two": by how much a job's pods exceed its runs, over time.

use std::collections::BTreeMap;

use crate::model::gpus::Gpus;
use crate::model::time::Time;

/// GPUs by the name of their flavor.
pub type ByFlavor<'a> = BTreeMap<&'a str, Gpus>;

/// Some GPUs of one flavor, from one time up to another.
#[derive(Clone, Copy)]
pub struct Holding<'a> {
    pub flavor: &'a str,
    pub gpus: Gpus,
    pub from: Time,
    pub to: Time,
}

/// Returns the GPUs that pods hold beyond those admitted. The totals are compared, so a pod on
/// another flavor than was admitted adds nothing by itself.
pub fn excess<'a>(held: &ByFlavor<'a>, admitted: &ByFlavor<'a>) -> ByFlavor<'a> {
    let mut left = total(held) - total(admitted);
    let mut excess = ByFlavor::new();
    for (flavor, gpus) in held {
        let share = (*gpus - admitted.get(flavor).copied().unwrap_or_default()).min(left);
        if share > Gpus::ZERO {
            excess.insert(flavor, share);
            left = left - share;
        }
    }
    excess
}

pub fn total(gpus: &ByFlavor<'_>) -> Gpus {
    gpus.values().copied().sum()
}

pub fn by_flavor<'a>(parts: impl IntoIterator<Item = (&'a str, Gpus)>) -> ByFlavor<'a> {
    let mut sums = ByFlavor::new();
    for (flavor, gpus) in parts {
        *sums.entry(flavor).or_default() += gpus;
    }
    sums
}

/// Returns the [`excess`] at `start`, and then at each later time at which it changes.
pub fn excess_over_time<'a>(
    held: &[Holding<'a>],
    admitted: &[Holding<'a>],
    start: Time,
) -> Vec<(Time, ByFlavor<'a>)> {
    let mut sums = [held, admitted].map(|holdings| RunningSum::new(holdings, start));
    let mut levels: Vec<(Time, ByFlavor<'a>)> = Vec::new();
    let mut next = Some(start);
    while let Some(time) = next {
        let [held, admitted] = &mut sums;
        let level = excess(held.at(time), admitted.at(time));
        if levels.last().is_none_or(|(_, last)| *last != level) {
            levels.push((time, level));
        }
        next = sums.iter().filter_map(RunningSum::next_change).min();
    }
    levels
}

/// The sum of some holdings, as time moves forward.
struct RunningSum<'a> {
    sum: ByFlavor<'a>,
    /// The starts and ends that are still to come, the soonest last.
    changes: Vec<(Time, Change, &'a str, Gpus)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Start,
    End,
}

impl<'a> RunningSum<'a> {
    fn new(holdings: &[Holding<'a>], start: Time) -> Self {
        let mut changes = Vec::new();
        for Holding { flavor, gpus, from, to } in holdings.iter().copied() {
            if from.max(start) < to {
                changes.push((from, Change::Start, flavor, gpus));
                if to != Time::NEVER {
                    changes.push((to, Change::End, flavor, gpus));
                }
            }
        }
        changes.sort_unstable_by(|a, b| b.cmp(a));
        Self { sum: ByFlavor::new(), changes }
    }

    fn at(&mut self, time: Time) -> &ByFlavor<'a> {
        while let Some((_, change, flavor, gpus)) = self.changes.pop_if(|(at, ..)| *at <= time) {
            let sum = self.sum.entry(flavor).or_default();
            *sum = if change == Change::Start { *sum + gpus } else { *sum - gpus };
        }
        &self.sum
    }

    fn next_change(&self) -> Option<Time> {
        self.changes.last().map(|(time, ..)| *time)
    }
}
