//! Every cause that `why` can name. Each is brought about, its advice is followed with the reader's own
//! rights, and the job then starts.

mod limits;
mod outages;
mod pods;
mod queues;

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::samples::{self, Program};
use xtask::{ValueExt, eventually, merged, repo};

use super::{Tenant, TestEnv};
use crate::{CommandOutput, assert_contains, binary, run};

/// A tenant, its user and an administrator.
struct Scene<'a> {
    env: &'a TestEnv,
    tenant: Tenant<'a>,
    /// Has Kubernetes' `edit` role in the namespace, and may read its Workloads and LocalQueues.
    user: String,
}

/// What `why` has told one reader.
struct Advice<'a> {
    env: &'a TestEnv,
    /// None is the administrator.
    user: Option<&'a str>,
    answer: Value,
}

impl<'a> Scene<'a> {
    /// Creates a tenant with this policy, and a queue of its own with this quota of a100.
    fn new(env: &'a TestEnv, name: &str, quota: u64, policy: Value) -> Result<Self> {
        Self::with_queue(env, policy, samples::cluster_queue(name, &["a100"], quota, &["gpugate"]))
    }

    /// Creates a tenant that has the name of this ClusterQueue, and waits for its first allowance.
    fn with_queue(env: &'a TestEnv, policy: Value, queue: Value) -> Result<Self> {
        let name = queue.name();
        let policy = merged(json!({"queue": {"default": "gpu"}}), &policy);
        let tenant = Tenant::without_queue(&env.cluster, name, policy)?;
        tenant.add_queue("gpu", queue.clone())?;
        let allowances = format!("/apis/gpugate.dev/v1alpha1/namespaces/{name}/gpuallowances");
        eventually("the allowance", || {
            ensure!(tenant.api.list(&allowances)?.iter().any(|it| it["status"].is_object()));
            Ok(())
        })?;
        let user = tenant.user()?;
        env.cluster.editor(name)?;
        Ok(Self { env, tenant, user })
    }

    fn submit(&self, name: &str, gpus: u64, patch: Value) -> Result<Value> {
        self.submit_program(name, &Program::default().template(gpus), patch)
    }

    fn submit_program(&self, name: &str, template: &Value, patch: Value) -> Result<Value> {
        let job = merged(self.tenant.workload_of("Job", name, template), &patch);
        self.tenant.api.as_user(&self.user).create(&job)
    }

    /// Submits a job, and waits until it runs.
    fn start(&self, name: &str, gpus: u64, patch: Value) -> Result<Value> {
        let job = self.submit(name, gpus, patch)?;
        self.starts(&job)?;
        Ok(job)
    }

    /// Deletes an object and what it owns, as kubectl does.
    fn delete(&self, object: &Value) -> Result<()> {
        let options = json!({"propagationPolicy": "Background"});
        self.tenant.api.send("DELETE", &xtask::api::path_of(object), &options)?.ok().map(drop)
    }

    /// Waits until the job has a running pod that is not being stopped.
    fn starts(&self, job: &Value) -> Result<Value> {
        eventually(&format!("{} to start", job.name()), || {
            let is_own = |pod: &Value| match job.text("/kind") {
                "Job" => pod.at("/metadata/ownerReferences/0/uid") == job.at("/metadata/uid"),
                _ => pod.name().starts_with(job.name()),
            };
            let runs = |pod: &Value| {
                pod.at("/status/containerStatuses/0/state/running").is_object()
                    && pod.at("/metadata/deletionTimestamp").is_null()
            };
            let pod = self.tenant.pods()?.into_iter().find(|pod| is_own(pod) && runs(pod));
            pod.ok_or_else(|| anyhow::anyhow!("{}", self.ask(None, job).stdout))
        })
    }

    fn ask(&self, user: Option<&str>, job: &Value) -> CommandOutput {
        let name = format!("{}/{}", job.text("/kind"), job.name());
        let arguments = ["why", &name, "-n", &self.tenant.name, "-o=json"];
        user.map_or_else(|| self.env.run(&arguments), |user| self.env.run_as(user, &arguments))
    }

    /// Waits until `why` names this cause to the reader.
    fn told<'s>(&'s self, user: Option<&'s str>, job: &Value, cause: &str) -> Result<Advice<'s>> {
        let answer = eventually(&format!("{user:?} to be told {cause}"), || {
            let output = self.ask(user, job);
            let answer: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
            ensure!(answer["cause"] == cause, "{}{}", output.stdout, output.stderr);
            Ok(answer)
        })?;
        Ok(Advice { env: self.env, user, answer })
    }

