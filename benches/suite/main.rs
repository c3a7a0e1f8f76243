//! `make bench`. docs/performance.md has the method and the figures. Arguments pick parts; none runs them all.

#[path = "../../tests/support/mod.rs"]
mod support;

mod burst;
mod check;
mod cluster;
mod comeback;
mod flood;
mod plot;
mod reviews;
mod rivals;
mod scale;
mod seats;
mod throughput;

use std::time::{Duration, Instant};

const PARTS: [(&str, fn()); 12] = [
    ("throughput", throughput::run),
    ("api", cluster::creates),
    ("adoption", cluster::adoptions),
    ("burst", burst::run),
    ("seats", seats::burst),
    ("idle", seats::idle),
    ("comeback", comeback::run),
    ("held", comeback::held),
    ("scale", scale::run),
    ("audit", scale::audit_alone),
    ("check", check::run),
    ("flood", flood::run),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [role, port, folder] = &arguments[..]
        && role == "echo"
    {
        return rivals::serve_echo(port, folder.as_ref());
    }
    // `cargo test --all-targets` runs this program too, unoptimised and without that flag.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let wanted: Vec<&String> = arguments.iter().filter(|argument| !argument.starts_with('-')).collect();
    assert!(
        wanted.iter().all(|it| PARTS.iter().any(|(name, _)| name == it)),
        "the parts are {:?}",
        PARTS.map(|it| it.0)
    );
    for (name, run) in
        PARTS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
    {
        println!("\n## {name}\n");
        run();
    }
}

#[derive(Default)]
struct Samples(Vec<Duration>);

impl Samples {
    fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.0.push(began.elapsed());
        result
    }

    /// In milliseconds.
    fn percentile(&mut self, percent: usize) -> f64 {
        self.0.sort_unstable();
        self.0[self.0.len() * percent / 100].as_secs_f64() * 1000.0
    }

    /// Two table cells: p50 and p99.
    fn cells(&mut self) -> String {
        format!("{:.2} ms | {:.2} ms", self.percentile(50), self.percentile(99))
    }
}

fn table(header: &str) {
    println!("| {header} |\n|{}", "---|".repeat(header.split('|').count()));
}
