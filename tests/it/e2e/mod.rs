//! gpugate behind a real kube-apiserver, with its service account's rights.

mod admission;
mod advice;
mod alerts;
mod allowances;
mod budgets;
mod burst;
mod capacity;
mod caps;
mod certificates;
mod chaos;
mod children;
mod config_changes;
mod connections;
mod console;
mod differential;
mod doctor;
mod edits;
mod evidence;
mod exceptions;
mod finance;
mod gates;
mod harness;
mod house_rules;
mod install;
mod kinds;
mod kueue_upgrade;
mod lifecycle;
mod metering;
mod multikueue;
mod node;
mod node_escapes;
mod node_operators;
mod node_platforms;
mod node_pods;
mod node_tenant;
mod pod_groups;
mod pods;
mod policies;
mod priority;
mod rollout;
mod runnable;
mod scenarios;
mod services;
mod traces;
mod upgrade;
mod waiting;
mod why;
mod workloads;

use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::api::{Api, Reply, collection_of};
use xtask::clock::Clock;
use xtask::cluster::Cluster;
use xtask::gpugate::Gpugate;
use xtask::kueue::Kueue;
use xtask::simulator::Simulator;
use xtask::{ValueExt, eventually, merged, read_yaml, repo, samples};

use crate::{CommandOutput, assert_contains, binary, run};

/// A cluster with Kueue, gpugate, and the flavors and check of the examples.
struct TestEnv {
    gpugate: Gpugate,
    kueue: Kueue,
    cluster: Cluster,
}

impl TestEnv {
    /// Starts an environment for one test. gpugate's webhooks are not registered.
    fn start(settings: &Value) -> Result<Self> {
        let cluster = Cluster::start()?;
        Self::on(cluster, |cluster| cluster.start_gpugate(binary(), settings))
    }

    /// Adds Kueue, the examples' queues and the gpugate that `start` starts to this cluster.
    fn on(cluster: Cluster, start: impl FnOnce(&Cluster) -> Result<Gpugate>) -> Result<Self> {
        Self::beside(Kueue::start(&cluster)?, cluster, start)
    }

    /// Like [`Self::on`], for a Kueue that is running already.
    fn beside(
        kueue: Kueue,
        cluster: Cluster,
        start: impl FnOnce(&Cluster) -> Result<Gpugate>,
    ) -> Result<Self> {
        for object in read_yaml(&repo("examples/cluster.yaml"))? {
            eventually("Kueue's webhooks", || cluster.admin.apply(&object))?;
        }
        let gpugate = start(&cluster)?;
        gpugate.wait_until_ready()?;
        Ok(Self { gpugate, kueue, cluster })
    }

