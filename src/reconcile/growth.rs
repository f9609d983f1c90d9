//! The new slice of an elastic job that has grown past a cap.
//!
//! A hold would stop the whole job. But Kueue keeps the added pods gated until the slice is admitted,
//! and lets the others run on. So such a slice gets no answer until its growth fits.

use super::accounting::Accounting;
use super::evaluation::Evaluation;
use crate::ledger::run::Run;
use crate::limits::fit::FitRequest;
use crate::limits::limit::LimitId;
use crate::model::time::Time;

/// Returns whether every enforced cap has room for what the slice adds to `running`, which is the
/// run of the slice that it replaces. Without that run, the whole slice has to fit.
pub fn fits_caps(
    accounting: &Accounting,
    slice: &Evaluation,
    running: Option<&Run>,
    now: Time,
) -> bool {
    let running_on = running.map_or(&[][..], |run| &run.allocations);
    let request = FitRequest { running_on, ..slice.request(now) };
    let fit = accounting.limits.fit(request);
    !fit.misfits().any(|(limit, _)| matches!(limit, LimitId::Cap(_)))
}
