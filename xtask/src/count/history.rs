//! Turns the successive states of pods and Workloads into spans of use. It does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::{Count, Disruptions, Span};
use crate::ValueExt;
use crate::samples::{GPU, amount, gpus_of};

/// The job and the team of an object when it was first seen. No later edit changes them.
#[derive(Clone)]
struct Origin {
    /// The object itself, as `Kind/name`.
    object: String,
    job: String,
    team: String,
}

#[derive(Default)]
struct Record {
    kind: String,
    origin: Option<Origin>,
    /// For the Workload of a pod, that pod's UID. The pod's origin is then the Workload's too.
    pod: Option<String>,
    spans: Vec<Span>,
    is_gone: bool,
}

#[derive(Default)]
pub struct History {
    /// A record for each pod and Workload, by UID.
    records: BTreeMap<String, Record>,
}

impl History {
    /// Notes the state that a pod or a Workload has at this second.
    pub fn observe(&mut self, object: &Value, now: i64) {
        let record =
            self.records.entry(object.uid().to_owned()).or_insert_with(|| Record::new(object));
        if object.text("/kind") == "Pod" {
            record.observe_pod(object, now);
        } else {
            record.observe_workload(object, now);
        }
    }

    /// Notes that an object went away between these two seconds.
    pub fn remove(&mut self, uid: &str, earliest: i64, latest: i64) {
        let Some(record) = self.records.get_mut(uid) else { return };
        record.is_gone = true;
        if let Some(span) = record.spans.last_mut() {
            span.gone = Some(latest);
            span.end_by(earliest, latest);
        }
    }

    /// The UIDs of the objects of this kind that have not gone.
    pub fn present(&self, kind: &str) -> Vec<String> {
        let present =
            self.records.iter().filter(|(_, record)| record.kind == kind && !record.is_gone);
        present.map(|(uid, _)| uid.clone()).collect()
    }

    pub fn count(&self, namespace: &str, now: i64) -> Count {
        let origins: HashMap<&String, &Origin> = self
            .records
            .iter()
            .filter_map(|(uid, record)| Some((uid, record.origin.as_ref()?)))
            .collect();
        let queued_pods: HashSet<&String> = self.records.values().flat_map(|it| &it.pod).collect();
        let mut spans = Vec::new();
        for (uid, record) in &self.records {
            let uid = record.pod.as_ref().unwrap_or(uid);
            let Some(origin) = origins.get(uid) else { continue };
            // A pod that Kueue queues by itself is a job of its own, unless it is a Deployment's.
            let is_own_job = queued_pods.contains(uid) && !origin.job.starts_with("Deployment/");
            let job = if is_own_job { &origin.object } else { &origin.job };
            for span in record.spans.iter().filter(|span| span.gpus > 0) {
                // A deletionTimestamp ends a span only once it has passed.
                let end = span.end.clone().filter(|end| *end.start() <= now);
                let (job, team) = (format!("{namespace}/{job}"), origin.team.clone());
                let object = format!("{namespace}/{}", origin.object);
                spans.push(Span { job, object, team, end, ..span.clone() });
            }
        }
        Count { namespace: namespace.to_owned(), spans, now, disruptions: Disruptions::default() }
    }
}

impl Record {
    fn new(object: &Value) -> Self {
        let (kind, owner) =
            (object.text("/kind").to_owned(), object.at("/metadata/ownerReferences/0"));
        let (owner_kind, owner_name) = (owner.text("/kind"), owner.text("/name"));
        if kind == "Workload" && owner_kind == "Pod" {
            return Self { kind, pod: Some(owner.text("/uid").to_owned()), ..Self::default() };
        }
        let hash = format!("-{}", object.label("pod-template-hash"));
        let own_name = format!("{kind}/{}", object.name());
        let job = match (owner_kind, owner_name.strip_suffix(&hash)) {
            ("", _) => own_name.clone(),
            ("ReplicaSet", Some(deployment)) => format!("Deployment/{deployment}"),
            _ => format!("{owner_kind}/{owner_name}"),
        };
        let pod = object.pointer("/spec/podSets/0/template").unwrap_or(object);
        let origin = Some(Origin { object: own_name, job, team: pod.label("team").to_owned() });
        Self { kind, origin, ..Self::default() }
    }

