//! The time for which a job's pods may keep their GPUs after its Kueue Workload has ended.

use super::duration::Seconds;
use super::field::{Field, Read};
use super::path::FieldPath;
use super::workload::Workload;

/// A grace period up to this length is left out of estimates. Kubernetes' default is 30 seconds.
const SHORT_GRACE_PERIOD: Seconds = Seconds(60);

pub const GRACE_PERIOD_FIELD: &str = "terminationGracePeriodSeconds";

/// Reads a pod spec's grace period. Returns zero for one of a minute or less.
pub fn long_grace_period(spec: &Field<'_>) -> Read<Seconds> {
    let seconds = read_seconds(&spec.at(GRACE_PERIOD_FIELD)?)?;
    Ok(if seconds > SHORT_GRACE_PERIOD { seconds } else { Seconds(0) })
}

/// Reads a number of seconds to wait. Kubernetes accepts a negative number, and does not wait.
pub fn read_seconds(field: &Field<'_>) -> Read<Seconds> {
    if field.to_value().as_i64().is_some_and(i64::is_negative) {
        return Ok(Seconds(0));
    }
    Ok(Seconds(field.number()?.unwrap_or(0).min(Seconds::MAX)))
}

impl Workload {
    /// Returns the fields that let pods keep GPUs after the job has ended, with the time that each
    /// adds: the TTL of the job's cluster, and then the longest grace period of a GPU pod.
    pub fn shutdown_delays(&self) -> impl Iterator<Item = (FieldPath, Seconds)> {
        let slow_sets =
            self.pod_sets.iter().filter(|set| set.is_accelerated() && set.long_grace_period.0 > 0);
        let grace_period = slow_sets
            .max_by_key(|set| set.long_grace_period)
            .map(|set| (set.spec_path().at(GRACE_PERIOD_FIELD), set.long_grace_period));
        self.cluster_ttl.clone().into_iter().chain(grace_period)
    }

    /// Returns the total of [`Self::shutdown_delays`].
    pub fn shutdown_time(&self) -> Seconds {
        Seconds(self.shutdown_delays().map(|(_, delay)| delay.0).sum())
    }
}
