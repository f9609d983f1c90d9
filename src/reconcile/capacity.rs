//! The largest job of each flavor that a team can start now. It is found by trying jobs of several sizes.

use std::collections::{BTreeMap, BTreeSet};

use super::outlook::Outlook;
pub use super::trial::Applicant;
use super::trial::{Start, Trial};
use crate::allowance::capacity::{Bound, FlavorCapacity, Reason, TeamCapacity};
use crate::model::gpus::Gpus;
use crate::model::placement::Flavor;
use crate::model::prose::{joined, quoted};
use crate::policy::caps::{OTHERS, Scope};
use crate::policy::compile::Policy;
use crate::policy::queue_size;

/// The most teams that are listed for a namespace which belongs to none.
const MAX_TEAMS: usize = 10;
/// The most pods that are tried. A Job cannot have many more.
const MAX_PODS: u32 = 1_000_000;
/// A house rule may allow only some sizes, such as multiples of 8. So this many are tried one by one.
const SIZES_FOR_HOUSE_RULES: u32 = 16;

/// One accelerator resource of one flavor, in the queues of one namespace.
#[derive(Default)]
struct Offer<'a> {
    /// The LocalQueues that have it.
    queues: Vec<&'a str>,
    /// The most that any of them could have.
    most: Gpus,
}

/// The largest job that starts in one way.
struct Largest {
    gpus: Gpus,
    start: Option<Start>,
    /// What stops a job with one pod more.
    bound: Bound,
    notes: Vec<String>,
}

impl<'a> Outlook<'a> {
    /// Returns a namespace's capacity as its allowance shows it, for nobody in particular.
    pub fn capacity_for_tenants(&self, namespace: &str) -> Vec<TeamCapacity> {
        let of_team = |team: Option<String>| {
            let applicant =
                Applicant { namespace, team: team.as_deref(), submitter: None, run_time: None };
            TeamCapacity { flavors: self.capacity(applicant), team }
        };
        self.teams(namespace, BTreeSet::new()).into_iter().map(of_team).collect()
    }

    /// Returns the teams whose capacity in this namespace matters to an administrator.
    pub fn teams_in(&self, namespace: &str) -> Vec<Option<String>> {
        let in_maps = self.policies(namespace).filter_map(|it| Scope::Team.quota(it));
        let in_maps = in_maps.flat_map(BTreeMap::keys).filter(|team| *team != OTHERS);
        let scopes = self.snapshot.budgets().iter().map(|budget| &budget.spec.scope);
        let scopes = scopes.filter(|it| it.namespaces.iter().any(|name| name == namespace));
        let named = in_maps.chain(scopes.filter_map(|scope| scope.team.as_ref()));
        self.teams(namespace, named.map(String::as_str).collect())
    }

    /// Returns the Namespace's team. If it has none, returns the teams that have work there, and then `named`.
    fn teams(&self, namespace: &str, named: BTreeSet<&str>) -> Vec<Option<String>> {
        if let Some(team) = self.snapshot.namespace_team(namespace) {
            return vec![Some(team.to_owned())];
        }
        let consumers = self.ledger.runs().map(|run| &run.account.consumer);
        let running = consumers.filter(|it| it.namespace == namespace).map(|it| it.team.as_deref());
        let waiting = self.waiting.all().filter_map(|key| self.workloads.get(&key.name));
        let waiting = waiting.filter(|it| it.workload.namespace == namespace);
        let seen: BTreeSet<Option<&str>> = running
            .chain(waiting.filter_map(|it| Some(it.last_decision()?.team.as_deref())))
            .collect();
        let others = named.into_iter().map(Some).filter(|team| !seen.contains(team));
        let teams = seen.iter().copied().chain(others).take(MAX_TEAMS);
        let teams: Vec<Option<String>> = teams.map(|team| team.map(str::to_owned)).collect();
        if teams.is_empty() { vec![None] } else { teams }
    }

