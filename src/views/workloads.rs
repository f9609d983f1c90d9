//! The list of Workloads, with how many are in each category.

use serde::Serialize;

use super::filter::{Suggestions, ViewFilter};
use super::listing::{Paged, Unavailable};
use super::overview::{Overview, WorkloadSummary};
use super::progress::{JobState, Layer};
use crate::api::{PODS, WORKLOADS};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadsView {
    pub suggestions: Suggestions,
    /// The Workloads that pass every filter but the category. This is empty if none does.
    pub counts: Vec<CategoryCount>,
    /// Why placement and the application are not visible, if they are not.
    pub hidden_pods: Option<Unavailable>,
    pub workloads: Result<Paged<WorkloadSummary>, Unavailable>,
}

#[derive(Serialize)]
pub struct CategoryCount {
    pub category: Category,
    pub count: usize,
}

/// What a Workload waits for, or that it runs or has finished.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Category {
    Policy,
    Quota,
    Placement,
    Application,
    Running,
    Finished,
}

impl Category {
    pub const ALL: [Self; 6] = [
        Self::Policy,
        Self::Quota,
        Self::Placement,
        Self::Application,
        Self::Running,
        Self::Finished,
    ];

    /// The name by which a filter selects it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Policy => "policy",
            Self::Quota => "quota",
            Self::Placement => "placement",
            Self::Application => "application",
            Self::Running => "running",
            Self::Finished => "finished",
        }
    }

    fn of(workload: &WorkloadSummary) -> Self {
        match workload.stages.most_urgent().layer {
            Layer::Policy => Self::Policy,
            Layer::Quota => Self::Quota,
            Layer::Placement => Self::Placement,
            Layer::Application => Self::Application,
            _ if workload.stages.admission.state == JobState::Finished => Self::Finished,
            _ => Self::Running,
        }
    }
}

impl WorkloadsView {
    pub fn of(overview: &Overview, filter: &ViewFilter) -> Self {
        let suggestions = overview.suggestions();
        let scope = match &filter.namespace {
            Some(namespace) => format!("namespace {namespace}"),
            None => "all namespaces".to_owned(),
        };
        if !overview.may_list(WORKLOADS) {
            let workloads = Err(Unavailable::Forbidden(format!("the Workloads of {scope}")));
            return Self { suggestions, counts: Vec::new(), hidden_pods: None, workloads };
        }

        let is_wanted = |workload: &&WorkloadSummary| {
            filter.includes_owner(&workload.job.namespace, workload.team.as_deref())
                && filter.queue.as_ref().is_none_or(|queue| *queue == workload.queue)
                && filter.includes_time(workload.created, overview.read_at)
        };
        let mut wanted: Vec<&WorkloadSummary> =
            overview.workloads.iter().filter(is_wanted).collect();
        let counts = if wanted.is_empty() { Vec::new() } else { count_by_category(&wanted) };
        if let Some(key) = &filter.category {
            wanted.retain(|workload| Category::of(workload).key() == key);
        }

        let workloads = if wanted.is_empty() {
            Err(Unavailable::Empty(match (overview.has_kueue, overview.workloads.len()) {
                (false, _) => "Kueue is not installed, so there are no Workloads.".to_owned(),
                (true, 0) => format!("There are no Workloads in {scope}."),
                (true, all) => {
                    format!("None of the {all} Workloads in {scope} fits these filters.")
                }
            }))
        } else {
            Ok(Paged::new(&wanted, filter.page))
        };
        let hidden_pods = (!overview.may_list(PODS)).then(|| {
            Unavailable::Forbidden(
                "pods, so placement and the application are not visible".to_owned(),
            )
        });
        Self { suggestions, counts, hidden_pods, workloads }
    }
}

fn count_by_category(workloads: &[&WorkloadSummary]) -> Vec<CategoryCount> {
    let count =
        |category| workloads.iter().filter(|workload| Category::of(workload) == category).count();
    Category::ALL.map(|category| CategoryCount { category, count: count(category) }).into()
}
