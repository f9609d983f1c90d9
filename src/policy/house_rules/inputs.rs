//! What a house rule can read: the type of each input, and its value for one workload.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::PodTemplateSpec;

use crate::expression::value::{self, Value};
use crate::expression::{Program, Reads, Type, json, type_of};
use crate::model::gpus::Gpus;
use crate::model::keys;
use crate::model::placement::Flavor;
use crate::model::pod::PodSet;
use crate::model::workload::Workload;
use crate::model::written::WrittenParts;
use crate::policy::context::EvalContext;
use crate::policy::flavors::model_of;
use crate::policy::{pricing, priority};

// The names of the object types. Messages about a mistake use them.
const WORKLOAD: &str = "workload";
const POD_SET: &str = "podSet";
pub const FLAVOR: &str = "flavor";
const NAMESPACE_METADATA: &str = "namespaceObject.metadata";

pub static TYPES: LazyLock<[(&str, Type); 5]> = LazyLock::new(|| {
    let (texts, text_map) = (|| Type::list(Type::String), || Type::map(Type::String, Type::String));
    let pod_set = [
        ("name", Type::String),
        ("count", Type::Int),
        ("images", texts()),
        ("gpus", Type::Double),
        ("cpu", Type::Double),
        ("memoryGiB", Type::Double),
        ("template", type_of::<PodTemplateSpec>()),
    ];
    let workload = [
        ("kind", Type::String),
        ("name", Type::String),
        ("namespace", Type::String),
        ("team", Type::String),
        ("submitter", Type::String),
        ("labels", text_map()),
        ("annotations", text_map()),
        ("queue", Type::String),
        ("priorityClass", Type::String),
        ("isService", Type::Bool),
        ("runTime", Type::Duration),
        ("gpus", Type::Double),
        ("podSets", Type::list(Type::object(POD_SET, pod_set))),
    ];
    let flavor = [
        ("name", Type::String),
        ("model", Type::String),
        ("nodeLabels", text_map()),
        ("annotations", text_map()),
        ("price", Type::Double),
    ];
    let metadata = [("name", Type::String), ("labels", text_map()), ("annotations", text_map())];
    let metadata = [("metadata", Type::object(NAMESPACE_METADATA, metadata))];
    let user = [
        ("username", Type::String),
        ("uid", Type::String),
        ("groups", texts()),
        ("extra", Type::map(Type::String, texts())),
    ];
    [
        (
            "workload",
            Type::object_with(
                WORKLOAD,
                workload,
                &["team", "submitter", "queue", "priorityClass", "runTime"],
            ),
        ),
        ("flavor", Type::object_with(FLAVOR, flavor, &["model"])),
        ("object", Type::Dyn),
        ("namespaceObject", Type::object("namespaceObject", metadata)),
        (
            "request",
            Type::object("request", [("userInfo", Type::object("request.userInfo", user))]),
        ),
    ]
});

/// What one or more rules read. That decides where a rule is judged, and what is kept for it.
#[derive(Clone, Debug, Default)]
pub struct RuleReads(Reads);

