//! Workloads in memory, and a Kueue that has quota for all of them and acts at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::fake_pods::FakePods;
use crate::api::kueue;
use crate::api::meta::decode;
use crate::evidence::stored::StoredAs;
use crate::ledger::adjusting::{
    AdjustmentBatch, AdjustmentOutcome, AdjustmentRequest, ClosedTimes,
};
use crate::ledger::event::LedgerEvent;
use crate::ledger::report::{GroupBy, UsageReport};
use crate::ledger::run::UsageRecord;
use crate::ledger::state::LedgerState;
use crate::limits::budget::all::Refresh;
use crate::limits::published::Published;
use crate::model::calendar::{Window, Zone};
use crate::model::catalogue::Catalogue;
use crate::model::duration::Seconds;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::budget::status::PrintedBalance;
use crate::policy::snapshot::{FactSource, Snapshot};
use crate::policy::tests::snapshot;
use crate::reconcile::annotation::DecisionAnnotation;
use crate::reconcile::decision::Outcome;
use crate::reconcile::plan::{JournalRecord, OwnerRead, Plan};
use crate::reconcile::planned_start::PlannedStart;
use crate::reconcile::reconciler::Reconciler;
use crate::reconcile::write::{WorkloadChange, WorkloadWrite};

pub struct FakeCluster {
    pub now: Time,
    pub reconciler: Reconciler,
    /// By name.
    pub workloads: BTreeMap<String, KueueWorkload>,
    /// The names of the Workloads that have started since a test last emptied this list.
    pub started: Vec<String>,
    /// The usage that a journal would hold.
    pub usage: Vec<UsageRecord>,
    pub pods: FakePods,
    /// What would be kept beside the journal's head.
    pub published: Published,
    /// How many settlements of pods the journal would have.
    pub settlements: usize,
    /// How many replicas each service wants.
    pub replicas: u64,
    /// How many decisions the journal would have.
    pub decisions: usize,
    /// Every change that is written to a Workload, once a test has set this.
    pub writes: Option<Vec<WorkloadWrite>>,
    /// Whether every read of a job fails.
    pub unreadable_jobs: bool,
    ledger: LedgerState,
    settings: Value,
    objects: Vec<Value>,
    /// Each Workload as it is when it has just got quota.
    reserved: BTreeMap<String, KueueWorkload>,
    count: u64,
}

pub struct Job<'a> {
    pub name: &'a str,
    pub team: &'a str,
    pub flavor: &'a str,
    pub gpus: u64,
    /// The time limit in seconds.
    pub limit: Option<u64>,
    /// The LeaderWorkerSet that it is a group of.
    pub service: Option<&'a str>,
}

