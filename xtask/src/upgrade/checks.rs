//! What an upgrade or a rollback must preserve. Each check returns a sentence that says what it
//! found, or an error that names what was broken. None of them uses gpugate's code.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::reports::{Cli, Reports};
use super::scenario::RESIZED_AT;
use super::state::{BUDGETS, ClusterState, Phase, decision, full_name, true_since};
use crate::api::Api;
use crate::samples::GPU;
use crate::{ValueExt, eventually};

/// Every job and Workload is still there and in the same phase, and no running one was interrupted.
pub fn work_is_undisturbed(before: &ClusterState, after: &ClusterState) -> Result<String> {
    for job in &before.jobs {
        // Suspending a job raises its generation, even if it is resumed at once.
        let generation = same_object(job, &after.jobs)?.at("/metadata/generation");
        ensure!(generation == job.at("/metadata/generation"), "{} was changed", full_name(job));
    }
    for old in &before.workloads {
        let (new, name) = (same_object(old, &after.workloads)?, full_name(old));
        let (was, is) = (Phase::of(old), Phase::of(new));
        ensure!(was == is, "{name} was {was:?} and is {is:?}");
        for condition in ["Admitted", "Evicted"] {
            let is_same = old.condition(condition) == new.condition(condition);
            ensure!(is_same, "{name} has a new {condition} condition");
        }
        // A held Workload may be decided again, but for the same reason.
        let kept = if was == Phase::Held { "/code" } else { "" };
        let (was, is) = (decision(old), decision(new));
        ensure!(was.at(kept) == is.at(kept), "{name} had the decision {was} and has {is}");
    }
    let count = |phase| {
        let count =
            before.workloads.iter().filter(|&workload| Phase::of(workload) == phase).count();
        ensure!(count > 0, "no Workload was {phase:?}, so that phase is untested");
        Ok(count)
    };
    Ok(format!(
        "no job is stopped or lost: {} Workloads still run, {} stay held, {} rejected and {} finished",
        count(Phase::Running)?,
        count(Phase::Held)?,
        count(Phase::Rejected)?,
        count(Phase::Finished)?,
    ))
}

/// Every Workload that was running has run without a break. A restored leader decides on it again.
pub fn running_work_runs_on(before: &ClusterState, after: &ClusterState) -> Result<String> {
    let running: Vec<&Value> =
        before.workloads.iter().filter(|w| Phase::of(w) == Phase::Running).collect();
    ensure!(!running.is_empty(), "no Workload was running");
    for old in &running {
        let new = same_object(old, &after.workloads)?;
        let is_same = old.condition("Admitted") == new.condition("Admitted");
        ensure!(is_same && Phase::of(new) == Phase::Running, "{} was stopped", full_name(old));
    }
    Ok(format!("all {} running Workloads still run", running.len()))
}

/// The release reports a newer journal in the words that the upgrade notes quote.
pub fn release_stops_on_format_2(api: &Api) -> Result<String> {
    let check = api.get("/apis/kueue.x-k8s.io/v1beta2/admissionchecks/gpugate")?;
    let active = check.condition("Active");
    let has_stopped = active.text("/reason") == "JournalDamaged"
        && active.text("/message").contains("has format 2");
    ensure!(has_stopped, "the check's condition is {active}");
    Ok(format!("the release stops, and says: {}", active.text("/message")))
}

fn same_object<'a>(object: &Value, later: &'a [Value]) -> Result<&'a Value> {
    let found = later.iter().find(|other| other.at("/metadata/uid") == object.at("/metadata/uid"));
    found.with_context(|| format!("{} is gone", full_name(object)))
}

/// Each job is charged exactly the time for which its Workloads were admitted, up to `until`.
/// `usage_from` returns the usage report from a given time to `until`.
pub fn charges_match_workloads(
    state: &ClusterState,
    until: Timestamp,
    usage_from: impl Fn(Timestamp) -> Result<Value>,
) -> Result<String> {
    let whole = usage_from(Timestamp::UNIX_EPOCH)?;
    for row in whole.items("/rows") {
        let name = row.text("/workload");
        ensure!(state.jobs.iter().any(|job| full_name(job) == name), "{name} is charged and gone");
    }
    let mut total = 0;
    for job in &state.jobs {
        // A Workload does not record when it changed size, so a resized job is compared from then on.
        let (from, charged) = match job.annotation(RESIZED_AT) {
            "" => (Timestamp::UNIX_EPOCH, charged_gpu_seconds(&whole, job)?),
            time => (time.parse()?, charged_gpu_seconds(&usage_from(time.parse()?)?, job)?),
        };
        let mut used = 0;
        for workload in state.workloads_of(job) {
            used += used_gpu_seconds(workload, from, until)?;
        }
        let name = full_name(job);
        ensure!(charged == used, "{name} used {used} GPU-seconds and is charged {charged}");
        total += used;
    }
    ensure!(total > 0, "no job has used a GPU, so charging is untested");
    let jobs = state.jobs.len();
    Ok(format!(
        "each of {jobs} jobs is charged its Workloads' own times: {total} GPU-seconds in all"
    ))
}

fn charged_gpu_seconds(usage: &Value, job: &Value) -> Result<i64> {
    let mut hours = 0.0;
    for row in usage.items("/rows").iter().filter(|row| row.text("/workload") == full_name(job)) {
        hours += row.text("/gpuHours").parse::<f64>()?;
    }
    Ok((hours * 3600.0).round() as i64)
}

