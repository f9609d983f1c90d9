//! Workloads in memory, and a Kueue that has quota for all of them and acts at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use xtask::{merged, samples};

use crate::ledger::book::Book;
use crate::ledger::decision::Outcome;
use crate::ledger::desk::{Desk, OwnerRead, Plan, Record, Step, Write};
use crate::ledger::note::Note;
use crate::ledger::run::Row;
use crate::model::catalogue::Catalogue;
use crate::model::duration::Seconds;
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::keys;
use crate::model::kueue::KueueWorkload;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::budget::balance::Balance;
use crate::policy::snapshot::Snapshot;
use crate::policy::tests::snapshot;

pub struct World {
    pub now: Time,
    pub desk: Desk,
    /// By name.
    pub workloads: BTreeMap<String, KueueWorkload>,
    /// The names of those that have started since this was last emptied.
    pub started: Vec<String>,
    /// What a journal would hold.
    pub rows: Vec<Row>,
    book: Book,
    given: Vec<Value>,
    /// Each one as it is when it has just got quota.
    reserved: BTreeMap<String, KueueWorkload>,
    count: u64,
}

pub struct Job<'a> {
    pub name: &'a str,
    pub team: &'a str,
    pub flavor: &'a str,
    pub gpus: u64,
    /// The run time that Kueue keeps it to.
    pub limit: Option<u64>,
    /// The LeaderWorkerSet that it is a group of.
    pub service: Option<&'a str>,
}

