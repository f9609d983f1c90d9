//! The kinds that `why` can be asked about.

use crate::api::{Resource, WORKLOADS};
use crate::model::catalogue::Catalogue;

/// Finds a resource as kubectl does: by kind, plural or short name, in any case, with or without
/// its group.
pub fn find_resource(catalogue: &Catalogue, word: &str) -> Option<Resource> {
    const SHORT: [(&str, &str); 7] = [
        ("po", "pods"),
        ("deploy", "deployments"),
        ("sts", "statefulsets"),
        ("rs", "replicasets"),
        ("cj", "cronjobs"),
        ("lws", "leaderworkersets"),
        ("wl", "workloads"),
    ];
    let word = word.to_lowercase();
    let (name, group) =
        word.split_once('.').map_or((&*word, None), |(name, group)| (name, Some(group)));
    let name = SHORT.iter().find(|(short, _)| *short == name).map_or(name, |(_, plural)| plural);
    let is_named = |resource: &Resource| {
        (resource.plural == name || resource.kind.eq_ignore_ascii_case(name))
            && group.is_none_or(|group| group == resource.group())
    };
    catalogue.kinds().map(Resource::from).chain([WORKLOADS]).find(is_named)
}

/// The plurals of the kinds in the chain of owners between an object and its pods.
pub fn intermediate_kinds(kind: &str) -> &'static [&'static str] {
    match kind {
        "Deployment" => &["replicasets"],
        "CronJob" | "JobSet" | "MPIJob" => &["jobs"],
        "LeaderWorkerSet" => &["statefulsets"],
        "RayService" => &["rayclusters"],
        "RayJob" => &["rayclusters", "jobs"],
        "RayCronJob" => &["rayjobs", "rayclusters", "jobs"],
        "TrainJob" => &["jobsets", "jobs"],
        _ => &[],
    }
}
