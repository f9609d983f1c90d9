//! Access to the API server: calls with deadlines, watches that recover, and the cache that they fill.

pub mod access;
pub mod archive_progress;
pub mod backoff;
pub mod cache;
pub mod client;
mod clock;
pub mod connection;
mod depth;
pub mod dry_run;
mod error;
mod kubeconfig;
pub mod list;
pub mod owners;
pub mod page_decoder;
pub mod planned_starts;
pub mod progress;
pub mod proxy;
mod raw;
pub mod reader;
pub mod typed;
pub mod watch;
pub mod watch_call;

pub use clock::{follow_api_server, now, timestamp};