    fn policies(&self, namespace: &str) -> impl Iterator<Item = &'a Policy> {
        self.snapshot.matching(namespace, true).map(|(policy, _)| policy)
    }

    /// Returns an entry for each GPU flavor of the namespace's queues, in the order of their names.
    pub fn capacity(&self, applicant: Applicant<'_>) -> Vec<FlavorCapacity> {
        let needs_team = |policy: &Policy| {
            let is_required = policy.required_labels().iter().any(|key| key == policy.team_key());
            policy.enforces()
                && !policy.is_selective()
                && (is_required || Scope::Team.quota(policy).is_some())
        };
        let lacks_team =
            applicant.team.is_none() && self.policies(applicant.namespace).any(needs_team);
        let of_flavor = |(name, offers): (&str, BTreeMap<&str, Offer<'_>>)| {
            if lacks_team {
                let detail =
                    "It depends on the job's team, and the Namespace names none. Ask for one team.";
                return FlavorCapacity::none(name, Bound::unknown(detail.to_owned()));
            }
            let missing = Flavor { name: name.to_owned(), ..Flavor::default() };
            let flavor = self.snapshot.facts.flavors.get(name).ok().flatten().unwrap_or(&missing);
            self.flavor_capacity(applicant, flavor, &offers)
        };
        self.offers(applicant.namespace).into_iter().map(of_flavor).collect()
    }

    /// Returns the offers by flavor, and then by resource.
    fn offers(&self, namespace: &str) -> BTreeMap<&'a str, BTreeMap<&'a str, Offer<'a>>> {
        let (facts, catalogue) = (&self.snapshot.facts, &self.snapshot.settings.catalogue);
        let mut offers: BTreeMap<_, BTreeMap<_, Offer<'a>>> = BTreeMap::new();
        for local in facts.queues_in(namespace) {
            let Some((_, queue)) = facts.queues_behind(namespace, local) else { continue };
            for (flavor, quotas) in &queue.quotas {
                for resource in quotas.keys().filter(|it| catalogue.is_queue_accelerator(it)) {
                    let offer =
                        offers.entry(&**flavor).or_default().entry(&**resource).or_default();
                    let most = queue_size::capacity(self.snapshot, queue, flavor, resource);
                    offer.most = offer.most.max(most.unwrap_or(Gpus::whole(MAX_PODS)));
                    offer.queues.push(local);
                }
            }
        }
        offers
    }

    fn flavor_capacity(
        &self,
        applicant: Applicant<'_>,
        flavor: &Flavor,
        offers: &BTreeMap<&str, Offer<'_>>,
    ) -> FlavorCapacity {
        let catalogue = &self.snapshot.settings.catalogue;
        let by_resource = offers.iter().filter_map(|(resource, offer)| {
            let weight = catalogue.weight(resource).filter(|weight| *weight > Gpus::ZERO)?;
            let trial = Trial { outlook: self, applicant, flavor, resource, weight, queue: None };
            let mut largest = largest_in_any_queue(trial, offer)?;
            if largest.start.is_some() && (offers.len() > 1 || weight != Gpus::ONE) {
                largest.notes.insert(0, format!("The job asks for {resource}."));
            }
            Some((weight, largest))
        });
        let Some((_, largest)) = by_resource.max_by_key(|(weight, it)| (it.gpus, *weight)) else {
            let names = joined(offers.keys(), "and");
            let detail = format!(
                "Kueue counts this flavor as {names}, and gpugate does not know how many GPUs that is."
            );
            return FlavorCapacity::none(&flavor.name, Bound::unknown(detail));
        };
        let Largest { gpus, start, bound, mut notes } = largest;
        notes.extend(start.iter().flat_map(|it| self.conditions(applicant.namespace, flavor, it)));
        let uncounted = start.as_ref().map(|_| self.uncounted(applicant)).unwrap_or_default();
        notes.extend_from_slice(&uncounted);
        FlavorCapacity {
            flavor: flavor.name.clone(),
            gpus: gpus.number(),
            at_most: !uncounted.is_empty(),
            bound,
            run_time: start.as_ref().and_then(|it| it.run_time).map(|time| time.to_string()),
            queue: start.map(|start| start.queue),
            notes,
        }
    }

    /// Returns a sentence for each rule that could stop a job, and that no trial can judge.
    fn uncounted(&self, applicant: Applicant<'_>) -> Vec<String> {
        let mut notes = Vec::new();
        for policy in self.policies(applicant.namespace).filter(|it| it.enforces()) {
            let authority = format!("GPU policy {}", quoted(&policy.name));
            let rules =
                policy.house_rules.all.iter().filter(|rule| rule.reads.what_the_owner_writes());
            let names: Vec<String> = rules.map(|rule| quoted(&rule.name).to_string()).collect();
            if !names.is_empty() {
                let names = joined(names, "and");
                notes.push(format!("House rules of {authority} judge how the job is written, and are not counted: {names}."));
            }
            if applicant.submitter.is_none() && Scope::User.quota(policy).is_some() {
                notes.push(format!(
                    "What the submitter has in use under {authority} is not counted."
                ));
            }
        }
        notes
    }

    /// Returns what a start depends on, beside all that has been tried.
    fn conditions(&self, namespace: &str, flavor: &Flavor, start: &Start) -> Vec<String> {
        let facts = &self.snapshot.facts;
        let preemption =
            "A job of that size has other work preempted, and starts once that has stopped.";
        let mut notes = Vec::from_iter(start.preempts.then(|| preemption.to_owned()));
        let checks =
            facts.queues_behind(namespace, &start.queue).into_iter().flat_map(|it| &it.1.checks);
        for check in checks.filter(|it| it.is_on(&flavor.name)) {
            if super::checks::our_check(&check.name, facts).is_none() {
                notes.push(format!(
                    "The job also needs the consent of AdmissionCheck {}.",
                    quoted(&check.name)
                ));
            }
        }
        notes
    }
}

