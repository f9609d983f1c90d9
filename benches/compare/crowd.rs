//! One decision among 500 Workloads, and among 50,000. A relay plays the Workloads and their Jobs;
//! everything else, the journal included, is on a real API server.

use std::collections::HashMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::cluster::{Cluster, SERVICE_ACCOUNT};
use xtask::gpugate::Gpugate;
use xtask::relay::{self, Request, Response};
use xtask::{eventually, merged};

use crate::check::{State, WORKLOADS, furnished, has_note, is_ready, job, metric, workload};
use crate::measure::{self, Rounds};

#[derive(Default)]
struct Crowd {
    /// The JSON of each Workload, in the order of its job's number.
    objects: Vec<String>,
    probes: HashMap<usize, usize>,
    version: usize,
    watchers: Vec<Sender<String>>,
}

/// A running job comes just before each gated one of its team, and that is a team below 250.
fn team(index: usize) -> usize {
    index / 20 % if State::of(index) == State::Gated { 250 } else { 500 }
}

impl Crowd {
    fn put(&mut self, index: usize, object: Value, event: &str) -> String {
        self.version += 1;
        let metadata = json!({"uid": format!("{index:036}"), "resourceVersion": self.version.to_string(), "creationTimestamp": "2026-01-01T00:00:00Z"});
        let text = merged(object, &json!({"metadata": metadata})).to_string();
        self.watchers.retain(|watcher| {
            watcher.send(format!(r#"{{"type":"{event}","object":{text}}}"#)).is_ok()
        });
        self.objects.resize(self.objects.len().max(index + 1), String::new());
        self.objects[index].clone_from(&text);
        text
    }

    fn get(&self, index: usize) -> Value {
        serde_json::from_str(&self.objects[index]).unwrap()
    }

    fn answer(&mut self, call: &Request) -> Option<Response> {
        let after = |word: &str| {
            call.path.split_once(word)?.1.split(['/', '?', '&']).next()?.parse::<usize>().ok()
        };
        let body = if let Some(index) = after("/jobs/") {
            job(&index.to_string(), self.probes.get(&index).copied().unwrap_or(team(index)))
                .to_string()
        } else if let Some(index) = after("/workloads/job-") {
            self.put(
                index,
                merged(self.get(index), &serde_json::from_slice(&call.body).unwrap()),
                "MODIFIED",
            )
        } else if call.path.contains("/events") {
            "{}".to_owned()
        } else if !call.path.starts_with(WORKLOADS) {
            return None;
        } else if call.is_watch() {
            let (sender, events) = channel();
            self.watchers.push(sender);
            return Some(Response::Stream(Box::new(events.into_iter())));
        } else {
            let start = after("continue=").unwrap_or(0);
            let end = (start + 500).min(self.objects.len());
            let metadata = json!({"resourceVersion": self.version.to_string(), "continue": (end < self.objects.len()).then(|| end.to_string())});
            format!(
                r#"{{"apiVersion":"kueue.x-k8s.io/v1beta2","kind":"WorkloadList","metadata":{metadata},"items":[{}]}}"#,
                self.objects[start..end].join(",")
            )
        };
        Some(Response::Body(200, body))
    }
}

struct Site {
    gpugate: Gpugate,
    crowd: Arc<(Mutex<Crowd>, Condvar)>,
    _cluster: Cluster,
}

impl Site {
    fn start(size: usize) -> Result<Self> {
        let (cluster, mut crowd) = (furnished(500)?, Crowd::default());
        for index in 0..size {
            crowd.put(
                index,
                workload(&job(&index.to_string(), team(index)), State::of(index)),
                "ADDED",
            );
        }
        let crowd = Arc::new((Mutex::new(crowd), Condvar::new()));
        let (shared, api) = (Arc::clone(&crowd), cluster.admin.as_user(SERVICE_ACCOUNT));
        let kubeconfig = relay::start(move |call| {
            let answer = shared.0.lock().unwrap().answer(call);
            shared.1.notify_all();
            answer.unwrap_or_else(|| call.forward(&api))
        })?;
        let kubeconfig = cluster.scratch.write("relay.json", kubeconfig)?;
        let gpugate = Gpugate::start(
            crate::binary(),
            &Value::Null,
            &["--kubeconfig".as_ref(), kubeconfig.as_os_str()],
        )?;
        eventually("the crowd to settle", || {
            let version = crowd.0.lock().unwrap().version;
            std::thread::sleep(Duration::from_secs(5));
            ensure!(
                metric(&gpugate, "gpugate_held_workloads") == (size / 20) as f64
                    && crowd.0.lock().unwrap().version == version
            );
            Ok(())
        })?;
        Ok(Self { gpugate, crowd, _cluster: cluster })
    }

    /// Milliseconds of CPU to allow one Workload, record that, and see it start and go.
    fn decide(&self) -> f64 {
        const COUNT: usize = 300;
        let before = measure::cpu(&self.gpugate.process);
        for turn in 0..COUNT {
            let mut crowd = self.crowd.0.lock().unwrap();
            let (index, team) = (crowd.objects.len(), 250 + turn % 250);
            crowd.probes.insert(index, team);
            crowd.put(index, workload(&job(&index.to_string(), team), State::Asking), "ADDED");
            let is_unanswered = |crowd: &mut Crowd| !is_ready(&crowd.get(index));
            let mut crowd = self.crowd.1.wait_while(crowd, is_unanswered).unwrap();
            let admitted = merged(
                crowd.get(index),
                &json!({"status": {"conditions": State::Running.conditions()}}),
            );
            crowd.put(index, admitted, "MODIFIED");
            let lacks_note = |crowd: &mut Crowd| !has_note(&crowd.get(index));
            let mut crowd = self.crowd.1.wait_while(crowd, lacks_note).unwrap();
            let object = crowd.get(index);
            crowd.put(index, object, "DELETED");
        }
        (measure::cpu(&self.gpugate.process) - before) / COUNT as f64 / 1000.0
    }
}

pub fn run() -> Result<()> {
    let sites = [Site::start(50_000)?, Site::start(500)?];
    let costs = Rounds::alternate(5, 2, |index| Ok(sites[index].decide()))?;
    println!(
        "ms of CPU for each decision: among 50,000 {:.2}, among 500 {:.2}; ratio {:.2}",
        costs[0],
        costs[1],
        costs[0].over(&costs[1])
    );
    let [resident, peak] =
        ["VmRSS", "VmHWM"].map(|field| measure::memory(&sites[0].gpugate.process, field));
    println!("MiB with 50,000: {resident:.0}, at the peak {peak:.0}");
    Ok(())
}
