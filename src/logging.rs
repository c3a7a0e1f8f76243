//! Logs on standard error. Lines are gathered and written ten times a second, to keep a system call out of
//! every decision.

use std::io::{self, BufWriter, Stderr, Write};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

static BUFFER: LazyLock<Mutex<BufWriter<Stderr>>> =
    LazyLock::new(|| Mutex::new(BufWriter::with_capacity(64 * 1024, io::stderr())));

struct Buffered;

impl Write for Buffered {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BUFFER.lock().write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        BUFFER.lock().flush()
    }
}

/// Writes out the last lines when dropped.
pub struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = Buffered.flush();
    }
}

pub fn start(format: Format, level: Level) -> Guard {
    // Only our own lines: libraries log the bodies that they fail to parse, and one of those is the CA Secret.
    let ours =
        tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| Buffered)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        Format::Text => ours.with(lines).init(),
        Format::Json => ours.with(lines.json().flatten_event(true)).init(),
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_millis(100));
            let _ = Buffered.flush();
        }
    });
    Guard
}
