//! As much of Kueue as the tests need, against the real API server.
//!
//! It copies what a running Kueue was seen to do, awkward parts included. Where the two differ, the
//! stand-in is wrong.

mod cache;
mod jobs;
mod pod_groups;
mod scheduler;
mod state;
mod webhook;
mod workloads;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::Result;

use self::cache::Cache;
use super::AdmissionGates;
use crate::cluster::Cluster;

pub struct StandIn {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    _webhook: crate::https::Server,
}

impl StandIn {
    pub fn start(cluster: &Cluster, gates: AdmissionGates) -> Result<Self> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let _webhook = webhook::start(cluster)?;
        let mut cache = Cache::start(&cluster.admin.as_user(super::USER))?;
        let stop = Arc::clone(&is_stopped);
        let thread = std::thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                cache.catch_up();
                jobs::reconcile(&mut cache, gates);
                pod_groups::reconcile(&mut cache);
                workloads::reconcile(&mut cache);
                scheduler::schedule(&mut cache);
                scheduler::report_reservations(&mut cache);
            }
        });
        Ok(Self { is_stopped, thread: Some(thread), _webhook })
    }
}

impl Drop for StandIn {
    /// Waits for the last round, so that a stopped stand-in writes nothing beside its successor.
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
