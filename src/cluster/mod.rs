//! The API server: calls with deadlines, watches that heal, and the cache that they fill.

pub mod access;
pub mod cache;
pub mod client;
pub mod owners;
pub mod reader;
pub mod watch;

use crate::model::time::Time;

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}
