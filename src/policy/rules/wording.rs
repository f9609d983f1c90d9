//! Phrases that the messages of several rules share.

use crate::model::prose::counted;
use crate::model::workload::Workload;

/// Returns a phrase such as "asks for 16 GPUs".
pub fn asks_for(workload: &Workload) -> String {
    let each = if workload.groups > 1 { " in each group" } else { "" };
    format!("asks for {}{each}", workload.gpus_per_group().counted())
}

/// Returns a sentence such as " The same is true in 2 more places.", or nothing for one occurrence.
pub fn elsewhere(occurrences: usize) -> String {
    match occurrences {
        0 | 1 => String::new(),
        _ => format!(" The same is true in {}.", counted(occurrences - 1, "more place")),
    }
}
