//! Whether a new job has so much room under its limits that the check will hardly hold it.
//!
//! This is a guess from figures that are a moment old, and no limit rests on it. It only saves the
//! [gate](crate::policy::engine::Mutation::optional_gate), which costs a job several writes.

use std::collections::HashMap;

use super::Limits;
use super::fit::FitRequest;
use super::limit::{FitStatus, LimitId};
use crate::model::duration::Seconds;
use crate::model::time::Time;
use crate::policy::demand::Demand;
use crate::policy::snapshot::Snapshot;

/// A job has plenty of room if no limit would be fuller than this with it. The rest is for the jobs
/// that another replica lets pass meanwhile.
const MAX_FULLNESS: f64 = 0.5;
/// The published figures should show a job within this time.
const MEMORY: Seconds = Seconds(10);

/// The jobs that one replica has let pass lately, which the published figures may not show yet.
#[derive(Default)]
pub struct Headroom {
    /// The part of each limit that they have asked for, in this period of [`MEMORY`] and in the last.
    recent: [HashMap<LimitId, f64>; 2],
    period: i64,
}

/// What a job means for one limit. Both figures are parts of the whole limit.
pub struct Share {
    limit: LimitId,
    used: f64,
    asked: f64,
}

/// Returns a share for each limit on `count` Workloads with this demand. Returns None if one does not
/// fit, or has no published figure. The snapshot must have the GPUs in use.
pub fn shares(snapshot: &Snapshot, demand: &Demand, count: u64, now: Time) -> Option<Vec<Share>> {
    let limits = Limits::from_published(snapshot, &demand.account, now);
    let caps = limits.caps_for(&demand.account.consumer);
    let fit = limits.fit(FitRequest { demand, caps: &caps, running_on: &[], start: now });
    let mut budgets = snapshot.budgets_for(&demand.account);
    if fit.statuses().any(|(_, _, status)| status != FitStatus::Fits)
        || budgets.any(|budget| snapshot.current_balance(budget, now).is_none())
    {
        return None;
    }
    let share = |limit, [used, asked, whole]: [f64; 3]| Share {
        limit,
        used: used / whole,
        asked: asked * count as f64 / whole,
    };
    let of_caps = fit.caps.into_iter().map(|it| {
        share(LimitId::Cap(it.cap.id), [it.used, it.asked, it.cap.limit].map(|n| n.approximately()))
    });
    let of_budgets = fit.budgets.into_iter().map(|it| {
        let amounts = [it.used, it.asked_in_period, it.limit];
        share(LimitId::Budget(it.budget), amounts.map(|amount| it.measure.approximately(amount)))
    });
    Some(of_caps.chain(of_budgets).collect())
}

impl Headroom {
    /// With `is_taken`, the job says that its shares have been [taken](Self::take) already.
    pub fn is_plenty(&mut self, shares: &[Share], is_taken: bool, now: Time) -> bool {
        self.forget_old(now);
        shares.iter().all(|Share { limit, used, asked }| {
            let recent: f64 = self.recent.iter().filter_map(|period| period.get(limit)).sum();
            used + if is_taken { recent.max(*asked) } else { recent + asked } <= MAX_FULLNESS
        })
    }

    /// Notes a new job that fits.
    pub fn take(&mut self, shares: Vec<Share>, now: Time) {
        self.forget_old(now);
        let [present, _] = &mut self.recent;
        for Share { limit, asked, .. } in shares {
            *present.entry(limit).or_default() += asked;
        }
    }

    fn forget_old(&mut self, now: Time) {
        let period = now.0 / MEMORY.0.cast_signed();
        let [present, last] = &mut self.recent;
        for _ in 0..period.abs_diff(self.period).min(2) {
            *last = std::mem::take(present);
        }
        self.period = period;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_until_it_would_fill_half_of_a_limit() {
        let job = |used| vec![Share { limit: LimitId::Budget("b".into()), used, asked: 0.125 }];
        let mut headroom = Headroom::default();
        let mut passing = |used, second| {
            let mut passes = || {
                headroom
                    .is_plenty(&job(used), false, Time(second))
                    .then(|| headroom.take(job(used), Time(second)))
            };
            std::iter::from_fn(&mut passes).count()
        };
        assert_eq!([passing(0.0, 109), passing(0.0, 119)], [4, 0]);
        assert_eq!([passing(0.25, 120), passing(0.5, 200)], [2, 0]);
        assert!(!headroom.is_plenty(&job(0.5), true, Time(300)));
    }
}
