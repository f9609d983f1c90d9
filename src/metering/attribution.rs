//! Which job a pod belongs to, how many GPUs it holds, and at what price.
//!
//! A tenant can write a pod's labels, so they count only if none of its owners has been queued. A job
//! is counted for all of its pods, and a pod stays with the job that it had when it was first seen.

use std::borrow::Cow;

use super::job::MeteredJob;
use super::jobs::Jobs;
use super::links::{self, RunIndex};
use super::lookup::{Found, Lookup, Lookups};
use crate::ledger::pod_use::PodUse;
use crate::ledger::run::Source;
use crate::ledger::state::LedgerState;
use crate::model::facts::Namespace;
use crate::model::gpu_pod::GpuPod;
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::money::Money;
use crate::model::placement::Flavor;
use crate::model::pod::{self, Accelerators, PodSet};
use crate::model::workload::{Owner, Workload};
use crate::policy::demand::FlavorTerms;
use crate::policy::snapshot::Snapshot;
use crate::policy::unqueued;

/// Some of a pod's GPUs, and the job that they count for. A pod has one such part, and one more for
/// each claim that it may share.
pub struct Attribution {
    pub key: String,
    /// The job, if the meter does not have it yet.
    pub new_job: Option<MeteredJob>,
    /// The links by which this pod, and others of its job, are found.
    pub links: Vec<String>,
    pub gpus: Gpus,
    pub flavor: String,
    /// The flavor's price now. A job that has had the flavor before keeps its own.
    pub price: Option<Money>,
    /// Whether the GPUs are those of a claim, which count once however many pods hold them.
    pub is_shared: bool,
    pub has_uncounted_claim: bool,
}

/// All that an attribution depends on. Each method's error is a lookup that has to be made first.
pub struct Attributor<'a> {
    pub snapshot: &'a Snapshot,
    pub ledger: &'a LedgerState,
    pub runs: &'a RunIndex,
    pub jobs: &'a Jobs,
    pub lookups: &'a Lookups,
}

/// What a pod asks for.
#[derive(Default)]
struct PodDevices {
    own: Accelerators,
    /// By the uid of the claim.
    shared: Vec<(String, Accelerators)>,
    has_uncounted_claim: bool,
}

