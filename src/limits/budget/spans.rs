//! A budget's use over time.

use std::collections::BTreeMap;

use crate::model::amount::Amount;
use crate::model::calendar::Window;
use crate::model::time::Time;

/// Use, by the start of the span of time that it falls into.
///
/// Time is cut wherever a period or a grant begins or ends, so all the use in one span is paid for
/// in the same way.
#[derive(Clone, Debug, Default)]
pub struct UsageBySpan(BTreeMap<Time, Amount>);

impl UsageBySpan {
    pub fn add(&mut self, parts: impl IntoIterator<Item = (Time, Amount)>) {
        for (start, amount) in parts {
            *self.0.entry(start).or_default() += amount;
        }
    }

    pub fn remove(&mut self, parts: impl IntoIterator<Item = (Time, Amount)>) {
        for (start, amount) in parts {
            if let Some(total) = self.0.get_mut(&start) {
                *total -= amount;
            }
        }
    }

    /// Returns the spans in order of time.
    pub fn iter(&self) -> impl Iterator<Item = (Time, Amount)> {
        self.0.iter().map(|(start, amount)| (*start, *amount))
    }

    /// Returns the spans that start within the window.
    pub fn within(&self, window: Window) -> impl Iterator<Item = (Time, Amount)> {
        self.0
            .range(window.start..window.end.max(window.start))
            .map(|(start, amount)| (*start, *amount))
    }

    /// Returns the start of the last span with any use.
    pub fn last_start(&self) -> Option<Time> {
        self.0.iter().rfind(|(_, amount)| **amount != Amount::ZERO).map(|(start, _)| *start)
    }

    pub fn forget_before(&mut self, time: Time) {
        self.0.retain(|start, amount| *start >= time && *amount != Amount::ZERO);
    }
}
