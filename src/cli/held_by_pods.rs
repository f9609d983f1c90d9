//! The table of lingering and unqueued pods, which `audit` and `why` share.

use super::output::{self, BOLD};
use crate::views::pod_use::HeldByPods;

/// Prints nothing if there are none.
pub fn print(all: &[HeldByPods]) -> std::io::Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    output::print(&format!("{BOLD}Pods that hold GPUs beyond what is admitted{BOLD:#}\n"))?;
    let rows = all.iter().map(|held| {
        vec![
            held.job.namespace.clone(),
            format!("{}/{}", held.job.kind, held.job.name),
            held.source.to_owned(),
            held.gpus.to_string(),
            held.notes().join("; "),
        ]
    });
    output::print_table(&["NAMESPACE", "WORKLOAD", "SOURCE", "GPUS", "NOTES"], rows)?;
    output::print("\n")
}
