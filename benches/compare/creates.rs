//! Dry-run creates through the real API server. Each contender has a namespace of its own.

use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use xtask::api::collection_of;
use xtask::cluster::Cluster;
use xtask::{Lenient, chart, eventually, merged, read_yaml, samples};

use crate::contenders::{Contender, peer, rules};
use crate::load::Load;
use crate::measure::Rounds;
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

pub fn run() -> Result<()> {
    let cluster = Cluster::bare(&[])?;
    let names = ["none", "floor", "gpugate", "built-in", "opa", "floor-both", "gpugate-both"];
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
        let job = merged(
            reviews::job()["request"]["object"].take(),
            &json!({"metadata": {"namespace": name, "managedFields": null}}),
        );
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
    let rates = Rounds::alternate(10, names.len(), |index| {
        Ok(loads[index].run(8, Duration::from_secs(2), None)?.len() as f64 / 2.0)
    })?;
    names.iter().zip(&rates).for_each(|(name, rate)| println!("{name}: {rate} creates/s"));
    println!(
        "gpugate ÷ floor: validating {:.2}, mutating and validating {:.2}",
        rates[2].over(&rates[1]),
        rates[6].over(&rates[5])
    );
    Ok(())
}
