//! A ClusterQueue's quota, and a Workload's requests in the same units.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::loose::Loose;
use crate::model::{decimal, quantity};

/// One resource of one flavor in one ClusterQueue. Amounts are in thousandths.
#[derive(Clone, Debug)]
pub struct Quota {
    pub flavor: String,
    pub resource: String,
    pub nominal: u64,
    /// None without a cohort; `u64::MAX` where only the cohort limits it.
    pub may_borrow: Option<u64>,
    pub reserved: u64,
    pub borrowed: u64,
}

impl Quota {
    pub fn all_of(queue: &Value) -> Vec<Self> {
        fn named<'a>(list: &'a [Value], name: &str) -> &'a Value {
            list.iter().find(|item| item.text("/name") == name).unwrap_or(&Value::Null)
        }
        let flavors =
            queue.items("/spec/resourceGroups").iter().flat_map(|group| group.items("/flavors"));
        let pairs = flavors.flat_map(|flavor| {
            flavor.items("/resources").iter().map(move |quota| (flavor.text("/name"), quota))
        });
        let quota = |(flavor, quota): (&str, &Value)| {
            let used = named(
                named(queue.items("/status/flavorsReservation"), flavor).items("/resources"),
                quota.text("/name"),
            );
            Self {
                flavor: flavor.to_owned(),
                resource: quota.text("/name").to_owned(),
                nominal: milli(quota.at("/nominalQuota")),
                may_borrow: (!queue.text("/spec/cohortName").is_empty())
                    .then(|| quota.get("borrowingLimit").map_or(u64::MAX, milli)),
                reserved: milli(used.at("/total")),
                borrowed: milli(used.at("/borrowed")),
            }
        };
        pairs.map(quota).collect()
    }

    pub fn free(&self) -> u64 {
        self.nominal.saturating_sub(self.reserved)
    }

    pub fn show(&self, amount: u64) -> String {
        show(&self.resource, amount)
    }

    pub fn borrowing(&self) -> Option<String> {
        self.may_borrow.map(|most| {
            if most == u64::MAX {
                "any unused".to_owned()
            } else {
                format!("up to {}", self.show(most))
            }
        })
    }
}

pub fn milli(quantity: &Value) -> u64 {
    quantity::milli(&quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned))
        .unwrap_or(0)
}

/// Bytes in Gi, and anything else as a number.
pub fn show(resource: &str, milli: u64) -> String {
    match resource == "memory"
        || resource.ends_with("storage")
        || resource.starts_with("hugepages-")
    {
        true => format!("{}Gi", decimal::format(milli.into(), 1000 << 30, 0, 2)),
        false => decimal::format(milli.into(), 1000, 0, 3),
    }
}

/// What all the pods of one of a Workload's pod sets ask for: by Kueue's count, where it has given one.
pub fn requests(workload: &Value, set: &Value) -> BTreeMap<String, u64> {
    let counted = |list: &str, field: &str| {
        let entry =
            workload.items(list).iter().find(|entry| entry.at("/name") == set.at("/name"))?;
        Some(
            entry
                .members(field)
                .map(|(resource, amount)| (resource.clone(), milli(amount)))
                .collect(),
        )
    };
    counted("/status/admission/podSetAssignments", "/resourceUsage")
        .or_else(|| counted("/status/resourceRequests", "/resources"))
        .unwrap_or_else(|| {
            let (mut total, count) =
                (BTreeMap::<String, u64>::new(), set.at("/count").as_u64().unwrap_or(1));
            for container in set.items("/template/spec/containers") {
                let own: BTreeMap<_, _> = container
                    .members("/resources/limits")
                    .chain(container.members("/resources/requests"))
                    .collect();
                for (resource, amount) in own {
                    let total = total.entry(resource.clone()).or_default();
                    *total = total.saturating_add(milli(amount).saturating_mul(count));
                }
            }
            total
        })
}
