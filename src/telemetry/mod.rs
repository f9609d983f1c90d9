//! What operators see of a running gpugate: logs, traces, metrics and probes.

pub mod log;
pub mod metrics;
pub mod probes;
pub mod trace;
