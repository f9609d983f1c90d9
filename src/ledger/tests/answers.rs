//! The order of the writes that carry an answer.

use super::world::{Job, World};
use crate::ledger::desk::Step;
use crate::ledger::note::Note;

#[test]
fn a_first_allow_is_annotated_once_it_has_started_the_job() {
    let mut world = World::new("2027-03-10T00:00:00Z", &[]);
    world.submit(&Job { name: "first", ..Job::ANY });
    let mut steps = Vec::new();
    for _ in 0..5 {
        let plan = world.plan();
        steps.extend(plan.writes.iter().map(|write| write.step.clone()));
        world.act(&plan);
    }
    let [
        Step::Answer { note, annotates: false, checks },
        Step::Answer { annotates: true, checks: none, .. },
    ] = &steps[..]
    else {
        panic!("{steps:?}")
    };
    assert_eq!((checks.len(), none.len()), (1, 0));
    assert_eq!(Note::on(&world.workloads["first"]).as_ref(), Some(note));
}
