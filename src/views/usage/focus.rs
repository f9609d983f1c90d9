//! Usage as a FOCUS 1.2 cost and usage dataset, which FinOps tools load beside cloud bills.

use std::io::Write;

use super::spreadsheet;
use super::view::UsageView;
use crate::ledger::report::{GroupBy, Totals, UsageReport};
use crate::model::amount::{Amount, Measure};
use crate::model::calendar::Period;
use crate::views::job_ref::JobRef;

/// What a report must be grouped by for [`to_focus_csv`].
pub const FOCUS_GROUPS: [GroupBy; 13] = [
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
    GroupBy::Adjustment,
    GroupBy::UsageMonth,
];

pub fn to_focus_csv(usage: &UsageView, provider: &str) -> anyhow::Result<String> {
    let mut writer = FocusWriter::new(Vec::new(), provider, &usage.currency);
    writer.write(&usage.report)?;
    Ok(String::from_utf8(writer.finish()?)?)
}

/// Writes the lines of one or more reports under one header.
pub struct FocusWriter<'a, W: Write> {
    csv: csv::Writer<W>,
    has_header: bool,
    provider: &'a str,
    currency: &'a str,
}

impl<'a, W: Write> FocusWriter<'a, W> {
    pub fn new(out: W, provider: &'a str, currency: &'a str) -> Self {
        Self { csv: csv::Writer::from_writer(out), has_header: false, provider, currency }
    }

    pub fn write(&mut self, report: &UsageReport) -> csv::Result<()> {
        let Self { provider, currency, .. } = *self;
        if !std::mem::replace(&mut self.has_header, true) {
            let blank = columns(&[], &Totals::default(), report, provider, currency);
            self.csv.write_record(blank.iter().map(|(name, _)| name))?;
        }
        for (key, totals) in &report.lines {
            let record = columns(key, totals, report, provider, currency);
            self.csv.write_record(record.iter().map(|(_, value)| value))?;
        }
        Ok(())
    }

    pub fn finish(self) -> std::io::Result<W> {
        self.csv.into_inner().map_err(csv::IntoInnerError::into_error)
    }
}

/// The name and the value of each column of one record. An empty cell is FOCUS's null. A priority
/// class's factor is part of the list price, and there are no discounts, so the four costs are equal.
///
/// FOCUS counts a refund as usage with a negative quantity. A reprice is such a line at the old price
/// and another at the new one. Either is a `Correction` if the use was in an earlier month. A charge
/// is no metered usage, and so is an `Adjustment`.
fn columns(
    key: &[Option<String>],
    totals: &Totals,
    report: &UsageReport,
    provider: &str,
    currency: &str,
) -> Vec<(&'static str, String)> {
    let key = std::array::from_fn(|index| {
        key.get(index).and_then(Option::as_deref).map(spreadsheet::escape).unwrap_or_default()
    });
    let [
        day,
        namespace,
        workload,
        team,
        user,
        flavor,
        price,
        labels,
        source,
        class,
        factor,
        name,
        used_in,
    ] = key;
    let adjustment = report.adjustments.get(&name).map(|(adjustment, _)| adjustment);
    let is_charge = adjustment.is_some_and(|adjustment| adjustment.is_charge());
    let is_correction = !day.starts_with(&used_in);
    let day = report.zone.parse(&day).unwrap_or_default();
    let (month, day) = (
        report.zone.window(Period::Monthly, day),
        report.zone.window(Period::Daily, day).intersect(report.window),
    );
    let [hours, cost] =
        [Measure::Hours, Measure::Cost].map(|measure| totals.net().precise(measure));
    let job = JobRef::parse(&workload);
    let (provider, is_priced) = (spreadsheet::escape(provider), !price.is_empty());
    let price = if is_priced { &price } else { "0.00" };
    let sku = if flavor.is_empty() { "gpu" } else { &flavor };
    let description = match adjustment {
        Some(adjustment) => spreadsheet::escape(&adjustment.reason),
        None => format!("GPU-hours on {sku}"),
    };
    let author = adjustment.map(|it| spreadsheet::escape(&it.author)).unwrap_or_default();
    let sku_price = format!("{sku}@{price}");
    let if_metered = |value| if is_charge { "" } else { value };
    let columns = [
        ("BilledCost", &*cost),
        ("BillingAccountId", &provider),
        ("BillingAccountName", &provider),
        ("BillingAccountType", "Cluster"),
        ("BillingCurrency", currency),
        ("BillingPeriodEnd", &month.end.to_string()),
        ("BillingPeriodStart", &month.start.to_string()),
        ("ChargeCategory", if is_charge { "Adjustment" } else { "Usage" }),
        ("ChargeClass", if is_correction { "Correction" } else { "" }),
        ("ChargeDescription", &description),
        ("ChargeFrequency", if is_charge { "One-Time" } else { "Usage-Based" }),
        ("ChargePeriodEnd", &day.end.to_string()),
        ("ChargePeriodStart", &day.start.to_string()),
        // FOCUS's validation rules for ConsumedQuantity need this column to exist.
        ("CommitmentDiscountStatus", ""),
        ("ConsumedQuantity", if_metered(&hours)),
        ("ConsumedUnit", if_metered("GPU-Hours")),
        ("ContractedCost", &cost),
        ("ContractedUnitPrice", if_metered(price)),
        ("EffectiveCost", &cost),
        ("InvoiceId", ""),
        ("InvoiceIssuerName", &provider),
        ("ListCost", &cost),
        ("ListUnitPrice", if_metered(price)),
        ("PricingCategory", if_metered("Standard")),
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
        ("SkuId", if_metered(sku)),
        ("SkuMeter", if_metered("GPU Time")),
        ("SkuPriceDetails", ""),
        ("SkuPriceId", if_metered(&sku_price)),
        ("SubAccountId", &namespace),
        ("SubAccountName", &namespace),
        ("SubAccountType", if namespace.is_empty() { "" } else { "Namespace" }),
        ("Tags", &labels),
        ("x_Estimated", &(totals.estimated != Amount::ZERO).to_string()),
        ("x_Priced", &(is_priced || is_charge).to_string()),
        ("x_Submitter", &user),
        ("x_Team", &team),
        ("x_Source", &source),
        ("x_PriorityClass", &class),
        ("x_PriceFactor", &factor),
        ("x_Adjustment", &name),
        ("x_AdjustmentType", adjustment.map_or("", |it| it.change.name())),
        ("x_AdjustmentAuthor", &author),
        ("x_UsageMonth", &used_in),
    ];
    columns.map(|(name, value)| (name, value.to_owned())).into()
}
