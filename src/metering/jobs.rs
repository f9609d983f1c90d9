//! The jobs that have pods, and the indexes into them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::attribution::Attribution;
use super::job::MeteredJob;
use super::span::{PodSpan, hash};
use crate::ledger::state::LedgerState;
use crate::model::gpu_pod::GpuPod;
use crate::model::time::Time;

#[derive(Default)]
pub struct Jobs {
    by_key: HashMap<String, Box<MeteredJob>>,
    /// Job keys, by the hash of each of the job's links and of each detached pod's uid.
    by_link: HashMap<u64, String>,
    /// Job keys, by pod uid. A pod counts for more than one job only if it shares a claim.
    by_pod: HashMap<String, Vec<String>>,
    /// The uid of each unqueued pod, after the hash of each link by which a run could adopt it.
    unqueued_by_link: BTreeSet<(u64, Box<str>)>,
    /// The keys of the jobs whose present use may have changed.
    pub changed: BTreeSet<String>,
}

impl Jobs {
    /// Returns the jobs that the ledger has. Each is assumed to hold what it did until its pods are found.
    pub fn restored(ledger: &LedgerState) -> Self {
        let mut jobs = Self::default();
        for pods in ledger.pod_uses() {
            let mut job = MeteredJob::new(Arc::clone(pods));
            job.assumed_until = Some(pods.ends_by.unwrap_or(Time::NEVER));
            jobs.insert(job);
        }
        jobs
    }

    pub fn insert(&mut self, job: MeteredJob) {
        let key = job.pods.key.clone();
        // An unqueued job's links are only for a run that adopts its pods.
        let links = if job.is_unqueued() { &BTreeSet::new() } else { &job.pods.links };
        for link in links.iter().chain(&job.pods.detached_pods) {
            self.by_link.insert(hash(link), key.clone());
        }
        self.changed.insert(key.clone());
        self.by_key.insert(key, job.into());
    }