/// What a Workload with one pod set has used between two times, at its present size.
fn used_gpu_seconds(workload: &Value, from: Timestamp, until: Timestamp) -> Result<i64> {
    let Some(admitted) = true_since(workload, "Admitted") else { return Ok(0) };
    let ended = true_since(workload, "Finished").or(true_since(workload, "Evicted"));
    let seconds = ended.unwrap_or(until).min(until).as_second() - admitted.max(from).as_second();

    let pod_set = workload.at("/spec/podSets/0");
    let limit = pod_set.at("/template/spec/containers/0/resources/limits").get(GPU);
    let gpus_per_pod: i64 = limit.context("a Workload has no GPUs")?.text("").parse()?;
    let reclaimed = workload.at("/status/reclaimablePods/0/count").as_i64().unwrap_or(0);
    let pods = pod_set.at("/count").as_i64().context("a pod set has no count")? - reclaimed;
    Ok(seconds.max(0) * pods * gpus_per_pod)
}

/// Two binaries print the same about one journal.
pub fn reports_agree(writer: &Reports, reader: &Reports) -> Result<String> {
    for (command, expected, found) in [
        ("usage", &writer.usage, &reader.usage),
        ("evidence list", &writer.decisions, &reader.decisions),
        ("evidence verify", &writer.verify, &reader.verify),
        ("evidence replay", &writer.replay, &reader.replay),
    ] {
        ensure_same(command, expected, found)?;
    }
    Ok("both binaries print the same usage, decisions, verification and replay".to_owned())
}

/// The new leader has not changed what was used before it took over.
pub fn past_usage_is_unchanged(before: &Reports, after: &Reports) -> Result<String> {
    ensure_same("usage", &before.usage, &after.usage)?;
    let hours = before.usage.text("/total/gpuHours");
    Ok(format!("usage up to the change is still {hours} GPU-hours, row for row"))
}

/// Like [`past_usage_is_unchanged`], for a time after which some of the jobs that ran have ended.
pub fn past_charges_are_unchanged(before: &Reports, after: &Reports) -> Result<String> {
    let [before, after] = [before, after].map(|reports| {
        let charges = |row: &Value| crate::merged(row.clone(), &json!({"runningGPUHours": null}));
        let rows: Vec<Value> = reports.usage.items("/rows").iter().map(charges).collect();
        let usage = json!({"rows": rows, "total": charges(reports.usage.at("/total"))});
        Reports { usage, ..reports.clone() }
    });
    past_usage_is_unchanged(&before, &after)
}

fn ensure_same(command: &str, expected: &Value, found: &Value) -> Result<()> {
    let [expected, found] = [expected, found].map(|output| format!("{output:#}"));
    for (number, (was, is)) in (1..).zip(expected.lines().zip(found.lines())) {
        ensure!(was == is, "{command} differs in line {number}: {was} became {is}\n{found}");
    }
    Ok(())
}

/// The chain has grown, is intact, still holds the head that `before` saw, and replays unchanged.
pub fn chain_continues(before: &Reports, cli: &Cli) -> Result<String> {
    let earlier_head = format!("--head={}", before.verify.text("/hash"));
    let verify = cli.json(&["evidence", "verify", &earlier_head])?;
    ensure!(verify.at("/intact") == true, "the chain does not verify: {verify}");
    let replay = cli.json(&["evidence", "replay"])?;
    ensure!(replay.items("/changed").is_empty(), "decisions replay differently: {replay}");

    let count = |replay: &Value| replay.at("/decisions").as_u64().unwrap_or(0);
    let (earlier, all) = (count(&before.replay), count(&replay));
    ensure!(0 < earlier && earlier < all, "the chain went from {earlier} decisions to {all}");
    Ok(format!("the chain verifies, and its {all} decisions replay: {earlier} predate the change"))
}

/// Erases each budget's status and returns the budgets once the leader has written it again. A status
/// that the previous leader left would say nothing about this one.
pub fn recomputed_budgets(api: &Api) -> Result<Vec<Value>> {
    for budget in api.list(BUDGETS)? {
        api.patch_status(&budget, &Value::Null)?;
    }
    eventually("the budgets' status", || {
        let budgets = api.list(BUDGETS)?;
        ensure!(budgets.iter().all(|budget| budget.is("Ready")));
        Ok(budgets)
    })
}

/// Each budget that never resets has the same balance. Running work only turns reserved into spent,
/// so the limit and what remains do not move with time.
pub fn balances_agree(before: &[Value], after: &[Value]) -> Result<String> {
    let lasting: Vec<&Value> =
        before.iter().filter(|budget| budget.text("/spec/period") == "Once").collect();
    ensure!(lasting.iter().any(|budget| budget.is("Exhausted")), "no budget was exhausted");
    for old in &lasting {
        let name = old.name();
        let new = after.iter().find(|budget| budget.name() == name);
        let new = new.with_context(|| format!("budget {name} is gone"))?;
        for field in
            ["gpuHours/limit", "gpuHours/remaining", "cost/limit", "cost/remaining", "held"]
        {
            let [was, is] = [old, new].map(|budget| budget.at(&format!("/status/{field}")));
            ensure!(was == is, "budget {name} had {field} {was} and has {is}");
        }
    }
    Ok(format!("the new leader computes the same balance for each of {} budgets", lasting.len()))
}
