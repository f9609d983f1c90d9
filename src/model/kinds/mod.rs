//! The kinds of object that gpugate evaluates.
//!
//! To add a kind, write a function that names its pod sets and add a row to [`KINDS`]. A test then
//! asks for the kind's row in the chart's `files/kinds.yaml`.

mod appwrapper;
mod batch;
mod deadlines;
pub mod declared;
mod kubeflow;
mod lws;
mod pods;
mod ray;
mod spark;
mod spark_pod;
mod trainer;
mod trainer_pod;

use std::collections::BTreeMap;

use self::declared::Declaration;
use super::catalogue::Catalogue;
use super::duration::Seconds;
use super::facts::Facts;
use super::field::{Field, Read};
use super::json::Json;
use super::path::FieldPath;
use super::pod::{self, PodSet};
use super::requests::Requests;
use super::statement::{Setting, Statement};
use super::time::Time;
use super::workload::{Obstacle, Owner, Workload};
use super::written::{self, WrittenParts};
use super::{claims, keys};

const KUBEFLOW: &str = "kubeflow.org/v1";

pub static KINDS: [Kind; 21] = [
    Kind::new("batch/v1", "Job", "jobs", batch::job),
    Kind::new("v1", "Pod", "pods", pods::pod),
    Kind::new("batch/v1", "CronJob", "cronjobs", batch::cron_job)
        .with_role(Role::Schedule(Some("spec.jobTemplate.metadata"))),
    Kind::new("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", batch::job_set),
    Kind::new(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        "leaderworkersets",
        lws::leader_worker_set,
    ),
    Kind::new("apps/v1", "Deployment", "deployments", pods::deployment),
    Kind::new("apps/v1", "ReplicaSet", "replicasets", pods::deployment)
        .with_role(Role::Intermediate),
    Kind::new("apps/v1", "StatefulSet", "statefulsets", pods::stateful_set),
    Kind::new("ray.io/v1", "RayJob", "rayjobs", ray::job),
    Kind::new("ray.io/v1", "RayCluster", "rayclusters", ray::cluster),
    Kind::new("ray.io/v1", "RayService", "rayservices", ray::service),
    Kind::new("ray.io/v1", "RayCronJob", "raycronjobs", ray::cron_job)
        .with_role(Role::Schedule(None)),
    Kind::new(KUBEFLOW, "PyTorchJob", "pytorchjobs", kubeflow::job),
    Kind::new(KUBEFLOW, "TFJob", "tfjobs", kubeflow::job),
    Kind::new(KUBEFLOW, "XGBoostJob", "xgboostjobs", kubeflow::job),
    Kind::new(KUBEFLOW, "PaddleJob", "paddlejobs", kubeflow::job),
    Kind::new(KUBEFLOW, "JAXJob", "jaxjobs", kubeflow::job),
    Kind::new("kubeflow.org/v2beta1", "MPIJob", "mpijobs", kubeflow::job),
    Kind::new("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs", trainer::job),
    Kind::new(
        "workload.codeflare.dev/v1beta2",
        "AppWrapper",
        "appwrappers",
        appwrapper::app_wrapper,
    ),
    Kind::new(
        "sparkoperator.k8s.io/v1beta2",
        "SparkApplication",
        "sparkapplications",
        spark::application,
    ),
];

/// Kueue's limit on the pod sets of one Workload.
const MAX_POD_SETS: usize = 18;

/// gpugate's limit on the pod templates of one object.
const MAX_TEMPLATES: usize = 1000;

type ReadSpec = fn(&Field<'_>, &mut WorkloadBuilder<'_>) -> Read<()>;

#[derive(Debug)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub role: Role,
    read_spec: ReadSpec,
    declaration: Option<&'static Declaration>,
}

/// How Kueue treats a kind. This decides how gpugate treats the objects that the kind's controller
/// creates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Kueue queues the object, which covers everything that its controller creates.
    Queued,
    /// The object creates jobs, and Kueue queues them one by one. The value is the path of the
    /// jobs' metadata template, if the kind has one.
    Schedule(Option<&'static str>),
    /// The object is a ReplicaSet. Its pods count as children of its Deployment, or as having no
    /// parent if there is no Deployment.
    Intermediate,
    /// Kueue does not know the kind, so the object's pods are evaluated and queued one by one.
    UnknownToKueue,
}

/// What is needed to read an object, besides the object itself.
#[derive(Clone, Copy)]
pub struct ReadContext<'a> {
    pub namespace: &'a str,
    pub catalogue: &'a Catalogue,
    pub facts: &'a Facts,
    pub keeps: WrittenParts,
    /// Whether the pods' CPU and memory are needed. Only house rules and evidence use them.
    pub reads_requests: bool,
}

