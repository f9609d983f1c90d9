//! `duration()`, which takes only what Kubernetes' does.

use std::sync::LazyLock;

use cel::ExecutionError;
use cel::common::types::CelString;
use regex::Regex;

use super::{Arguments, Outcome, call_in_crate};
use crate::model::prose::quoted;

/// The crate stops at the first thing that it cannot read, and so takes `1h30d` for an hour.
pub fn duration<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    static WHOLE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$").ok()
    });
    if let Some(text) = arguments.first().and_then(|it| it.downcast_ref::<CelString>())
        && !WHOLE.as_ref().is_some_and(|whole| whole.is_match(text))
    {
        let problem = format!(
            "{} is not a duration such as 90m or 48h; there is no unit for days",
            quoted(text)
        );
        return Err(ExecutionError::function_error("duration", problem));
    }
    call_in_crate("duration", false, arguments)
}
