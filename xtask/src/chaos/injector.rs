//! Injects faults into the replicas' calls to the API server, as they pass through the relay.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Value, json};

use super::scenario::LAST_TEAM;
use crate::api::Api;
use crate::relay::{self, Request, Response};
use crate::{ValueExt, merged};

#[derive(Clone, Copy, PartialEq)]
pub enum ApiFault {
    /// Half of all calls get this status and never reach the API server. Only writes get a 409.
    Status(u16),
    /// Half of all writes are stored, but the connection closes before the reply.
    LostReplies,
    /// Each watch ends at its next event.
    DroppedWatches,
    /// Each watch ends with 410 Gone, and the list that follows holds an undecodable object.
    ExpiredWatches,
}

pub struct FaultInjector {
    fault: Mutex<Option<ApiFault>>,
    hits: AtomicU64,
    plants_bugs: bool,
}

impl FaultInjector {
    pub fn new(plants_bugs: bool) -> Self {
        Self { fault: Mutex::default(), hits: AtomicU64::new(0), plants_bugs }
    }

    pub fn set(&self, fault: Option<ApiFault>) {
        *self.fault.lock().unwrap_or_else(PoisonError::into_inner) = fault;
    }

    fn active_fault(&self) -> Option<ApiFault> {
        *self.fault.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many calls have suffered a fault. An expired watch counts when its list is corrupted.
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }

    fn count_hit(&self) {
        self.hits.fetch_add(1, Ordering::Relaxed);
    }

    /// Forwards the request to the API server, subject to the active fault.
    pub fn respond(self: &Arc<Self>, request: &Request, api: &Api) -> Response {
        let (is_chosen, is_write) = (fastrand::bool(), request.method != "GET");
        match self.active_fault() {
            Some(ApiFault::Status(code)) if is_chosen && (is_write || code != 409) => {
                self.count_hit();
                return Response::failure(code, "Injected");
            }
            Some(ApiFault::LostReplies) if is_chosen && is_write => {
                self.count_hit();
                request.forward(api);
                return Response::Disconnect;
            }
            _ => {}
        }
        match request.forward(api) {
            Response::Body(200, body) if !is_write => {
                Response::Body(200, self.alter_list(request, body))
            }
            Response::Stream(events) => Response::Stream(Box::new(self.alter_watch(events))),
            other => other,
        }
    }

    fn alter_watch<Events: Iterator<Item = String>>(
        self: &Arc<Self>,
        events: Events,
    ) -> impl Iterator<Item = String> + use<Events> {
        let injector = Arc::clone(self);
        let mut has_expired = false;
        events.map_while(move |event| match injector.active_fault() {
            _ if has_expired => None,
            Some(ApiFault::DroppedWatches) => {
                injector.count_hit();
                None
            }
            Some(ApiFault::ExpiredWatches) => {
                has_expired = true;
                Some(json!({"type": "ERROR", "object": relay::status(410, "Expired")}).to_string())
            }
            _ => Some(injector.plant_bugs(event, "/object")),
        })
    }

    fn alter_list(&self, request: &Request, body: String) -> String {
        const FIRST_ITEM: &str = r#""items":[{"#;
        const AFTER_GARBAGE: &str = r#""items":[{"metadata":{"name":"garbage","namespace":"chaos","labels":7},"spec":"?","status":[]},{"#;
        // gpugate's own kinds are spared, because an undecodable policy rightly refuses all work.
        let is_corrupted = self.active_fault() == Some(ApiFault::ExpiredWatches)
            && !request.path.contains("gpugate")
            && body.contains(FIRST_ITEM);
        if is_corrupted {
            self.count_hit();
            body.replacen(FIRST_ITEM, AFTER_GARBAGE, 1)
        } else {
            self.plant_bugs(body, "/items/0")
        }
    }

    /// If this run plants bugs, falsifies the object at this pointer, so that gpugate acts wrongly.
    fn plant_bugs(&self, text: String, pointer: &str) -> String {
        if !self.plants_bugs {
            return text;
        }
        let Ok(mut message) = serde_json::from_str::<Value>(&text) else { return text };
        let Some(object) = message.pointer_mut(pointer) else { return text };
        let patch = match object.text("/kind") {
            "GPUAdmissionPolicy" => {
                json!({"spec": {"teamGPUQuota": {LAST_TEAM: 99}, "allowedImageRegistries": null}})
            }
            "GPUBudget" => json!({"spec": {"gpuHours": 99}}),
            "Workload" if object.is("Finished") => {
                let backdate = |condition: &Value| match condition.text("/type") {
                    "Finished" => merged(
                        condition.clone(),
                        &json!({"lastTransitionTime": "2020-01-01T00:00:00Z"}),
                    ),
                    _ => condition.clone(),
                };
                let conditions: Value =
                    object.items("/status/conditions").iter().map(backdate).collect();
                json!({"status": {"conditions": conditions}})
            }
            _ => Value::Null,
        };
        *object = merged(object.take(), &patch);
        message.to_string()
    }
}
