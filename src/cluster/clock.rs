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

use crate::model::time::{MAX_CLOCK_ERROR, Time};

/// A slower answer may have a `Date` that is long past.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(1);
const TOLERANCE: Duration = Duration::from_secs(MAX_CLOCK_ERROR.0);
/// One of several API servers may have a wrong clock too. So a `Date` that agrees with nothing counts only
/// after this time without one that does.
const PATIENCE: Duration = Duration::from_secs(30);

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
    fn at(self, moment: Instant) -> Timestamp {
        self.time.saturating_add(moment.duration_since(self.taken)).unwrap_or(self.time)
    }

    /// Returns the reading for an answer with this `date`. `node` is what the node's clock shows.
    fn next(last: Option<Self>, date: Timestamp, node: Self) -> Self {
        let agrees = |time: Timestamp| time.duration_since(date).unsigned_abs() <= TOLERANCE;
        let with_time = |time| Self { time, is_of_node: false, ..node };
        // A clock that has been wrong must match to the second, or one near the tolerance would come and go.
        let is_node_right = match last {
            Some(last) if !last.is_of_node => node.time.as_second() == date.as_second(),
            _ => agrees(node.time),
        };
        match last {
            _ if is_node_right => node,
            Some(last) if agrees(last.at(node.taken)) => with_time(last.at(node.taken)),
            Some(last) if node.taken.duration_since(last.taken) < PATIENCE => last,
            _ => with_time(date),
        }
    }
}

pub fn now() -> Time {
    timestamp().into()
}

pub fn timestamp() -> Timestamp {
    let last = *LAST_READING.lock().unwrap_or_else(PoisonError::into_inner);
    last.map_or_else(Timestamp::now, |last| last.at(Instant::now()))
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
    let node = Reading { time: Timestamp::now(), taken: Instant::now(), is_of_node: true };
    let next = Reading::next(*last, date, node);
    if !next.is_of_node && last.is_none_or(|last| last.is_of_node) {
        let seconds_ahead = node.time.duration_since(date).as_secs();
        tracing::warn!(seconds_ahead, "this node's clock is wrong; using the API server's");
    }
    *last = Some(next);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many milliseconds the clock is ahead after each answer, which come 300 ms apart.
    /// For each, `skews` has the same of the node's clock and of the API server's.
    fn errors(skews: impl IntoIterator<Item = (i64, i64)>) -> Vec<i64> {
        let (start, mut last) = (Instant::now(), None);
        let answer = |(real, (of_node, of_server)): (i64, (i64, i64))| {
            let taken = start + Duration::from_millis(real.cast_unsigned());
            let time = Timestamp::from_millisecond(real + of_node).unwrap();
            let date = Timestamp::from_second((real + of_server) / 1000).unwrap();
            let next = Reading::next(last, date, Reading { time, taken, is_of_node: true });
            last.insert(next).at(taken).as_millisecond() - real
        };
        (1_000_000..).step_by(300).zip(skews).map(answer).collect()
    }

    #[test]
    fn a_wrong_clock_on_the_node_or_on_one_api_server_does_not_move_the_time() {
        for wrong in [600_000, -600_000] {
            assert_eq!(errors([(0, 0), (wrong, 0), (wrong, 0), (0, 0)]), [0; 4]);
            assert_eq!(errors([(wrong, 0); 200]), [0; 200]);
            assert_eq!(errors([(0, 0), (0, wrong)].repeat(200)), [0; 400]);
        }
    }

    #[test]
    fn a_node_near_the_tolerance_makes_the_time_step_once_at_most() {
        for skew in (-3000..3000).step_by(100) {
            let mut errors = errors([(skew, 0); 300]);
            errors.dedup();
            assert!(errors.len() <= 2 && errors.iter().all(|it| it.abs() <= 2000), "{errors:?}");
        }
    }

    #[test]
    fn the_time_follows_an_api_server_whose_clock_has_been_set_for_good() {
        let errors = errors([(0, 0)].into_iter().chain([(0, 600_000); 110]));
        assert_eq!([errors[99], errors[110]], [0, 600_000]);
    }
}
