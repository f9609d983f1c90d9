//! The times in which a chaos run had faults, for which the checks allow.

use std::ops::RangeInclusive;

/// How many seconds gpugate may take to record a change of a pod.
pub(super) const RECORDING_DELAY: i64 = 10;

/// The faults of a run that limit what gpugate can know.
#[derive(Clone, Default)]
pub struct Disruptions {
    /// The times in which gpugate may have been unable to watch or to write, earliest first.
    pub outages: Vec<RangeInclusive<i64>>,
    /// The times in which a pod that got its node may have been created while there was no policy.
    pub without_policy: Vec<RangeInclusive<i64>>,
}

impl Disruptions {
    /// When gpugate was back for good, if an outage may have kept it from recording this second.
    pub(super) fn back_after(&self, second: i64) -> Option<i64> {
        let extend = |back: Option<i64>, outage: &RangeInclusive<i64>| {
            let reach = back.unwrap_or(second).max(second + RECORDING_DELAY);
            let applies = *outage.start() <= reach && second <= *outage.end();
            back.max(applies.then_some(*outage.end()))
        };
        self.outages.iter().fold(None, extend)
    }
}
