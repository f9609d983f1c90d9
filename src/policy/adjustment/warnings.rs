//! What is valid in an adjustment, but is probably not what its author means.

use super::{AdjustmentTerms, Change};
use crate::model::account::Account;
use crate::model::keys;
use crate::model::money::Money;
use crate::model::prose::quoted;
use crate::model::time::Time;
use crate::model::workload::Workload;
use crate::policy::demand::namespace_context;
use crate::policy::pricing;
use crate::policy::snapshot::Snapshot;

impl AdjustmentTerms {
    pub fn warnings(&self, snapshot: &Snapshot, now: Time) -> Vec<String> {
        let warnings = match &self.change {
            Change::Reprice { flavor, price } if self.window.end == Time::NEVER => {
                vec![other_price(snapshot, flavor, *price)]
            }
            Change::Charge { account, flavor } => vec![
                unknown_flavor(snapshot, flavor),
                missing_team(snapshot, account, now),
                uncounted(snapshot, account, self.window.start, now),
            ],
            Change::Refund { .. } | Change::Reprice { .. } => Vec::new(),
        };
        warnings.into_iter().flatten().collect()
    }
}

fn other_price(snapshot: &Snapshot, flavor: &str, price: Money) -> Option<String> {
    let listed = pricing::price(snapshot.facts.flavors.get(flavor).ok()??, &[]);
    let listed_text =
        listed.map_or("no price of its own".to_owned(), |it| format!("the price {it}"));
    (listed != Some(price)).then(|| {
        format!(
            "Running work goes on at {price}, but flavor {} has {listed_text} for new work, from {}.",
            quoted(flavor),
            keys::GPU_HOUR_PRICE,
        )
    })
}

fn unknown_flavor(snapshot: &Snapshot, flavor: &str) -> Option<String> {
    let is_known = flavor.is_empty() || matches!(snapshot.facts.flavors.get(flavor), Ok(Some(_)));
    (!is_known).then(|| format!("There is no ResourceFlavor {}.", quoted(flavor)))
}

fn missing_team(snapshot: &Snapshot, account: &Account, now: Time) -> Option<String> {
    let job = Workload { namespace: account.consumer.namespace.clone(), ..Workload::default() };
    let team = namespace_context(snapshot, &job, now).team()?;
    account.consumer.team.is_none().then(|| {
        format!(
            "Its namespace belongs to team {}, which pays only if the charge names it.",
            quoted(team)
        )
    })
}

fn uncounted(snapshot: &Snapshot, account: &Account, at: Time, now: Time) -> Option<String> {
    let starts =
        snapshot.budgets_for(account).map(|budget| (budget.period(now).start, &budget.name));
    let Some((start, name)) = starts.min() else {
        return Some("No budget covers this charge, so only reports will show it.".to_owned());
    };
    (at < start).then(|| {
        format!(
            "No budget counts this charge now: the present period of {} began at {start}.",
            quoted(name)
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use xtask::{merged, samples};

    use super::*;
    use crate::policy::tests::snapshot;

    #[test]
    fn each_likely_mistake_gets_one_warning() {
        let priced = json!({"metadata": {"annotations": {keys::GPU_HOUR_PRICE: "0.70"}}});
        let fiscal = json!({"scope": {"team": "a"}, "cost": "1", "period": "Yearly", "yearStartsIn": 7, "timeZone": "America/Denver"});
        let objects = [
            samples::namespace("ml", &json!({"team": "a"})),
            merged(samples::kueue("ResourceFlavor", "l4", &json!({})), &priced),
            samples::budget("fiscal", &fiscal),
            samples::budget("of-ml", &json!({"scope": {"namespaces": ["ml"]}, "cost": "1"})),
        ];
        let (snapshot, now) =
            (snapshot(&Value::Null, &objects), Time::parse("2026-12-31T00:00:00Z").unwrap());
        let charge = |more| json!({"charge": merged(json!({"team": "a", "cost": "1", "at": "2026-12-02"}), &more)});
        let reprice =
            |price| json!({"reprice": {"flavor": "l4", "price": price, "from": "2026-12"}});
        let cases = [
            (charge(json!({"flavor": "l4"})), ""),
            (reprice("0.7"), ""),
            (
                reprice("380"),
                "Running work goes on at 380.00, but flavor \"l4\" has the price 0.70",
            ),
            (charge(json!({"flavor": "a10"})), "There is no ResourceFlavor \"a10\""),
            (
                charge(json!({"team": null, "namespace": "ml"})),
                "Its namespace belongs to team \"a\"",
            ),
            (charge(json!({"team": "b"})), "No budget covers this charge"),
            (
                charge(json!({"at": "2026-07-01"})),
                "period of \"fiscal\" began at 2026-07-01T06:00:00Z",
            ),
        ];
        for (spec, words) in cases {
            let terms =
                AdjustmentTerms::compile(&merged(spec, &json!({"reason": "a"})), now).unwrap();
            let warnings = terms.warnings(&snapshot, now);
            let is_right = warnings.len() == usize::from(!words.is_empty())
                && warnings.concat().contains(words);
            assert!(is_right, "{words}: {warnings:?}");
        }
    }
}
