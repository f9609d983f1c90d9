//! A local cluster: a control plane, and what is installed in it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::{Api, collection_of};
use crate::control_plane::ControlPlane;
use crate::gpugate::Gpugate;
use crate::pki::Pki;
use crate::process::{Process, Scratch};
use crate::tools::KUBERNETES;
use crate::{ValueExt, chart, crds, eventually, merged, read_yaml, relay, repo};

pub const NAMESPACE: &str = "gpugate-system";
pub const SERVICE_ACCOUNT: &str = "system:serviceaccount:gpugate-system:gpugate";

/// A running control plane. Dropping it stops the processes and removes their files.
pub struct Cluster {
    pub admin: Api,
    pub pki: Pki,
    /// The chart that the cluster installs from. It starts as this tree's.
    pub chart: PathBuf,
    pub control_plane: ControlPlane,
    pub scratch: Scratch,
}

impl Cluster {
    /// Starts a control plane with gpugate's CRDs and RBAC, and nothing else.
    pub fn start() -> Result<Self> {
        let cluster = Self::bare(&[])?;
        cluster.install()?;
        Ok(cluster)
    }

    /// Starts a control plane with nothing installed. `flags` are passed to kube-apiserver.
    pub fn bare(flags: &[String]) -> Result<Self> {
        let scratch = Scratch::new()?;
        let pki = Pki::create(&scratch)?;
        let control_plane = ControlPlane::start(&scratch, &pki, flags)?;
        let admin = control_plane.admin.clone();
        scratch.write("kubeconfig", admin.kubeconfig("default"))?;
        Ok(Self { admin, pki, chart: repo("charts/gpugate"), control_plane, scratch })
    }

    /// Applies the parts of the chart that a gpugate outside the cluster needs before it starts.
    pub fn install(&self) -> Result<()> {
        self.apply_file(&repo("manifests/namespace.yaml"))?;
        self.apply_chart(&json!({}), |kind| {
            kind.contains("Role") || ["ServiceAccount", "CustomResourceDefinition"].contains(&kind)
        })?;
        eventually("gpugate's CRDs", || {
            self.admin.get("/apis/gpugate.dev/v1alpha1/gpubudgets").map(drop)
        })
    }

    /// Applies the chart's objects of some kinds, rendered with these values.
    pub fn apply_chart(&self, values: &Value, is_wanted_kind: impl Fn(&str) -> bool) -> Result<()> {
        for object in chart::objects_of(&self.chart, values)? {
            if is_wanted_kind(object.text("/kind")) {
                self.admin.apply(&object)?;
            }
        }
        Ok(())
    }

    /// Installs the CRDs of Kueue, JobSet, LeaderWorkerSet and RayJob.
    pub fn install_third_party_crds(&self) -> Result<()> {
        crds::install(self)
    }

    /// Starts Kubernetes' own workload controllers, each under its usual service account.
    pub fn start_controllers(&self) -> Result<Process> {
        self.start_controller_manager("deployment,replicaset,statefulset,job,cronjob")
    }

    /// Starts kube-controller-manager with this value of `--controllers`.
    pub fn start_controller_manager(&self, controllers: &str) -> Result<Process> {
        let mut manager = Command::new(KUBERNETES.program("kube-controller-manager")?);
        manager.arg("--kubeconfig").arg(self.kubeconfig()).args([
            &format!("--controllers={controllers}"),
            "--use-service-account-credentials",
            "--kube-api-qps=100",
            "--kube-api-burst=200",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        Process::start(manager, &self.scratch.path("kube-controller-manager.log"))
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.scratch.path("kubeconfig")
    }

    /// Writes a kubeconfig that impersonates this user.
    pub fn kubeconfig_of(&self, user: &str) -> Result<PathBuf> {
        let name = format!("kubeconfig-{:08x}", fastrand::u32(..));
        self.scratch.write(&name, self.admin.as_user(user).kubeconfig("default"))
    }

    pub fn kubectl(&self) -> Result<Command> {
        let mut kubectl = Command::new(KUBERNETES.program("kubectl")?);
        kubectl
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.scratch.path("cache"));
        Ok(kubectl)
    }

    /// Runs a gpugate command with `-ojson` as the administrator, and returns what it printed.
    pub fn report(&self, binary: &Path, arguments: &[&str]) -> Result<Value> {
        let mut gpugate = Command::new(binary);
        let output =
            gpugate.args(arguments).arg("-ojson").env("KUBECONFIG", self.kubeconfig()).output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| format!("{arguments:?}: {}", String::from_utf8_lossy(&output.stderr)))
    }

    pub fn apply_file(&self, path: &Path) -> Result<()> {
        for object in read_yaml(path)? {
            self.admin.apply(&object)?;
        }
        Ok(())
    }

