//! SparkApplication. The GPUs of a role (the driver or the executors) can be set in three places:
//! its `gpu` field, its pod template and `sparkConf`. Kueue reads only the first.

use super::{WorkloadBuilder, spark_pod};
use crate::model::field::{Field, Read};
use crate::model::labels::Labels;
use crate::model::pod::{self, Accelerators, ImageUse, Inherited, Layout, PodSet};
use crate::model::requests::Requests;
use crate::model::workload::Uncountable;
use crate::model::{quantity, written};

pub fn application(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<()> {
    builder.read_suspend(spec)?;
    let conf = spec.at("sparkConf")?;
    let images = conf
        .members()?
        .filter(|(key, _)| key.ends_with(".container.image"))
        .map(|(_, image)| image);
    for image in images.chain([spec.at("image")?]) {
        builder.workload.other_images.extend(ImageUse::read(&image)?);
    }
    for volume in spec.at("volumes")?.items()? {
        builder.workload.other_images.extend(ImageUse::read(&volume.at("image.reference")?)?);
    }
    if spec.string("mode")? == "client" {
        builder.add_obstacle(
            &spec.at("mode")?,
            "is not cluster, and Kueue takes no other.",
            "Set it to cluster.",
        );
    }
    read_role(spec, "driver", 1, builder)?;
    let (executors, is_bounded) = executor_count(spec, builder)?;
    read_role(spec, "executor", executors, builder)?;
    if !is_bounded && builder.workload.pod_set("executor").is_some_and(PodSet::is_accelerated) {
        let field = spec.path().at("dynamicAllocation");
        let problem = "sets no limit on the executors.";
        builder.workload.uncountable.push(Uncountable::new(field, problem, "Set maxExecutors."));
    }
    Ok(())
}

/// Returns the largest number of executors that the spec gives, and whether Spark must stay within
/// that number. Dynamic allocation without `maxExecutors` has no bound.
fn executor_count(spec: &Field<'_>, builder: &mut WorkloadBuilder<'_>) -> Read<(u64, bool)> {
    let conf = spec.at("sparkConf")?;
    let in_spec = spec.count("executor.instances")?;
    let in_conf = conf_number(&conf, "spark.executor.instances")?;
    let count = in_spec.max(in_conf).unwrap_or(1);
    let is_dynamic_in_conf = conf
        .key("spark.dynamicAllocation.enabled")
        .text()?
        .is_some_and(|word| word.trim().eq_ignore_ascii_case("true"));
    if is_dynamic_in_conf || spec.flag("dynamicAllocation.enabled")? {
        let problem = "is on, so Spark would start executors that Kueue does not count.";
        builder.add_obstacle(
            &spec.at("dynamicAllocation")?,
            problem,
            "Turn it off, and set executor.instances.",
        );
        let max_executors = spec
            .count("dynamicAllocation.maxExecutors")?
            .max(conf_number(&conf, "spark.dynamicAllocation.maxExecutors")?);
        return Ok((count.max(max_executors.unwrap_or(0)), max_executors.is_some()));
    }
    if in_spec != Some(count) {
        let problem = format!("is not {count}, so Kueue would count too few executors.");
        builder.add_obstacle(
            &spec.at("executor.instances")?,
            problem,
            format!("Set it to {count}."),
        );
    }
    Ok((count, true))
}

/// Adds the pod set of the role `name`, which is "driver" or "executor".
fn read_role(
    spec: &Field<'_>,
    name: &str,
    count: u64,
    builder: &mut WorkloadBuilder<'_>,
) -> Read<()> {
    let role = spec.at(name)?;
    let conf = spec.at("sparkConf")?;
    let catalogue = builder.context.catalogue;
    let devices = |resource: String, count: Option<u64>| {
        let Some((weight, count)) =
            catalogue.weight(&resource).zip(count.filter(|count| *count > 0))
        else {
            return Ok(Accelerators::new());
        };
        Ok([(resource, weight.times(count).ok_or_else(|| pod::too_many(&role))?)].into())
    };
    let set =
        PodSet::read_spec(name, count, &role, "sidecars", &role.at("annotations")?, catalogue)?;
    let mut set = PodSet {
        template: role.path(),
        layout: Layout::Flat,
        labels: role.labels("labels")?,
        ..set
    };
    set.images.extend(ImageUse::read(&role.at("image")?)?);
    set.placement.selector.extend(spec.labels("nodeSelector")?);
    set.requests = Requests::read(&role, "sidecars")
        .ok()
        .zip(spark_pod::requests(spec, name))
        .map(|(sidecars, main)| sidecars + main);
    if builder.context.keeps.templates {
        set.written_template = written::as_text(&spark_pod::template(spec, name)?);
    }

    let counted_by_kueue: Accelerators =
        devices(role.string("gpu.name")?, role.count("gpu.quantity")?)?;
    let vendor = conf
        .key(&format!("spark.{name}.resource.gpu.vendor"))
        .text()?
        .unwrap_or("nvidia.com")
        .to_owned();
    let mut requested = devices(
        format!("{vendor}/gpu"),
        conf_number(&conf, &format!("spark.{name}.resource.gpu.amount"))?,
    )?;
    let template = PodSet::read(name, count, &role.at("template")?, catalogue)?;
    pod::raise(&mut requested, template.accelerators);
    pod::raise(&mut requested, counted_by_kueue.clone());
    if requested != counted_by_kueue || !template.claims.is_empty() {
        let problem = "leaves out GPUs that sparkConf or the template asks for, so Kueue would not count them.";
        builder.add_obstacle(&role.at("gpu")?, problem, "Give their name and quantity here.");
    }
    pod::add(&mut set.accelerators, requested);
    set.unclear_resources.extend(template.unclear_resources);
    set.claims.extend(template.claims);
    set.images.extend(template.images);
    set.long_grace_period = set.long_grace_period.max(template.long_grace_period);
    set.longer_probe_grace_period =
        set.longer_probe_grace_period.or(template.longer_probe_grace_period);
    set.placement.selector.extend(template.placement.selector);
    // The role's labels win over those in `sparkConf`, and both over the template's.
    let prefix = format!("spark.kubernetes.{name}.label.");
    let of_conf = conf.members()?.filter_map(|(key, it)| Some((key.strip_prefix(&prefix)?, it)));
    let template_labels = role.at("template.metadata.labels")?;
    let mut outside: Vec<_> = template_labels.members()?.chain(of_conf).collect();
    outside.retain(|(key, _)| !set.labels.contains_key(*key));
    set.add_outside_labels(outside)?;
    // The role's affinity replaces the template's whole, and Kueue sees only the role's.
    let own_affinity = role.at("affinity")?;
    if !own_affinity.is_present() {
        set.placement.terms.clone_from(&template.placement.terms);
    }
    set.inherited = Some(Box::new(Inherited {
        labels: Labels::new(),
        affinity: role.at("template.spec.affinity")?.to_value(),
        terms: template.placement.terms,
        overriding_affinity: own_affinity.is_present().then(|| own_affinity.to_value()),
    }));
    set.update_gpus().map_err(|_| pod::too_many(&role))?;
    builder.push_pod_set(set)
}

/// Reads a whole number from `sparkConf`, where all values are text.
fn conf_number(conf: &Field<'_>, key: &str) -> Read<Option<u64>> {
    let field = conf.key(key);
    field
        .scalar()?
        .map(|text| quantity::whole(&text).map_err(|error| field.malformed(error.to_string())))
        .transpose()
}
