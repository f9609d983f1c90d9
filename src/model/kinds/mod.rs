//! The kinds that gpugate judges.
//!
//! To add one, write a function that names its pod sets and give it a row in [`KINDS`]. A test
//! then asks for its rule in `manifests/`.

mod batch;
mod lws;
mod ray;

use super::catalogue::Catalogue;
use super::field::{Field, Read};
use super::json::Json;
use super::keys;
use super::pod::{self, PodSet};
use super::workload::{Obstacle, Owner, Workload};

pub static KINDS: [Kind; 5] = [
    Kind::new("batch/v1", "Job", "jobs", batch::job),
    Kind::new("batch/v1", "CronJob", "cronjobs", batch::job_template)
        .making_jobs_from("spec.jobTemplate.metadata"),
    Kind::new("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", batch::job_set),
    Kind::new("ray.io/v1", "RayJob", "rayjobs", ray::job),
    Kind::new("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", lws::set),
];

/// Kinds that Kueue queues and the webhook does not judge. The check still reads their labels.
static UNJUDGED: [Kind; 13] = [
    Kind::new("ray.io/v1", "RayCluster", "rayclusters", service),
    Kind::new("ray.io/v1", "RayService", "rayservices", service),
    Kind::new("apps/v1", "StatefulSet", "statefulsets", service),
    Kind::new("v1", "Pod", "pods", unread),
    Kind::new("kubeflow.org/v1", "PyTorchJob", "pytorchjobs", unread),
    Kind::new("kubeflow.org/v1", "TFJob", "tfjobs", unread),
    Kind::new("kubeflow.org/v1", "XGBoostJob", "xgboostjobs", unread),
    Kind::new("kubeflow.org/v1", "PaddleJob", "paddlejobs", unread),
    Kind::new("kubeflow.org/v1", "JAXJob", "jaxjobs", unread),
    Kind::new("kubeflow.org/v2beta1", "MPIJob", "mpijobs", unread),
    Kind::new("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs", unread),
    Kind::new("workload.codeflare.dev/v1beta2", "AppWrapper", "appwrappers", unread),
    Kind::new("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications", unread),
];

fn unread(_: &Field<'_>, draft: &mut Draft<'_>) -> Read<()> {
    draft.workload.is_service =
        draft.workload.kind == "Pod" && draft.workload.annotations.contains_key(keys::SERVICE);
    Ok(())
}

fn service(_: &Field<'_>, draft: &mut Draft<'_>) -> Read<()> {
    draft.workload.is_service = true;
    Ok(())
}

/// Kueue's limit on the pod sets of one Workload.
const MOST_POD_SETS: usize = 18;

type ReadSpec = fn(&Field<'_>, &mut Draft<'_>) -> Read<()>;

#[derive(Debug)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    /// For a kind that Kueue does not queue itself: the metadata that its jobs start from.
    job_metadata: Option<&'static str>,
    read_spec: ReadSpec,
}

impl Kind {
    const fn new(
        api_version: &'static str,
        name: &'static str,
        plural: &'static str,
        read_spec: ReadSpec,
    ) -> Self {
        Self { api_version, name, plural, job_metadata: None, read_spec }
    }

    const fn making_jobs_from(self, metadata: &'static str) -> Self {
        Self { job_metadata: Some(metadata), ..self }
    }

    /// By group, not version: an older version of a kind must not be a way around the rules.
    pub fn find(group: &str, name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name && kind.group() == group)
    }

    pub fn of_owner(owner: &Owner) -> Option<&'static Self> {
        Self::find(group_of(&owner.api_version), &owner.kind)
    }

    /// The kind of a Kueue Workload's owner, judged by the webhook or not.
    pub fn behind_workload(owner: &Owner) -> Option<&'static Self> {
        KINDS
            .iter()
            .chain(&UNJUDGED)
            .find(|kind| kind.name == owner.kind && kind.group() == group_of(&owner.api_version))
    }

    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }

    /// Whether Kueue queues it, and with it whatever its controller makes.
    pub fn is_queued(&self) -> bool {
        self.job_metadata.is_none()
    }

    pub fn read(
        &self,
        object: &Json<'_>,
        namespace: &str,
        catalogue: &Catalogue,
    ) -> Read<Workload> {
        let object = Field::root(object);
        let own = object.at("metadata")?;
        let metadata = self.job_metadata.map_or(Ok(own), |path| object.at(path))?;
        let name = own.string("name")?;
        let mut labels = metadata.labels("labels")?;
        if !self.is_queued() {
            // Its own labels count too, except Kueue's: those never reach its jobs.
            for (key, value) in
                own.labels_where("labels", |key| !key.starts_with("kueue.x-k8s.io/"))?
            {
                labels.entry(key).or_insert(value);
            }
        }
        let workload = Workload {
            kind: self.name.to_owned(),
            namespace: namespace.to_owned(),
            name: if name.is_empty() { own.string("generateName")? } else { name },
            metadata: metadata.path(),
            labels,
            annotations: metadata.labels_where("annotations", keys::is_read_annotation)?,
            groups: 1,
            controller: Owner::read_all(&object)?.into_iter().find(|owner| owner.is_controller),
            is_deleting: own.at("deletionTimestamp")?.is_present(),
            ..Workload::default()
        };

        let spec = object.at("spec")?;
        let mut draft = Draft { workload, catalogue };
        (self.read_spec)(&spec, &mut draft)?;
        let sets = draft.workload.pod_sets.len();
        if sets > MOST_POD_SETS {
            let problem = format!("makes {sets} pod sets; Kueue takes at most {MOST_POD_SETS}.");
            draft.obstacle(&spec, problem, "Merge groups that share a pod template.");
        }
        let workload = draft.workload;
        let per_group = workload.gpus_per_group();
        per_group.times(workload.groups.max(1)).ok_or_else(|| pod::too_many(&spec))?;
        Ok(workload)
    }
}

/// The group in an `apiVersion`; empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// A workload whose metadata has been read, for a kind to finish.
struct Draft<'a> {
    workload: Workload,
    catalogue: &'a Catalogue,
}

impl Draft<'_> {
    fn pod_set(&mut self, name: &str, count: u64, template: &Field<'_>) -> Read<()> {
        if template.is_present() {
            self.workload.pod_sets.push(PodSet::read(name, count, template, self.catalogue)?);
        }
        Ok(())
    }

    fn obstacle(&mut self, field: &Field<'_>, problem: impl Into<String>, fix: impl Into<String>) {
        let (problem, fix) = (problem.into(), fix.into());
        self.workload.obstacles.push(Obstacle { field: field.path(), problem, fix });
    }
}

/// A field without which the object would seem to have no pods, and pass unjudged.
fn required<'a>(parent: &'a Field<'a>, names: &'a str) -> Read<Field<'a>> {
    let field = parent.at(names)?;
    if field.is_present() { Ok(field) } else { Err(field.malformed("is missing")) }
}
