//! The time for which a job's pods may keep their GPUs after its Kueue Workload has ended.

use super::duration::Seconds;
use super::field::{Field, Read};
use super::path::FieldPath;
use super::workload::Workload;

/// A grace period up to this length is left out of estimates. The
/// chart's `deletions` webhook has the same figure in its match condition.
pub const SHORT_GRACE_PERIOD: Seconds = Seconds(60);
const DEFAULT_GRACE_PERIOD: Seconds = Seconds(30);

pub const GRACE_PERIOD_FIELD: &str = "terminationGracePeriodSeconds";
/// The probes whose failure makes the kubelet stop a container.
const STOPPING_PROBES: [&str; 2] = ["livenessProbe", "startupProbe"];

/// Reads the grace period of a pod spec or a probe. Returns zero for one of a minute or less.
pub fn long_grace_period(spec: &Field<'_>) -> Read<Seconds> {
    let seconds = read_seconds(&spec.at(GRACE_PERIOD_FIELD)?)?;
    Ok(if seconds > SHORT_GRACE_PERIOD { seconds } else { Seconds(0) })
}

/// Reads the grace period of a pod spec. Returns zero for one of more than a minute.
pub fn short_grace_period(spec: &Field<'_>) -> Read<Seconds> {
    let field = spec.at(GRACE_PERIOD_FIELD)?;
    let seconds = if field.is_present() { read_seconds(&field)? } else { DEFAULT_GRACE_PERIOD };
    Ok(if seconds > SHORT_GRACE_PERIOD { Seconds(0) } else { seconds })
}

/// Returns the field of a probe's own grace period, if that is long and is longer than the pod's.
pub fn longer_probe_grace_period(spec: &Field<'_>, containers: &str) -> Read<Option<FieldPath>> {
    let pod_grace_period = long_grace_period(spec)?;
    for list in ["initContainers", containers] {
        for container in spec.at(list)?.items()? {
            for probe in STOPPING_PROBES {
                let probe = container.at(probe)?;
                if long_grace_period(&probe)? > pod_grace_period {
                    return Ok(Some(probe.path().at(GRACE_PERIOD_FIELD)));
                }
            }
        }
    }
    Ok(None)
}

/// A reason why the kubelet may be stopping a pod's container although nobody has deleted the pod.
/// The pod's status does not show such a stop until the container has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct PossibleStop {
    /// Completes a sentence that starts with "The pod".
    pub cause: &'static str,
    pub grace_period: Seconds,
}

impl PossibleStop {
    /// Returns None if the pod has no such reason, or its grace period is a minute or less.
    pub fn read(pod: &Field<'_>) -> Read<Option<Self>> {
        let spec = pod.at("spec")?;
        let grace_period = long_grace_period(&spec)?;
        let has = |field: &Field<'_>, name| Ok(field.at(name)?.is_present());
        let any_container = |names: &[&'static str]| -> Read<bool> {
            let has_any = |container: &Field<'_>| {
                names.iter().try_fold(false, |found, name| Ok(found | has(container, name)?))
            };
            let [init, main] = ["initContainers", "containers"].map(|it| spec.list(it, has_any));
            Ok(init?.contains(&true) || main?.contains(&true))
        };
        let causes = [
            (has(&spec, "activeDeadlineSeconds")?, "has an activeDeadlineSeconds"),
            (any_container(&STOPPING_PROBES)?, "has a liveness or startup probe"),
            (any_container(&["lifecycle.postStart"])?, "has a postStart hook"),
            (any_container(&["restartPolicy"])?, "has a sidecar"),
            // A new image or a resize restarts a container. The pod does not say which change it had.
            (
                pod.count("metadata.generation")? > Some(1),
                "has had its spec changed (Kueue's removal of a scheduling gate counts)",
            ),
        ];
        let cause = causes.into_iter().find(|(applies, _)| *applies && !grace_period.is_zero());
        Ok(cause.map(|(_, cause)| Self { cause, grace_period }))
    }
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

    /// Returns the longest grace period of a GPU pod, if it is too short for [`Self::shutdown_time`].
    /// It is charged to no estimate, but the next job has to wait for it.
    pub fn short_grace_period(&self) -> Seconds {
        let sets = || self.pod_sets.iter().filter(|set| set.is_accelerated());
        if sets().any(|set| !set.long_grace_period.is_zero()) {
            return Seconds(0);
        }
        sets().map(|set| set.short_grace_period).max().unwrap_or_default()
    }
}
