//! The answer of `gpugate capacity`, which the console shows too.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::allowance::capacity::{Bound, FlavorCapacity, Reason};
use crate::cluster::client::Client;
use crate::model::duration::Seconds;
use crate::model::labels;
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::reconcile::capacity::Applicant;
use crate::views::balance::BalanceView;
use crate::views::listing::Unavailable;
use crate::views::local_reconciler::LocalReconciler;

pub const SCOPE_NOTE: &str = "These figures are about admission, not free nodes: an admitted job may still wait for the scheduler.";

#[derive(Default)]
pub struct CapacityQuery {
    /// None is every namespace.
    pub namespace: Option<String>,
    pub team: Option<String>,
    pub submitter: Option<String>,
    /// None is the policy's default.
    pub run_time: Option<Seconds>,
}

/// The JSON form is the output of `capacity -o json`, and must stay stable.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CapacityReport {
    /// When the figures were worked out. For several allowances, the oldest.
    pub as_of: Time,
    pub source: Source,
    pub note: &'static str,
    /// Whose own caps and budgets are counted.
    pub submitter: Option<String>,
    /// What the caller would have to read, to get the figures from the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_allowed: Option<String>,
    pub rows: Vec<CapacityRow>,
    #[serde(skip)]
    query_run_time: Option<Seconds>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The figures have been worked out from the cluster's objects.
    Cluster,
    /// They are those that the leader has written to the namespace's allowance.
    Allowance,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CapacityRow {
    pub namespace: String,
    pub team: Option<String>,
    #[serde(flatten)]
    pub capacity: FlavorCapacity,
}

impl CapacityRow {
    /// Returns the figure as people read it.
    pub fn figure(&self) -> String {
        match (self.capacity.is_known(), self.capacity.at_most && self.capacity.has_room()) {
            (false, _) => "unknown".to_owned(),
            (true, true) => format!("at most {}", self.capacity.gpus),
            (true, false) => self.capacity.gpus.to_string(),
        }
    }
}

impl CapacityReport {
    /// Works out the rows. For a caller who may not read all that takes, they come from the allowances.
    /// `local` has the rows of only these `namespaces`, if any are given.
    pub async fn read(
        client: &Client,
        local: Result<&LocalReconciler, Unavailable>,
        query: &CapacityQuery,
        namespaces: Option<&[String]>,
    ) -> Result<Self, Unavailable> {
        if let Some(team) = query.team.as_deref().filter(|team| !labels::is_name(team)) {
            return Err(Unavailable::Empty(format!(
                "{} is not a label value, so no job can have that team.",
                quoted(team)
            )));
        }
        match local {
            Ok(local) => Ok(Self::of_namespaces(
                local,
                query,
                namespaces.unwrap_or(&Self::namespaces(local, query)),
            )),
            Err(Unavailable::Forbidden(what)) => {
                let allowances = BalanceView::read_all(client, query.namespace.as_deref()).await?;
                Ok(Self { not_allowed: Some(what), ..Self::from_allowances(&allowances, query) })
            }
            Err(reason) => Err(reason),
        }
    }

    /// Returns the namespaces with a LocalQueue that the query asks about, sorted.
    pub fn namespaces(local: &LocalReconciler, query: &CapacityQuery) -> Vec<String> {
        let outlook = local.outlook();
        let keys =
            outlook.snapshot.facts.local_queues.iter().filter_map(|(key, _)| key.split_once('/'));
        let is_wanted = |name: &&str| match (&query.namespace, &query.team) {
            (Some(wanted), _) if wanted != name => false,
            (Some(_), Some(team)) => {
                outlook.snapshot.namespace_team(name).is_none_or(|own| own == team)
            }
            (None, Some(team)) => outlook.teams_in(name).iter().any(|it| it.as_ref() == Some(team)),
            (_, None) => true,
        };
        let all: BTreeSet<&str> = keys.map(|(namespace, _)| namespace).collect();
        all.into_iter().filter(is_wanted).map(str::to_owned).collect()
    }

    fn of_namespaces(
        local: &LocalReconciler,
        query: &CapacityQuery,
        namespaces: &[String],
    ) -> Self {
        let (outlook, mut rows) = (local.outlook(), Vec::new());
        for namespace in namespaces {
            for team in query
                .team
                .clone()
                .map_or_else(|| outlook.teams_in(namespace), |team| vec![Some(team)])
            {
                let (submitter, run_time) = (query.submitter.as_deref(), query.run_time);
                for mut capacity in outlook.capacity(Applicant {
                    namespace,
                    team: team.as_deref(),
                    submitter,
                    run_time,
                }) {
                    if let Some(since) = local.leader.absent_since() {
                        let detail =
                            format!("No replica of gpugate has been leading since {since}.");
                        let bound = Bound::new(
                            Reason::GpugateDown,
                            "gpugate, which is down".to_owned(),
                            None,
                            detail,
                        );
                        capacity = FlavorCapacity::none(&capacity.flavor, bound);
                    }
                    rows.push(CapacityRow {
                        namespace: namespace.clone(),
                        team: team.clone(),
                        capacity,
                    });
                }
            }
        }
        Self {
            submitter: query.submitter.clone(),
            ..Self::new(local.read_at, Source::Cluster, rows, query)
        }
    }