    pub fn get(&self, key: &str) -> Option<&MeteredJob> {
        self.by_key.get(key).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut MeteredJob> {
        self.by_key.get_mut(key).map(Box::as_mut)
    }

    /// Returns the job for a change that the limits and the ledger have to hear of.
    pub fn edit(&mut self, key: &str) -> Option<&mut MeteredJob> {
        let job = self.by_key.get_mut(key)?;
        self.changed.insert(key.to_owned());
        Some(job)
    }

    pub fn iter(&self) -> impl Iterator<Item = &MeteredJob> {
        self.by_key.values().map(Box::as_ref)
    }

    pub fn by_link(&self, link: &str) -> Option<&MeteredJob> {
        self.get(self.by_link.get(&hash(link))?)
    }

    /// Returns the key of the pod's job and its span there, if the pod is known.
    pub fn find_pod(&self, uid: &str) -> Option<(&str, &PodSpan)> {
        let key = self.by_pod.get(uid)?.first()?;
        Some((key, self.get(key)?.spans.get(uid)?))
    }

    pub fn jobs_of_pod(&self, uid: &str) -> impl Iterator<Item = &MeteredJob> {
        self.by_pod.get(uid).into_iter().flatten().filter_map(|key| self.get(key))
    }

    /// Returns the uids of the pods that have one of these links. Some may be queued by now.
    pub fn unqueued_pods_linked_to<'a>(&'a self, links: &'a [String]) -> BTreeSet<&'a str> {
        let with_link = |link: &String| {
            let wanted = hash(link);
            let from_link = self.unqueued_by_link.range((wanted, Box::default())..);
            from_link.take_while(move |(hash, _)| *hash == wanted).map(|(_, uid)| &**uid)
        };
        // A pod's own uid is a link too.
        links.iter().flat_map(with_link).chain(links.iter().map(String::as_str)).collect()
    }

    pub fn pod_uids(&self) -> impl Iterator<Item = &String> {
        self.by_pod.keys()
    }

    /// Calls `edit` for each job that the pod counts for.
    pub fn edit_pod(&mut self, uid: &str, mut edit: impl FnMut(&mut MeteredJob)) {
        for key in self.by_pod.get(uid).into_iter().flatten() {
            if let Some(job) = self.by_key.get_mut(key) {
                edit(job);
                self.changed.insert(key.clone());
            }
        }
    }

    /// Adds a part of the pod to its job, or gives a part that is there its GPUs and its flavor.
    pub fn add(&mut self, pod: &GpuPod, attribution: Attribution) {
        let Attribution { key, new_job, links, gpus, flavor, price, .. } = attribution;
        if let Some(job) = new_job {
            self.insert(job);
        }
        let Some(job) = self.by_key.get_mut(&key) else { return };
        for link in links {
            self.by_link.insert(hash(&link), key.clone());
            job.edit().links.insert(link);
        }
        if job.is_unqueued() {
            let links = pod.links.iter().chain(&job.pods.links);
            self.unqueued_by_link.extend(links.map(|link| (hash(link), pod.uid.as_str().into())));
        }
        if pod.binding.is_some() {
            job.edit().add_flavor(&flavor, price);
        }
        if attribution.is_shared {
            job.shared_gpus = Some(gpus);
        }
        let span = job.spans.entry(pod.uid.clone()).or_insert_with(|| PodSpan::new(pod).into());
        (span.gpus, span.flavor) = (gpus, flavor);
        span.has_uncounted_claim = attribution.has_uncounted_claim;
        span.is_detached |= job.pods.detached_pods.contains(&pod.uid);
        let keys = self.by_pod.entry(pod.uid.clone()).or_insert_with(|| Vec::with_capacity(1));
        if !keys.contains(&key) {
            keys.push(key);
        }
    }

    /// Moves a pod from the job `from` to the job `to`. With `at`, its time before that stays behind.
    pub fn move_pod(&mut self, uid: &str, from: &str, to: &str, at: Option<Time>) {
        let Some(source) = self.edit(from) else { return };
        let Some(mut span) = source.spans.remove(uid) else { return };
        if let Some(at) = at {
            let mut earlier = span.clone();
            earlier.end(at);
            source.spans.insert(uid.to_owned(), earlier);
            span.from = span.from.map(|from| from.max(at));
        }
        let price = source.pods.price_of(&span.flavor);
        let Some(target) = self.edit(to) else { return };
        match target.only_flavor() {
            Some((flavor, _)) => span.flavor = flavor,
            None => target.edit().add_flavor(&span.flavor, price),
        }
        target.spans.insert(uid.to_owned(), span);
        for key in self.by_pod.get_mut(uid).into_iter().flatten().filter(|key| *key == from) {
            to.clone_into(key);
        }
    }

    /// Drops the pods that ended by `final_before`, and the jobs of which nothing is left.
    pub fn forget_before(&mut self, final_before: Time, unsettled: &BTreeSet<String>) {
        self.by_key.retain(|key, job| {
            let ended = job.spans.extract_if(.., |_, span| span.to() <= final_before);
            for uid in ended.map(|(uid, _)| uid).collect::<Vec<_>>() {
                if job.pods.links.contains(&uid) {
                    job.edit().links.remove(&uid);
                    self.by_link.remove(&hash(&uid));
                }
            }
            let is_due = self.changed.contains(key) || unsettled.contains(key);
            !job.spans.is_empty() || job.is_stored() || is_due
        });
        self.by_pod.retain(|uid, keys| {
            keys.retain(|key| self.by_key.get(key).is_some_and(|job| job.spans.contains_key(uid)));
            !keys.is_empty()
        });
        self.unqueued_by_link.retain(|(_, uid)| self.by_pod.contains_key(&**uid));
        self.by_link.retain(|_, key| self.by_key.contains_key(key));
    }
}
