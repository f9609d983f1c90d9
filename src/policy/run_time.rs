//! How long a job says that it will run.

use crate::model::duration::Seconds;
use crate::model::field::{Malformed, Read};
use crate::model::keys;
use crate::model::labels;
use crate::model::path::FieldPath;
use crate::model::prose::quoted;
use crate::model::workload::Workload;

/// Kueue takes a larger number in its label and then ignores it, so the job would run unbounded.
pub const MAX_TIME_LIMIT: Seconds = Seconds(i32::MAX as u64);

#[derive(Clone, Debug)]
pub struct RunTime {
    pub seconds: Seconds,
    /// Where the job gives it. None for a policy's default.
    pub field: Option<FieldPath>,
}

impl RunTime {
    /// None for a service, and for a job that gives none where there is no default.
    pub fn of(workload: &Workload, default: Option<Seconds>) -> Read<Option<Self>> {
        if workload.is_service {
            return Ok(None);
        }
        let given =
            |field: FieldPath, text: &str, seconds: Option<Seconds>, wanted: &str| match seconds
                .filter(|seconds| (Seconds(1)..=MAX_TIME_LIMIT).contains(seconds))
            {
                Some(seconds) => Ok(Some(Self { seconds, field: Some(field) })),
                None => {
                    Err(Malformed { field, problem: format!("{} is not {wanted}", quoted(text)) })
                }
            };
        if let Some(text) = labels::value(&workload.labels, keys::MAX_EXEC_TIME) {
            let field = workload.label_path(keys::MAX_EXEC_TIME);
            let wanted = "a number of seconds from 1 to 2147483647";
            return given(field, text, text.parse().ok().map(Seconds), wanted);
        }
        for key in keys::ESTIMATED_HOURS {
            if let Some(text) = labels::value(&workload.annotations, key) {
                let wanted = "a number of hours above zero, such as \"1.5\"";
                return given(
                    workload.annotation_path(key),
                    text,
                    Seconds::parse_hours(text),
                    wanted,
                );
            }
        }
        let deadline = workload.deadline.clone().filter(|(_, seconds)| seconds.0 > 0);
        let deadline = deadline.map(|(field, seconds)| Self { seconds, field: Some(field) });
        Ok(deadline.or(default.map(|seconds| Self { seconds, field: None })))
    }
}
