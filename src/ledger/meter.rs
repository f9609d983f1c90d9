//! Reading a run's start, size and end off its Workload.
//!
//! Times come from the Workload's own conditions, so that a delay in seeing them costs nobody.

use std::collections::BTreeMap;

use super::book::Event;
use super::run::Run;
use crate::model::catalogue::Catalogue;
use crate::model::duration::Seconds;
use crate::model::gpus::Gpus;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;
use crate::policy::assess::Share;

/// How long a replaced elastic slice, whose pods run on, keeps its GPUs for its successor.
const HANDOVER: Seconds = Seconds(30);

pub fn is_replaced(workload: &KueueWorkload) -> bool {
    workload.finished.as_ref().is_some_and(|(_, reason)| reason == "WorkloadSliceReplaced")
}

/// What has happened to an open run, going by its Workload as it is now.
pub fn read(run: &Run, workload: &KueueWorkload, catalogue: &Catalogue, now: Time) -> Vec<Event> {
    let uid = || run.uid.clone();
    let ran = workload
        .ran_before
        .unwrap_or_default()
        .0
        .checked_sub(run.ran_before.0)
        .filter(|more| *more > 0)
        .map(Seconds);
    let evicted = workload.evicted.as_ref().map(|(at, _)| *at);
    // It was stopped and requeued with nobody watching, and any admission on it now is a later one.
    let is_over = ran.is_some() || (run.began.is_some() && workload.admitted != run.began);
    let shares = live_shares(run, workload, catalogue);

    let (end, is_estimated) = match (&workload.finished, evicted) {
        (_, Some(at)) => (Some(at), false),
        _ if is_over => (
            Some(ran.map_or(run.latest_end(now), |ran| run.began.unwrap_or(run.allowed).plus(ran))),
            true,
        ),
        (Some((at, _)), _) if is_replaced(workload) && now < at.plus(HANDOVER) => (None, false),
        (Some((at, _)), _) => (Some(*at), false),
        _ if workload.admission.is_none() || (shares.is_none() && run.began.is_none()) => {
            (Some(now), false)
        }
        _ => (None, false),
    };

    let mut events = Vec::new();
    // Reaching the time limit clears Kueue's count of earlier runs, so only the reason tells.
    let timed_out = workload
        .evicted
        .as_ref()
        .is_some_and(|(_, reason)| reason.contains("MaximumExecutionTime"));
    let began = match (workload.admitted.filter(|_| !is_over), end) {
        _ if run.began.is_some() => None,
        (Some(at), _) => Some((at, false)),
        (None, Some(end)) if timed_out || ran.is_some() => Some((
            ran.filter(|_| !timed_out).map_or(run.allowed, |ran| end.minus(ran).max(run.allowed)),
            true,
        )),
        _ => None,
    };
    events.extend(began.map(|(at, _)| Event::Begin { uid: uid(), at }));
    match (end, shares) {
        (Some(at), _) => {
            let is_done = workload
                .finished
                .as_ref()
                .is_some_and(|(_, reason)| reason == "Succeeded" || reason == "Failed");
            let is_estimated = is_estimated || began.is_some_and(|(_, is_guess)| is_guess);
            events.push(Event::End { uid: uid(), at, is_estimated, may_return: !is_done });
        }
        // The last pods are reclaimed a moment before the Workload finishes; its own time ends them.
        (None, Some(shares)) if shares != run.shares && !shares.is_empty() => {
            events.push(Event::Resize { uid: uid(), at: now, shares })
        }
        _ => {}
    }
    events
}

/// The end of a run whose Workload is gone. Unseen, it is charged the most that it can have used.
pub fn gone(run: &Run, now: Time, was_seen: bool) -> Vec<Event> {
    let begin = (!was_seen && run.began.is_none())
        .then(|| Event::Begin { uid: run.uid.clone(), at: run.allowed });
    let at = if was_seen { now } else { run.latest_end(now) };
    begin
        .into_iter()
        .chain([Event::End { uid: run.uid.clone(), at, is_estimated: !was_seen, may_return: true }])
        .collect()
}

/// The run's shares with the pods that are left. None if the Workload now has a flavor or more GPUs
/// than were allowed, which makes it another reservation.
fn live_shares(run: &Run, workload: &KueueWorkload, catalogue: &Catalogue) -> Option<Vec<Share>> {
    let assignments = &workload.admission.as_ref()?.assignments;
    // A claim template can be replaced while its pods run, so claims are counted once, at the start.
    let has_claims = workload.pod_sets.iter().any(|set| !set.claims.is_empty());
    if run.shares.is_empty() || workload.unreadable.is_some() || has_claims {
        return Some(run.shares.clone());
    }
    let mut live: BTreeMap<&str, Gpus> = BTreeMap::new();
    for set in workload.live_pod_sets(assignments).iter().filter(|set| set.count > 0) {
        let assigned = assignments.iter().find(|assigned| assigned.name == set.name);
        for (resource, per_pod) in &set.accelerators {
            let flavor = assigned
                .and_then(|assigned| assigned.flavor_of(resource, catalogue))
                .map_or("", String::as_str);
            *live.entry(flavor).or_default() += per_pod.times(set.count)?;
        }
    }
    let kept =
        |share: &Share| Some(Share { gpus: live.remove(share.flavor.as_str())?, ..share.clone() });
    let shares: Vec<Share> = run.shares.iter().filter_map(kept).collect();
    let has_grown = shares.iter().map(|share| share.gpus).sum::<Gpus>() > run.gpus();
    (live.is_empty() && (!has_grown || run.began.is_some())).then_some(shares)
}
