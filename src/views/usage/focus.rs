//! Use as a FOCUS 1.2 cost and usage dataset, which FinOps tools load beside cloud bills.

use super::sheet;
use crate::ledger::report::{By, Report, Totals};
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::Period;

pub const BY: [By; 8] =
    [By::Day, By::Namespace, By::Workload, By::Team, By::User, By::Flavor, By::Price, By::Labels];

pub fn to_csv(report: &Report, currency: &str, provider: &str) -> anyhow::Result<String> {
    let line = |key: &[Option<String>], totals: &Totals| {
        let key = key.iter().map(|value| sheet::text(value.as_deref().unwrap_or_default()));
        columns(
            key.collect::<Vec<_>>().try_into().unwrap_or_default(),
            totals,
            report,
            currency,
            provider,
        )
    };
    let header = line(&[], &Totals::default()).into_iter().map(|(name, _)| name.to_owned());
    let lines = report
        .lines
        .iter()
        .map(|(key, totals)| line(key, totals).into_iter().map(|(_, value)| value).collect());
    sheet::to_csv(header.collect(), lines)
}

/// An empty cell is null. A cluster has one price list and no discounts, so the four costs are one.
fn columns(
    key: [String; 8],
    totals: &Totals,
    report: &Report,
    currency: &str,
    provider: &str,
) -> Vec<(&'static str, String)> {
    let [day, namespace, workload, team, user, flavor, price, labels] = key;
    let day = report.zone.parse(&day).unwrap_or_default();
    let (month, day) = (
        report.zone.window(Period::Monthly, day),
        report.zone.window(Period::Daily, day).within(report.window),
    );
    let (hours, cost) =
        (Measure::Hours.precise(totals.amount), Measure::Cost.precise(totals.amount));
    let (kind, name) =
        workload.split_once('/').and_then(|(_, job)| job.split_once('/')).unwrap_or_default();
    let (provider, is_priced) = (sheet::text(provider), !price.is_empty());
    let price = if is_priced { &price } else { "0.00" };
    let sku = if flavor.is_empty() { "gpu" } else { &flavor };
    let columns = [
        ("BilledCost", &*cost),
        ("BillingAccountId", &provider),
        ("BillingAccountName", &provider),
        ("BillingAccountType", "Cluster"),
        ("BillingCurrency", currency),
        ("BillingPeriodEnd", &month.end.to_string()),
        ("BillingPeriodStart", &month.start.to_string()),
        ("ChargeCategory", "Usage"),
        ("ChargeClass", ""),
        ("ChargeDescription", &format!("GPU-hours on {sku}")),
        ("ChargeFrequency", "Usage-Based"),
        ("ChargePeriodEnd", &day.end.to_string()),
        ("ChargePeriodStart", &day.start.to_string()),
        // The rules for ConsumedQuantity read it.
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
        ("ResourceName", name),
        ("ResourceType", kind),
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
    ];
    columns.map(|(name, value)| (name, value.to_owned())).into()
}
