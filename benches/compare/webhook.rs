//! The webhook, called directly.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::{ValueExt, merged, samples};

use crate::contenders::{Contender, rules};
use crate::load::Load;
use crate::measure::{self, Rounds};
use crate::reviews;

const SECOND: Duration = Duration::from_secs(1);

/// Microseconds of CPU for each review.
fn cost(rounds: usize, loads: &[(&Contender, Load)]) -> Result<Vec<Rounds>> {
    Rounds::alternate(rounds, loads.len(), |index| {
        let (contender, load) = &loads[index];
        let before = measure::cpu(&contender.process);
        let count = load.run(16, SECOND, None)?.len() + 16;
        Ok((measure::cpu(&contender.process) - before) / count as f64)
    })
}

fn kilobytes(review: &Value) -> usize {
    (review.to_string().len() + 500) / 1000
}

pub fn cpu() -> Result<()> {
    let contenders = Contender::all()?;
    let (job, job_set, ray_job) = (reviews::job(), reviews::job_set(), reviews::ray_job(12, 60));
    let cases = [
        ("Job, allowed", "validate", job.clone(), true),
        ("JobSet, allowed", "validate", job_set.clone(), true),
        ("RayJob, allowed", "validate", ray_job.clone(), true),
        ("Job UPDATE, allowed", "validate", reviews::update(), true),
        ("Job, refused", "validate", reviews::refused(&job), false),
        ("JobSet, refused", "validate", reviews::refused(&job_set), false),
        ("RayJob, refused", "validate", reviews::refused(&ray_job), false),
        ("Job, mutated", "mutate", job, true),
        ("JobSet, mutated", "mutate", job_set, true),
        ("RayJob, mutated", "mutate", ray_job, true),
    ];
    println!(
        "| Review | KB | gpugate, µs | OPA, µs | Floor, µs | OPA ÷ gpugate | gpugate ÷ floor |\n|---|---|---|---|---|---|---|"
    );
    for (name, step, review, is_allowed) in cases {
        let loads = contenders
            .iter()
            .map(|contender| Ok((contender, contender.load(step, &review, is_allowed)?)));
        let [ours, opa, floor] = &cost(5, &loads.collect::<Result<Vec<_>>>()?)?[..] else {
            unreachable!()
        };
        println!(
            "| {name} | {} | {ours} | {opa} | {floor} | {:.1} | {:.2} |",
            kilobytes(&review),
            opa.over(ours),
            ours.over(floor)
        );
    }
    Ok(())
}

pub fn latency() -> Result<()> {
    let contenders = Contender::all()?;
    let p99 = Rounds::alternate(5, 3, |index| {
        let mut latencies = contenders[index].load("validate", &reviews::job(), true)?.run(
            16,
            3 * SECOND,
            Some(2000),
        )?;
        latencies.sort();
        Ok(latencies[latencies.len() * 99 / 100].as_secs_f64() * 1000.0)
    })?;
    println!(
        "p99 at 2,000 reviews/s, ms: gpugate {:.2}, OPA {:.2}, floor {:.2}; OPA ÷ gpugate {:.1}",
        p99[0],
        p99[1],
        p99[2],
        p99[1].over(&p99[0])
    );
    Ok(())
}

/// Each of the three policies that match has all the rules of the one.
pub fn policies() -> Result<()> {
    let [policy, _] = &rules()?[..] else { unreachable!() };
    let group = |index: usize| json!({"group": format!("group-{}", index % 198)});
    let namespaces = (0..1000).map(|index| {
        samples::namespace(
            &if index == 0 { "ml".to_owned() } else { format!("team-{index}") },
            &group(index),
        )
    });
    let policies = (0..200_usize).map(|index| {
        let own = json!({"metadata": {"name": format!("policy-{index}")}, "spec": {"match": {"namespaceSelector": {"matchLabels": group(index.saturating_sub(2))}}}});
        merged(policy.clone(), &own)
    });
    let (many, one) = (
        Contender::gpugate(&namespaces.chain(policies).collect::<Vec<_>>())?,
        Contender::gpugate(&rules()?)?,
    );
    let refusal = many.load("validate", &reviews::refused(&reviews::job()), false)?.once()?;
    anyhow::ensure!(
        refusal.text("/response/status/message").matches("policy \"policy-").count() == 3,
        "{refusal}"
    );
    let costs = cost(
        9,
        &[&many, &one].map(|contender| {
            (contender, contender.load("validate", &reviews::job(), true).unwrap())
        }),
    )?;
    println!(
        "µs for each review: 200 policies {:.1}, one {:.1}; ratio {:.2}",
        costs[0],
        costs[1],
        costs[0].over(&costs[1])
    );
    Ok(())
}

pub fn size() -> Result<()> {
    let gpugate = Contender::gpugate(&rules()?)?;
    for (step, is_allowed) in [("validate", true), ("validate", false), ("mutate", true)] {
        let sizes = [120, 12]
            .map(|groups| reviews::ray_job(groups, 60))
            .map(|review| if is_allowed { review } else { reviews::refused(&review) });
        let costs = cost(
            3,
            &sizes
                .each_ref()
                .map(|review| (&gpugate, gpugate.load(step, review, is_allowed).unwrap())),
        )?;
        let [large, usual] = sizes.each_ref().map(kilobytes);
        println!(
            "{step}, allowed {is_allowed}: {large} KB costs {:.1} times what {usual} KB does",
            costs[0].over(&costs[1])
        );
    }
    Ok(())
}

pub fn memory() -> Result<()> {
    let gpugate = Contender::gpugate(&rules()?)?;
    let resident = |field| measure::memory(&gpugate.process, field);
    let idle = resident("VmRSS");
    for (step, review) in [
        ("validate", reviews::job()),
        ("validate", reviews::job_set()),
        ("mutate", reviews::job_set()),
    ] {
        gpugate.load(step, &review, true)?.run(64, 2 * SECOND, None)?;
    }
    let loaded = resident("VmHWM");
    let large = reviews::ray_job(16, 4000);
    gpugate.load("validate", &large, true)?.run(8, 3 * SECOND, None)?;
    std::thread::sleep(15 * SECOND);
    println!(
        "MiB: idle {idle:.1}; peak under 2 and 6 KB reviews {loaded:.1}; peak in a burst of {} KB reviews {:.1}; 15 s later {:.1}",
        kilobytes(&large),
        resident("VmHWM"),
        resident("VmRSS")
    );
    Ok(())
}
