//! The price of a flavor, for the namespaces that can reach it.

use super::listing::{Unavailable, distinct};
use super::overview::Overview;
use crate::api::POLICIES;
use crate::model::facts::FactKind;
use crate::model::money::Money;
use crate::model::placement::Flavor;
use crate::model::time::Time;
use crate::policy::demand::FlavorTerms;
use crate::policy::pricing;
use crate::policy::snapshot::Snapshot;

/// Returns the price of a GPU-hour with its currency, or None if there is none.
pub fn shown_price(overview: &Overview, name: &str) -> Result<Option<String>, Unavailable> {
    let snapshot = &overview.snapshot;
    let flavor = overview.if_visible(FactKind::ResourceFlavor, snapshot.facts.flavors.get(name))?;
    let Ok(Some(flavor)) = flavor else { return Ok(None) };
    let queues = overview.cluster_queues.iter().filter(|it| it.flavors().any(|it| it.name == name));
    let locals = queues.flat_map(|queue| overview.local_queues_of(queue));
    let namespaces = distinct(locals.map(|local| local.metadata.namespace.as_str()));
    // A flavor with no price of its own has that of a policy, which depends on the namespace.
    if pricing::price(flavor, &[]).is_none() {
        overview.if_visible(POLICIES, ())?;
        if namespaces
            .iter()
            .any(|it| snapshot.matching(it, true).any(|(_, missing)| missing.is_some()))
        {
            return Err(Unavailable::Forbidden("namespaces".to_owned()));
        }
    }
    let range = price_range(snapshot, flavor, &namespaces, overview.read_at);
    Ok(range.map(|range| format!("{range} {}", snapshot.settings.currency)))
}

fn price_range(
    snapshot: &Snapshot,
    flavor: &Flavor,
    namespaces: &[String],
    now: Time,
) -> Option<String> {
    let price_in = |namespace: &String| FlavorTerms::of(snapshot, namespace, flavor, now).price;
    let prices: Vec<Option<Money>> = namespaces.iter().map(price_in).collect();
    match (prices.iter().min(), prices.iter().max()) {
        (_, Some(None)) => None,
        (_, None) => pricing::price(flavor, &[]).map(|price| price.to_string()),
        (Some(Some(lowest)), Some(Some(highest))) if lowest == highest => Some(lowest.to_string()),
        (Some(Some(lowest)), Some(Some(highest))) => Some(format!("{lowest} to {highest}")),
        (_, Some(Some(highest))) => Some(format!("unpriced or up to {highest}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use xtask::samples;

    use super::*;
    use crate::model::keys;
    use crate::policy::tests::snapshot;

    #[test]
    fn one_namespaces_default_price_is_not_shown_as_anothers() {
        let only_ml = json!({"namespaceSelector": {"matchLabels": {keys::NAMESPACE_NAME: "ml"}}});
        let policy =
            samples::policy("p", &json!({"defaultGPUHourPrice": "1.11", "match": only_ml}));
        let snapshot = snapshot(&Value::Null, &[policy]);
        let prices = [&["ml"][..], &["other"], &["ml", "other"]].map(|names| {
            let names: Vec<String> = names.iter().map(ToString::to_string).collect();
            price_range(&snapshot, &Flavor::default(), &names, Time(0))
        });
        assert_eq!(
            prices.each_ref().map(Option::as_deref),
            [Some("1.11"), None, Some("unpriced or up to 1.11")]
        );
    }

    #[test]
    fn the_price_is_the_one_that_would_be_charged() {
        let policy = samples::policy("p", &json!({"defaultGPUHourPrice": "1.5"}));
        let snapshot = snapshot(&Value::Null, &[policy]);
        let price = |annotations| {
            let flavor = Flavor {
                annotations: serde_json::from_value(annotations).unwrap(),
                ..Flavor::default()
            };
            price_range(&snapshot, &flavor, &["ml".into()], Time(0))
        };
        assert_eq!(price(json!({})).as_deref(), Some("1.50"));
        assert_eq!(price(json!({keys::GPU_HOUR_PRICE: "4"})).as_deref(), Some("4.00"));
        assert_eq!(price(json!({keys::GPU_HOUR_PRICE: "4,00"})), None);
    }
}
