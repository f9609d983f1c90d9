//! The GPUAdjustments: which still need an answer, and the status that gives it.
//!
//! The journal says what has been applied, and a status only shows that. So each term answers every
//! adjustment again, except one whose status says that it has failed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::conditions::ConditionStatus::{False, True};
use super::conditions::Observed;
use super::event::Event;
use crate::api::ADJUSTMENTS;
use crate::api::status::AdjustmentStatus;
use crate::cluster::client::{Client, FIELD_MANAGER};
use crate::cluster::watch::Change;
use crate::ledger::adjusting::{AdjustmentOutcome, AdjustmentRequest};
use crate::ledger::adjustments::Adjustment;
use crate::model::amount::Measure;
use crate::model::calendar::Window;
use crate::model::keys;
use crate::model::time::Time;

const APPLIED: &str = "Applied";
const RETRY_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct AdjustmentObjects {
    /// By name.
    objects: BTreeMap<String, Tracked>,
    /// The names of those that may need an answer or a write.
    due: BTreeSet<String>,
    /// Whether the first list has ended. The order of the requests is not known before that.
    has_listed: bool,
}

struct Tracked {
    object: Observed,
    /// The status that this term has decided on.
    answer: Option<AdjustmentStatus>,
}

/// A status to write. The uid keeps it off a later object of the same name.
pub struct StatusWrite {
    name: String,
    uid: String,
    status: Value,
}

impl AdjustmentObjects {
    pub fn observe(&mut self, change: Change) {
        match change {
            Change::Put(name, object) => {
                let object = Observed::new(object);
                let earlier = self.objects.remove(&name);
                let same = earlier.filter(|it| it.object.metadata.uid == object.metadata.uid);
                let answer = same.and_then(|it| it.answer);
                self.objects.insert(name.clone(), Tracked { object, answer });
                self.due.insert(name);
            }
            Change::Gone(name, _) => drop(self.objects.remove(&name)),
            Change::Listed(names) => {
                self.objects.retain(|name, _| names.contains(name));
                self.has_listed = true;
            }
            Change::Absent => self.objects.clear(),
            Change::Forbidden => {}
        }
    }

    /// Returns the adjustments that have no answer yet, in the order of their creation.
    pub fn requests(&self) -> Vec<AdjustmentRequest> {
        let due = self.due.iter().filter_map(|name| self.objects.get(name));
        let mut waiting: Vec<&Observed> =
            due.filter(|it| self.has_listed && it.needs_answer()).map(|it| &it.object).collect();
        // Creation times are whole seconds. Within one, the versions give the order.
        waiting.sort_by_key(|Observed { metadata, .. }| {
            (metadata.creation_timestamp, metadata.resource_version.parse::<u64>().ok())
        });
        let request = |object: &Observed| AdjustmentRequest {
            name: object.metadata.name.clone(),
            author: object.metadata.annotations.get(keys::AUTHOR).cloned(),
            spec: object.spec.clone().unwrap_or_default(),
            applied_at: object
                .status::<AdjustmentStatus>()
                .applied_at
                .as_deref()
                .and_then(Time::parse),
        };
        waiting.into_iter().map(request).collect()
    }

    /// Takes an outcome that is durable.
    pub fn answer(&mut self, name: &str, outcome: AdjustmentOutcome, currency: &str) {
        let Some(Tracked { object, answer }) = self.objects.get_mut(name) else { return };
        *answer = Some(match outcome {
            Ok(applied) => AdjustmentStatus {
                conditions: vec![object.condition(APPLIED, True, APPLIED, describe(&applied))],
                author: Some(applied.author.clone()),
                applied_at: Some(applied.applied_at.to_string()),
                gpu_hours: Some(applied.amount.precise(Measure::Hours)),
                cost: Some(applied.amount.precise(Measure::Cost)),
                amount: Some(applied.amount.with_units(currency)),
            },
            Err(failure) => AdjustmentStatus {
                conditions: vec![object.condition(APPLIED, False, failure.reason, failure.message)],
                author: object.metadata.annotations.get(keys::AUTHOR).cloned(),
                ..AdjustmentStatus::default()
            },
        });
    }

    /// Returns the statuses that differ from their answers.
    pub fn take_writes(&mut self) -> Vec<StatusWrite> {
        let mut writes = Vec::new();
        self.due.retain(|name| {
            let Some(tracked) = self.objects.get(name) else { return false };
            if let Some(answer) =
                tracked.answer.as_ref().filter(|it| **it != tracked.object.status())
            {
                let uid = tracked.object.metadata.uid.clone();
                writes.push(StatusWrite { name: name.clone(), uid, status: json!(answer) });
            }
            tracked.needs_answer()
        });
        writes
    }

    pub fn write_failed(&mut self, name: String) {
        self.due.insert(name);
    }
}

impl Tracked {
    fn needs_answer(&self) -> bool {
        let conditions = self.object.conditions();
        self.answer.is_none()
            && !conditions.iter().any(|it| it.kind == APPLIED && it.status == "False")
    }
}

impl StatusWrite {
    pub async fn send(self, client: Client) -> Event {
        let Self { name, uid, status } = self;
        let metadata = json!({"name": name, "uid": uid});
        let outcome = client.apply_status(FIELD_MANAGER, ADJUSTMENTS, &metadata, &status).await;
        if let Err(error) = &outcome {
            tracing::warn!(kind = ADJUSTMENTS.kind, name, %error, "cannot write its status");
            tokio::time::sleep(RETRY_DELAY).await;
        }
        Event::AdjustmentStatusWritten { name, has_failed: outcome.is_err() }
    }
}

fn describe(adjustment: &Adjustment) -> String {
    let Window { start, end } = adjustment.window;
    if adjustment.is_charge() {
        format!("It is in the journal, as a charge at {start}")
    } else {
        format!("It is in the journal, and corrects use from {start} to {end}")
    }
}
