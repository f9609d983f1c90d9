//! Choosing which running jobs to stop, so that some caps have room.

use std::cmp::Reverse;

use crate::model::gpus::Gpus;
use crate::model::time::Time;
use crate::policy::caps::CapId;

/// A running job that may be stopped.
pub struct Victim<'a> {
    /// The Workload's `namespace/name`.
    pub key: String,
    pub gpus: Gpus,
    pub caps: &'a [CapId],
    pub priority: i64,
    pub started: Time,
}

/// Returns the victims that free what each cap is short of, or None if all of them together do not.
///
/// For one cap, no fewer would do. Among choices that free enough, the lowest priority goes first, then
/// the smallest job, and then the one that has run for the shortest time.
pub fn choose<'a>(
    mut candidates: Vec<Victim<'a>>,
    shortfalls: &[(&CapId, Gpus)],
) -> Option<Vec<Victim<'a>>> {
    let missing = |chosen: &[Victim<'_>], without: Option<usize>| -> Vec<Gpus> {
        let left = |(cap, short): &(&CapId, Gpus)| {
            let kept = chosen
                .iter()
                .enumerate()
                .filter(|(index, it)| Some(*index) != without && it.caps.contains(cap));
            *short - kept.map(|(_, victim)| victim.gpus).sum()
        };
        shortfalls.iter().map(left).collect()
    };
    let is_enough = |missing: &[Gpus]| missing.iter().all(|gpus| *gpus == Gpus::ZERO);
    if !is_enough(&missing(&candidates, None)) {
        return None;
    }
    let mut chosen = Vec::new();
    loop {
        let missing = missing(&chosen, None);
        if is_enough(&missing) {
            break;
        }
        let help = |victim: &Victim<'_>| -> Gpus {
            let under =
                shortfalls.iter().zip(&missing).filter(|((cap, _), _)| victim.caps.contains(cap));
            under.map(|(_, missing)| victim.gpus.min(*missing)).sum()
        };
        let order =
            |it: &Victim<'_>| (Reverse(help(it)), it.priority, it.gpus, Reverse(it.started));
        let (best, _) = candidates.iter().enumerate().min_by_key(|(_, victim)| order(victim))?;
        chosen.push(candidates.swap_remove(best));
    }
    // Under several caps, later choices can make an earlier one needless.
    while let Some(index) =
        (0..chosen.len()).find(|index| is_enough(&missing(&chosen, Some(*index))))
    {
        chosen.remove(index);
    }
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::caps::Scope;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn under_one_cap_no_smaller_set_of_victims_would_do(
            jobs in prop::collection::vec((1..9u32, 0..3i64), 0..8),
            short in 1..24u32,
        ) {
            let cap = [CapId { policy: "p".to_owned(), scope: Scope::Team, name: "a".to_owned() }];
            let victim = |&(gpus, priority): &(u32, i64)| Victim {
                key: String::new(),
                gpus: Gpus::whole(gpus),
                caps: &cap,
                priority,
                started: Time(0),
            };
            let chosen = choose(jobs.iter().map(victim).collect(), &[(&cap[0], Gpus::whole(short))]);

            let total = |set: u32| (0..jobs.len()).filter(|i| set >> i & 1 == 1).map(|i| jobs[i].0).sum::<u32>();
            let fewest = (0..1 << jobs.len()).filter(|set| total(*set) >= short).map(u32::count_ones).min();
            prop_assert_eq!(chosen.as_ref().map(|it| it.len() as u32), fewest);
            let freed = chosen.map(|it| it.iter().map(|it| it.gpus).sum::<Gpus>());
            prop_assert!(freed.is_none_or(|gpus| gpus >= Gpus::whole(short)));
        }
    }
}
