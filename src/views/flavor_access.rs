//! Who may have a flavor, and at what price.

use crate::model::money::Money;
use crate::model::placement::Flavor;
use crate::model::time::Time;
use crate::policy::demand::FlavorTerms;
use crate::policy::pricing;
use crate::policy::snapshot::Snapshot;

/// What the policies say of one flavor, for all the namespaces that can reach it.
#[derive(Debug, PartialEq)]
pub struct FlavorAvailability {
    /// The namespaces that may not have the flavor.
    pub barred: Vec<String>,
    pub price: Option<String>,
}

impl FlavorAvailability {
    /// `flavor` is None if the viewer may not read it. Its price and its model are then unknown.
    pub fn of(
        snapshot: &Snapshot,
        name: &str,
        flavor: Option<&Flavor>,
        namespaces: &[String],
        now: Time,
    ) -> Self {
        let by_name = Flavor { name: name.to_owned(), ..Flavor::default() };
        let (mut barred, mut prices) = (Vec::new(), Vec::<Option<Money>>::new());
        for namespace in namespaces {
            let terms = FlavorTerms::of(snapshot, namespace, flavor.unwrap_or(&by_name), now);
            if !terms.is_allowed {
                barred.push(namespace.clone());
            }
            prices.push(terms.price);
        }
        let price = match (flavor, prices.iter().min(), prices.iter().max()) {
            (None, ..) | (.., Some(None)) => None,
            (Some(flavor), _, None) => pricing::price(flavor, &[]).map(|price| price.to_string()),
            (_, Some(Some(lowest)), Some(Some(highest))) if lowest == highest => {
                Some(lowest.to_string())
            }
            (_, Some(Some(lowest)), Some(Some(highest))) => Some(format!("{lowest} to {highest}")),
            (.., Some(Some(highest))) => Some(format!("unpriced or up to {highest}")),
        };
        Self { barred, price }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use xtask::samples;

    use super::*;
    use crate::model::keys;
    use crate::policy::tests::snapshot;

    /// Returns whether namespace `ml` is barred from the flavor, and the price that is shown.
    fn shown(policy: Value, more: &[Value], annotations: Value) -> (bool, Option<String>) {
        let given = [samples::namespace("ml", &json!({})), samples::policy("p", &policy)];
        let annotations = serde_json::from_value(annotations).unwrap();
        let flavor = Flavor { name: "h100".into(), annotations, ..Flavor::default() };
        let snapshot = snapshot(&Value::Null, &[&given, more].concat());
        let summary =
            FlavorAvailability::of(&snapshot, "h100", Some(&flavor), &["ml".into()], Time(0));
        (summary.barred == ["ml"], summary.price)
    }

    #[test]
    fn a_flavor_is_barred_by_its_model_too_and_an_exception_opens_it() {
        let models = || json!({"allowedGPUModels": ["A100"]});
        assert!(shown(models(), &[], json!({keys::GPU_MODEL: "H100"})).0);
        // A flavor with no model stays open, because pods that select an allowed model may use it.
        assert!(!shown(models(), &[], json!({})).0);

        let names = || json!({"allowedFlavors": ["a100"]});
        let spec = json!({"namespaces": ["ml"], "codes": ["disallowed_flavor"], "reason": "trial", "expires": "2030-01-01T00:00:00Z"});
        let exception =
            json!({"kind": "GPUPolicyException", "metadata": {"name": "e"}, "spec": spec});
        assert!(shown(names(), &[], json!({})).0);
        assert!(!shown(names(), &[exception], json!({})).0);
    }

    #[test]
    fn one_namespaces_default_price_is_not_shown_as_anothers() {
        let only_ml = json!({"namespaceSelector": {"matchLabels": {keys::NAMESPACE_NAME: "ml"}}});
        let policy =
            samples::policy("p", &json!({"defaultGPUHourPrice": "1.11", "match": only_ml}));
        let snapshot = snapshot(&Value::Null, &[policy]);
        let prices = [&["ml"][..], &["other"], &["ml", "other"]].map(|names| {
            let names: Vec<String> = names.iter().map(ToString::to_string).collect();
            FlavorAvailability::of(&snapshot, "l4", Some(&Flavor::default()), &names, Time(0)).price
        });
        assert_eq!(
            prices.each_ref().map(Option::as_deref),
            [Some("1.11"), None, Some("unpriced or up to 1.11")]
        );
    }

    #[test]
    fn the_price_is_the_one_that_would_be_charged() {
        let price = |annotations| shown(json!({"defaultGPUHourPrice": "1.5"}), &[], annotations).1;
        assert_eq!(price(json!({})).as_deref(), Some("1.50"));
        assert_eq!(price(json!({keys::GPU_HOUR_PRICE: "4"})).as_deref(), Some("4.00"));
        assert_eq!(price(json!({keys::GPU_HOUR_PRICE: "4,00"})), None);
    }
}
