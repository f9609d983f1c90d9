//! Logging to standard error, with one JSON object on each line.
//!
//! Every admission review logs a line. tracing's own formatter and one write per line would cost more
//! than the review itself, so lines are formatted here, and review lines are written in batches.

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

/// Lines with this tracing target are buffered. Any other line is written at once.
pub const BATCHED: &str = "gpugate::review";
/// How long a line may stay in the buffer. A `kill -9` loses the lines that are still in it.
const FLUSH_DELAY: Duration = Duration::from_millis(20);
const BATCH_BYTES: usize = 64 << 10;

static BUFFER: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static HAS_LINES: Condvar = Condvar::new();

/// Installs the logger, and starts the thread that flushes its buffer.
pub fn start(filter: &str) -> Result<(), ParseError> {
    tracing_subscriber::registry().with(filter.parse::<Targets>()?).with(JsonLayer).init();
    std::thread::spawn(|| {
        loop {
            // Release the lock before sleeping, so that more lines can join the batch.
            drop(HAS_LINES.wait_while(buffer(), |lines| lines.is_empty()));
            std::thread::sleep(FLUSH_DELAY);
            flush();
        }
    });
    Ok(())
}

pub fn flush() {
    write_out(&mut buffer());
}

fn buffer() -> MutexGuard<'static, Vec<u8>> {
    BUFFER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_out(lines: &mut Vec<u8>) {
    // If standard error cannot be written, there is nowhere to report that.
    let _ = std::io::stderr().write_all(lines);
    lines.clear();
}

struct JsonLayer;

impl<S: Subscriber> Layer<S> for JsonLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = JsonLine(Vec::with_capacity(512));
        let _ = write!(
            line.0,
            r#"{{"timestamp":"{:.6}","level":"{}""#,
            jiff::Timestamp::now(),
            event.metadata().level()
        );
        event.record(&mut line);
        line.0.extend(b"}\n");

        let mut lines = buffer();
        let is_first = lines.is_empty();
        lines.extend(line.0);
        if event.metadata().target() != BATCHED || lines.len() >= BATCH_BYTES {
            write_out(&mut lines);
        } else if is_first {
            HAS_LINES.notify_one();
        }
    }
}

struct JsonLine(Vec<u8>);

impl JsonLine {
    fn add(&mut self, field: &Field, value: impl Serialize) {
        self.0.push(b',');
        let _ = serde_json::to_writer(&mut self.0, field.name());
        self.0.push(b':');
        let _ = serde_json::to_writer(&mut self.0, &value);
    }
}

impl Visit for JsonLine {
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
