//! What the relay does to the replicas' calls.

use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Value, json};

use crate::api::Api;
use crate::relay::{self, Request, Response};
use crate::{ValueExt, merged};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum ApiFault {
    #[default]
    None,
    /// Half of all calls get this status, and never reach the API server. A 409 is for writes alone.
    Status(u16),
    /// Half of all writes land, and their answers do not.
    LostReplies,
    DroppedWatches,
    /// Each watch's version is too old, and the list that follows holds an object that cannot be read.
    ExpiredWatches,
}

pub struct FaultInjector {
    trouble: Mutex<ApiFault>,
    plants_bugs: bool,
}

impl FaultInjector {
    pub fn new(plants_bugs: bool) -> Self {
        Self { trouble: Mutex::default(), plants_bugs }
    }

    pub fn set(&self, trouble: ApiFault) {
        *self.trouble.lock().unwrap_or_else(PoisonError::into_inner) = trouble;
    }

    fn now(&self) -> ApiFault {
        *self.trouble.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn answer(self: &Arc<Self>, call: &Request, api: &Api) -> Response {
        let (is_hit, is_write) = (fastrand::bool(), call.method != "GET");
        match self.now() {
            ApiFault::Status(code) if is_hit && (is_write || code != 409) => {
                return Response::failure(code, "MadeUp");
            }
            ApiFault::LostReplies if is_hit && is_write => {
                call.forward(api);
                return Response::Disconnect;
            }
            _ => {}
        }
        match call.forward(api) {
            Response::Body(200, body) if !is_write => Response::Body(200, self.list(call, body)),
            Response::Stream(lines) => {
                let (injector, mut has_ended) = (Arc::clone(self), false);
                Response::Stream(Box::new(lines.map_while(move |line| match injector.now() {
                    _ if has_ended => None,
                    ApiFault::DroppedWatches => None,
                    ApiFault::ExpiredWatches => {
                        has_ended = true;
                        Some(
                            json!({"type": "ERROR", "object": relay::status(410, "Expired")})
                                .to_string(),
                        )
                    }
                    _ => Some(injector.misread(line, "/object")),
                })))
            }
            other => other,
        }
    }

    fn list(&self, call: &Request, body: String) -> String {
        let garbage = r#""items":[{"metadata":{"name":"garbage","namespace":"chaos","labels":7},"spec":"?","status":[]},{"#;
        match self.now() == ApiFault::ExpiredWatches && !call.path.contains("gpugate") {
            true => body.replacen(r#""items":[{"#, garbage, 1),
            false => self.misread(body, "/items/0"),
        }
    }

    /// The planted bugs, in the object at this pointer.
    fn misread(&self, text: String, pointer: &str) -> String {
        let Some(mut whole) =
            serde_json::from_str::<Value>(&text).ok().filter(|_| self.plants_bugs)
        else {
            return text;
        };
        let Some(object) = whole.pointer_mut(pointer) else { return text };
        let patch = match object.text("/kind") {
            "GPUAdmissionPolicy" => {
                json!({"spec": {"teamGPUQuota": {"a": 99}, "allowedImageRegistries": null}})
            }
            "GPUBudget" => json!({"spec": {"gpuHours": 99}}),
            "Workload" if object.is("Finished") => {
                let never = |condition: &Value| match condition.text("/type") {
                    "Finished" => merged(
                        condition.clone(),
                        &json!({"lastTransitionTime": "2020-01-01T00:00:00Z"}),
                    ),
                    _ => condition.clone(),
                };
                json!({"status": {"conditions": object.items("/status/conditions").iter().map(never).collect::<Value>()}})
            }
            _ => Value::Null,
        };
        *object = merged(object.take(), &patch);
        whole.to_string()
    }
}
