//! How a Deployment replaces its pods.

use super::field::{Field, Read};

/// The patch that lets a Deployment roll without ever having more pods than its replicas.
pub const NO_SURGE: &str =
    r#"{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}"#;

/// Returns whether the Deployment stops no old pod until a new one is ready. With Kubernetes'
/// defaults that is so for up to three replicas.
pub fn surges_first(deployment: &Field<'_>) -> Read<bool> {
    let spec = deployment.at("spec")?;
    if spec.string("strategy.type")? == "Recreate" {
        return Ok(false);
    }
    let replicas = spec.count("replicas")?.unwrap_or(1);
    // Returns the number of pods in hundredths, since a percentage is rounded one way for each field.
    let hundredths = |name| {
        let field = spec.at(name)?;
        let text = field.scalar()?.unwrap_or("25%".into());
        let (number, whole) = text.strip_suffix('%').map_or((&*text, 100), |it| (it, replicas));
        let number: u64 =
            number.parse().map_err(|_| field.malformed("is not a number or a percentage"))?;
        Ok(number.saturating_mul(whole))
    };
    Ok(hundredths("strategy.rollingUpdate.maxSurge")? > 0
        && hundredths("strategy.rollingUpdate.maxUnavailable")? < 100)
}

/// Returns whether the Deployment has pods of an older template, or a change that its controller has
/// yet to see.
pub fn is_under_way(deployment: &Field<'_>) -> Read<bool> {
    let status = deployment.at("status")?;
    let (observed, generation) =
        (status.count("observedGeneration")?, deployment.count("metadata.generation")?);
    Ok((observed.is_some() && observed < generation)
        || status.count("replicas")?.unwrap_or(0) > status.count("updatedReplicas")?.unwrap_or(0))
}

/// Returns whether a pod has a name that this Deployment would give it: its own name, the template's
/// hash, and five random characters. Kubernetes cuts what comes before those five to 58 characters.
pub fn is_pod_of(deployment: &str, pod: &str) -> bool {
    let Some(stem) = pod.get(..pod.len().saturating_sub(5)) else { return false };
    let prefix = format!("{deployment}-");
    match stem.strip_prefix(&prefix) {
        Some(hash) if stem.len() < 58 => hash.strip_suffix('-').is_some_and(|it| !it.contains('-')),
        Some(hash) => !hash.trim_end_matches('-').contains('-'),
        None => stem.len() == 58 && prefix.starts_with(stem),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::json::Json;

    #[test]
    fn a_deployments_pods_are_told_from_those_of_one_with_a_longer_name() {
        assert!(is_pod_of("llm", "llm-5d8f7c9b6-x2x7k"));
        assert!(!is_pod_of("llm", "llm-v2-5d8f7c9b6-x2x7k"));
        assert!(!is_pod_of("llm", "llm-x2x7k"));
        assert!(is_pod_of(&"a".repeat(55), &format!("{}-5dx2x7k", "a".repeat(55))));
        assert!(is_pod_of(&"a".repeat(63), &format!("{}x2x7k", "a".repeat(58))));
    }

    #[test]
    fn only_a_rollout_that_may_lose_no_pod_needs_room_for_a_surge() {
        let rolling = |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        let cases = [
            (3, json!(null), true),
            (4, json!(null), false),
            (1, json!({"type": "Recreate"}), false),
            (2, rolling(json!(0), json!("25%")), false),
            (9, rolling(json!(1), json!(0)), true),
            (2, rolling(json!("1%"), json!("50%")), false),
        ];
        for (replicas, strategy, expected) in cases {
            let deployment = json!({"spec": {"replicas": replicas, "strategy": strategy}});
            assert_eq!(
                surges_first(&Field::root(&Json::of(&deployment))),
                Ok(expected),
                "{deployment}"
            );
        }
    }
}
