//! What a budget charges, and whom it lets start.

use serde_json::{Value, json};
use xtask::{merged, samples};

use super::world::{Job, World, flavor};
use crate::ledger::note::Note;
use crate::model::time::Time;

const HOUR: u64 = 3600;
const HELD: &str = "HOLD budget_exhausted";

fn budget(spec: Value) -> Value {
    samples::budget("b", &merged(json!({"period": "Daily", "gpuHours": 10}), &spec))
}

fn under(spec: Value) -> World {
    World::new("2027-03-10T00:00:00Z", &[budget(spec)])
}

fn job(name: &str, gpus: u64, hours: u64) -> Job<'_> {
    Job { name, gpus, limit: Some(hours * HOUR), ..Job::ANY }
}

/// Limit, spent, reserved and remaining.
fn hours(world: &mut World) -> [String; 4] {
    let figures = world.balance("b").gpu_hours.unwrap();
    [figures.limit, figures.spent, figures.reserved, figures.remaining]
}

fn run(world: &mut World, name: &str, gpus: u64, hours: u64) {
    assert_eq!(world.ask(&job(name, gpus, hours)), "ALLOW");
    world.now.0 += (hours * HOUR) as i64;
    world.finish(name, world.now);
    world.settle();
}

#[test]
fn an_early_finish_refunds_and_wakes_held_work_in_order() {
    let mut world = under(json!({}));
    assert_eq!(world.ask(&job("first", 2, 4)), "ALLOW");
    assert_eq!([world.ask(&job("large", 1, 6)), world.ask(&job("small", 1, 1))], [HELD, HELD]);
    let message = Note::on(&world.workloads["large"]).unwrap().message();
    assert!(
        message.contains("used 8, asked 6, limit 10 GPU-hours. It resets at 2027-03-11T00:00:00Z.")
    );
    world.wait(HOUR);
    assert_eq!(
        (hours(&mut world), world.balance("b").held),
        (["10", "2", "6", "2"].map(String::from), 2)
    );
    world.finish("first", world.now);
    assert_eq!([world.state("large"), world.state("small")], ["ALLOW", "ALLOW"]);
    assert_eq!(hours(&mut world), ["10", "2", "7", "1"]);
}

#[test]
fn a_new_period_or_a_raised_limit_wakes_it_too() {
    let mut world = under(json!({}));
    run(&mut world, "first", 5, 2);
    assert_eq!([world.ask(&job("a", 1, 1)), world.ask(&job("b", 2, 1))], [HELD, HELD]);
    world.apply(budget(json!({"gpuHours": 11})));
    assert_eq!([world.state("a"), world.state("b")], ["ALLOW", HELD]);
    world.finish("a", Time(world.now.0 + 3600));
    world.wait(22 * HOUR);
    assert_eq!(world.state("b"), "ALLOW");
}

#[test]
fn a_run_is_split_at_the_zones_midnight_and_must_fit_each_side() {
    // The next day has 23 hours in Berlin.
    let spec = json!({"timeZone": "Europe/Berlin", "gpuHours": 24});
    let mut world = World::new("2027-03-27T21:00:00Z", &[budget(spec)]);
    assert_eq!(world.ask(&job("long", 1, 26)), "ALLOW");
    assert_eq!(hours(&mut world), ["24", "0", "2", "22"]);
    assert_eq!(
        [world.ask(&job("today", 1, 2)), world.ask(&job("tomorrow", 1, 4))],
        ["ALLOW", HELD]
    );
    world.delete("tomorrow");
    world.delete("today");
    world.wait(3 * HOUR);
    assert_eq!(hours(&mut world), ["24", "1", "22", "1"]);
}

#[test]
fn a_grant_is_spent_once_and_before_the_base() {
    let grants = json!({"grants": [{"name": "g", "gpuHours": 6, "expires": "2027-03-13"}]});
    let mut world = under(grants);
    run(&mut world, "first", 4, 1);
    assert_eq!(hours(&mut world), ["16", "4", "0", "12"]);
    world.wait(24 * HOUR);
    world.restart();
    assert_eq!(hours(&mut world), ["12", "0", "0", "12"]);
    run(&mut world, "second", 1, 1);
    // What it has paid for stays paid.
    world.apply(budget(json!({})));
    assert_eq!(hours(&mut world), ["11", "1", "0", "10"]);
}

