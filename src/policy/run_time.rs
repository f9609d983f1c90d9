//! How long a job says that it will run.

use crate::model::duration::Seconds;
use crate::model::field::{Malformed, Read};
use crate::model::keys;
use crate::model::labels;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::workload::Workload;

/// The largest value for Kueue's max-exec-time label. Kueue accepts a larger number and then
/// ignores it, so the job would run without limit.
pub const MAX_TIME_LIMIT: Seconds = Seconds(i32::MAX as u64);

#[derive(Clone, Debug)]
pub struct RunTime {
    pub seconds: Seconds,
    /// The field in which the job states its run time. None for a policy's default.
    pub field: Option<FieldPath>,
}

impl RunTime {
    /// Returns the run time from the first of these that is set: Kueue's label, the estimated-hours
    /// annotation, the job's deadline, and `default`. Returns None for a service, or if none is
    /// set.
    pub fn of(workload: &Workload, default: Option<Seconds>) -> Read<Option<Self>> {
        if workload.is_service {
            return Ok(None);
        }
        if let Some(text) = labels::value(&workload.labels, keys::MAX_EXEC_TIME) {
            let field = workload.label_path(keys::MAX_EXEC_TIME);
            let expected = "a number of seconds from 1 to 2147483647";
            return Self::validated(field, text, text.parse().ok().map(Seconds), expected);
        }
        for key in keys::ESTIMATED_HOURS {
            if let Some(text) = labels::value(&workload.annotations, key) {
                let expected = "a number of hours above zero, such as \"1.5\"";
                return Self::validated(
                    workload.annotation_path(key),
                    text,
                    Seconds::parse_hours(text),
                    expected,
                );
            }
        }
        let deadline = workload.deadline.clone().filter(|(_, seconds)| seconds.0 > 0);
        let deadline = deadline.map(|(field, seconds)| Self { seconds, field: Some(field) });
        Ok(deadline.or(default.map(|seconds| Self { seconds, field: None })))
    }

    /// Returns the run time that was parsed from `text`, or an error if it is missing or out of
    /// range.
    fn validated(
        field: FieldPath,
        text: &str,
        parsed: Option<Seconds>,
        expected: &str,
    ) -> Read<Option<Self>> {
        match parsed {
            Some(seconds) if (Seconds(1)..=MAX_TIME_LIMIT).contains(&seconds) => {
                Ok(Some(Self { seconds, field: Some(field) }))
            }
            _ => Err(Malformed { field, problem: format!("{} is not {expected}", quoted(text)) }),
        }
    }
}