impl<'a> ReadContext<'a> {
    pub fn new(namespace: &'a str, catalogue: &'a Catalogue, facts: &'a Facts) -> Self {
        Self { namespace, catalogue, facts, keeps: WrittenParts::default(), reads_requests: true }
    }
}

impl Kind {
    const fn new(
        api_version: &'static str,
        name: &'static str,
        plural: &'static str,
        read_spec: ReadSpec,
    ) -> Self {
        Self { api_version, name, plural, role: Role::Queued, read_spec, declaration: None }
    }

    const fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }

    pub fn is_queued(&self) -> bool {
        self.role == Role::Queued
    }

    /// Returns the field that the kind's `/scale` subresource sets.
    pub fn scale_field(&self) -> &'static str {
        if self.name == "PyTorchJob" {
            "spec.pytorchReplicaSpecs.Worker.replicas"
        } else {
            "spec.replicas"
        }
    }

    pub fn read(&self, object: &Json<'_>, context: ReadContext<'_>) -> Read<Workload> {
        let object = Field::root(object);
        let mut builder = self.read_into_builder(&object, context)?;
        let spec = object.at("spec")?;
        let sets = builder.workload.pod_sets.len();
        if sets > MAX_POD_SETS {
            let problem = format!("makes {sets} pod sets; Kueue takes at most {MAX_POD_SETS}.");
            builder.add_obstacle(&spec, problem, "Merge groups that share a pod template.");
        }
        let mut workload = builder.workload;
        workload.written.object =
            if context.keeps.object { written::as_text(&object) } else { None };
        let usual = (self.role != Role::Schedule(None)).then_some(&workload.metadata);
        workload.statements = Statement::find_all(&object, usual);
        let run_times = workload.usable_statements().filter(|it| it.setting != Setting::Deadline);
        if let Some((seconds, field)) =
            run_times.filter_map(|it| Some((it.seconds()?, &it.field))).max()
        {
            workload.stated_run_time = Some((field.clone(), seconds));
        }
        claims::count(&mut workload, context.facts, context.catalogue);
        workload
            .gpus_per_group()
            .times(workload.groups.max(1))
            .ok_or_else(|| pod::too_many(&spec))?;
        Ok(workload)
    }

    /// Reads the object's metadata and spec. Its claims are not counted yet, so that an AppWrapper
    /// can first merge the pod sets of its components.
    fn read_into_builder<'a>(
        &self,
        object: &'a Field<'a>,
        context: ReadContext<'a>,
    ) -> Read<WorkloadBuilder<'a>> {
        let own_metadata = object.at("metadata")?;
        let name = own_metadata.string("name")?;
        let mut workload = Workload {
            kind: self.name.to_owned(),
            namespace: context.namespace.to_owned(),
            name: if name.is_empty() { own_metadata.string("generateName")? } else { name },
            uid: own_metadata.string("uid")?,
            created: Time::read(&own_metadata, "creationTimestamp")?.unwrap_or_default(),
            groups: 1,
            is_schedule: matches!(self.role, Role::Schedule(_)),
            controller: Owner::read_all(object)?.into_iter().find(|owner| owner.is_controller),
            is_deleting: own_metadata.at("deletionTimestamp")?.is_present(),
            ..Workload::default()
        };
        let metadata = if let Role::Schedule(Some(path)) = self.role {
            object.at(path)?
        } else {
            own_metadata
        };
        workload.metadata = metadata.path();
        if self.role == Role::Schedule(None) {
            workload.annotations = own_metadata
                .labels_where("annotations", |key| [keys::ADDED, keys::SUBMITTER].contains(&key))?;
        } else {
            workload.labels = metadata.labels("labels")?;
            workload.annotations =
                metadata.labels_where("annotations", keys::is_read_annotation)?;
        }
        if context.keeps.annotations {
            // A schedule's own annotations count too, where its jobs' template does not have them.
            let mut all = own_metadata.labels("annotations")?;
            all.extend(metadata.labels("annotations")?);
            workload.written.annotations = Some(all.into());
        }
        if let Role::Schedule(_) = self.role {
            // A schedule's own labels count too, except for Kueue's labels, which never reach its
            // jobs.
            let own =
                own_metadata.labels_where("labels", |key| !key.starts_with("kueue.x-k8s.io/"))?;
            workload.labels = own.into_iter().chain(workload.labels).collect();
        }
        let mut builder =
            WorkloadBuilder { workload, object, context, declaration: self.declaration };
        (self.read_spec)(&object.at("spec")?, &mut builder)?;
        let queueing = &mut builder.workload.queueing;
        queueing.is_queued_by_another |=
            matches!(self.role, Role::Intermediate | Role::UnknownToKueue);
        queueing.jobs_choose_queue = self.role == Role::Schedule(None);
        queueing.skips_admission_gate |= !self.is_queued();
        queueing.has_unblocked_pods &= self.is_queued();
        if !self.is_queued() {
            queueing.suspend_field = None;
        }
        Ok(builder)
    }
}

