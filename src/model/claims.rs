//! Counts the GPUs that a workload asks for through dynamic resource allocation (DRA), and reports
//! those that cannot be counted.

use std::collections::BTreeSet;

use super::catalogue::Catalogue;
use super::facts::{FactKind, Facts, MissingFact};
use super::pod::Claim;
use super::pod::{self, Accelerators};
use super::pod_request::Unclear;
use super::prose::quoted;
use super::workload::{Obstacle, Uncountable, Workload};

/// Adds the GPUs of the workload's claims to its totals. Afterwards a pod set keeps only the claims
/// that its `accelerators` do not cover: shared claims, and those that cannot be counted.
pub fn count(workload: &mut Workload, facts: &Facts, catalogue: &Catalogue) {
    report_unclear_resources(workload);
    let mut counted_shared_claims = BTreeSet::new();
    for set in workload.pod_sets.iter_mut().filter(|set| !set.claims.is_empty()) {
        for claim in std::mem::take(&mut set.claims) {
            match claim_accelerators(&claim, &workload.namespace, facts, catalogue) {
                Ok(found) if found.is_empty() => {}
                Ok(found) if !claim.is_shared => pod::add(&mut set.accelerators, found),
                Ok(found) => {
                    if counted_shared_claims.insert(claim.name.clone()) {
                        workload.shared_gpus += found.into_values().sum();
                        workload.queueing.obstacles.push(Obstacle {
                            field: claim.field.clone(),
                            problem: "names a ResourceClaim, and Kueue admits only claims from templates.".to_owned(),
                            fix: "Use resourceClaimTemplateName.".to_owned(),
                        });
                    }
                    set.claims.push(claim);
                }
                Err(uncountable) => {
                    workload.uncountable.push(uncountable);
                    set.claims.push(claim);
                }
            }
        }
        if set.update_gpus().is_err() {
            let problem = "asks for more GPUs than can be counted.";
            workload.uncountable.push(Uncountable::new(
                set.template.clone(),
                problem,
                "Ask for fewer.",
            ));
        }
    }
}

fn report_unclear_resources(workload: &mut Workload) {
    for resource in workload.pod_sets.iter().flat_map(|set| &set.unclear_resources) {
        let field = resource.field.clone();
        let (problem, fix) = match resource.kind {
            Unclear::UnknownUnit => {
                let problem = "cannot be counted: gpugate does not know how many GPUs this resource stands for.";
                let fix = "Ask an administrator to give it a weight in the setting accelerators.";
                workload.uncountable.push(Uncountable::new(field, problem, fix));
                continue;
            }
            Unclear::ImpliesDevice(device) => {
                ("gets the container a device", format!("Add {device}: 1 beside it."))
            }
            Unclear::KaiShare => (
                "asks the KAI scheduler for a share of a GPU (gpu-fraction or gpu-memory)",
                "Ask for a whole GPU or a MIG slice in resources.limits instead.".to_owned(),
            ),
        };
        let problem = format!("{problem}, which Kueue would not count.");
        workload.queueing.obstacles.push(Obstacle { field, problem, fix });
    }
}

fn claim_accelerators(
    claim: &Claim,
    namespace: &str,
    facts: &Facts,
    catalogue: &Catalogue,
) -> Result<Accelerators, Uncountable> {
    let (table, kind) = if claim.is_shared {
        (&facts.claims, FactKind::ResourceClaim)
    } else {
        (&facts.claim_templates, FactKind::ResourceClaimTemplate)
    };
    let field = claim.field.clone();
    if claim.name.is_empty() {
        let problem = "has neither resourceClaimName nor resourceClaimTemplateName.";
        let fix = "Set one of them beside name. Kubernetes 1.31 removed the field source.";
        return Err(Uncountable::new(field, problem, fix));
    }
    let key = format!("{namespace}/{}", claim.name);
    match table.get(&key) {
        Err(need) => Err(Uncountable::unread(field, need)),
        Ok(None) => Err(Uncountable::absent(field, &MissingFact { kind, key })),
        Ok(Some(devices)) => devices.accelerators(catalogue).map_err(|cause| {
            let problem = format!("cannot be counted: {kind:?} {} {cause}.", quoted(&claim.name));
            let fix = "Ask for an exact count, of a class that the setting accelerators.deviceClasses or gpugate knows.";
            Uncountable::new(field, &problem, fix)
        }),
    }
}
