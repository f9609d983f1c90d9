//! The pod that Spark makes for a role, as far as house rules read it. `name` is "driver" or "executor".

use serde_json::{Map, Value, json};

use crate::model::field::{Field, Read};
use crate::model::quantity;
use crate::model::requests::Requests;

const MIB: u64 = 1 << 20;

/// The fields of a role that become those of its main container, and those of its pod.
const OF_CONTAINER: [&str; 6] =
    ["image", "envFrom", "volumeMounts", "securityContext", "ports", "lifecycle"];
const OF_POD: [&str; 9] = [
    "affinity",
    "tolerations",
    "nodeSelector",
    "hostNetwork",
    "hostAliases",
    "schedulerName",
    "priorityClassName",
    "shareProcessNamespace",
    "terminationGracePeriodSeconds",
];

/// Returns the requests of the role's main container, with Spark's defaults. Returns None if a value
/// cannot be read.
pub(super) fn requests(spec: &Field<'_>, name: &str) -> Option<Requests> {
    let (role, conf) = (spec.at(name).ok()?, spec.at("sparkConf").ok()?);
    let setting = |field: &str, key: String| {
        let text = |it: Field<'_>| Some(it.scalar().ok()??.into_owned());
        text(role.key(field)).or_else(|| text(conf.key(&key)))
    };
    let cores = setting("coreRequest", format!("spark.kubernetes.{name}.request.cores"))
        .or_else(|| setting("cores", format!("spark.{name}.cores")));
    let heap =
        java_bytes(&setting("memory", format!("spark.{name}.memory")).unwrap_or("1g".into()))?;
    let overhead = match setting("memoryOverhead", format!("spark.{name}.memoryOverhead")) {
        Some(stated) => java_bytes(&stated)?,
        None => {
            let is_jvm = !matches!(spec.key("type").text().ok()?, Some("Python" | "R"));
            let stated = spec.key("memoryOverheadFactor");
            let factor = stated.text().ok()?.unwrap_or(if is_jvm { "0.1" } else { "0.4" });
            let mebibytes = (heap / MIB).checked_mul(quantity::milli(factor).ok()?)? / 1000;
            mebibytes.max(384).checked_mul(MIB)?
        }
    };
    Some(Requests {
        millicores: quantity::milli(cores.as_deref().unwrap_or("1")).ok()?,
        memory_bytes: heap.checked_add(overhead)?,
    })
}

/// Parses a size such as `512m` or `4g`. Its units are powers of 1,024, and a bare number is in MiB.
fn java_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if unit.is_empty() { "m" } else { unit.trim_end_matches('b') };
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|it| *it == unit)?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// Returns the role's `template`, with what the application and the role add to it.
pub(super) fn template(spec: &Field<'_>, name: &str) -> Read<Value> {
    let role = spec.at(name)?;
    let whole = |parent: &Field<'_>, key: &str| parent.key(key).to_whole_value();
    let list = |value: Value| if let Value::Array(items) = value { items } else { Vec::new() };
    let present = |keys: &[&str]| -> Map<String, Value> {
        let members = keys.iter().map(|key| ((*key).to_owned(), whole(&role, key)));
        members.filter(|(_, value)| !value.is_null()).collect()
    };
    let of_template = role.at("template.spec")?;

    // Spark takes the template's first container for its own.
    let mut containers = list(whole(&of_template, "containers")).into_iter();
    let mut main = containers.next().unwrap_or(json!({"name": format!("spark-kubernetes-{name}")}));
    let mut env = list(main.get("env").cloned().unwrap_or_default());
    env.extend(list(whole(&role, "env")));
    let prefix =
        if name == "driver" { "spark.kubernetes.driverEnv." } else { "spark.executorEnv." };
    for (map, prefix) in [(role.at("envVars")?, ""), (spec.at("sparkConf")?, prefix)] {
        for (key, value) in map.members()? {
            env.extend(
                key.strip_prefix(prefix).map(|it| json!({"name": it, "value": value.to_value()})),
            );
        }
    }
    if let Some(image) = spec.at("image")?.text()? {
        json_patch::merge(&mut main, &json!({"image": image}));
    }
    json_patch::merge(&mut main, &present(&OF_CONTAINER).into());
    json_patch::merge(&mut main, &json!({"env": env}));

    let mut pod = present(&OF_POD);
    let containers = [main].into_iter().chain(containers).chain(list(whole(&role, "sidecars")));
    pod.insert("containers".to_owned(), containers.collect());
    for (key, parent) in [("initContainers", &role), ("volumes", spec)] {
        let items = [list(whole(&of_template, key)), list(whole(parent, key))].concat();
        pod.insert(key.to_owned(), items.into());
    }
    for (key, field) in
        [("securityContext", "podSecurityContext"), ("serviceAccountName", "serviceAccount")]
    {
        pod.extend(role.key(field).is_present().then(|| (key.to_owned(), whole(&role, field))));
    }
    let mut template = whole(&role, "template");
    let metadata = present(&["labels", "annotations"]);
    json_patch::merge(&mut template, &json!({"metadata": metadata, "spec": pod}));
    Ok(template)
}
