//! Watches the pods and Workloads of a namespace, through restarts of the API server.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::Result;

use super::Count;
use super::history::History;
use crate::ValueExt;
use crate::api::Api;

pub struct Recorder {
    namespace: String,
    history: Arc<Mutex<History>>,
}

impl Recorder {
    /// Start it before the first job, because a job that has come and gone leaves no trace.
    pub fn start(api: &Api, namespace: &str) -> Result<Self> {
        let history = Arc::default();
        for (kind, path) in [
            ("Pod", format!("/api/v1/namespaces/{namespace}/pods")),
            ("Workload", format!("/apis/kueue.x-k8s.io/v1beta2/namespaces/{namespace}/workloads")),
        ] {
            // The thread would retry a wrong path for ever.
            api.list(&path)?;
            let (api, history) = (api.clone(), Arc::downgrade(&history));
            std::thread::spawn(move || follow(&api, kind, &path, &history));
        }
        Ok(Self { namespace: namespace.to_owned(), history })
    }

    /// The use so far.
    pub fn count(&self) -> Count {
        lock(&self.history).count(&self.namespace, now())
    }
}

/// Lists and watches a collection again and again, until the recorder is dropped.
fn follow(api: &Api, kind: &str, path: &str, history: &Weak<Mutex<History>>) -> Option<()> {
    let mut last_watched = now();
    loop {
        if let Ok((objects, changes)) = api.list_and_watch(path) {
            let shared = history.upgrade()?;
            let mut missing = lock(&shared).present(kind);
            missing.retain(|uid| objects.iter().all(|object| object.uid() != uid));
            for uid in missing {
                lock(&shared).remove(&uid, last_watched, now());
            }
            for object in objects {
                lock(&shared).observe(&object, now());
            }
            drop(shared);
            for event in changes {
                let (shared, object) = (history.upgrade()?, event.at("/object"));
                lock(&shared).observe(object, now());
                if event.text("/type") == "DELETED" {
                    lock(&shared).remove(object.uid(), now(), now());
                }
            }
            last_watched = now();
        }
        history.upgrade()?;
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn lock(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
