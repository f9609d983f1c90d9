//! SparkApplication. The GPUs of a role (the driver or the executors) can be set in three places:
//! its `gpu` field, its pod template and `sparkConf`. Kueue reads only the first.

use super::WorkloadBuilder;
use crate::model::field::{Field, Read};
use crate::model::pod::{self, Accelerators, ImageUse, Layout, PodSet};
use crate::model::quantity;
use crate::model::workload::Uncountable;

pub fn application(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    draft.suspended_by(spec)?;
    let conf = spec.at("sparkConf")?;
    let images = conf
        .members()?
        .filter(|(key, _)| key.ends_with(".container.image"))
        .map(|(_, image)| image);
    for image in images.chain([spec.at("image")?]) {
        draft.workload.other_images.extend(ImageUse::read(&image)?);
    }
    for volume in spec.at("volumes")?.items()? {
        draft.workload.other_images.extend(ImageUse::read(&volume.at("image.reference")?)?);
    }
    if spec.string("mode")? == "client" {
        draft.obstacle(
            &spec.at("mode")?,
            "is not cluster, and Kueue takes no other.",
            "Set it to cluster.",
        );
    }
    role(spec, "driver", 1, draft)?;
    let (executors, is_bounded) = executors(spec, draft)?;
    role(spec, "executor", executors, draft)?;
    if !is_bounded && draft.workload.pod_set("executor").is_some_and(PodSet::is_accelerated) {
        let (field, problem) =
            (spec.path().at("dynamicAllocation"), "sets no limit on the executors.");
        draft.workload.uncountable.push(Uncountable::new(field, problem, "Set maxExecutors."));
    }
    Ok(())
}

/// Returns the largest number of executors that the spec gives, and whether Spark must stay within
/// that number. Dynamic allocation without `maxExecutors` has no bound.
fn executors(spec: &Field<'_>, draft: &mut WorkloadBuilder<'_>) -> Read<(u64, bool)> {
    let conf = spec.at("sparkConf")?;
    let (counted, configured) =
        (spec.count("executor.instances")?, setting(&conf, "spark.executor.instances")?);
    let count = counted.max(configured).unwrap_or(1);
    let is_on = conf
        .key("spark.dynamicAllocation.enabled")
        .text()?
        .is_some_and(|word| word.trim().eq_ignore_ascii_case("true"));
    if is_on || spec.flag("dynamicAllocation.enabled")? {
        let problem = "is on, so Spark would start executors that Kueue does not count.";
        draft.obstacle(
            &spec.at("dynamicAllocation")?,
            problem,
            "Turn it off, and set executor.instances.",
        );
        let most = spec
            .count("dynamicAllocation.maxExecutors")?
            .max(setting(&conf, "spark.dynamicAllocation.maxExecutors")?);
        return Ok((count.max(most.unwrap_or(0)), most.is_some()));
    }
    if counted != Some(count) {
        let problem = format!("is not {count}, so Kueue would count too few executors.");
        draft.obstacle(&spec.at("executor.instances")?, problem, format!("Set it to {count}."));
    }
    Ok((count, true))
}

fn role(spec: &Field<'_>, name: &str, count: u64, draft: &mut WorkloadBuilder<'_>) -> Read<()> {
    let (role, conf, catalogue) = (spec.at(name)?, spec.at("sparkConf")?, draft.context.catalogue);
    let devices = |resource: String, count: Option<u64>| {
        let Some((weight, count)) =
            catalogue.weight(&resource).zip(count.filter(|count| *count > 0))
        else {
            return Ok(Accelerators::new());
        };
        Ok([(resource, weight.times(count).ok_or_else(|| pod::too_many(&role))?)].into())
    };
    let set = PodSet::read_spec(name, count, &role, "sidecars", catalogue)?;
    let mut set = PodSet {
        template: role.path(),
        layout: Layout::Flat,
        labels: role.labels("labels")?,
        ..set
    };
    set.images.extend(ImageUse::read(&role.at("image")?)?);
    set.placement.selector.extend(spec.labels("nodeSelector")?);

    let counted: Accelerators = devices(role.string("gpu.name")?, role.count("gpu.quantity")?)?;
    let vendor = conf
        .key(&format!("spark.{name}.resource.gpu.vendor"))
        .text()?
        .unwrap_or("nvidia.com")
        .to_owned();
    let mut own = devices(
        format!("{vendor}/gpu"),
        setting(&conf, &format!("spark.{name}.resource.gpu.amount"))?,
    )?;
    let template = PodSet::read(name, count, &role.at("template")?, catalogue)?;
    pod::raise(&mut own, template.accelerators);
    pod::raise(&mut own, counted.clone());
    if own != counted || !template.claims.is_empty() {
        let problem = "leaves out GPUs that sparkConf or the template asks for, so Kueue would not count them.";
        draft.obstacle(&role.at("gpu")?, problem, "Give their name and quantity here.");
    }
    pod::add(&mut set.accelerators, own);
    set.claims.extend(template.claims);
    set.images.extend(template.images);
    set.placement.selector.extend(template.placement.selector);
    set.labels = template.labels.into_iter().chain(set.labels).collect();
    set.add_up().ok_or_else(|| pod::too_many(&role))?;
    draft.push(set)
}

/// Reads a whole number from `sparkConf`, where all values are text.
fn setting(conf: &Field<'_>, key: &str) -> Read<Option<u64>> {
    let field = conf.key(key);
    field
        .scalar()?
        .map(|text| quantity::whole(&text).map_err(|error| field.malformed(error.to_string())))
        .transpose()
}