    /// The environment that tests share if they keep to their own namespace. It is never dropped, so
    /// its watchdogs stop it when this process ends.
    fn shared() -> &'static Self {
        static ENV: OnceLock<TestEnv> = OnceLock::new();
        ENV.get_or_init(|| {
            let env = Self::start(&json!({"trustedSubmitters": ["argo"]})).unwrap();
            env.cluster.register(&env.gpugate).unwrap();
            env
        })
    }

    /// A shared environment with no webhooks registered, so that only the AdmissionCheck enforces.
    fn without_webhooks() -> &'static Self {
        static ENV: OnceLock<TestEnv> = OnceLock::new();
        ENV.get_or_init(|| Self::start(&json!({"policyGracePeriod": "20s"})).unwrap())
    }

    /// A shared environment with the CRDs of every kind, and Kubernetes' own controllers.
    fn with_all_kinds() -> &'static Self {
        static ENV: OnceLock<(TestEnv, xtask::process::Process)> = OnceLock::new();
        let start = || -> Result<_> {
            let cluster = Cluster::start()?;
            xtask::crds::install_remaining(&cluster)?;
            cluster.admin.create(&samples::runtime())?;
            let env = Self::on(cluster, |cluster| cluster.start_gpugate(binary(), &Value::Null))?;
            env.cluster.register(&env.gpugate)?;
            let controllers = env.cluster.start_controllers()?;
            Ok((env, controllers))
        };
        &ENV.get_or_init(|| start().unwrap()).0
    }

    /// A shared environment in which simulated pods run.
    fn with_pods() -> &'static Self {
        static ENV: OnceLock<(TestEnv, Simulator)> = OnceLock::new();
        let start = || -> Result<_> {
            let env = Self::start(&Value::Null)?;
            env.cluster.register(&env.gpugate)?;
            let simulator = Simulator::start(&env.cluster)?;
            Ok((env, simulator))
        };
        &ENV.get_or_init(|| start().unwrap()).0
    }

    /// Starts an environment whose gpugate reads this clock, with its webhooks registered.
    fn with_clock(clock: &Clock, settings: &Value) -> Result<Self> {
        // A certificate that was renewed in the future would not be valid for the API server.
        let lasting = json!({"certificates": {"lifetime": "700d"}, "leaseDuration": "4s"});
        let settings = merged(lasting, settings);
        let env = Self::on(Cluster::start()?, |cluster| {
            cluster
                .start_gpugate_on_own_clock(binary(), &settings, |command, _| clock.attach(command))
        })?;
        env.cluster.register(&env.gpugate)?;
        Ok(env)
    }

    /// Runs a gpugate command as this user.
    fn run_as(&self, user: &str, arguments: &[&str]) -> CommandOutput {
        run(
            Command::new(binary())
                .args(arguments)
                .env("KUBECONFIG", self.cluster.kubeconfig_of(user).unwrap()),
            b"",
        )
    }

    /// Waits until what `why` tells the administrator about the job has these words, and returns it.
    fn why_says(&self, job: &Value, words: &str) -> Result<String> {
        let (name, namespace) = (format!("job/{}", job.name()), job.text("/metadata/namespace"));
        eventually(&format!("why to say {words}"), || {
            let text = self.run(&["why", &name, "-n", namespace]).stdout;
            ensure!(
                text.split_whitespace().collect::<Vec<_>>().join(" ").contains(words),
                "{text}"
            );
            Ok(text)
        })
    }

    /// Checks that every decision in the journal is intact, and comes out the same again.
    fn ensure_journal_replays(&self) -> Result<()> {
        for command in ["verify", "replay"] {
            let output = self.run(&["evidence", command]);
            ensure!(output.code == 0, "{output:?}");
        }
        Ok(())
    }

    /// Runs a gpugate command as the administrator.
    fn run(&self, arguments: &[&str]) -> CommandOutput {
        run(
            Command::new(binary()).args(arguments).env("KUBECONFIG", self.cluster.kubeconfig()),
            b"",
        )
    }
}

/// A namespace with a policy of the same name that matches only it.
struct Tenant<'a> {
    cluster: &'a Cluster,
    api: &'a Api,
    name: String,
}

impl<'a> Tenant<'a> {
    /// Creates a tenant with a LocalQueue `gpu` on the examples' ClusterQueue.
    fn new(cluster: &'a Cluster, name: &str, spec: Value) -> Result<Self> {
        let tenant = Self::without_queue(cluster, name, spec)?;
        tenant.api.create(&samples::local_queue(name, "gpu", "gpus"))?;
        Ok(tenant)
    }

    fn without_queue(cluster: &'a Cluster, name: &str, spec: Value) -> Result<Self> {
        let tenant = Self::with_only_a_namespace(cluster, name)?;
        tenant.set_policy(spec)?;
        Ok(tenant)
    }

    fn with_only_a_namespace(cluster: &'a Cluster, name: &str) -> Result<Self> {
        cluster.admin.apply(&samples::namespace(name, &json!({"tenant": name})))?;
        Ok(Self { cluster, api: &cluster.admin, name: name.to_owned() })
    }

    fn policy(&self, spec: Value) -> Value {
        let own = json!({"match": {"namespaceSelector": {"matchLabels": {"tenant": self.name}}}});
        samples::policy(&self.name, &merged(own, &spec))
    }

