//! What operators see of a running gpugate: logs, probes, and the id that ties a decision together.

pub mod metrics;
pub mod probes;

use std::fmt;

use tracing_subscriber::EnvFilter;

/// One JSON object for each line, on standard error.
pub fn start_logs(filter: &str) -> Result<(), tracing_subscriber::filter::ParseError> {
    let filter = EnvFilter::try_new(filter)?;
    let logs = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    logs.with_env_filter(filter).with_writer(std::io::stderr).init();
    Ok(())
}

/// A W3C trace id. It is also the decision's id, so that a refusal's text finds its log line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceId(u128);

impl TraceId {
    pub fn random() -> Self {
        Self(fastrand::u128(1..))
    }

    pub fn from_traceparent(header: &str) -> Option<Self> {
        let hex = header.split('-').nth(1).filter(|hex| hex.len() == 32)?;
        u128::from_str_radix(hex, 16).ok().filter(|id| *id != 0).map(Self)
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