impl Attributor<'_> {
    /// Returns the parts of the pod. There are none for an unqueued pod that has no node yet.
    /// `known_key` is the job that the pod was given before it had a node.
    pub fn attribute(
        &self,
        pod: &GpuPod,
        known_key: Option<&str>,
    ) -> Result<Vec<Attribution>, Lookup> {
        let queued = match known_key {
            Some(key) => Some((key.to_owned(), Vec::new())),
            None => self.queued_job(pod)?,
        };
        if queued.is_none() && pod.binding.is_none() {
            return Ok(Vec::new());
        }
        let devices = self.devices(pod)?;
        let mut parts = Vec::new();
        if !devices.own.is_empty() || devices.has_uncounted_claim {
            let (key, links) = queued.unwrap_or_else(|| (self.unqueued_key(pod), Vec::new()));
            let part = self.part(pod, key, &devices.own)?;
            parts.push(Attribution {
                links,
                has_uncounted_claim: devices.has_uncounted_claim,
                ..part
            });
        }
        // Kueue admits no pod with a shared claim, so such a claim is unqueued use of its own.
        for (uid, accelerators) in &devices.shared {
            let part = self.part(pod, format!("claim/{}/{uid}", pod.namespace), accelerators)?;
            parts.push(Attribution { is_shared: true, ..part });
        }
        Ok(parts)
    }

    /// Returns the key of the pod's job, with the links to note, if the job has passed the check.
    fn queued_job(&self, pod: &GpuPod) -> Result<Option<(String, Vec<String>)>, Lookup> {
        let by_link = |link: &String| Some((self.queued_key(link, pod)?, vec![link.clone()]));
        let controller = pod.controller.as_ref().map(|owner| &owner.uid);
        if let Some(found) = std::iter::once(&pod.uid).chain(controller).find_map(by_link) {
            return Ok(Some(found));
        }
        let by_label = pod.links.iter().find_map(by_link);
        if by_label.is_none() && self.jobs.get(&self.unqueued_key(pod)).is_some() {
            return Ok(None);
        }
        let key = self.ancestors(pod)?.0.iter().find_map(|owner| self.queued_key(&owner.uid, pod));
        Ok(key.map(|key| (key, controller.into_iter().cloned().collect())).or(by_label))
    }

    fn queued_key(&self, link: &str, pod: &GpuPod) -> Option<String> {
        let of_run = self.runs.runs(link, self.ledger).pop();
        let of_job = self.jobs.by_link(link);
        let (key, account) = match (of_run, of_job) {
            (Some(known), _) => (links::job_key(known.run), &known.run.account),
            (None, Some(job)) if !job.is_unqueued() => (job.pods.key.clone(), &job.pods.account),
            (None, _) => return None,
        };
        (account.consumer.namespace == pod.namespace).then_some(key)
    }

    /// The unqueued pods of one controller are one job, so a rollout takes up new labels and prices.
    fn unqueued_key(&self, pod: &GpuPod) -> String {
        if let Some(job) = self.jobs.by_link(&pod.uid) {
            return job.pods.key.clone();
        }
        let uid = pod.controller.as_ref().map_or(&pod.uid, |owner| &owner.uid);
        format!("pods/{}/{uid}", pod.namespace)
    }

    fn part(
        &self,
        pod: &GpuPod,
        key: String,
        accelerators: &Accelerators,
    ) -> Result<Attribution, Lookup> {
        let new_job = match self.jobs.get(&key) {
            Some(_) => None,
            None => Some(self.new_job(pod, &key, accelerators)?),
        };
        let job = new_job.as_ref().or(self.jobs.get(&key));
        let (flavor, price) = self.flavor(pod, job, accelerators)?;
        let gpus = accelerators.values().copied().sum();
        let links = Vec::new();
        Ok(Attribution {
            key,
            new_job,
            links,
            gpus,
            flavor,
            price,
            is_shared: false,
            has_uncounted_claim: false,
        })
    }

    fn new_job(
        &self,
        pod: &GpuPod,
        key: &str,
        accelerators: &Accelerators,
    ) -> Result<MeteredJob, Lookup> {
        if let Some(newest) = self.runs.runs(key, self.ledger).pop() {
            return Ok(MeteredJob::of_run(newest));
        }
        let snapshot = self.with_namespace(&pod.namespace)?;
        let job = self.as_workload(pod, accelerators)?;
        let is_excepted = unqueued::is_excepted(&snapshot, &job);
        Ok(MeteredJob::new(PodUse {
            key: key.to_owned(),
            source: if is_excepted { Source::Excepted } else { Source::Unqueued },
            owner: format!("{}/{}", job.kind, job.name),
            account: unqueued::account(&snapshot, &job),
            links: self.ancestors(pod)?.0.iter().map(|owner| owner.uid.clone()).collect(),
            ..PodUse::default()
        }))
    }

    /// Returns the pod under the name of its top owner, with that owner's labels if they are known.
    fn as_workload(&self, pod: &GpuPod, accelerators: &Accelerators) -> Result<Workload, Lookup> {
        let (owners, top) = self.ancestors(pod)?;
        let mut job = top.cloned().unwrap_or_else(|| Workload {
            kind: owners.last().map_or("Pod", |owner| &owner.kind).to_owned(),
            name: owners.last().map_or(&pod.name, |owner| &owner.name).clone(),
            namespace: pod.namespace.clone(),
            created: pod.created,
            groups: 1,
            ..Workload::default()
        });
        if let Some(submitter) = &pod.submitter {
            job.annotations.entry(keys::SUBMITTER.to_owned()).or_insert_with(|| submitter.clone());
        }
        job.pod_sets = vec![PodSet::single(pod.labels.clone(), accelerators.clone())];
        Ok(job)
    }

    /// Returns the name and the present price of the pod's flavor.
    fn flavor(
        &self,
        pod: &GpuPod,
        job: Option<&MeteredJob>,
        accelerators: &Accelerators,
    ) -> Result<(String, Option<Money>), Lookup> {
        let only = job.and_then(MeteredJob::only_flavor);
        let Some((node, _)) = &pod.binding else { return Ok(only.unwrap_or_default()) };
        // Kueue keeps the pods of a job with one flavor on that flavor's nodes.
        if let Some(only) = &only
            && job.is_some_and(|job| !job.is_unqueued())
        {
            return Ok(only.clone());
        }
        let snapshot = self.with_namespace(&pod.namespace)?;
        let resource = accelerators.keys().next().map_or("", String::as_str);
        let flavor = match (self.lookups.get(Lookup::Node { name: node.clone() })?, only) {
            (Found::Labels(labels), _) => unqueued::flavor_of_node(&snapshot, labels, resource),
            (_, Some(only)) => return Ok(only),
            (_, None) => None,
        };
        let unknown = Flavor::default();
        let flavor = flavor.unwrap_or(&unknown);
        let terms = FlavorTerms::of(&snapshot, &pod.namespace, flavor, pod.created);
        Ok((flavor.name.clone(), terms.price))
    }

    /// Counts the claims themselves, because a template can be replaced once its claims exist.
    fn devices(&self, pod: &GpuPod) -> Result<PodDevices, Lookup> {
        let (facts, catalogue) = (&self.snapshot.facts, &self.snapshot.settings.catalogue);
        let key = |name: &String| format!("{}/{name}", pod.namespace);
        let mut found = PodDevices { own: pod.accelerators.clone(), ..PodDevices::default() };
        for claim in &pod.claims {
            let stored = match claim.name.as_ref().filter(|_| pod.binding.is_some()) {
                Some(name) => {
                    self.lookups.get(Lookup::Claim { key: key(name), pod_uid: pod.uid.clone() })?
                }
                None => &Found::Nothing,
            };
            let template = claim.template.as_ref();
            let (shared_uid, devices) = match stored {
                Found::Claim { uid, devices } => (template.is_none().then_some(uid), Some(devices)),
                _ => (None, template.and_then(|name| facts.claim_templates.get(&key(name)).ok()?)),
            };
            match (devices.and_then(|devices| devices.accelerators(catalogue).ok()), shared_uid) {
                (None, _) => found.has_uncounted_claim |= pod.binding.is_some(),
                (Some(none), _) if none.is_empty() => {}
                (Some(accelerators), Some(uid)) => found.shared.push((uid.clone(), accelerators)),
                (Some(accelerators), None) => pod::add(&mut found.own, accelerators),
            }
        }
        Ok(found)
    }

    fn ancestors<'a>(
        &'a self,
        pod: &'a GpuPod,
    ) -> Result<(&'a [Owner], Option<&'a Workload>), Lookup> {
        let Some(controller) = pod.controller.clone() else { return Ok((&[], None)) };
        match self.lookups.get(Lookup::Ancestors {
            namespace: pod.namespace.clone(),
            controller: Box::new(controller),
        })? {
            Found::Ancestors { owners, top } => Ok((owners, top.as_deref())),
            _ => Ok((pod.controller.as_slice(), None)),
        }
    }

    /// Returns a snapshot that has this Namespace, which the watch may not have brought yet.
    fn with_namespace(&self, name: &str) -> Result<Cow<'_, Snapshot>, Lookup> {
        if self.snapshot.facts.namespaces.get(name).is_ok() {
            return Ok(Cow::Borrowed(self.snapshot));
        }
        let namespace = match self.lookups.get(Lookup::Namespace { name: name.to_owned() })? {
            Found::Labels(labels) => Some(Namespace { labels: labels.clone(), annotations: None }),
            _ => None,
        };
        let mut snapshot = self.snapshot.clone();
        snapshot.facts.namespaces.set(name, namespace);
        Ok(Cow::Owned(snapshot))
    }
}
