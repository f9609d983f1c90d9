//! A review under three house rules, in gpugate and in OPA.

use anyhow::Result;
use serde_json::json;
use xtask::{ValueExt, merged, read_yaml, samples};

use crate::contenders::{Contender, Expected, peer_file, policy, policy_and_namespace};
use crate::reviews;
use crate::webhook::{cases, cpu_per_review};

pub fn run() -> Result<()> {
    let with_rules = merged(policy()?, &read_yaml(&peer_file("house-rules.yaml"))?[0]);
    let gpugate = Contender::gpugate(&[with_rules, samples::namespace("ml", &json!({}))])?;
    let opa = Contender::opa_with(&["admission.rego", "house-rules.rego"])?;
    let without = Contender::gpugate(&policy_and_namespace()?)?;

    // Each rule must refuse in both, or it would not be the same work.
    for breach in [
        json!({"resources": {"requests": {"cpu": "12500m"}}}),
        json!({"image": "ghcr.io/acme/t:latest"}),
        json!({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}),
    ] {
        let mut review = reviews::job();
        let containers = &mut review["request"]["object"]["spec"]["template"]["spec"]["containers"];
        containers[0] = merged(containers.at("/0").clone(), &breach);
        gpugate.load(&review, Expected::Refused)?;
        opa.load(&review, Expected::Refused)?;
        without.load(&review, Expected::Allowed)?;
    }

    println!(
        "| Review | gpugate, µs | Without the rules, µs | OPA, µs | OPA ÷ gpugate |\n|---|---|---|---|---|"
    );
    for case in cases().into_iter().filter(|case| case.name.ends_with("allowed")) {
        let targets = [case.target(&gpugate)?, case.target(&without)?, case.target(&opa)?];
        let [ours, without, opa] = cpu_per_review(9, targets)?;
        println!("| {} | {ours} | {without} | {opa} | {:.1} |", case.name, opa.divided_by(&ours));
    }
    Ok(())
}
