//! How long a job says that it will run.

use super::additions::Additions;
use crate::model::duration::Seconds;
use crate::model::field::{Malformed, Read};
use crate::model::keys;
use crate::model::labels;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::statement::MAX_TIME_LIMIT;
use crate::model::workload::Workload;

#[derive(Clone, Debug)]
pub struct RunTime {
    pub seconds: Seconds,
    /// The field in which the job states its run time. None for a policy's default.
    pub field: Option<FieldPath>,
}

impl RunTime {
    /// Returns the run time from the first of these that is set: Kueue's label, the estimated-hours
    /// annotation, what the job states elsewhere, and `default`. Returns None if none is set.
    pub fn of(workload: &Workload, default: Option<Seconds>) -> Read<Option<Self>> {
        let Some(text) = workload.time_limit() else {
            return Self::without_label(workload, default);
        };
        let seconds = text.parse().ok().map(Seconds);
        // gpugate writes the label from the other sources, and a message should name the one that it used.
        if let Ok(Some(source)) = Self::without_label(workload, default)
            && Some(source.seconds.min(MAX_TIME_LIMIT)) == seconds
        {
            return Ok(Some(Self { seconds: source.seconds.min(MAX_TIME_LIMIT), ..source }));
        }
        let field = workload.label_path(keys::MAX_EXEC_TIME);
        Self::validated(field, text, seconds, "a number of seconds from 1 to 2147483647")
    }

    /// Returns the run time that the job would have without Kueue's label.
    pub fn without_label(workload: &Workload, default: Option<Seconds>) -> Read<Option<Self>> {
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
        let deadline = workload.stated_run_time.clone().filter(|(_, seconds)| seconds.0 > 0);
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

/// Returns a notice for a job that is stopped after `limit` although its owner gave no run time.
pub fn default_limit_notice(workload: &Workload, limit: Seconds) -> Option<String> {
    let is_derived = workload.time_limit().is_none()
        || Additions::recorded_on(workload).labels.contains_key(keys::MAX_EXEC_TIME);
    let is_default = is_derived && matches!(RunTime::without_label(workload, None), Ok(None));
    let unless = if workload.queueing.is_group_member {
        ", unless another pod of its group gives one"
    } else {
        ""
    };
    is_default.then(|| {
        format!(
            "It gives no run time, so it is stopped after the policy's default of {limit}{unless}. \
             Give your own in the annotation {}.",
            keys::ESTIMATED_HOURS[0]
        )
    })
}
