//! What operators see of a running gpugate: logs, traces, metrics and probes.

pub mod metrics;
pub mod probes;
pub mod trace;

use tracing_subscriber::EnvFilter;

/// One JSON object for each line, on standard error.
pub fn start_logs(filter: &str) -> Result<(), tracing_subscriber::filter::ParseError> {
    let filter = EnvFilter::try_new(filter)?;
    let logs = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    logs.with_env_filter(filter).with_writer(std::io::stderr).init();
    Ok(())
}
