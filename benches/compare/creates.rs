//! Dry-run creates through the real API server. Each contender has a namespace of its own.

use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use xtask::api::collection_of;
use xtask::cluster::Cluster;
use xtask::{ValueExt, chart, eventually, merged, read_yaml, samples};

use crate::contenders::{Contender, peer, rules};
use crate::load::Load;
use crate::measure::{self, Rounds};
use crate::reviews;

fn only(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}, "matchExpressions": null})
}

/// The chart's webhooks for Jobs, with their match conditions.
fn register(
    cluster: &Cluster,
    namespace: &str,
    contender: &Contender,
    mutates: bool,
) -> Result<()> {
    let is_wanted = |object: &&Value| {
        object.text("/kind") == "ValidatingWebhookConfiguration"
            || (mutates && object.text("/kind") == "MutatingWebhookConfiguration")
    };
    for configuration in chart::objects(&json!({}))?.iter().filter(is_wanted) {
        let webhook = configuration.at("/webhooks/0");
        let path =
            if contender.name == "OPA" { "/" } else { webhook.text("/clientConfig/service/path") };
        let client = json!({"service": null, "url": format!("https://127.0.0.1:{}{path}", contender.port), "caBundle": BASE64_STANDARD.encode(&contender.ca)});
        let webhook = merged(
            webhook.clone(),
            &json!({"clientConfig": client, "namespaceSelector": only(namespace)}),
        );
        cluster.admin.create(&merged(
            configuration.clone(),
            &json!({"metadata": {"name": namespace}, "webhooks": [webhook]}),
        ))?;
    }
    Ok(())
}

/// The Job as gpugate would leave it. It then gets no patch, as none ever does from the floor.
fn patched(gpugate: &Contender) -> Result<Value> {
    let mut review = reviews::job();
    let answer = gpugate.load("mutate", &review, true)?.once()?;
    let patch: json_patch::Patch =
        serde_json::from_slice(&BASE64_STANDARD.decode(answer.text("/response/patch"))?)?;
    let mut job = review["request"]["object"].take();
    json_patch::patch(&mut job, &patch)?;
    Ok(job)
}

pub fn run() -> Result<()> {
    let cluster = Cluster::bare(&[])?;
    let names = [
        "none",
        "floor",
        "gpugate",
        "built-in",
        "opa",
        "floor-both",
        "gpugate-both",
        "patched-both",
    ];
    let given =
        [rules()?, names.map(|name| samples::namespace(name, &Value::Null)).into()].concat();
    let (gpugate, opa, floor) =
        (Contender::gpugate(&given)?, Contender::opa()?, Contender::floor()?);
    for (name, contender) in [
        ("floor", &floor),
        ("gpugate", &gpugate),
        ("opa", &opa),
        ("floor-both", &floor),
        ("gpugate-both", &gpugate),
        ("patched-both", &gpugate),
    ] {
        register(&cluster, name, contender, name.ends_with("both"))?;
    }
    let [policy, binding] = &read_yaml(&peer("vap.yaml"))?[..] else { unreachable!() };
    cluster.admin.create(policy)?;
    cluster.admin.create(&merged(
        binding.clone(),
        &json!({"spec": {"matchResources": {"namespaceSelector": only("built-in")}}}),
    ))?;

    let (api, mut loads) = (&cluster.admin, Vec::new());
    for name in names {
        api.create(&samples::namespace(name, &Value::Null))?;
        let job = match name {
            "patched-both" => patched(&gpugate)?,
            _ => reviews::job()["request"]["object"].take(),
        };
        let job = merged(job, &json!({"metadata": {"namespace": name, "managedFields": null}}));
        let path = format!("{}?dryRun=All", collection_of(&job));
        eventually(name, || {
            let reply = api.send("POST", &path, &reviews::refused(&job))?;
            ensure!(
                (reply.code == 201) == (name == "none" || name.starts_with("floor"))
                    && reply.code < 500,
                "{reply:?}"
            );
            Ok(())
        })?;
        loads.push(Load::new(
            &api.ca,
            api.url.rsplit(':').next().unwrap().parse()?,
            &path,
            &api.token,
            &job,
        )?);
    }
    // Who spends the CPU says why one contender is slower than another.
    let spent = || {
        let webhooks = [&gpugate, &opa, &floor].map(|contender| measure::cpu(&contender.process));
        [measure::cpu(&cluster.control_plane.api_server), webhooks.iter().sum()]
    };
    let mut costs = names.map(|_| [Rounds::default(), Rounds::default()]);
    let rates = Rounds::alternate(10, names.len(), |index| {
        let before = spent();
        let count = loads[index].run(8, Duration::from_secs(2), None)?.len() as f64;
        for ((cost, after), before) in costs[index].iter_mut().zip(spent()).zip(before) {
            cost.0.push((after - before) / count);
        }
        Ok(count / 2.0)
    })?;
    println!("| Registered | Creates/s | API server, µs | Webhook, µs |\n|---|---|---|---|");
    for ((name, rate), [server, webhook]) in names.iter().zip(&rates).zip(&costs) {
        println!("| {name} | {rate} | {server} | {webhook} |");
    }
    println!(
        "gpugate ÷ floor: validating {:.2}, both webhooks {:.2}, both with nothing to patch {:.2}",
        rates[2].over(&rates[1]),
        rates[6].over(&rates[5]),
        rates[7].over(&rates[5])
    );
    Ok(())
}
