//! Usage as a FOCUS 1.2 cost and usage dataset, which FinOps tools load beside cloud bills.

use super::spreadsheet;
use super::view::UsageView;
use crate::ledger::report::{GroupBy, Totals};
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::Period;
use crate::views::job_ref::JobRef;

/// What a report must be grouped by for [`to_focus_csv`].
pub const FOCUS_GROUPS: [GroupBy; 11] = [
    GroupBy::Day,
    GroupBy::Namespace,
    GroupBy::Workload,
    GroupBy::Team,
    GroupBy::User,
    GroupBy::Flavor,
    GroupBy::Price,
    GroupBy::Labels,
    GroupBy::Source,
    GroupBy::PriorityClass,
    GroupBy::PriceFactor,
];

pub fn to_focus_csv(usage: &UsageView, provider: &str) -> anyhow::Result<String> {
    let header = columns(&[], &Totals::default(), usage, provider)
        .into_iter()
        .map(|(name, _)| name.to_owned());
    let records = usage.report.lines.iter().map(|(key, totals)| {
        columns(key, totals, usage, provider).into_iter().map(|(_, value)| value).collect()
    });
    spreadsheet::to_csv(header.collect(), records)
}

/// The name and the value of each column of one record. An empty cell is FOCUS's null. A priority
/// class's factor is part of the list price, and there are no discounts, so the four costs are equal.
fn columns(
    key: &[Option<String>],
    totals: &Totals,
    usage: &UsageView,
    provider: &str,
) -> Vec<(&'static str, String)> {
    let report = &usage.report;
    let key = std::array::from_fn(|index| {
        key.get(index).and_then(Option::as_deref).map(spreadsheet::escape).unwrap_or_default()
    });
    let [day, namespace, workload, team, user, flavor, price, labels, source, class, factor] = key;
    let day = report.zone.parse(&day).unwrap_or_default();
    let (month, day) = (
        report.zone.window(Period::Monthly, day),
        report.zone.window(Period::Daily, day).intersect(report.window),
    );
    let (hours, cost) =
        (Measure::Hours.precise(totals.amount), Measure::Cost.precise(totals.amount));
    let job = JobRef::parse(&workload);
    let (provider, is_priced) = (spreadsheet::escape(provider), !price.is_empty());
    let price = if is_priced { &price } else { "0.00" };
    let sku = if flavor.is_empty() { "gpu" } else { &flavor };
    let columns = [
        ("BilledCost", &*cost),
        ("BillingAccountId", &provider),
        ("BillingAccountName", &provider),
        ("BillingAccountType", "Cluster"),
        ("BillingCurrency", &usage.currency),
        ("BillingPeriodEnd", &month.end.to_string()),
        ("BillingPeriodStart", &month.start.to_string()),
        ("ChargeCategory", "Usage"),
        ("ChargeClass", ""),
        ("ChargeDescription", &format!("GPU-hours on {sku}")),
        ("ChargeFrequency", "Usage-Based"),
        ("ChargePeriodEnd", &day.end.to_string()),
        ("ChargePeriodStart", &day.start.to_string()),
        // FOCUS's validation rules for ConsumedQuantity need this column to exist.
        ("CommitmentDiscountStatus", ""),
        ("ConsumedQuantity", &hours),
        ("ConsumedUnit", "GPU-Hours"),
        ("ContractedCost", &cost),
        ("ContractedUnitPrice", price),
        ("EffectiveCost", &cost),
        ("InvoiceId", ""),
        ("InvoiceIssuerName", &provider),
        ("ListCost", &cost),
        ("ListUnitPrice", price),
        ("PricingCategory", "Standard"),
        ("PricingQuantity", &hours),
        ("PricingUnit", "GPU-Hours"),
        ("ProviderName", &provider),
        ("PublisherName", &provider),
        ("ResourceId", &workload),
        ("ResourceName", &job.name),
        ("ResourceType", &job.kind),
        ("ServiceCategory", "Compute"),
        ("ServiceName", "Kubernetes GPUs"),
        ("ServiceSubcategory", "Containers"),
        ("SkuId", sku),
        ("SkuMeter", "GPU Time"),
        ("SkuPriceDetails", ""),
        ("SkuPriceId", &format!("{sku}@{price}")),
        ("SubAccountId", &namespace),
        ("SubAccountName", &namespace),
        ("SubAccountType", "Namespace"),
        ("Tags", &labels),
        ("x_Estimated", &(totals.estimated != Amount::ZERO).to_string()),
        ("x_Priced", &is_priced.to_string()),
        ("x_Submitter", &user),
        ("x_Team", &team),
        ("x_Source", &source),
        ("x_PriorityClass", &class),
        ("x_PriceFactor", &factor),
    ];
    columns.map(|(name, value)| (name, value.to_owned())).into()
}