    fn user_is_told(&self, job: &Value, cause: &str) -> Result<Advice<'_>> {
        self.told(Some(&self.user), job, cause)
    }

    /// Waits until both readers are told the cause, and runs the user's command. Returns the administrator's
    /// advice.
    fn both_are_told(&self, job: &Value, cause: &str) -> Result<Advice<'_>> {
        self.user_is_told(job, cause)?.run();
        self.told(None, job, cause)
    }
}

/// The simulated node is shared, so a scene frees its GPUs.
impl Drop for Scene<'_> {
    fn drop(&mut self) {
        let arguments =
            ["delete", "jobs,deployments", "--all", "--wait=false", "-n", &self.tenant.name];
        self.tenant.kubectl(&arguments, &Value::Null);
    }
}

impl Advice<'_> {
    /// Checks that the summary, or what is said to change it, has these words.
    #[track_caller]
    fn says(self, words: &str) -> Self {
        let text = format!("{} {}", self.answer.text("/summary"), self.answer.text("/changes"));
        assert_contains(&text, words);
        self
    }

    /// Runs the suggested command in a shell as the reader, and returns what it prints.
    #[track_caller]
    fn run(&self) -> String {
        self.edit("")
    }

    /// Like [`Self::run`]. If the command opens an editor, this `sed` script does the editing.
    #[track_caller]
    fn edit(&self, script: &str) -> String {
        let (cluster, line) = (&self.env.cluster, self.answer.text("/next"));
        assert_eq!(line.starts_with("kubectl edit"), !script.is_empty(), "{line}");
        let kubectl = cluster.kubectl().unwrap();
        let programs = [std::path::Path::new(kubectl.get_program()), binary()];
        let path = programs.map(|program| program.parent().unwrap().display().to_string());
        let kubeconfig = self.user.map(|user| cluster.kubeconfig_of(user).unwrap());
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", line])
            .env("PATH", format!("{}:/usr/bin:/bin", path.join(":")))
            .env("KUBECONFIG", kubeconfig.unwrap_or(cluster.kubeconfig()))
            .env("KUBECACHEDIR", cluster.scratch.path("cache"))
            .env("KUBE_EDITOR", format!("sed -i '{script}'"))
            .env("SHELL", "/bin/sh");
        let output = run(&mut shell, b"");
        // A simulated node serves no logs. The API server says so only to a user who may read them.
        let lacks_logs =
            line.starts_with("kubectl logs") && output.stderr.contains("no preferred addresses");
        // These two exit with 1 when they have found something.
        let reports = line.starts_with("gpugate doctor") || line.starts_with("kubectl auth can-i");
        assert!(
            output.code == 0 || lacks_logs || (reports && output.code == 1),
            "{line}: {output:?}"
        );
        assert!(
            !output.stderr.contains("orbidden") && !output.stderr.contains("Edit cancelled"),
            "{line}: {output:?}"
        );
        output.stdout
    }
}

#[test]
fn every_cause_is_documented_and_has_its_advice_followed() -> Result<()> {
    let read = |path: &str| std::fs::read_to_string(repo(path));
    let source = read("src/views/why/cause.rs")?;
    let variants = source.split("pub enum Cause {").nth(1).unwrap().split('}').next().unwrap();
    let snake_case = |name: &str| {
        let words = regex::Regex::new("[A-Z][a-z]*").unwrap();
        words.find_iter(name).map(|word| word.as_str().to_lowercase()).collect::<Vec<_>>().join("_")
    };
    let causes: Vec<String> = variants
        .lines()
        .map(str::trim)
        .filter(|line| line.ends_with(',') && !line.starts_with('/'))
        .map(snake_case)
        .collect();
    let manual = read("docs/why.md")?;
    let listed = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(listed.collect::<Vec<_>>(), causes);

    let files = ["limits", "outages", "pods", "queues"]
        .map(|name| read(&format!("tests/it/e2e/advice/{name}.rs")));
    let tests = files.into_iter().collect::<Result<String, _>>()?;
    for cause in causes {
        assert!(tests.contains(&format!(", \"{cause}\")?")), "no test is told {cause}");
    }
    Ok(())
}