    /// The API server's audit records of all writes.
    pub fn writes(&self) -> Result<Vec<Value>> {
        let log = std::fs::read_to_string(self.scratch.path("audit.log"))?;
        Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    /// The API server's audit records of the writes that this user has sent.
    pub fn writes_by(&self, user: &str) -> Result<Vec<Value>> {
        let log = std::fs::read_to_string(self.scratch.path("audit.log"))?;
        let records = log
            .lines()
            .filter(|line| line.contains(user))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(records.filter(|record| record.text("/impersonatedUser/username") == user).collect())
    }

    /// Grants a user these RBAC rules cluster-wide, and waits until the first one is in effect.
    pub fn grant(&self, user: &str, rules: &Value) -> Result<()> {
        let object = |kind: &str, rest: Value| {
            let metadata = json!({"name": format!("test-{}", user.replace(':', "-"))});
            merged(
                json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata}),
                &rest,
            )
        };
        let role = self.admin.apply(&object("ClusterRole", json!({"rules": rules})))?;
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role.name()},
            "subjects": [{"kind": "User", "name": user}],
        });
        self.admin.apply(&object("ClusterRoleBinding", binding))?;
        let first = |list: &str| rules.text(&format!("/0/{list}/0"));
        let (resource, subresource) =
            first("resources").split_once('/').unwrap_or((first("resources"), ""));
        let access = json!({"group": first("apiGroups"), "resource": resource, "subresource": subresource, "verb": first("verbs")});
        self.wait_for_access(user, &access)
    }

    /// A client for a user who has only Kubernetes' `edit` role in this namespace. That role gets its
    /// rules from kube-controller-manager, so this needs the simulator or a node.
    pub fn editor(&self, namespace: &str) -> Result<Api> {
        let user = format!("{namespace}-editor");
        self.bind(&user, "edit", namespace)?;
        for verb in ["create", "list"] {
            self.wait_for_access(
                &user,
                &json!({"namespace": namespace, "resource": "pods", "verb": verb}),
            )?;
        }
        Ok(self.admin.as_user(&user))
    }

    /// Gives the user a ClusterRole in one namespace.
    pub fn bind(&self, user: &str, role: &str, namespace: &str) -> Result<Value> {
        self.admin.apply(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": format!("{user}-{role}"), "namespace": namespace},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": user}],
        }))
    }

    pub fn wait_for_access(&self, user: &str, access: &Value) -> Result<()> {
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {"user": user, "resourceAttributes": access}});
        eventually("the grant", || {
            ensure!(self.admin.create(&review)?.at("/status/allowed") == true, "not yet");
            Ok(())
        })
    }

    /// Starts gpugate as its service account. Its webhooks are not registered, and it may not be ready.
    pub fn start_gpugate(&self, binary: &Path, settings: &Value) -> Result<Gpugate> {
        self.start_gpugate_with(binary, settings, |_, _| {})
    }

    /// Like [`Self::start_gpugate`], but `customize` may add flags and variables.
    pub fn start_gpugate_with(
        &self,
        binary: &Path,
        settings: &Value,
        customize: impl FnOnce(&mut Command, &Scratch),
    ) -> Result<Gpugate> {
        Self::start_gpugate_through(
            &self.kubeconfig_of(SERVICE_ACCOUNT)?,
            binary,
            settings,
            customize,
        )
    }

    /// Like [`Self::start_gpugate_with`], for a test that moves gpugate's clock. The API server's
    /// time, which gpugate would follow, is kept from it.
    pub fn start_gpugate_on_own_clock(
        &self,
        binary: &Path,
        settings: &Value,
        customize: impl FnOnce(&mut Command, &Scratch),
    ) -> Result<Gpugate> {
        let relay = relay::start_without_date(self.admin.as_user(SERVICE_ACCOUNT))?;
        let kubeconfig = self.scratch.write(&format!("relay-{:08x}", fastrand::u32(..)), relay)?;
        Self::start_gpugate_through(&kubeconfig, binary, settings, customize)
    }

    fn start_gpugate_through(
        kubeconfig: &Path,
        binary: &Path,
        settings: &Value,
        customize: impl FnOnce(&mut Command, &Scratch),
    ) -> Result<Gpugate> {
        let settings = merged(json!({"certificates": {"overlap": "4s"}}), settings);
        Gpugate::start_with(binary, &settings, |command, scratch| {
            customize(command.arg("--kubeconfig").arg(kubeconfig), scratch)
        })
    }

    /// Applies the chart's webhook configurations, pointed at this process.
    pub fn register(&self, gpugate: &Gpugate) -> Result<()> {
        gpugate.wait_until_ready()?;
        self.register_with(&json!({"webhook": {"url": gpugate.url()}}))
    }

    /// Applies the chart's webhook configurations, rendered with these values.
    pub fn register_with(&self, values: &Value) -> Result<()> {
        self.apply_chart(values, |kind| kind.ends_with("WebhookConfiguration"))?;
        self.wait_for_webhooks()
    }

    /// Waits until gpugate has written the `caBundle` and the API server calls the webhooks.
    pub fn wait_for_webhooks(&self) -> Result<()> {
        // The API server does not report when it has loaded a configuration. It loads the mutating
        // one first, so both are in effect once the validating webhook refuses this policy.
        let probe = json!({
            "apiVersion": "gpugate.dev/v1alpha1",
            "kind": "GPUAdmissionPolicy",
            "metadata": {"name": "probe"},
            "spec": {"version": "1", "requiredLabels": ["not a key"]},
        });
        eventually("the registration", || {
            let reply = self.admin.send(
                "POST",
                &format!("{}?dryRun=All", collection_of(&probe)),
                &probe,
            )?;
            ensure!(reply.body.text("/message").contains("malformed_policy: "), "{reply:?}");
            Ok(())
        })
    }
}

/// Names a core object in gpugate's namespace, to get, patch or delete it.
pub fn own_object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}})
}

/// Replaces each Service in a webhook configuration with this URL.
pub fn with_webhook_url(mut configuration: Value, url: &str, ca: &str) -> Result<Value> {
    for webhook in
        configuration.get_mut("webhooks").and_then(Value::as_array_mut).context("no webhooks")?
    {
        let url = format!("{url}{}", webhook.text("/clientConfig/service/path"));
        let client = json!({"service": null, "url": url, "caBundle": BASE64_STANDARD.encode(ca)});
        json_patch::merge(webhook, &json!({"clientConfig": client}));
    }
    Ok(configuration)
}
