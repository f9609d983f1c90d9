//! What each part of a job asks for, beside what it may have.

use serde::Serialize;

use super::Part;
use crate::api::loose::Loose;
use crate::ledger::note::Note;
use crate::model::catalogue::Catalogue;
use crate::model::facts::{Fact, Flavor};
use crate::model::field::Field;
use crate::model::json::Json;
use crate::policy::caps::Scope;
use crate::policy::finding::Code;
use crate::views::gather::Dossier;
use crate::views::quota::{self, Quota};

/// Amounts are in the resource's own unit.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Allowance {
    /// A pod set and its size, or the whole Workload.
    pub part: String,
    pub resource: String,
    pub asked: String,
    /// Whose limit this is. None where none is visible.
    pub limited_by: Option<String>,
    pub used: Option<String>,
    pub limit: Option<String>,
}

pub(super) fn of(part: &Part<'_>, dossier: &Dossier, catalogue: &Catalogue) -> Vec<Allowance> {
    let held = Note::on(&part.workload)
        .and_then(|note| Some((note.decision.code?, note.decision.figures?)));
    let mut rows = Vec::from_iter(held.map(|(code, figures)| Allowance {
        part: "all".to_owned(),
        resource: figures.unit,
        asked: figures.asked,
        limited_by: Some(format!("{}, when it was decided", limit_name(code))),
        used: Some(figures.used),
        limit: Some(figures.limit),
    }));
    let flavors: Vec<Flavor> = dossier
        .of_kind("ResourceFlavor")
        .filter_map(|flavor| Flavor::read(&Field::root(&Json::of(flavor))).ok())
        .collect();
    let queue =
        dossier.of_kind("ClusterQueue").next().filter(|_| part.workload.admission.is_none());
    let quotas = queue.map(Quota::all_of).unwrap_or_default();
    for (set, pods) in part.object.items("/spec/podSets").iter().zip(&part.workload.pod_sets) {
        let (name, before) = (format!("{} × {}", pods.name, pods.count), rows.len());
        for (resource, asked) in quota::requests(part.object, set) {
            let row = || Allowance {
                part: name.clone(),
                asked: quota::show(&resource, asked),
                resource: resource.clone(),
                ..Allowance::default()
            };
            let suits = |quota: &&Quota| {
                flavors
                    .iter()
                    .all(|flavor| flavor.name != quota.flavor || pods.placement.suits(flavor))
            };
            let offered: Vec<&Quota> =
                quotas.iter().filter(|quota| quota.resource == resource).filter(suits).collect();
            // CPU and memory are worth a line only where they are what is short.
            let is_short = queue.is_some() && offered.iter().all(|quota| quota.free() < asked);
            if catalogue.weight(&resource).is_none() && !is_short {
                continue;
            }
            rows.extend(offered.is_empty().then(|| Allowance {
                limited_by: queue.map(|queue| format!("{}: no flavor fits", queue.name())),
                ..row()
            }));
            rows.extend(offered.iter().map(|quota| {
                Allowance {
                    limited_by: queue
                        .map(|queue| format!("{}, flavor {}", queue.name(), quota.flavor)),
                    used: Some(quota.show(quota.reserved)),
                    limit: Some(
                        quota.show(quota.nominal)
                            + &quota
                                .borrowing()
                                .map(|more| format!(", borrows {more}"))
                                .unwrap_or_default(),
                    ),
                    ..row()
                }
            }));
        }
        rows.extend((rows.len() == before).then(|| Allowance {
            part: name,
            resource: "GPUs".to_owned(),
            asked: pods.gpus.to_string(),
            ..Allowance::default()
        }));
    }
    rows
}

fn limit_name(code: Code) -> String {
    Scope::ALL
        .iter()
        .find(|scope| scope.over() == code)
        .map_or("the budget".to_owned(), |scope| format!("the {scope}'s cap"))
}
