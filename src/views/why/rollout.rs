//! A Deployment whose rollout cannot go on by itself, because a limit holds its new pod.

use serde_json::Value;

use super::context::JobContext;
use crate::model::field::Field;
use crate::model::json::Json;
use crate::model::rollout;
use crate::policy::caps::Scope;
use crate::policy::finding::Code;

pub enum StuckRollout {
    /// It wants more replicas than the `running` ones, and its budget or its cap has no room for them.
    TooManyReplicas { running: u64, is_of_budget: bool },
    /// The new pods would use more of a spent budget than the old ones.
    CostsMore,
    /// It stops no old pod until a new one is ready, and its cap has no room for both.
    NoRoomToSurge,
}

impl StuckRollout {
    /// `code` is that of the new pod's hold.
    pub fn of(context: &JobContext, code: Option<Code>) -> Option<Self> {
        let job = &context.job.as_ref().filter(|_| context.kind == "Deployment")?.json;
        let count = |path| job.pointer(path).and_then(Value::as_u64).unwrap_or(0);
        let has_old_pods = count("/status/updatedReplicas") < count("/status/replicas");
        let surges_first = rollout::surges_first(&Field::root(&Json::of(job))).ok()?;
        let running = context.running_workloads();
        let is_of_budget = code == Some(Code::BudgetExhausted);
        let is_of_cap = Scope::ALL.iter().any(|scope| Some(scope.over_quota_code()) == code);
        if !has_old_pods || running == 0 || !(is_of_budget || is_of_cap) {
            None
        } else if running < count("/spec/replicas") {
            Some(Self::TooManyReplicas { running, is_of_budget })
        } else {
            surges_first.then_some(if is_of_budget { Self::CostsMore } else { Self::NoRoomToSurge })
        }
    }
}