#[test]
fn carry_over_is_capped_and_does_not_pile_up() {
    let mut world = under(json!({"carryOverPercent": 25}));
    run(&mut world, "first", 9, 1);
    let limits = [(); 3].map(|()| (world.wait(24 * HOUR), hours(&mut world)[0].clone()).1);
    assert_eq!(limits, ["11", "12.5", "12.5"]);
}

#[test]
fn a_budget_made_mid_period_sees_earlier_use_at_its_own_price() {
    let mut world = World::new("2027-03-09T23:00:00Z", &[]);
    assert_eq!(world.ask(&job("first", 2, 3)), "ALLOW");
    world.apply(flavor("a100", "100"));
    world.wait(3 * HOUR);
    world.finish("first", world.now);
    world.apply(budget(json!({"cost": "500", "scope": {"team": "vision", "flavors": ["a100"]}})));
    assert_eq!(world.ask(&Job { flavor: "l4", ..job("elsewhere", 99, 1) }), "ALLOW");
    assert_eq!(world.ask(&Job { team: "speech", ..job("others", 99, 1) }), "ALLOW");
    assert_eq!(hours(&mut world), ["10", "4", "0", "6"]);
    assert_eq!(world.balance("b").cost.unwrap().spent, "10.00");
}

#[test]
fn each_run_of_a_preempted_job_is_metered_and_its_wait_is_not() {
    let mut world = under(json!({}));
    assert_eq!(world.ask(&job("victim", 2, 4)), "ALLOW");
    world.wait(HOUR);
    world.evict("victim", world.now, "Preempted");
    world.wait(5 * HOUR);
    assert_eq!(hours(&mut world), ["10", "2", "0", "8"]);
    world.requeue("victim");
    assert_eq!(hours(&mut world), ["10", "2", "6", "2"]);
}

#[test]
fn each_answer_to_exhaustion() {
    let answers = [
        ("Hold", HELD),
        ("Stop", HELD),
        ("Deny", "DENY budget_exhausted"),
        ("Warn", "ALLOW budget_exhausted"),
    ];
    for (on_exhausted, wanted) in answers {
        let mut world = under(json!({"onExhausted": on_exhausted}));
        // With no run time it reserves an hour at a time, and so can overshoot.
        assert_eq!(world.ask(&Job { name: "endless", gpus: 4, ..Job::ANY }), "ALLOW");
        assert_eq!(world.ask(&job("more", 7, 1)), wanted);
        world.delete("more");
        world.wait(3 * HOUR);
        assert_eq!(world.workloads["endless"].is_running(), on_exhausted != "Stop");
        assert_eq!(hours(&mut world)[1], "12");
    }
    assert_eq!(under(json!({})).ask(&job("huge", 11, 1)), "DENY over_budget");
}

#[test]
fn a_services_group_is_replaced_though_the_budget_is_spent() {
    let mut world = under(json!({}));
    let group = |name| Job { name, gpus: 2, service: Some("chat"), ..Job::ANY };
    assert_eq!(world.ask(&group("chat-0")), "ALLOW");
    world.wait(6 * HOUR);
    assert_eq!(world.ask(&group("chat-1")), HELD);
    world.delete("chat-1");
    world.delete("chat-0");
    assert_eq!(world.ask(&group("chat-2")), "ALLOW budget_exhausted");
    assert_eq!(world.ask(&group("chat-3")), HELD);
}

#[test]
fn a_job_that_vanished_unseen_is_charged_to_its_limit_as_an_estimate() {
    let mut world = under(json!({}));
    assert_eq!(world.ask(&job("gone", 2, 1)), "ALLOW");
    world.workloads.remove("gone");
    world.now.0 += 5 * 3600;
    world.restart();
    assert_eq!(hours(&mut world), ["10", "2", "0", "8"]);
    assert!(world.rows[0].is_estimated);
}

#[test]
fn the_projection_follows_the_periods_pace() {
    let mut world = under(json!({}));
    run(&mut world, "first", 4, 2);
    world.wait(2 * HOUR);
    let balance = world.balance("b");
    assert_eq!(balance.projected_exhaustion, Time::parse("2027-03-10T05:00:00Z"));
    assert_eq!(balance.threshold_reached, Some(80));
}
