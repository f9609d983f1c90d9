//! What is in a cluster, reduced to one entry for each top-level workload.

use std::collections::{BTreeMap, HashMap, HashSet};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use crate::api::{Resource, WORKLOADS};
use crate::cluster::client::{ApiError, key_of};
use crate::cluster::reader::ClusterReader;
use crate::model::field::Field;
use crate::model::gpus::Gpus;
use crate::model::json::Json;
use crate::model::kinds::{Kind, Role};
use crate::model::workload::{Owner, Workload};

pub struct Entry {
    pub kind: String,
    pub name: String,
    pub gpus: Gpus,
    /// What to judge: the object, or one of the pods of a kind that is judged at its pods.
    pub workload: Workload,
    /// Whether Kueue is known to have no Workload for it.
    pub lacks_workload: bool,
}

#[derive(Default)]
pub struct Inventory {
    /// How many objects were looked at.
    pub count: u64,
    /// Objects that cannot be read, with the cause.
    pub unreadable: Vec<String>,
    /// Those that a policy applies to.
    found: Vec<(&'static Kind, Workload)>,
    /// The uid of every object's controller, by its own.
    controllers: HashMap<String, String>,
    /// The owners of Kueue's Workloads, if those could be listed.
    queued: Option<HashSet<String>>,
}

impl Inventory {
    pub async fn take(
        survey: &mut ClusterReader,
        namespace: Option<&str>,
    ) -> Result<Self, ApiError> {
        let mut inventory = Self::default();
        // It draws only on a terminal.
        let bar = ProgressBar::new(0);
        if let Ok(style) = ProgressStyle::with_template("{msg:20} {wide_bar} {pos}/{len}") {
            bar.set_style(style);
        }
        for kind in survey.snapshot.settings.accelerators.kinds() {
            let mut unsettled = Vec::new();
            let listed = page(survey, kind.into(), namespace, &bar, |object| {
                inventory.count += 1;
                unsettled.extend(inventory.add(kind, object, survey, false));
            });
            let listed = listed.await;
            survey.if_allowed(kind.plural, listed)?;
            for (object, workload) in unsettled {
                survey.read_missing(workload.needs().cloned()).await?;
                inventory.add(kind, object, survey, true);
            }
        }
        // Last, so that Kueue has had time for the newest job.
        let mut queued = HashSet::new();
        let listed = page(survey, WORKLOADS, namespace, &bar, |object| {
            let owners = Owner::read_all(&Field::root(&Json::of(&object))).unwrap_or_default();
            queued.extend(owners.into_iter().map(|owner| owner.uid));
        });
        let listed = listed.await;
        inventory.queued = survey.if_allowed(WORKLOADS.plural, listed)?.map(|()| queued);
        bar.finish_and_clear();
        Ok(inventory)
    }

    /// Gives the object back if more facts would change how it reads, unless this is the last try.
    fn add(
        &mut self,
        kind: &'static Kind,
        object: Value,
        survey: &ClusterReader,
        is_last: bool,
    ) -> Option<(Value, Workload)> {
        let namespace =
            object.pointer("/metadata/namespace").and_then(Value::as_str).unwrap_or_default();
        let workload = kind.read(&Json::of(&object), survey.snapshot.context(namespace));
        let workload = workload
            .map_err(|bad| {
                self.unreadable.push(format!("{} {}: {bad}", kind.name, key_of(&object)))
            })
            .ok()?;
        self.controllers.extend(
            workload.controller.as_ref().map(|owner| (workload.uid.clone(), owner.uid.clone())),
        );
        let applies =
            survey.snapshot.matching(namespace, workload.is_accelerated()).next().is_some();
        if !applies || workload.is_deleting || has_ended(&object) || kind.role == Role::Relay {
            return None;
        }
        if !is_last && workload.needs().next().is_some() {
            return Some((object, workload));
        }
        self.found.push((kind, workload));
        None
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let found: HashSet<&String> =
            self.found.iter().map(|(_, workload)| &workload.uid).collect();
        let mut entries: BTreeMap<&String, Entry> = BTreeMap::new();
        for (kind, workload) in &self.found {
            // References can be written to go in a circle.
            let above = std::iter::successors(self.controllers.get(&workload.uid), |uid| {
                self.controllers.get(*uid)
            });
            let above: Vec<&String> = above.take(10).collect();
            if above.iter().any(|uid| found.contains(uid)) && !above.contains(&&workload.uid) {
                continue;
            }
            let (uid, kind, name) =
                match workload.controller.as_ref().filter(|_| kind.name == "Pod") {
                    Some(owner) => (&owner.uid, &owner.kind, &owner.name),
                    None => (&workload.uid, &workload.kind, &workload.name),
                };
            let entry = entries.entry(uid).or_insert_with(|| Entry {
                kind: kind.clone(),
                name: name.clone(),
                gpus: Gpus::ZERO,
                workload: workload.clone(),
                lacks_workload: self
                    .queued
                    .as_ref()
                    .is_some_and(|queued| !queued.contains(&workload.uid)),
            });
            entry.gpus += workload.gpus();
        }
        entries.into_values().collect::<Vec<_>>().into_iter()
    }
}

async fn page(
    survey: &ClusterReader,
    resource: Resource,
    namespace: Option<&str>,
    bar: &ProgressBar,
    mut take: impl FnMut(Value),
) -> Result<(), ApiError> {
    bar.set_message(resource.plural);
    let take = |page: Vec<Value>, remaining: u64| {
        bar.inc(page.len() as u64);
        bar.set_length(bar.position() + remaining);
        page.into_iter().for_each(&mut take);
    };
    survey.client.pages(resource, namespace, "", take).await
}

/// Each operator has its own way to say so.
fn has_ended(object: &Value) -> bool {
    let is_final = |word: Option<&Value>| {
        let word = word.and_then(Value::as_str).unwrap_or_default();
        ["Complete", "Completed", "Succeeded", "Failed"]
            .iter()
            .any(|end| end.eq_ignore_ascii_case(word))
    };
    let mut conditions =
        object.pointer("/status/conditions").and_then(Value::as_array).into_iter().flatten();
    conditions.any(|condition| {
        is_final(condition.get("type"))
            && condition.get("status").is_some_and(|status| status == "True")
    }) || ["/status/phase", "/status/jobDeploymentStatus", "/status/applicationState/state"]
        .iter()
        .any(|pointer| is_final(object.pointer(pointer)))
}
