//! The GPUs that running and planned work will have under one cap, from now on.

use std::collections::BTreeMap;

use super::place::{Place, Start};
use crate::limits::holdings::{Holding, RunLength};
use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::caps::CapId;

pub struct Timeline {
    now: Time,
    /// The GPUs in use from each time on, in order. The first time is `now`.
    steps: Vec<(Time, Gpus)>,
    /// The GPUs with no known end, by when they are taken.
    open_ended: BTreeMap<Time, Gpus>,
    /// The part of those that services take.
    pub services: Gpus,
}

impl Timeline {
    pub fn of<'a>(running: impl Iterator<Item = &'a Holding>, now: Time) -> Self {
        let (mut used, mut open_ended, mut services) = (Gpus::ZERO, Gpus::ZERO, Gpus::ZERO);
        let mut ends: BTreeMap<Time, Gpus> = BTreeMap::new();
        for holding in running {
            used += holding.gpus;
            match holding.expected_end(now) {
                Some(end) => *ends.entry(end).or_default() += holding.gpus,
                None => open_ended += holding.gpus,
            }
            if holding.length == RunLength::Endless {
                services += holding.gpus;
            }
        }
        let mut steps = vec![(now, used)];
        for (end, gpus) in ends {
            used = used - gpus;
            steps.push((end, used));
        }
        Self { now, steps, open_ended: [(now, open_ended)].into(), services }
    }

    pub fn add_place(&mut self, cap: &CapId, place: &Place) {
        let (gpus, start) = (place.gpus_under(cap), place.start.earliest(self.now));
        let end = if place.is_open_ended() { None } else { place.length.expected_end(start) };
        let first = self.step_at(start);
        let last = end.map_or(self.steps.len(), |end| self.step_at(end));
        for (_, used) in self.steps.iter_mut().take(last).skip(first) {
            *used += gpus;
        }
        if end.is_none() {
            *self.open_ended.entry(start).or_default() += gpus;
        }
        if place.length == RunLength::Endless && !matches!(place.start, Start::Unknown { .. }) {
            self.services += gpus;
        }
    }

    /// Returns the index of the step that begins at `time`, which it adds if there is none.
    fn step_at(&mut self, time: Time) -> usize {
        self.steps.binary_search_by_key(&time, |(start, _)| *start).unwrap_or_else(|index| {
            let before =
                self.steps.get(index.saturating_sub(1)).map_or(Gpus::ZERO, |(_, used)| *used);
            self.steps.insert(index, (time, before));
            index
        })
    }

    /// Returns the most GPUs in use at once from now until `end`, or with None for ever.
    pub fn peak_until(&self, end: Option<Time>) -> Gpus {
        let steps = self.steps.iter().take_while(|(time, _)| end.is_none_or(|end| *time < end));
        steps.map(|(_, used)| *used).max().unwrap_or_default()
    }

    /// Returns the first time from `earliest` on after which at most `most` GPUs are in use, for as
    /// long as work of this length could run.
    pub fn first_gap(&self, earliest: Time, length: RunLength, most: Gpus) -> Option<Time> {
        let first = self.steps.partition_point(|(time, _)| *time <= earliest).saturating_sub(1);
        let mut start = None;
        for (time, used) in self.steps.iter().skip(first) {
            if start.and_then(|start| length.certain_end(start)).is_some_and(|end| end <= *time) {
                break;
            }
            start = if *used > most { None } else { start.or(Some(earliest.max(*time))) };
        }
        start
    }

    /// Returns from when the work with no known end alone has more than `most` GPUs.
    pub fn open_ended_exceeds(&self, most: Gpus) -> Time {
        let mut used = Gpus::ZERO;
        for (time, gpus) in &self.open_ended {
            used += *gpus;
            if used > most {
                return *time;
            }
        }
        self.now
    }
}
