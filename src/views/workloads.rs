//! The list of Workloads, with how many are in each category.

use super::filter::{HiddenBy, ViewFilter};
use super::listing::{PAGE_SIZE, Paged, Unavailable};
use super::overview::Overview;
use super::progress::{JobState, Layer};
use super::relations::WorkloadsUsing;
use super::workload_summary::WorkloadSummary;
use crate::api::{PODS, WORKLOADS};
use crate::model::prose::counted;

pub struct WorkloadsView {
    /// The Workloads that pass every filter but the category. This is empty if none does.
    pub counts: Vec<CategoryCount>,
    /// Why placement and the application are not visible, if they are not.
    pub hidden_pods: Option<Unavailable>,
    pub workloads: Result<Paged<WorkloadSummary>, Unavailable>,
    pub hidden_by: Vec<HiddenBy>,
}

pub struct CategoryCount {
    pub category: Category,
    pub count: usize,
}

/// What a Workload waits for, or that it runs or has finished.
#[derive(Clone, Copy, PartialEq)]
pub enum Category {
    Policy,
    Quota,
    Placement,
    Application,
    Running,
    Finished,
    /// It is admitted, and the viewer may not see its pods.
    Unknown,
}

impl Category {
    pub const ALL: [Self; 7] = [
        Self::Policy,
        Self::Quota,
        Self::Placement,
        Self::Application,
        Self::Running,
        Self::Finished,
        Self::Unknown,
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
            Self::Unknown => "unknown",
        }
    }

    fn of(workload: &WorkloadSummary) -> Self {
        match workload.stages.most_urgent().layer {
            Layer::Policy => Self::Policy,
            Layer::Quota => Self::Quota,
            Layer::Placement => Self::Placement,
            Layer::Application => Self::Application,
            Layer::Unknown => Self::Unknown,
            Layer::None if workload.stages.admission.state == JobState::Finished => Self::Finished,
            Layer::None => Self::Running,
        }
    }
}

impl WorkloadsView {
    pub fn of(overview: &Overview, filter: &ViewFilter) -> Self {
        Self::with_page_size(PAGE_SIZE, overview, filter)
    }

    pub fn with_page_size(size: usize, overview: &Overview, filter: &ViewFilter) -> Self {
        let unavailable = |reason| Self {
            counts: Vec::new(),
            hidden_pods: None,
            workloads: Err(reason),
            hidden_by: Vec::new(),
        };
        let scope = overview.scope();
        if !overview.may_list(WORKLOADS) {
            return unavailable(Unavailable::Forbidden(format!("the Workloads of {scope}")));
        }
        let using = match filter
            .uses
            .as_ref()
            .map(|object| WorkloadsUsing::of(object, overview))
            .transpose()
        {
            Ok(using) => using,
            Err(reason) => return unavailable(reason),
        };
        let matching = |filter: &ViewFilter| -> Vec<&WorkloadSummary> {
            let is_wanted = |it: &&WorkloadSummary| {
                filter.includes_owner(&it.job.namespace, it.team.as_deref())
                    && filter.queue.as_ref().is_none_or(|queue| *queue == it.queue)
                    && filter.includes_time(it.created, overview.read_at)
                    && filter.category.as_ref().is_none_or(|key| Category::of(it).key() == key)
                    && filter
                        .uses
                        .as_ref()
                        .and(using.as_ref())
                        .is_none_or(|using| using.include(it))
                    && (filter.includes_name(&it.job.namespace, &it.job.kind, &it.job.name)
                        || filter.includes_name(&it.job.namespace, "Workload", &it.workload))
            };
            overview.workloads.iter().filter(is_wanted).collect()
        };
        let wanted = matching(filter);
        let workloads = match (wanted.is_empty(), overview.has_kueue, overview.workloads.len()) {
            (false, ..) => Ok(Paged::of_size(size, &wanted, filter.page)),
            (_, false, _) => Err("Kueue is not installed, so there are no Workloads.".to_owned()),
            (.., 0) => Err(format!("There are no Workloads in {scope}.")),
            (.., all) => Err(format!("None of the {} in {scope} fits.", counted(all, "Workload"))),
        };
        let hidden_pods = "pods, so placement and the application are unknown";
        Self {
            counts: count_by_category(&matching(&ViewFilter { category: None, ..filter.clone() })),
            hidden_pods: (!overview.may_list(PODS))
                .then(|| Unavailable::Forbidden(hidden_pods.to_owned())),
            workloads: workloads.map_err(Unavailable::Empty),
            hidden_by: filter.hidden_by(|filter| matching(filter).len()),
        }
    }
}

/// Without pods, the categories that depend on them are left out. None of them is known to be empty.
fn count_by_category(workloads: &[&WorkloadSummary]) -> Vec<CategoryCount> {
    let count = |category| workloads.iter().filter(|it| Category::of(it) == category).count();
    let left_out: &[Category] = match count(Category::Unknown) {
        0 => &[Category::Unknown],
        _ => &[Category::Placement, Category::Application, Category::Running],
    };
    let counts = Category::ALL
        .into_iter()
        .map(|category| CategoryCount { category, count: count(category) });
    counts
        .filter(|it| !workloads.is_empty() && (it.count > 0 || !left_out.contains(&it.category)))
        .collect()
}
