//! The commands that `why` can suggest, each with the rights that it takes.

use super::context::JobContext;
use crate::api::{ALLOWANCES, EVENTS, LEASES, PODS, POLICIES, Resource, VALIDATING, WORKLOADS};
use crate::cluster::access::{Access, may_i};
use crate::cluster::client::{ApiError, Client};
use crate::model::facts::FactKind;
use crate::model::object_ref::{ObjectKind, ObjectRef};
use crate::model::prose::shell_word;
use crate::views::relations::resource_of;

#[derive(Clone)]
pub struct Command {
    line: String,
    needs: Vec<Access>,
}

impl Command {
    fn new(words: &[&str], needs: Vec<Access>) -> Self {
        Self { line: words.iter().copied().map(shell_word).collect::<Vec<_>>().join(" "), needs }
    }

    /// Returns the command that edits an object which has no namespace.
    pub fn edit(object: &ObjectRef) -> Option<Self> {
        let resource = resource_of(object.kind)?;
        let words = ["kubectl", "edit", &resource.kind.to_lowercase(), &object.name];
        Some(Self::new(&words, to_change(resource).map(|it| it.named(&object.name)).into()))
    }

    pub async fn if_allowed(self, client: &Client) -> Result<Option<String>, ApiError> {
        for access in &self.needs {
            if !may_i(client, access).await? {
                return Ok(None);
            }
        }
        Ok(Some(self.line))
    }
}

/// kubectl reads an object before it changes it.
fn to_change(resource: Resource) -> [Access; 2] {
    ["get", "patch"].map(|verb| Access::to(verb, resource))
}

/// Builds commands about one job.
#[derive(Clone, Copy)]
pub struct Commands<'a> {
    pub context: &'a JobContext,
    /// The job's kind.
    pub resource: Resource,
    pub gpugate_namespace: &'a str,
}

