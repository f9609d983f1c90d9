//! One JSON object for each line, on standard error.
//!
//! There is a line for every review. The stock formatter and a write for each would cost more than
//! the review itself, so lines are formatted here, and those of reviews are written in batches.

use std::fmt::Debug;
use std::io::Write;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::{ParseError, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// The target of lines that may wait for others.
pub const BATCHED: &str = "gpugate::review";
/// For how long, and so how much a `kill -9` can lose.
const DELAY: Duration = Duration::from_millis(20);
const BATCH: usize = 64 << 10;

static WAITING: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static HAS_LINES: Condvar = Condvar::new();

pub fn start(filter: &str) -> Result<(), ParseError> {
    tracing_subscriber::registry().with(filter.parse::<Targets>()?).with(Lines).init();
    std::thread::spawn(|| {
        loop {
            drop(HAS_LINES.wait_while(waiting(), |lines| lines.is_empty()));
            std::thread::sleep(DELAY);
            flush();
        }
    });
    Ok(())
}

pub fn flush() {
    write_out(&mut waiting());
}

fn waiting() -> MutexGuard<'static, Vec<u8>> {
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_out(lines: &mut Vec<u8>) {
    // A log that cannot be written has nowhere to say so.
    let _ = std::io::stderr().write_all(lines);
    lines.clear();
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Line(Vec::with_capacity(512));
        let _ = write!(
            line.0,
            r#"{{"timestamp":"{:.6}","level":"{}""#,
            jiff::Timestamp::now(),
            event.metadata().level()
        );
        event.record(&mut line);
        line.0.extend(b"}\n");

        let mut lines = waiting();
        let is_first = lines.is_empty();
        lines.extend(line.0);
        if event.metadata().target() != BATCHED || lines.len() >= BATCH {
            write_out(&mut lines);
        } else if is_first {
            HAS_LINES.notify_one();
        }
    }
}

struct Line(Vec<u8>);

impl Line {
    fn add(&mut self, field: &Field, value: impl Serialize) {
        self.0.push(b',');
        let _ = serde_json::to_writer(&mut self.0, field.name());
        self.0.push(b':');
        let _ = serde_json::to_writer(&mut self.0, &value);
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field, format_args!("{value:?}"));
    }
}
