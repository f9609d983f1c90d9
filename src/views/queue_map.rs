//! The map of how policies, queues, flavors, checks and cohorts refer to one another.

use std::collections::BTreeSet;

use super::overview::Overview;
use super::relations::{self, Relation};
use crate::model::object_ref::ObjectKind::{
    self, AdmissionCheck, ClusterQueue, Cohort, LocalQueue, Policy, ResourceFlavor,
};
use crate::model::object_ref::ObjectRef;

/// The kinds in each column, from left to right.
const COLUMNS: [&[ObjectKind]; 4] =
    [&[Policy], &[LocalQueue], &[ClusterQueue], &[AdmissionCheck, Cohort, ResourceFlavor]];
const MAX_PER_COLUMN: usize = 24;

pub struct QueueMap {
    pub columns: [Vec<ObjectRef>; COLUMNS.len()],
    /// An edge may lead to an object that was left out of the columns.
    pub edges: Vec<Relation>,
    /// How many objects were left out because their column is full.
    pub omitted: usize,
}

impl QueueMap {
    /// Returns None if no object refers to another.
    pub(super) fn of(overview: &Overview) -> Option<Self> {
        let column_of = |it: &ObjectRef| COLUMNS.iter().position(|kinds| kinds.contains(&it.kind));
        let is_drawn = |it: &Relation| {
            column_of(&it.from).zip(column_of(&it.to)).is_some_and(|(from, to)| from < to)
        };
        let edges: Vec<Relation> = relations::all(overview).into_iter().filter(is_drawn).collect();
        let objects: BTreeSet<&ObjectRef> =
            edges.iter().flat_map(|edge| [&edge.from, &edge.to]).collect();
        let columns: [Vec<ObjectRef>; COLUMNS.len()] = COLUMNS.map(|kinds| {
            let in_column = objects.iter().copied().filter(|it| kinds.contains(&it.kind));
            in_column.take(MAX_PER_COLUMN).cloned().collect()
        });
        let omitted = objects.len() - columns.iter().map(Vec::len).sum::<usize>();
        (!edges.is_empty()).then_some(Self { columns, edges, omitted })
    }
}