impl Commands<'_> {
    /// Returns the first of the commands that the caller may run. Anyone may ask `why` again.
    pub async fn first_allowed(
        self,
        commands: Vec<Command>,
        client: &Client,
    ) -> Result<String, ApiError> {
        for command in commands {
            if let Some(line) = command.if_allowed(client).await? {
                return Ok(line);
            }
        }
        Ok(self.ask_why(self.context.kind, &self.context.name).line)
    }

    pub fn ask_why(self, kind: &str, name: &str) -> Command {
        self.here(&["gpugate", "why", &format!("{}/{name}", kind.to_lowercase())], [])
    }

    fn job(self) -> String {
        format!("{}/{}", self.context.kind.to_lowercase(), self.context.name)
    }

    /// Returns a command that acts in the job's namespace.
    fn here(self, words: &[&str], needs: impl IntoIterator<Item = Access>) -> Command {
        let namespace = &self.context.namespace;
        let needs = needs.into_iter().map(|access| access.in_namespace(namespace));
        Command::new(&[words, &["-n", namespace]].concat(), needs.collect())
    }

    fn on_job(self, verb: &'static str) -> Access {
        Access::to(verb, self.resource).named(&self.context.name)
    }

    pub fn describe_job(self) -> Command {
        self.here(&["kubectl", "describe", &self.job()], [self.on_job("get")])
    }

    pub fn delete_job(self) -> Command {
        self.here(&["kubectl", "delete", &self.job()], [self.on_job("delete")])
    }

    /// Returns a kubectl command that patches the job. `words` come after `kubectl`.
    pub fn change_job(self, words: &[&str]) -> Command {
        self.here(&[&["kubectl"], words].concat(), ["get", "patch"].map(|verb| self.on_job(verb)))
    }

    pub fn edit_job(self) -> Command {
        self.change_job(&["edit", &self.job()])
    }

    pub fn patch_job(self, patch: &str) -> Command {
        self.change_job(&["patch", &self.job(), "--type=merge", "-p", patch])
    }

    pub fn scale_deployment(self, replicas: u64) -> Command {
        let words = [
            "kubectl",
            "scale",
            "deployment",
            &self.context.name,
            &format!("--replicas={replicas}"),
        ];
        self.here(
            &words,
            [self.on_job("get"), Access { resource: "deployments/scale", ..self.on_job("patch") }],
        )
    }

    pub fn undo_rollout(self) -> Command {
        let mut command = self.change_job(&["rollout", "undo", "deployment", &self.context.name]);
        let revisions = Access { resource: "replicasets", ..Access::to("list", self.resource) };
        command.needs.push(revisions.in_namespace(&self.context.namespace));
        command
    }

    pub fn events(self) -> Command {
        self.here(&["kubectl", "events", "--for", &self.job()], [Access::to("list", EVENTS)])
    }

    pub fn list(self, resource: Resource, more: &[&str]) -> Command {
        self.here(
            &[&["kubectl", "get", resource.plural], more].concat(),
            [Access::to("list", resource)],
        )
    }

    pub fn get_pods(self, names: &[&str]) -> Command {
        let verb = if names.is_empty() { "list" } else { "get" };
        self.here(&[&["kubectl", "get", "pods"], names].concat(), [Access::to(verb, PODS)])
    }

    pub fn describe(self, resource: Resource, name: &str) -> Command {
        let words = ["kubectl", "describe", &resource.kind.to_lowercase(), name];
        self.here(&words, [Access::to("get", resource).named(name)])
    }

    pub fn logs(self, pod: &str, container: Option<&str>) -> Command {
        let container = container.map(|name| ["-c", name]);
        let words: Vec<&str> =
            ["kubectl", "logs", pod].into_iter().chain(container.into_iter().flatten()).collect();
        let get = Access::to("get", PODS).named(pod);
        self.here(&words, [get.clone(), Access { resource: "pods/log", ..get }])
    }

    pub fn delete_workload(self, name: &str) -> Command {
        let words = ["kubectl", "delete", &format!("workload/{name}")];
        self.here(&words, [Access::to("delete", WORKLOADS).named(name)])
    }

    pub fn activate_workload(self, name: &str) -> Command {
        let words = [
            "kubectl",
            "patch",
            "workload",
            name,
            "--type=merge",
            "-p",
            r#"{"spec":{"active":true}}"#,
        ];
        self.here(&words, to_change(WORKLOADS).map(|it| it.named(name)))
    }

    pub fn resume_queue(self, queue: &ObjectRef) -> Command {
        let (kind, name) = (queue.kind.to_string().to_lowercase(), queue.short_name());
        let words = [
            "kubectl",
            "patch",
            &kind,
            name,
            "--type=merge",
            "-p",
            r#"{"spec":{"stopPolicy":"None"}}"#,
        ];
        let needs = |kind: FactKind| to_change(kind.into()).map(|it| it.named(name));
        match queue.kind {
            ObjectKind::LocalQueue => self.here(&words, needs(FactKind::LocalQueue)),
            _ => Command::new(&words, needs(FactKind::ClusterQueue).into()),
        }
    }

    pub fn can_i_list(self, resource: &str) -> Command {
        self.here(&["kubectl", "auth", "can-i", "list", resource], [])
    }

    /// Returns `gpugate balance` or `gpugate capacity`.
    pub fn read_allowance(self, command: &str) -> Command {
        self.here(&["gpugate", command], [Access::to("get", ALLOWANCES)])
    }

    pub fn doctor(self) -> Command {
        let lease = Access::to("get", LEASES).in_namespace(self.gpugate_namespace);
        let needs = vec![lease, Access::to("get", VALIDATING), Access::to("list", POLICIES)];
        Command::new(&["gpugate", "doctor"], needs)
    }

    pub fn audit(self) -> Command {
        Command::new(
            &["gpugate", "audit"],
            vec![Access::to("list", POLICIES), Access::to("list", PODS)],
        )
    }
}
