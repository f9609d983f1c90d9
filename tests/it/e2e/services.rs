//! A Deployment that a cap or a spent budget keeps from rolling out, and the advice that frees it.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::samples::{self, Program};
use xtask::{ValueExt, eventually, merged};

use super::workloads::is_held;
use super::{Tenant, TestEnv};
use crate::assert_contains;

impl Tenant<'_> {
    /// Starts a Deployment `llm` of two pods with 8 GPUs each.
    fn deploy(&self) -> Result<()> {
        let deployment = self.workload_of("Deployment", "llm", &Program::default().template(8));
        self.api.create(&merged(deployment, &json!({"spec": {"replicas": 2}})))?;
        self.rolled_out()
    }

    fn rolled_out(&self) -> Result<()> {
        eventually("two new pods, and no other", || {
            let deployment =
                self.api.get(&format!("/apis/apps/v1/namespaces/{}/deployments/llm", self.name))?;
            let status = &deployment["status"];
            ensure!(status["observedGeneration"] == deployment["metadata"]["generation"]);
            let counts =
                ["replicas", "updatedReplicas", "availableReplicas"].map(|key| &status[key]);
            ensure!(counts == [2; 3], "{status}");
            Ok(())
        })
    }

    fn wait_for_held_pods(&self, count: usize) -> Result<()> {
        eventually("pods to be held", || {
            ensure!(self.workloads()?.iter().filter(|workload| is_held(workload)).count() == count);
            Ok(())
        })
    }

    /// Runs kubectl on the namespace, and returns its warnings.
    fn run_kubectl(&self, line: &str) -> String {
        let words = line.split(' ').map(|word| word.trim_matches('\''));
        let arguments: Vec<&str> = words.chain(["-n", &self.name]).collect();
        let output = self.kubectl(&arguments, &Value::Null);
        assert_eq!(output.code, 0, "{output:?}");
        output.stderr
    }

    /// Waits for `why` to give this summary, and runs the command that it suggests.
    fn follow_advice(&self, env: &TestEnv, summary: &str) -> Result<()> {
        let why = eventually(summary, || {
            let why = env.run(&["why", "deploy/llm", "-n", &self.name, "-o=json"]).json();
            ensure!(why.text("/summary").contains(summary), "{why}");
            Ok(why)
        })?;
        self.run_kubectl(why.text("/next").trim_start_matches("kubectl "));
        Ok(())
    }
}

#[test]
fn a_deployment_that_fills_its_cap_is_told_how_to_roll() -> Result<()> {
    let env = TestEnv::with_pods();
    let tenant =
        Tenant::with_quota(&env.cluster, "full", 64, json!({"namespaceGPUQuota": {"*": 16}}))?;
    tenant.deploy()?;
    let warnings = tenant.run_kubectl("rollout restart deployment llm");
    assert_contains(&warnings, "over_namespace_quota: spec.strategy stops no old pod");
    assert_contains(&warnings, "maxSurge: 0");
    tenant.follow_advice(env, "It cannot roll out")?;
    tenant.rolled_out()
}

#[test]
fn under_a_spent_budget_a_deployment_rolls_but_does_not_grow() -> Result<()> {
    let env = TestEnv::with_pods();
    let tenant = Tenant::with_quota(&env.cluster, "spent", 64, json!({}))?;
    let spec = json!({"scope": {"namespaces": ["spent"]}, "gpuHours": 17, "period": "Once", "start": "2020-01-01T00:00:00Z"});
    let budget = tenant.api.apply(&samples::budget("spent", &spec))?;
    tenant.deploy()?;
    assert_eq!(tenant.run_kubectl("rollout restart deployment llm"), "");
    tenant.rolled_out()?;

    tenant.run_kubectl("scale deployment llm --replicas=3");
    tenant.wait_for_held_pods(1)?;
    eventually("the budget's status", || {
        ensure!(tenant.api.reread(&budget)?["status"]["held"] == 1);
        Ok(())
    })?;
    let warnings = tenant.run_kubectl("set image deployment llm *=ghcr.io/acme/train:2");
    assert_contains(&warnings, "budget_exhausted: spec cannot roll out without growing");
    assert_contains(&warnings, "Scale it back to 2");
    tenant.wait_for_held_pods(2)?;
    // In the middle of a rollout, a scale-up could keep the surge.
    let scale = ["scale", "deployment", "llm", "--replicas=4", "-n=spent"];
    let refusal = tenant.kubectl(&scale, &Value::Null).stderr;
    assert_contains(&refusal, "budget_exhausted: spec.replicas is raised during a rollout");
    tenant.follow_advice(env, "cannot roll out without growing")?;
    tenant.rolled_out()
}
