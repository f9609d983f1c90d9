//! The wall clock. The pure modules never read it: they are given the time.
//!
//! Charges mix the times in objects with the leader's own, and the journal keeps both for ever. So
//! `serve` takes the API server's time, from the `Date` header of its answers, and its node's clock
//! counts only while the two agree.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use hyper::Response;
use hyper::header::DATE;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use crate::model::time::Time;

/// A slower answer may have a `Date` that is long past.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(1);
/// A `Date` is rounded down to a second, and then spends up to a round trip on its way.
const TOLERANCE: Duration = Duration::from_secs(2);

static FOLLOWS_API_SERVER: AtomicBool = AtomicBool::new(false);
static LAST_READING: Mutex<Option<Reading>> = Mutex::new(None);

/// A time that the API server has confirmed. From it the monotonic clock counts on, which no step of
/// the node's clock moves.
#[derive(Clone, Copy)]
struct Reading {
    time: Timestamp,
    taken: Instant,
    is_of_node: bool,
}

impl Reading {
    fn now(self) -> Timestamp {
        self.time.saturating_add(self.taken.elapsed()).unwrap_or(self.time)
    }
}

pub fn now() -> Time {
    let last = *LAST_READING.lock().unwrap_or_else(PoisonError::into_inner);
    last.map_or_else(Timestamp::now, Reading::now).into()
}

/// Makes [`now`] follow the API server from its next answer on. A short command has no need to.
pub fn follow_api_server() {
    FOLLOWS_API_SERVER.store(true, Ordering::Relaxed);
}

/// Awaits a call to the API server, and sets the clock by its answer.
pub(super) async fn set_by<Body, Error>(
    call: impl Future<Output = Result<Response<Body>, Error>>,
) -> Result<Response<Body>, Error> {
    let sent = Instant::now();
    let response = call.await?;
    if FOLLOWS_API_SERVER.load(Ordering::Relaxed)
        && sent.elapsed() <= MAX_ROUND_TRIP
        && let Some(header) = response.headers().get(DATE)
        && let Ok(date) = DateTimeParser::new().parse_timestamp(header)
    {
        set(date);
    }
    Ok(response)
}

fn set(date: Timestamp) {
    let mut last = LAST_READING.lock().unwrap_or_else(PoisonError::into_inner);
    let (of_node, taken) = (Timestamp::now(), Instant::now());
    let time = choose(date, of_node, last.map(Reading::now));
    let is_of_node = time == of_node;
    if !is_of_node && last.is_none_or(|last| last.is_of_node) {
        let seconds_ahead = of_node.duration_since(date).as_secs();
        tracing::warn!(seconds_ahead, "this node's clock is wrong; using the API server's");
    }
    *last = Some(Reading { time, taken, is_of_node });
}

/// Returns the first time that agrees with the API server's `date`. The other two are finer than it.
fn choose(date: Timestamp, of_node: Timestamp, counted_on: Option<Timestamp>) -> Timestamp {
    let agrees = |time: &Timestamp| time.duration_since(date).unsigned_abs() <= TOLERANCE;
    [of_node].into_iter().chain(counted_on).find(agrees).unwrap_or(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_clock_counts_only_while_it_agrees_with_the_api_servers() {
        let at = |milliseconds| Timestamp::from_millisecond(milliseconds).unwrap();
        let date = at(600_000);
        assert_eq!(choose(date, at(600_900), Some(at(600_100))), at(600_900));
        for wrong in [at(0), at(603_000), at(1_200_000)] {
            assert_eq!(choose(date, wrong, Some(at(600_100))), at(600_100));
            assert_eq!(choose(date, wrong, Some(wrong)), date);
            assert_eq!(choose(date, wrong, None), date);
        }
    }
}