impl RuleReads {
    pub fn of<'a>(programs: impl Iterator<Item = &'a Program>) -> Self {
        let mut reads = Reads::default();
        for program in programs {
            reads.extend(&program.reads);
        }
        Self(reads)
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    pub fn written_parts(&self) -> WrittenParts {
        WrittenParts {
            object: self.0.input("object"),
            annotations: self.0.field(WORKLOAD, "annotations"),
            templates: self.0.field(POD_SET, "template"),
        }
    }

    /// Returns an input that only the webhook has, if one is read.
    pub fn only_at_apply(&self) -> Option<&'static str> {
        let WrittenParts { object, annotations, templates } = self.written_parts();
        let inputs = [
            (object, "object"),
            (annotations, "workload.annotations"),
            (templates, "template"),
            (self.request(), "request"),
        ];
        inputs.into_iter().find_map(|(is_read, name)| is_read.then_some(name))
    }

    /// Returns whether it reads what a job's owner writes beside the size, the run time and the flavor.
    pub fn what_the_owner_writes(&self) -> bool {
        let fields = ["podSets", "labels", "name", "priorityClass"];
        self.only_at_apply().is_some() || fields.iter().any(|field| self.0.field(WORKLOAD, field))
    }

    pub fn request(&self) -> bool {
        self.0.input("request")
    }

    pub fn flavor(&self) -> bool {
        self.0.input("flavor")
    }

    pub fn price(&self) -> bool {
        self.0.field(FLAVOR, "price")
    }

    pub fn flavor_annotations(&self) -> bool {
        self.0.field(FLAVOR, "annotations")
    }

    pub fn namespace(&self) -> bool {
        self.0.input("namespaceObject")
    }

    pub fn namespace_annotations(&self) -> bool {
        self.0.field(NAMESPACE_METADATA, "annotations")
    }

    pub fn submitter(&self) -> bool {
        self.0.field(WORKLOAD, "submitter")
    }

    pub fn priority_class(&self) -> bool {
        self.0.field(WORKLOAD, "priorityClass")
    }

    pub fn cpu_or_memory(&self) -> bool {
        self.0.field(POD_SET, "cpu") || self.0.field(POD_SET, "memoryGiB")
    }

    /// Returns whether the result could change with the number of pods.
    pub fn size(&self) -> bool {
        self.0.field(WORKLOAD, "gpus") || self.0.field(POD_SET, "count")
    }

    /// Returns whether the result rests on what the pods ask for.
    pub fn pods(&self) -> bool {
        self.0.field(WORKLOAD, "gpus") || self.0.field(WORKLOAD, "podSets")
    }

    /// Returns an object with the fields that are read. A field for which `value` has none is absent.
    fn object<'a>(
        &self,
        name: &'static str,
        value: impl Fn(&str) -> Option<Value<'a>>,
    ) -> Value<'a> {
        value::map(self.0.fields_of(name).filter_map(|field| Some((field, value(field)?))))
    }
}

/// Returns each input that is read and is at hand, except `flavor`.
pub fn values<'a>(
    context: &'a EvalContext<'_>,
    reads: &RuleReads,
) -> Vec<(&'static str, Value<'a>)> {
    let mut values = vec![("workload", workload(context, reads))];
    if reads.written_parts().object {
        let object = context.workload.written.object.as_deref().and_then(json::parse);
        values.extend(object.map(|it| ("object", it)));
    }
    if reads.namespace() {
        values.push(("namespaceObject", namespace(context, reads)));
    }
    if let Some(user) = context.user_info.and_then(json::of) {
        values.push(("request", value::map([("userInfo", user)])));
    }
    values
}

fn workload<'a>(context: &'a EvalContext<'_>, reads: &RuleReads) -> Value<'a> {
    let workload = context.workload;
    let or_empty = |text: Option<&'a str>| value::text(text.unwrap_or_default());
    reads.object(WORKLOAD, |field| {
        Some(match field {
            "kind" => value::text(workload.kind.as_str()),
            "name" => value::text(workload.name.as_str()),
            "namespace" => value::text(workload.namespace.as_str()),
            "team" => or_empty(context.team()),
            "submitter" => or_empty(context.submitter),
            "labels" => labels(context),
            "annotations" => value::texts(workload.written.annotations.as_deref()?),
            "queue" => or_empty(context.queue),
            "priorityClass" => {
                let class =
                    priority::class_of(workload, &context.snapshot.facts, context.is_at_check());
                value::text(class.map(|class| class.name).unwrap_or_default())
            }
            "isService" => value::flag(workload.is_service),
            "runTime" => {
                context.run_time().ok()?.map_or_else(value::null, |it| value::duration(it.seconds))
            }
            "gpus" => {
                let of_sets =
                    workload.pod_sets.iter().filter_map(|set| gpus_per_pod(set).times(count(set)));
                value::double((of_sets.sum::<Gpus>() + workload.shared_gpus).approximately())
            }
            "podSets" => {
                value::list(workload.pod_sets.iter().map(|set| pod_set(workload, set, reads)))
            }
            _ => return None,
        })
    })
}

