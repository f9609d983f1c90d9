//! The entry points for the AdmissionCheck. The check applies the same rules as the webhook, but to
//! the flavors that Kueue has assigned or could assign.

use super::caps::{QuotaEntry, Scope};
use super::context::Subject;
use super::demand::Demand;
use super::engine;
use super::finding::Verdict;
use super::route::{FlavorOffer, Route};
use super::snapshot::Snapshot;
use crate::model::facts::MissingFact;
use crate::model::kueue::Assignment;
use crate::model::labels::Labels;
use crate::model::placement::Flavor;
use crate::model::workload::Workload;

/// Returns the flavors that Kueue assigned. A flavor that has since been deleted has only its name.
pub fn assigned_offers(
    snapshot: &Snapshot,
    workload: &Workload,
    assignments: &[Assignment],
) -> Result<Vec<FlavorOffer>, MissingFact> {
    let mut offers = Vec::new();
    for (set, pods) in workload.pod_sets.iter().enumerate() {
        let assigned = assignments.iter().find(|assigned| assigned.name == pods.name);
        for resource in pods.accelerators.keys() {
            let mut flavors = Vec::new();
            if let Some(name) = assigned
                .and_then(|assigned| assigned.flavor_of(resource, &snapshot.settings.catalogue))
            {
                let known = snapshot.facts.flavors.get(name)?.cloned();
                flavors.push(known.unwrap_or_else(|| Flavor {
                    name: name.clone(),
                    other_annotations: Some(Labels::new()),
                    ..Flavor::default()
                }));
            }
            offers.push(FlavorOffer { set_index: set, resource: resource.clone(), flavors });
        }
    }
    Ok(offers)
}

/// Returns the flavors that Kueue could assign. Returns None if some resource fits no flavor, or if
/// Kueue would not ask our AdmissionCheck.
pub fn possible_offers(
    snapshot: &Snapshot,
    workload: &Workload,
    queue: &str,
) -> Result<Option<Vec<FlavorOffer>>, MissingFact> {
    let route = Route::of(workload, Some(queue), snapshot);
    if let Route::Unknown(need) = route {
        return Err(need);
    }
    if !route.asks_our_check(&snapshot.facts)?
        || route.supplies().iter().any(|supply| supply.eligible.is_empty())
    {
        return Ok(None);
    }
    let offers = route.supplies().iter().map(|supply| FlavorOffer {
        set_index: supply.set_index,
        resource: supply.resource.to_owned(),
        flavors: supply.eligible.iter().copied().cloned().collect(),
    });
    Ok(Some(offers.collect()))
}

/// Returns whether the workload has no team, and a policy caps only the teams that it names.
pub fn is_outside_team_caps(snapshot: &Snapshot, workload: &Workload) -> bool {
    let mut matching = snapshot.matching(&workload.namespace, workload.is_accelerated());
    matching.any(|(policy, _)| Scope::Team.entry_for(policy, None) == QuotaEntry::NotListed)
        && Demand::of(snapshot, Subject::stored(workload, workload.created))
            .account
            .consumer
            .team
            .is_none()
}

/// Returns what the rules find, and what the workload would use, on the offered flavors.
pub fn assess(
    snapshot: &Snapshot,
    workload: &Workload,
    offers: &[FlavorOffer],
) -> (Verdict, Demand) {
    let subject = Subject { offers: Some(offers), ..Subject::stored(workload, workload.created) };
    (engine::evaluate_without_excuses(snapshot, subject), Demand::of(snapshot, subject))
}
