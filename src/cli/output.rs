//! Standard output that behaves like kubectl's: it uses colour only on a terminal, and ignores a closed pipe.

use std::io::{self, BufWriter, Stdout, Write};

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tabwriter::TabWriter;

pub use crate::model::cell;
use crate::model::{Annotations, Object, Policy, Source};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Out {
    stdout: BufWriter<Stdout>,
    pub has_colour: bool,
}

impl Out {
    pub fn new() -> Self {
        let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Self { stdout: BufWriter::new(io::stdout()), has_colour }
    }

    pub fn style(&self, colour: AnsiColor) -> Style {
        if self.has_colour { Style::new().bold().fg_color(Some(colour.into())) } else { Style::new() }
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *self, value)?;
        writeln!(self)
    }

    /// Returns a writer that aligns tab-separated cells into columns each time it is flushed.
    pub fn table(&mut self) -> TabWriter<&mut Self> {
        TabWriter::new(self).padding(3)
    }
}

/// Treats a closed pipe as success, so that the exit status still reflects the findings when output is piped to `head`.
fn unless_closed<T>(outcome: io::Result<T>, otherwise: T) -> io::Result<T> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(otherwise) } else { Err(error) })
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.stdout.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.stdout.flush(), ())
    }
}

/// Prints a message for the user on standard error. It stays one line, whatever text has gone into it.
pub fn notice(line: &str) {
    let _ = writeln!(io::stderr(), "{}", line.replace(char::is_control, " "));
}

/// Such as `team-a/CoderProvisioner/ci`.
pub fn label(Object { namespace, kind, name, .. }: &Object) -> String {
    format!("{}/{}/{}", cell(namespace), kind.name, cell(name)).trim_start_matches('/').to_owned()
}

/// A policy as a controller reads it, and where it came from.
#[derive(Serialize)]
pub struct PolicyView {
    value: &'static str,
    source: &'static str,
}

impl PolicyView {
    pub fn of<P: Policy>(annotations: &Annotations) -> Self {
        let unstamped = if annotations.has(P::KEY) { "invalid" } else { "unstamped" };
        Self {
            value: annotations.effective::<P>().as_str(),
            source: annotations.source::<P>().map_or(unstamped, Source::as_str),
        }
    }
}

impl std::fmt::Display for PolicyView {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.value, self.source)
    }
}

/// A counter on standard error, which is drawn only on a terminal.
pub fn progress(message: &'static str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{spinner} {msg}: {human_pos}")?;
    Ok(ProgressBar::no_length().with_style(style).with_message(message))
}