impl Job<'_> {
    pub const ANY: Self =
        Self { name: "job", team: "vision", flavor: "a100", gpus: 1, limit: None, service: None };

    /// Returns the job's Workload, with quota and waiting for our answer.
    pub fn object(&self, now: Time) -> Value {
        let owner = |name| json!([{"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "name": name, "uid": name}]);
        let assignment = json!({
            "name": "main", "count": 1, "flavors": {samples::GPU: self.flavor},
            "resourceUsage": {samples::GPU: self.gpus.to_string()},
        });
        json!({
            "metadata": {
                "namespace": "ml", "name": self.name, "uid": self.name, "creationTimestamp": now,
                "labels": {"team": self.team}, "ownerReferences": self.service.map(owner),
            },
            "spec": {
                "queueName": "gpu", "maximumExecutionTimeSeconds": self.limit,
                "podSets": [{"name": "main", "template": samples::template("ghcr.io/acme/train:1", self.gpus)}],
            },
            "status": {
                "conditions": [{"type": "QuotaReserved", "status": "True"}],
                "admission": {"clusterQueue": "gpus", "podSetAssignments": [assignment]},
                "admissionChecks": [{"name": "gpugate", "state": "Pending"}],
            },
        })
    }
}

/// Returns a GPUAdjustment with this spec, an author and a reason.
pub fn request(name: &str, spec: &Value) -> AdjustmentRequest {
    let spec = merged(json!({"reason": "a test"}), spec);
    AdjustmentRequest {
        name: name.to_owned(),
        author: Some("finance".to_owned()),
        spec,
        applied_at: None,
    }
}

pub fn flavor(name: &str, price: &str) -> Value {
    let priced = json!({"metadata": {"annotations": {keys::GPU_HOUR_PRICE: price}}});
    merged(
        samples::kueue("ResourceFlavor", name, &json!({"nodeLabels": {samples::MODEL: name}})),
        &priced,
    )
}

impl FakeCluster {
    pub fn new(now: &str, more: &[Value]) -> Self {
        Self::with_settings(now, &Value::Null, more)
    }

    pub fn with_settings(now: &str, settings: &Value, more: &[Value]) -> Self {
        let mut objects = vec![
            samples::namespace("ml", &json!({})),
            samples::policy("default", &json!({"requiredLabels": ["team"]})),
            samples::kueue(
                "AdmissionCheck",
                "gpugate",
                &json!({"controllerName": keys::CONTROLLER}),
            ),
            samples::cluster_queue("gpus", &["a100", "l4"], 1_000_000, &["gpugate"]),
            samples::local_queue("ml", "gpu", "gpus"),
            flavor("a100", "2.50"),
            flavor("l4", "0.70"),
        ];
        objects.extend_from_slice(more);
        let mut cluster = Self {
            now: Time::parse(now).unwrap(),
            reconciler: Reconciler::new(
                Arc::new(snapshot(settings, &objects)),
                LedgerState::default(),
            ),
            workloads: BTreeMap::new(),
            started: Vec::new(),
            usage: Vec::new(),
            pods: FakePods::default(),
            published: Published::default(),
            settlements: 0,
            replicas: 2,
            decisions: 0,
            writes: None,
            unreadable_jobs: false,
            ledger: LedgerState::default(),
            settings: settings.clone(),
            objects,
            reserved: BTreeMap::new(),
            count: 0,
        };
        cluster.restart();
        cluster
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        let mut snapshot = snapshot(&self.settings, &self.objects);
        snapshot.source = FactSource::Cluster;
        Arc::new(snapshot)
    }

    /// Adds the object, in place of any with its kind and name.
    pub fn apply(&mut self, object: Value) {
        let id = |o: &Value| (o["kind"].clone(), o["metadata"]["name"].clone());
        self.objects.retain(|other| id(other) != id(&object));
        self.objects.push(object);
        self.reconciler.set_snapshot(self.snapshot(), self.now);
    }

    pub fn restart(&mut self) {
        let stored = json!(self.ledger.to_stored());
        self.restart_from(LedgerState::from_stored(serde_json::from_value(stored).unwrap()));
    }

    /// Restarts, and reports these Workloads as deleted meanwhile, with no time.
    pub fn restart_after_deletions(&mut self, deleted: &[KueueWorkload]) {
        self.start_leader(self.ledger.clone(), deleted);
    }

    pub fn restart_from(&mut self, ledger: LedgerState) {
        self.start_leader(ledger, &[]);
    }

    fn start_leader(&mut self, ledger: LedgerState, deleted: &[KueueWorkload]) {
        let progress = self.reconciler.pod_meter().checked_until();
        self.reconciler = Reconciler::new(self.snapshot(), ledger);
        self.list_pods(progress);
        for workload in deleted {
            self.reconciler.workload_deleted_earlier(workload, None, self.now);
        }
        for workload in self.workloads.values() {
            self.reconciler.workload_changed(workload.clone(), self.now);
        }
        self.reconciler
            .list_ended(&self.workloads.values().map(KueueWorkload::key).collect(), self.now);
    }

    pub fn submit(&mut self, job: &Job<'_>) {
        self.submit_with(job, &json!({}));
    }

    /// Submits the job with `more` merged into its Workload.
    pub fn submit_with(&mut self, job: &Job<'_>, more: &Value) {
        let object = merged(job.object(self.now), more);
        let workload = decode::<kueue::Workload>(object).unwrap().to_model(&Catalogue::default());
        self.reserved.insert(job.name.to_owned(), workload.clone());
        self.workloads.insert(job.name.to_owned(), workload);
        self.change(job.name, |_| {});
    }

    /// Edits the Workload, and returns its new version.
    pub fn change(&mut self, name: &str, edit: impl FnOnce(&mut KueueWorkload)) -> String {
        let workload = self.workloads.get_mut(name).unwrap();
        edit(workload);
        self.count += 1;
        workload.version = self.count.to_string();
        self.reconciler.workload_changed(workload.clone(), self.now);
        workload.version.clone()
    }

    pub fn finish(&mut self, name: &str, at: Time) {
        self.change(name, |workload| workload.finished = Some((at, "Succeeded".to_owned())));
    }

    pub fn evict(&mut self, name: &str, at: Time, reason: &str) -> String {
        self.change(name, |workload| workload.evicted = Some((at, reason.to_owned())));
        self.change(name, |workload| {
            if let Some(began) = workload.admitted.take() {
                let before = workload.ran_before.unwrap_or_default();
                workload.ran_before = Some(Seconds(before.0 + at.since(began).0));
            }
            workload.admission = None;
            workload.checks[0].state = "Pending".to_owned();
        })
    }

    /// Gives the Workload quota again.
    pub fn requeue(&mut self, name: &str) -> String {
        let reserved = self.reserved[name].clone();
        self.change(name, |workload| {
            *workload = KueueWorkload { ran_before: workload.ran_before, ..reserved };
        })
    }

    pub fn delete(&mut self, name: &str) {
        self.reserved.remove(name);
        self.reconciler.workload_deleted(&self.workloads.remove(name).unwrap(), self.now);
    }

    pub fn plan(&mut self) -> Plan {
        self.reconciler.plan(self.now, &mut || {
            self.count += 1;
            format!("{:032x}", self.count)
        })
    }

    /// Carries out all of the plan but its records. Returns false if there was nothing to do.
    pub fn act(&mut self, plan: &Plan) -> bool {
        assert_eq!(plan.missing_facts, []);
        for (key, owners) in &plan.owners_to_read {
            let owner = &owners[0];
            let labels = self.workloads[key.split_once('/').unwrap().1].labels.clone();
            let (kind, name) = (owner.kind.clone(), owner.name.clone());
            let job = Workload {
                uid: owner.uid.clone(),
                kind,
                name,
                labels,
                is_service: true,
                groups: self.replicas,
                ..Workload::default()
            };
            let read =
                if self.unreadable_jobs { OwnerRead::Failed } else { OwnerRead::Found(job.into()) };
            self.reconciler.owner_was_read(key, read, self.now);
        }
        for lookup in &plan.pod_lookups {
            self.look_up(lookup);
        }
        for write in &plan.writes {
            self.writes.iter_mut().for_each(|writes| writes.push(write.clone()));
            let version = self.write(write);
            self.reconciler.write_ended(write, Some(version), self.now);
        }
        !plan.writes.is_empty()
            || !plan.owners_to_read.is_empty()
            || !plan.pod_lookups.is_empty()
            || plan.history_needed_from.is_some()
    }

    fn write(&mut self, write: &WorkloadWrite) -> String {
        let (name, now) = (write.key.split_once('/').unwrap().1, self.now);
        let annotate = |workload: &mut KueueWorkload, annotation: &DecisionAnnotation| {
            workload.annotations.insert(keys::DECISION.to_owned(), json!(annotation).to_string());
            if annotation.is(Outcome::Hold) {
                workload.labels.insert(keys::HELD.into(), "true".into());
            } else {
                workload.labels.remove(keys::HELD);
            }
            if annotation.preempted {
                workload.annotations.insert(keys::PREEMPTED.into(), "true".into());
            }
        };
        match &write.change {
            WorkloadChange::Release { was_preempted, .. } => {
                self.workloads.get_mut(name).unwrap().ran_before.take_if(|_| *was_preempted);
                self.requeue(name)
            }
            WorkloadChange::StopAtRunTime { .. } => {
                self.change(name, |workload| workload.is_active = false);
                self.evict(name, now, "Deactivated")
            }
            WorkloadChange::Renew { annotation, annotates, .. } => self.change(name, |workload| {
                if *annotates {
                    annotate(workload, annotation)
                }
            }),
            WorkloadChange::Deactivate { annotation, .. } => {
                self.change(name, |workload| {
                    annotate(workload, annotation);
                    workload.is_active = false;
                });
                self.evict(name, now, "Deactivated")
            }
            WorkloadChange::Answer { annotation, annotates, .. } => {
                let starts =
                    annotation.is(Outcome::Allow) && self.workloads[name].admitted.is_none();
                if starts {
                    self.started.push(name.to_owned());
                }
                self.change(name, |workload| {
                    if *annotates {
                        annotate(workload, annotation);
                    }
                    workload.checks[0].state = annotation.check_state().to_owned();
                    workload.checks[0].message = annotation.message();
                    workload.admitted = workload.admitted.or(starts.then_some(now));
                })
            }
        }
    }

    /// Plans and acts until there is nothing left to do.
    pub fn settle(&mut self) {
        for _ in 0..50 {
            let plan = self.plan();
            for record in &plan.records {
                if let JournalRecord::Event(event) = record {
                    let stored = serde_json::from_value(json!(event.to_stored())).unwrap();
                    self.usage.extend(self.ledger.apply(&LedgerEvent::from_stored(stored)));
                    self.settlements += usize::from(matches!(event, LedgerEvent::SettlePods(_)));
                }
            }
            self.decisions += plan.decisions().count();
            if let Some(published) = &plan.published {
                self.published = published.clone();
            }
            if plan.history_needed_from.is_some() {
                for record in &self.usage {
                    self.reconciler.load_history(record);
                }
                self.reconciler.finish_loading_history();
            }
            if !self.act(&plan) {
                return;
            }
        }
        panic!("the reconciler never comes to rest");
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now.plus(Seconds(seconds));
        self.settle();
    }

    /// Submits the job, and returns its [`Self::state`].
    pub fn ask(&mut self, job: &Job<'_>) -> String {
        self.submit(job);
        self.state(job.name)
    }

    /// Returns the last decision, such as "ALLOW" or "HOLD budget_exhausted".
    pub fn state(&mut self, name: &str) -> String {
        let decision = self.annotation(name).decision;
        let code = decision.code.map(|code| format!(" {code}"));
        format!("{}{}", decision.outcome, code.unwrap_or_default())
    }

    pub fn annotation(&mut self, name: &str) -> DecisionAnnotation {
        self.settle();
        DecisionAnnotation::on(&self.workloads[name]).unwrap()
    }

    /// Returns the leader's present plan for a held job.
    pub fn planned_start(&mut self, name: &str) -> PlannedStart {
        self.settle();
        self.reconciler.planned_starts(self.now).remove(&format!("ml/{name}")).unwrap()
    }

    /// Returns all use so far, as `usage` would read it from the journal.
    pub fn report(&self, by: &[GroupBy]) -> UsageReport {
        self.report_on(by, Window { start: Time(0), end: Time::NEVER })
    }

    pub fn report_on(&self, by: &[GroupBy], window: Window) -> UsageReport {
        let mut report = UsageReport::new(by.to_vec(), window, Zone::UTC);
        let adjustments = &self.ledger.adjustments;
        self.usage.iter().for_each(|record| report.add_ended(record, adjustments));
        self.ledger.open_use(self.now).for_each(|record| report.add_open(&record, adjustments));
        adjustments.charges().for_each(|charge| report.add_charge(&charge));
        report
    }

    /// Applies the adjustments in one batch, and returns the outcome of each that the batch decides.
    pub fn adjust_all(
        &mut self,
        specs: &[(&str, Value)],
        closed: &ClosedTimes,
    ) -> Vec<AdjustmentOutcome> {
        self.settle();
        assert!(self.reconciler.can_adjust(self.now));
        let requests = specs.iter().map(|(name, spec)| request(name, spec)).collect();
        let mut batch = AdjustmentBatch::new(requests, self.reconciler.ledger(), closed, self.now);
        self.usage.iter().for_each(|record| batch.add(record));
        let plan = batch.finish(self.reconciler.ledger());
        self.reconciler.adjust(&plan, self.now);
        self.settle();
        let outcome_of = |name: &str| plan.outcomes.iter().find(|(it, _)| it == name);
        specs.iter().filter_map(|(name, _)| Some(outcome_of(name)?.1.clone())).collect()
    }

    /// Applies one adjustment, and returns its amount or the reason why it has failed.
    pub fn adjust(&mut self, name: &str, spec: Value) -> String {
        match self.adjust_all(&[(name, spec)], &ClosedTimes::default()).remove(0) {
            Ok(applied) => applied.amount.with_units("USD"),
            Err(failure) => failure.reason.to_owned(),
        }
    }

    /// Returns the budget's balance as its status would print it.
    pub fn balance(&mut self, budget: &str) -> PrintedBalance {
        self.settle();
        let balances = self.reconciler.take_balances(Refresh::All, self.now);
        PrintedBalance::of(&balances.iter().find(|(b, _)| b.name == budget).unwrap().1)
    }
}
