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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::json::Json;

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