    fn from_allowances(allowances: &[BalanceView], query: &CapacityQuery) -> Self {
        let rows = allowances.iter().flat_map(|view| rows_in_allowance(view, query)).collect();
        let as_of = allowances.iter().filter_map(|view| view.allowance.as_of).min();
        Self::new(as_of.unwrap_or_default(), Source::Allowance, rows, query)
    }

    fn new(as_of: Time, source: Source, rows: Vec<CapacityRow>, query: &CapacityQuery) -> Self {
        let query_run_time = query.run_time;
        Self {
            as_of,
            source,
            note: SCOPE_NOTE,
            submitter: None,
            not_allowed: None,
            rows,
            query_run_time,
        }
    }

    /// Returns the sentences that say what the figures assume, and how old they are.
    pub fn assumptions(&self, now: Time) -> Vec<String> {
        let run_time = self
            .query_run_time
            .map_or("the policy's default run time".to_owned(), |it| format!("a run time of {it}"));
        let submitter =
            self.submitter.as_ref().map(|name| format!(", submitted by {}", quoted(name)));
        let job = format!(
            "Each is the largest Job that asks only for GPUs of that flavor, with {run_time}, no priority class and no label but its team{}.",
            submitter.unwrap_or_default()
        );
        let source = self.not_allowed.as_ref().map(|what| {
            format!(
                "You may not read {what}, so they are as gpugate last wrote them to the allowance, {}, for no \
                 submitter in particular. It checks them about once a minute, and not while it is down.",
                self.as_of.relative_to(now)
            )
        });
        [SCOPE_NOTE.to_owned(), job].into_iter().chain(source).collect()
    }

    /// Says why there are no rows. `local` is None for a caller who has only the allowances.
    pub fn if_empty(query: &CapacityQuery, local: Option<&LocalReconciler>) -> String {
        let snapshot = local.map(|local| local.outlook().snapshot);
        let team = query.team.as_deref().map(quoted);
        let Some(name) = &query.namespace else {
            return match team {
                Some(team) => format!(
                    "Team {team} has no work, limit or namespace of its own that you may see. Name the namespace too."
                ),
                None => "No namespace that you may see has a LocalQueue with GPUs.".to_owned(),
            };
        };
        let is_missing =
            snapshot.is_some_and(|it| !matches!(it.facts.namespaces.get(name), Ok(Some(_))));
        let own_team = snapshot.and_then(|it| it.namespace_team(name));
        let problem =
            match (own_team.filter(|own| query.team.as_ref().is_some_and(|it| it != own)), team) {
                _ if is_missing => "does not exist".to_owned(),
                (Some(own), _) => format!("belongs to team {}", quoted(own)),
                (None, Some(team)) if local.is_none() => {
                    format!("has no LocalQueue with GPUs, or does not belong to team {team}")
                }
                (None, _) => "has no LocalQueue with GPUs".to_owned(),
            };
        format!("Namespace {} {problem}.", quoted(name))
    }
}

fn rows_in_allowance(view: &BalanceView, query: &CapacityQuery) -> Vec<CapacityRow> {
    let allowance = &view.allowance;
    let has_personal_budget = allowance.budgets.iter().any(|it| it.personal);
    let default = allowance.terms.default_run_time.as_deref().and_then(Seconds::parse);
    let for_run_time = |known: &FlavorCapacity| {
        // A shorter job gets no more where time is not what binds, and a longer one gets no more than none.
        let is_no_longer = query.run_time.is_some_and(|it| Some(it) <= default);
        let holds =
            !known.bound.reason.depends_on_run_time() && (is_no_longer || !known.has_room());
        if query.run_time.is_none() || query.run_time == default || holds {
            let run_time = query.run_time.map(|time| time.to_string());
            return FlavorCapacity {
                run_time: run_time.or(known.run_time.clone()),
                ..known.clone()
            };
        }
        let detail = format!(
            "The allowance has a figure only for the default run time, and that is {}.",
            known.gpus
        );
        FlavorCapacity::none(&known.flavor, Bound::unknown(detail))
    };
    let row = |team: &Option<String>, capacity: FlavorCapacity| CapacityRow {
        namespace: view.namespace.clone(),
        team: team.clone(),
        capacity: FlavorCapacity { at_most: capacity.at_most || has_personal_budget, ..capacity },
    };
    let teams =
        allowance.capacity.iter().filter(|it| query.team.is_none() || it.team == query.team);
    let rows: Vec<_> = teams
        .flat_map(|it| it.flavors.iter().map(|known| row(&it.team, for_run_time(known))))
        .collect();
    let is_of_other_team =
        query.team.is_some() && allowance.team.is_some() && query.team != allowance.team;
    if rows.is_empty() && !is_of_other_team {
        let detail = if allowance.capacity.is_empty() {
            "gpugate has not written its capacity to the allowance yet."
        } else {
            "The allowance has figures only for the teams that have work here."
        };
        let unknown = |name: &str| {
            row(&query.team, FlavorCapacity::none(name, Bound::unknown(detail.to_owned())))
        };
        return allowance.terms.flavors.iter().map(|flavor| unknown(&flavor.name)).collect();
    }
    rows
}
