//! The size of each service, which a spent budget lets it keep but not pass.
//!
//! Sizes are rates: the GPUs and the cost of one second.

use super::run::Run;
use super::state::LedgerState;
use crate::model::amount::Amount;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::money::Money;
use crate::model::time::Time;

/// For this long after a service loses a pod or a group, the next one counts as its replacement.
pub const REPLACEMENT_WINDOW: Seconds = Seconds(15 * 60);

/// A pod or a group that a service has lost.
#[derive(Clone, Debug, PartialEq)]
pub struct LostReplica {
    pub at: Time,
    pub gpus: Gpus,
    pub rate: Amount,
    /// The run's [`Run::steady_rate`].
    pub steady_rate: Option<Amount>,
    pub allowed_at: Time,
}

impl LostReplica {
    /// Returns a replica whose price was not recorded, which one at any price may replace.
    pub fn unpriced(at: Time, gpus: Gpus) -> Self {
        let rate = Amount::of(gpus, Some(Money(u64::MAX)), Seconds(1));
        Self { at, gpus, rate, steady_rate: None, allowed_at: at }
    }

    pub fn is_recent(&self, now: Time) -> bool {
        now < self.at.plus(REPLACEMENT_WINDOW)
    }
}

/// One service, when it asks for another pod or group.
#[derive(Clone, Copy, Debug)]
pub struct ServiceSize {
    /// All its open runs, with any surge.
    running: Amount,
    /// What it has had lately, without any surge.
    steady: Amount,
}

impl ServiceSize {
    pub fn of(ledger: &LedgerState, owner_uid: &str, now: Time) -> Self {
        let open: Vec<&Run> = ledger.runs().filter(|run| run.owner_uid == owner_uid).collect();
        let lost = ledger.lost_replicas.get(owner_uid).into_iter().flatten();
        let lost: Vec<&LostReplica> = lost.filter(|lost| lost.is_recent(now)).collect();
        let running: Amount = open.iter().map(|run| run.rate()).sum();
        let lately = running + lost.iter().map(|lost| lost.rate).sum();

        // The newest run knows the size. Of several in one second, that is the largest.
        let recorded = open
            .iter()
            .map(|run| (run.allowed_at, run.steady_rate))
            .chain(lost.iter().map(|lost| (lost.allowed_at, lost.steady_rate)))
            .filter_map(|(allowed_at, rate)| Some((allowed_at, rate?)))
            .max_by_key(|(allowed_at, rate)| (*allowed_at, rate.time, rate.cost));
        Self { running, steady: recorded.map_or(lately, |(_, rate)| rate.min_each(lately)) }
    }

    /// Returns whether one more replica at `rate`, of the `replicas` that the service wants, is no
    /// growth. It either fills a gap, or is the surge of a rollout that ends at no more than the
    /// steady size. A surge can at most double the service.
    pub fn is_replaced_by(self, rate: Amount, replicas: u64) -> bool {
        let after = self.running + rate;
        after.is_within(self.steady)
            || (rate.times(replicas.max(1)).is_within(self.steady)
                && after.is_within(self.steady.times(2)))
    }

    /// Returns the steady size once such a replica has been allowed. A replacement never raises it.
    pub fn steady_with(self, rate: Amount, replicas: u64, is_replacement: bool) -> Amount {
        if is_replacement {
            self.steady
        } else {
            (self.running + rate).min_each(rate.times(replicas.max(1)))
        }
    }
}