    /// A pod holds its GPUs from when it has a node until it ends or its deletionTimestamp passes.
    fn observe_pod(&mut self, pod: &Value, now: i64) {
        if self.spans.is_empty() && !pod.text("/spec/nodeName").is_empty() {
            let created = second(pod, "/metadata/creationTimestamp");
            let start = since(pod, "PodScheduled").or(created).unwrap_or(now);
            self.spans.push(Span::open(true, gpus_of(pod), start));
        }
        let Some(span) = self.spans.last_mut() else { return };
        if let Some(deadline) = second(pod, "/metadata/deletionTimestamp") {
            let grace_period = pod.at("/metadata/deletionGracePeriodSeconds").as_i64().unwrap_or(0);
            if grace_period.checked_mul(1_000_000_000).is_some() {
                span.deleted.get_or_insert(deadline - grace_period);
                span.end_by(deadline, deadline);
            } else {
                // The API server's nanoseconds overflowed, so the deadline means nothing.
                span.deleted.get_or_insert(now);
            }
        }
        if pod.has_ended() {
            let containers = pod.items("/status/containerStatuses").iter();
            let exits =
                containers.filter_map(|status| second(status, "/state/terminated/finishedAt"));
            let end = exits.max().unwrap_or(now);
            span.end_by(end, end);
        }
    }

    /// A Workload has its GPUs from its admission until it finishes or loses that admission. An
    /// eviction takes a moment to do that, and the end may lie anywhere in it.
    fn observe_workload(&mut self, workload: &Value, now: i64) {
        let admitted = since(workload, "Admitted");
        let (gpus, finished) = (admitted_gpus(workload), since(workload, "Finished"));
        let evicted = since(workload, "Evicted");
        match (self.spans.last_mut(), admitted) {
            (Some(span), None) if span.end.is_none() || evicted.is_some() => {
                let released =
                    second(workload.condition("Admitted"), "/lastTransitionTime").unwrap_or(now);
                if span.gone.is_none() {
                    span.end = Some(evicted.unwrap_or(released).min(released)..=released);
                    // The next admission overwrites these times.
                    span.gone = Some(released);
                }
            }
            (_, None) => {}
            (Some(span), Some(start)) if start <= span.start && span.gone.is_none() => {
                // Kueue takes back the GPUs of pods that are no longer needed, and stores no time for that.
                if gpus < span.gpus && span.end.is_none() && finished.is_none() {
                    (span.end, span.gone) = (Some(now..=now), Some(now));
                    self.spans.push(Span::open(false, gpus, now));
                }
            }
            (last, Some(start)) => {
                if let Some(span) = last.filter(|span| span.end.is_none()) {
                    (span.end, span.gone) = (Some(span.start..=start), Some(start));
                }
                self.spans.push(Span::open(false, gpus, start));
            }
        }
        if let Some((span, end)) = self.spans.last_mut().zip(finished.or(evicted)) {
            span.end.get_or_insert(end..=end);
        }
    }
}

impl Span {
    /// A span whose names and team are filled in when it is counted.
    fn open(is_pod: bool, gpus: u64, start: i64) -> Self {
        Self { is_pod, gpus, start, ..Self::default() }
    }

    /// Ends the span between these seconds, unless it is known to have ended before.
    fn end_by(&mut self, earliest: i64, latest: i64) {
        let known = self.end.take().unwrap_or(earliest..=latest);
        self.end = Some(earliest.min(*known.start())..=latest.min(*known.end()));
    }
}

/// The GPUs that Kueue has assigned, less those of the pods that it has reclaimed.
fn admitted_gpus(workload: &Value) -> u64 {
    let in_use = |set: &Value| {
        let (count, gpus) =
            (amount(set.at("/count")), set.at("/resourceUsage").get(GPU).map_or(0, amount));
        let mut reclaimable = workload.items("/status/reclaimablePods").iter();
        let reclaimed = reclaimable.find(|pods| pods.at("/name") == set.at("/name"));
        gpus * count.saturating_sub(reclaimed.map_or(0, |pods| amount(pods.at("/count"))))
            / count.max(1)
    };
    workload.items("/status/admission/podSetAssignments").iter().map(in_use).sum()
}

fn second(object: &Value, pointer: &str) -> Option<i64> {
    object.time(pointer).map(jiff::Timestamp::as_second)
}

/// When this condition became True, if it is.
fn since(object: &Value, condition: &str) -> Option<i64> {
    if object.is(condition) {
        second(object.condition(condition), "/lastTransitionTime")
    } else {
        None
    }
}