impl Catalogue {
    /// Returns the built-in kinds, followed by those that an administrator has declared.
    pub fn kinds(&self) -> impl Iterator<Item = &'static Kind> + use<> {
        KINDS.iter().chain(self.declared)
    }

    /// Finds a kind by group and name. The version is ignored, so that an older version of a kind
    /// is not a way around the rules.
    pub fn kind(&self, group: &str, name: &str) -> Option<&'static Kind> {
        self.kinds().find(|kind| kind.name == name && kind.group() == group)
    }

    pub fn kind_of(&self, owner: &Owner) -> Option<&'static Kind> {
        self.kind(group_of(&owner.api_version), &owner.kind)
    }
}

/// Returns the group of an `apiVersion`, which is empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// A workload whose metadata has been read. Each kind's `read_spec` function fills in the rest.
struct WorkloadBuilder<'a> {
    workload: Workload,
    object: &'a Field<'a>,
    context: ReadContext<'a>,
    declaration: Option<&'static Declaration>,
}

impl WorkloadBuilder<'_> {
    fn add_pod_set(&mut self, name: &str, count: u64, template: &Field<'_>) -> Read<()> {
        if template.is_present() {
            let mut set = PodSet::read(name, count, template, self.context.catalogue)?;
            if self.context.reads_requests {
                set.requests = Requests::of_template(template);
            }
            if self.context.keeps.templates {
                // A Pod is its own template, and has other fields beside these.
                let no_metadata = Json::Object(Vec::new());
                let metadata = Some(template.key("metadata")).filter(Field::is_present);
                set.written_template = written::as_text(&BTreeMap::from([
                    ("metadata", metadata.unwrap_or(Field::root(&no_metadata))),
                    ("spec", template.key("spec")),
                ]));
            }
            self.push_pod_set(set)?;
            for gate in template.at("spec.schedulingGates")?.items()? {
                let written = gate.string("name")?;
                let of_kueue = [keys::POD_GATE, keys::ELASTIC_POD_GATE];
                if let Some(gate) = of_kueue.into_iter().find(|gate| *gate == written) {
                    self.workload.queueing.pod_gates.insert((name.to_owned(), gate));
                }
            }
        }
        Ok(())
    }

    fn push_pod_set(&mut self, set: PodSet) -> Read<()> {
        if self.workload.pod_sets.len() >= MAX_TEMPLATES {
            return Err(self.object.at("spec")?.malformed("has more than 1,000 pod templates"));
        }
        self.workload.pod_sets.push(set);
        Ok(())
    }

    /// Reads `parent.suspend`, for a kind that Kueue holds back by suspending the object.
    fn read_suspend(&mut self, parent: &Field<'_>) -> Read<()> {
        let is_started = !parent.flag("suspend")?;
        self.workload.queueing.suspend_field = Some(parent.path().at("suspend"));
        self.workload.queueing.is_started = is_started;
        self.workload.queueing.has_unblocked_pods = is_started;
        Ok(())
    }

    /// Marks the workload as a service, and reads whether Kueue gates the pods of this template.
    /// Such kinds have no suspend field.
    fn read_pod_gating(&mut self, template: &Field<'_>) -> Read<()> {
        self.workload.is_service = true;
        self.workload.queueing.has_status_of_running =
            self.object.count("status.readyReplicas")? > Some(0);
        self.workload.queueing.has_unblocked_pods =
            !template.at("metadata.annotations")?.key(keys::SUSPENDING_PARENT).is_present();
        Ok(())
    }

    /// Notes the labels of an object that stands between the workload and its pods.
    fn add_nested_labels(&mut self, object: &Field<'_>) -> Read<()> {
        let labels = object.labels("metadata.labels")?;
        if !labels.is_empty() {
            self.workload.nested_labels.push((object.path().at("metadata.labels"), labels));
        }
        Ok(())
    }

    /// Keeps the longest time for which any part of the object outlives the job.
    fn raise_cluster_ttl(&mut self, field: FieldPath, ttl: Seconds) {
        if ttl > self.workload.cluster_ttl.as_ref().map_or(Seconds(0), |(_, longest)| *longest) {
            self.workload.cluster_ttl = Some((field, ttl));
        }
    }

    fn add_obstacle(
        &mut self,
        field: &Field<'_>,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) {
        let obstacle = Obstacle { field: field.path(), problem: problem.into(), fix: fix.into() };
        self.workload.queueing.obstacles.push(obstacle);
    }
}

/// Returns the field, or an error if it is absent. Use this for a field without which the object
/// would seem to have no pods, and so would pass every rule.
fn required<'a>(parent: &'a Field<'a>, names: &'a str) -> Read<Field<'a>> {
    let field = parent.at(names)?;
    if field.is_present() { Ok(field) } else { Err(field.malformed("is missing")) }
}
