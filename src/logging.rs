//! Logs on standard error. A thread of its own writes them, which keeps a system call out of every decision.

use std::io::{self, BufWriter, Stderr, Write};
use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const MAX_QUEUED_LINES: usize = 4096;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Pauses after each write, so that under load the thread wakes once for many lines.
struct Batched(BufWriter<Stderr>);

impl Write for Batched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect(|()| std::thread::sleep(Duration::from_millis(5)))
    }
}

/// Dropping the guard writes out the last lines.
pub fn start(format: Format, level: Level) -> WorkerGuard {
    // Every decision must be logged, so a full queue makes the caller wait.
    let queue = NonBlockingBuilder::default().lossy(false).buffered_lines_limit(MAX_QUEUED_LINES);
    let (writer, guard) = queue.finish(Batched(BufWriter::with_capacity(64 << 10, io::stderr())));
    // Only our own lines are logged: libraries log the bodies that they fail to parse, such as the CA Secret.
    let ours =
        tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    match format {
        Format::Text => ours.with(lines).init(),
        Format::Json => ours.with(lines.json().flatten_event(true)).init(),
    }
    guard
}