/// The labels are those that the other rules see, so they are the same before and after the mutation.
fn labels<'a>(context: &'a EvalContext<'_>) -> Value<'a> {
    let keys = context.workload.label_keys().chain(context.billing_keys());
    let mut labels: BTreeMap<&str, &str> =
        keys.filter_map(|key| Some((key, context.label(key)?))).collect();
    labels.extend(context.queue.map(|queue| (keys::QUEUE, queue)));
    // A label with an empty value names no payer, but a rule can still ask whether it is there.
    for (key, value) in &context.workload.labels {
        labels.entry(key).or_insert(value);
    }
    value::map(labels.into_iter().map(|(key, it)| (key, value::text(it))))
}

/// Pods that have finished still count. A job would otherwise shrink below a rule's minimum as it nears its end.
fn count(set: &PodSet) -> u64 {
    set.count.saturating_add(set.finished_count)
}

fn gpus_per_pod(set: &PodSet) -> Gpus {
    set.accelerators.values().copied().sum()
}

fn pod_set<'a>(workload: &'a Workload, set: &'a PodSet, reads: &RuleReads) -> Value<'a> {
    reads.object(POD_SET, |field| {
        Some(match field {
            "name" => value::text(set.name.as_str()),
            "count" => value::int(count(set).try_into().ok()?),
            "images" => {
                // Spark names one image for both roles outside their fields, and Ray one for its autoscaler.
                let has_others = ["driver", "executor", "head"].contains(&set.name.as_str())
                    || workload.kind == "AppWrapper";
                let others = if has_others { workload.other_images.as_slice() } else { &[] };
                value::list(
                    set.images.iter().chain(others).map(|used| value::text(used.image.as_str())),
                )
            }
            "gpus" => value::double(gpus_per_pod(set).approximately()),
            "cpu" => value::double(set.requests?.millicores as f64 / 1000.0),
            "memoryGiB" => value::double(set.requests?.memory_bytes as f64 / f64::from(1 << 30)),
            "template" => json::parse(set.written_template.as_deref()?)?,
            _ => return None,
        })
    })
}

fn namespace<'a>(context: &'a EvalContext<'_>, reads: &RuleReads) -> Value<'a> {
    let (name, object) =
        (context.workload.namespace.as_str(), context.namespace.clone().ok().flatten());
    let metadata = reads.object(NAMESPACE_METADATA, |field| {
        Some(match field {
            "name" => value::text(name),
            // Kubernetes gives every Namespace its name as a label, which one in a file lacks.
            "labels" => {
                let own = object?.labels.iter().filter(|(key, _)| *key != keys::NAMESPACE_NAME);
                let all = own
                    .map(|(key, it)| (key.as_str(), it.as_str()))
                    .chain([(keys::NAMESPACE_NAME, name)]);
                value::map(all.map(|(key, it)| (key, value::text(it))))
            }
            "annotations" => value::texts(object?.annotations.as_ref()?),
            _ => return None,
        })
    });
    value::map([("metadata", metadata)])
}

pub fn flavor<'a>(context: &EvalContext<'_>, flavor: &'a Flavor, reads: &RuleReads) -> Value<'a> {
    reads.object(FLAVOR, |field| {
        Some(match field {
            "name" => value::text(flavor.name.as_str()),
            "model" => value::text(
                model_of(flavor, &context.snapshot.settings.catalogue).unwrap_or_default(),
            ),
            "nodeLabels" => value::texts(&flavor.node_labels),
            "annotations" => {
                value::texts(flavor.annotations.iter().chain(flavor.other_annotations.as_ref()?))
            }
            "price" => value::double(pricing::price(flavor, &context.policies)?.0 as f64 / 1e6),
            _ => return None,
        })
    })
}