/// Returns the largest job that names no queue. If no such job can get the flavor, returns the largest that
/// names one.
fn largest_in_any_queue(trial: Trial<'_, '_>, offer: &Offer<'_>) -> Option<Largest> {
    let most =
        u32::try_from(offer.most.units() / trial.weight.units()).unwrap_or(MAX_PODS).min(MAX_PODS);
    let mut by_default = largest(trial, most);
    let default_has_flavor =
        by_default.start.is_some() || by_default.bound.reason != Reason::NoQueue;
    let others = offer.queues.iter().filter(|_| offer.queues.len() > 1 || !default_has_flavor);
    let named = others.map(|queue| largest(Trial { queue: Some(queue), ..trial }, most));
    let best = named.rev().max_by_key(|it| it.gpus);
    let queue = best.as_ref().and_then(|it| Some((it.gpus, quoted(&it.start.as_ref()?.queue))));
    if !default_has_flavor {
        let mut best = best?;
        best.notes
            .extend(queue.map(|(_, queue)| format!("The job has to name LocalQueue {queue}.")));
        return Some(best);
    }
    if let Some((gpus, queue)) = queue.filter(|(gpus, _)| *gpus > by_default.gpus) {
        by_default.notes.push(format!("A job that names LocalQueue {queue} can have {gpus}."));
    }
    Some(by_default)
}

/// Returns the largest job of at most `most` pods.
fn largest(trial: Trial<'_, '_>, most: u32) -> Largest {
    let gpus = |pods: u32| trial.weight.times(pods.into()).unwrap_or_default();
    let range_starts = sizes_that_change_queue(trial, most);
    let range_ends = range_starts.iter().skip(1).map(|next| next - 1).chain([most]);
    let ranges: Vec<(u32, u32)> = range_starts.iter().copied().zip(range_ends).collect();
    let found =
        ranges.into_iter().rev().find_map(|(first, last)| largest_between(trial, first, last));
    let stop = |pods: u32| {
        let beyond =
            || Bound::unknown(format!("No job of more than {} was tried.", gpus(most).counted()));
        trial.run(pods).err().unwrap_or_else(beyond)
    };
    let Some((pods, start)) = found else {
        // A small job may go to a queue without the flavor, which says nothing of the queue that has it.
        let bound =
            range_starts.iter().map(|pods| stop(*pods)).find(|it| it.reason != Reason::NoQueue);
        return Largest {
            gpus: Gpus::ZERO,
            start: None,
            bound: bound.unwrap_or_else(|| stop(1)),
            notes: Vec::new(),
        };
    };
    let smallest = trial.run(1).err().map(|it| {
        format!(
            "Not every smaller job starts. One of {} is stopped by {}.",
            gpus(1).counted(),
            it.bound_by
        )
    });
    Largest {
        gpus: gpus(pods),
        start: Some(start),
        bound: stop(pods + 1),
        notes: Vec::from_iter(smallest),
    }
}

/// Returns 1, and each larger number of pods from which a queue rule may choose another queue.
fn sizes_that_change_queue(trial: Trial<'_, '_>, most: u32) -> Vec<u32> {
    let policies = trial.outlook.policies(trial.applicant.namespace);
    let rules = policies.filter_map(|it| it.spec.queue.as_ref()?.rules.as_ref()).flatten();
    let pods =
        |gpus: u32| u32::try_from(Gpus::whole(gpus).units().div_ceil(trial.weight.units())).ok();
    let sizes = rules.filter_map(|rule| pods(rule.min_gpus?)).filter(|it| (1..=most).contains(it));
    sizes.chain([1]).collect::<BTreeSet<_>>().into_iter().collect()
}

/// All sizes in the range go to one queue, so only a house rule can allow a job and stop a smaller one.
fn largest_between(trial: Trial<'_, '_>, first: u32, last: u32) -> Option<(u32, Start)> {
    let has_room = |pods| trial.run(pods).err().is_none_or(|it| it.reason == Reason::HouseRule);
    let start = |pods| Some((pods, trial.run(pods).ok()?));
    let with_room = last_where(first, last, has_room)?;
    let lowest_tried = with_room.saturating_sub(SIZES_FOR_HOUSE_RULES).max(first);
    let near_the_top = (lowest_tried..=with_room).rev().find_map(start);
    near_the_top.or_else(|| start(last_where(first, lowest_tried, |pods| trial.run(pods).is_ok())?))
}

/// Returns the last number in the range that passes a test which all before it pass too.
fn last_where(first: u32, last: u32, passes: impl Fn(u32) -> bool) -> Option<u32> {
    if first > last || !passes(first) {
        return None;
    }
    let (mut low, mut high) = (first, last);
    while low < high {
        let middle = high - (high - low) / 2;
        (low, high) = if passes(middle) { (middle, high) } else { (low, middle - 1) };
    }
    Some(low)
}