    /// Replaces the tenant's policy, and waits until gpugate has seen it.
    fn set_policy(&self, spec: Value) -> Result<()> {
        self.api.apply(&self.policy(spec))?;
        self.wait_for_policy()
    }

    fn wait_for_policy(&self) -> Result<()> {
        eventually("the policy's status", || {
            let policy = self.api.reread(&self.policy(Value::Null))?;
            ensure!(
                policy.condition("Ready")["observedGeneration"] == policy["metadata"]["generation"]
            );
            Ok(())
        })
    }

    /// An object of this kind that has the tenant's team label and an allowed image.
    fn workload(&self, kind: &str, name: &str, gpus: u64) -> Value {
        self.workload_of(kind, name, &samples::template("ghcr.io/acme/train:1", gpus))
    }

    fn workload_of(&self, kind: &str, name: &str, template: &Value) -> Value {
        let metadata = json!({"name": name, "namespace": self.name, "labels": {"team": self.name}});
        samples::workload(kind, &metadata, template)
    }

    /// Returns a user who may write jobs and pods, and read Workloads and Events.
    fn editor(&self, user: &str) -> Result<Api> {
        let rules = json!([
            {"apiGroups": ["", "batch"], "resources": ["pods", "pods/eviction", "jobs"], "verbs": ["*"]},
            {"apiGroups": ["", "kueue.x-k8s.io"], "resources": ["events", "workloads"], "verbs": ["get", "list"]},
        ]);
        self.cluster.grant(user, &rules)?;
        Ok(self.api.as_user(user))
    }

    /// Returns the name of a user who may read the namespace's jobs and all that explains them, and no more.
    fn user(&self) -> Result<String> {
        let resources = [
            "workloads",
            "localqueues",
            "gpuallowances",
            "jobs",
            "rayjobs",
            "leaderworkersets",
            "pods",
            "events",
        ];
        let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]});
        let metadata = json!({"name": "tenant-reader"});
        self.api.apply(&json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": [rule]}))?;
        // The name is that of `Cluster::editor`, which adds the right to write.
        let user = format!("{}-editor", self.name);
        self.cluster.bind(&user, "tenant-reader", &self.name)?;
        let access = json!({"namespace": self.name, "group": "kueue.x-k8s.io", "resource": "workloads", "verb": "list"});
        self.cluster.wait_for_access(&user, &access)?;
        Ok(user)
    }

    fn pods(&self) -> Result<Vec<Value>> {
        self.api.list(&format!("/api/v1/namespaces/{}/pods", self.name))
    }

    fn dry_run(&self, object: &Value) -> Result<Reply> {
        self.api.send("POST", &format!("{}?dryRun=All", collection_of(object)), object)
    }

    /// Runs kubectl as the administrator, with the object on its stdin.
    fn kubectl(&self, arguments: &[&str], object: &Value) -> CommandOutput {
        run(self.cluster.kubectl().unwrap().args(arguments), object.to_string().as_bytes())
    }
}

fn owned_by(object: Value, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(),
        "uid": owner["metadata"]["uid"], "controller": true,
    });
    merged(object, &json!({"metadata": {"ownerReferences": [reference]}}))
}

fn labelled(object: Value, labels: Value) -> Value {
    merged(object, &json!({"metadata": {"labels": labels}}))
}

#[track_caller]
fn assert_refused(reply: &Reply, code: &str) {
    assert_eq!(reply.code, 403, "{reply:?}");
    assert_contains(reply.body.text("/message"), &format!("{code}: "));
}

/// A typical policy spec, which an object from [`Tenant::workload`] satisfies.
fn rules() -> Value {
    json!({
        "requiredLabels": ["team"],
        "allowedImageRegistries": ["ghcr.io/acme"],
        "allowedFlavors": ["a100", "l4"],
        "queue": {"default": "gpu"},
    })
}