impl Job<'_> {
    pub const ANY: Self =
        Self { name: "job", team: "vision", flavor: "a100", gpus: 1, limit: None, service: None };

    /// Its Workload, with quota and waiting for our answer.
    pub fn object(&self, now: Time) -> Value {
        let owner = |name| json!([{"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "name": name, "uid": name}]);
        let assignment =
            json!({"name": "main", "count": 1, "flavors": {samples::GPU: self.flavor}});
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

pub fn flavor(name: &str, price: &str) -> Value {
    let priced = json!({"metadata": {"annotations": {keys::GPU_HOUR_PRICE: price}}});
    merged(samples::kueue("ResourceFlavor", name, &json!({})), &priced)
}

impl World {
    pub fn new(now: &str, more: &[Value]) -> Self {
        let mut given = vec![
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
        given.extend_from_slice(more);
        let mut world = Self {
            now: Time::parse(now).unwrap(),
            desk: Desk::new(Arc::new(snapshot(&Value::Null, &given)), Book::default()),
            workloads: BTreeMap::new(),
            started: Vec::new(),
            rows: Vec::new(),
            book: Book::default(),
            given,
            reserved: BTreeMap::new(),
            count: 0,
        };
        world.restart();
        world
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        Arc::new(snapshot(&Value::Null, &self.given))
    }

    /// Adds the object, in place of any with its kind and name.
    pub fn apply(&mut self, object: Value) {
        let id = |o: &Value| (o["kind"].clone(), o["metadata"]["name"].clone());
        self.given.retain(|other| id(other) != id(&object));
        self.given.push(object);
        self.desk.set_snapshot(self.snapshot());
    }

    pub fn restart(&mut self) {
        self.restart_from(serde_json::from_value(json!(self.book)).unwrap());
    }

    pub fn restart_from(&mut self, book: Book) {
        self.desk = Desk::new(self.snapshot(), book);
        self.workloads.values().for_each(|workload| self.desk.observe(workload.clone(), self.now));
        self.desk.listed(&self.workloads.values().map(KueueWorkload::key).collect(), self.now);
    }

    pub fn submit(&mut self, job: &Job<'_>) {
        let object = job.object(self.now);
        let read = KueueWorkload::read(&Field::root(&Json::of(&object)), &Catalogue::default());
        let workload = read.unwrap();
        self.reserved.insert(job.name.to_owned(), workload.clone());
        self.workloads.insert(job.name.to_owned(), workload);
        self.change(job.name, |_| {});
    }

    /// Returns its new version.
    pub fn change(&mut self, name: &str, edit: impl FnOnce(&mut KueueWorkload)) -> String {
        let workload = self.workloads.get_mut(name).unwrap();
        edit(workload);
        self.count += 1;
        workload.version = self.count.to_string();
        self.desk.observe(workload.clone(), self.now);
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

    /// Gives it quota again.
    pub fn requeue(&mut self, name: &str) -> String {
        let reserved = self.reserved[name].clone();
        self.change(name, |workload| {
            *workload = KueueWorkload { ran_before: workload.ran_before, ..reserved };
        })
    }

    pub fn delete(&mut self, name: &str) {
        self.reserved.remove(name);
        self.desk.deleted(&self.workloads.remove(name).unwrap(), self.now);
    }

    pub fn plan(&mut self) -> Plan {
        self.desk.plan(self.now, &mut || {
            self.count += 1;
            format!("{:032x}", self.count)
        })
    }

    /// Carries out all of the plan but its records. False if there was nothing to do.
    pub fn act(&mut self, plan: &Plan) -> bool {
        assert_eq!(plan.needs, []);
        for (key, owners) in &plan.owners {
            let owner = &owners[0];
            let labels = self.workloads[key.trim_start_matches("ml/")].labels.clone();
            let (kind, name) = (owner.kind.clone(), owner.name.clone());
            let job = Workload {
                uid: owner.uid.clone(),
                kind,
                name,
                labels,
                is_service: true,
                groups: 2,
                ..Workload::default()
            };
            self.desk.owner_read(key, OwnerRead::Found(job.into()), self.now);
        }
        for write in &plan.writes {
            let version = self.write(write);
            self.desk.written(write, Some(version), self.now);
        }
        !plan.writes.is_empty() || !plan.owners.is_empty() || plan.history.is_some()
    }

    fn write(&mut self, write: &Write) -> String {
        let (name, now) = (write.key.trim_start_matches("ml/"), self.now);
        let annotate = |workload: &mut KueueWorkload, note: &Note| {
            workload.annotations.insert(keys::DECISION.to_owned(), json!(note).to_string());
            workload
                .labels
                .extend(note.is(Outcome::Hold).then(|| (keys::HELD.into(), "true".into())));
        };
        match &write.step {
            Step::Release { .. } => self.requeue(name),
            Step::StopAtRunTime { .. } => {
                self.change(name, |workload| workload.is_active = false);
                self.evict(name, now, "Deactivated")
            }
            Step::Stop { note } => {
                self.change(name, |workload| {
                    (annotate(workload, note), workload.is_active = false).0
                });
                self.evict(name, now, "Deactivated")
            }
            Step::Answer { note, annotates, .. } => {
                let starts = note.is(Outcome::Allow) && self.workloads[name].admitted.is_none();
                self.started.extend(starts.then(|| name.to_owned()));
                self.change(name, |workload| {
                    annotates.then(|| annotate(workload, note));
                    workload.checks[0].state = note.state().to_owned();
                    workload.checks[0].message = note.message();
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
                if let Record::Event(event) = record {
                    self.rows.extend(self.book.apply(event));
                }
            }
            if plan.history.is_some() {
                self.rows.iter().for_each(|row| self.desk.recall(row));
                self.desk.recalled();
            }
            if !self.act(&plan) {
                return;
            }
        }
        panic!("the desk never comes to rest");
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now.plus(Seconds(seconds));
        self.settle();
    }

    /// Submits it, and says what becomes of it.
    pub fn ask(&mut self, job: &Job<'_>) -> String {
        self.submit(job);
        self.state(job.name)
    }

    /// Such as "ALLOW" or "HOLD budget_exhausted".
    pub fn state(&mut self, name: &str) -> String {
        self.settle();
        let decision = Note::on(&self.workloads[name]).unwrap().decision;
        let code = decision.code.map(|code| format!(" {code}"));
        format!("{}{}", decision.outcome, code.unwrap_or_default())
    }

    pub fn balance(&mut self, budget: &str) -> Balance {
        self.settle();
        self.desk.balances(true, self.now).into_iter().find(|(b, _)| b.name == budget).unwrap().1
    }
}
