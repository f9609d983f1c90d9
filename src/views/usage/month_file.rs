//! A finished month as a compressed FOCUS file, made in little memory.

use std::hash::{DefaultHasher, Hash, Hasher};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::focus::{FOCUS_GROUPS, FocusWriter};
use crate::journal::reader::Journal;
use crate::journal::store::BlobStore;
use crate::ledger::report::UsageReport;
use crate::model::calendar::{Period, Window, Zone};
use crate::model::time::Time;

/// The most corrected records whose lines are in memory at once.
const RECORDS_PER_REPORT: u64 = 8_000;

/// The lines are those of `usage -o focus`. They are worked out for one day at a time. A reprice can
/// put a line for each job of many months on one day, so such a day is divided by the jobs' names.
pub async fn month_file(
    journal: &Journal,
    store: &impl BlobStore,
    month: Window,
    metered_until: Time,
    zone: &Zone,
    provider: &str,
) -> anyhow::Result<Vec<u8>> {
    let compressed = GzEncoder::new(Vec::new(), Compression::default());
    let mut writer = FocusWriter::new(compressed, provider, &journal.head.currency);
    for day in zone.cut(Period::Daily, month) {
        let reprices = journal.ledger.adjustments.reprices();
        let repriced = reprices.filter(|it| day.contains(it.applied_at)).map(|it| it.window);
        let shares =
            repriced.map(|it| journal.usage_rows(it)).sum::<u64>() / RECORDS_PER_REPORT + 1;
        for share in 0..shares {
            let mut report = UsageReport::new(FOCUS_GROUPS.to_vec(), day, zone.clone());
            let is_in_share = |_: &_, owner: &str, _| shares == 1 || hash(owner) % shares == share;
            journal.report(store, &mut report, is_in_share, metered_until).await?;
            writer.write(&report)?;
        }
    }
    Ok(writer.finish()?.finish()?)
}

fn hash(owner: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    owner.hash(&mut hasher);
    hasher.finish()
}
