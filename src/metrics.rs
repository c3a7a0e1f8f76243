//! Prometheus metrics. Every label value comes from the code or the configuration, never from a request.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type ConfiguredLabels<const N: usize> = [(&'static str, String); N];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

#[derive(Clone, Debug, Hash, PartialEq, Eq, prometheus_client::encoding::EncodeLabelSet)]
pub struct Decision {
    pub hook: &'static str,
    pub kind: String,
    pub outcome: &'static str,
    pub code: &'static str,
}

/// Declares each metric once: its name, which is also its field, its type and its help text.
macro_rules! metrics {
    ($($name:ident: $type:ty $(= $value:expr)?, $help:literal;)*) => {
        pub struct Metrics {
            registry: Registry,
            $(pub $name: $type,)*
        }

        impl Metrics {
            fn new() -> Self {
                let mut registry = Registry::with_prefix("coder_lifecycle");
                $(
                    let $name: $type = metrics!(@initial $($value)?);
                    registry.register(stringify!($name), $help, $name.clone());
                )*
                Self { registry, $($name),* }
            }
        }
    };
    (@initial) => { Default::default() };
    (@initial $value:expr) => { $value };
}

metrics! {
    decisions: Family<Decision, Counter>, "Reviews answered, once for each code. The outcome is allowed, patched, warned or denied";
    review_duration_seconds: Family<Labels<1>, Histogram> = Family::new_with_constructor(buckets), "Time to decide";
    refusals: Family<Labels<1>, Counter>, "Calls refused before any decision. The reason is handshake, as with a wrong caBundle, or malformed, internal, or the limit that was met";
    coder_requests: Family<ConfiguredLabels<2>, Counter>, "Calls to Coder. Each replica also tries each token once a minute";
    certificate_expiry_timestamp_seconds: Gauge, "When the serving certificate expires";
    watch_healthy: Family<ConfiguredLabels<1>, Gauge>, "Whether a watch is synced";
    status_unguarded: Family<ConfiguredLabels<1>, Gauge>, "Whether nobody in controllers may write a kind's status";
    unverified_ownerships: Gauge, "Bound ownerships that are not Verified, on the leader";
    findings: Family<Labels<1>, Gauge>, "Audit findings of stored objects, on the leader";
    retained_targets: Gauge, "Targets that were kept when their object went, on the leader";
    missing_retained_targets: Gauge, "Retained targets that Coder no longer has, on the leader";
    leaked_targets: Gauge, "Targets that outlived an object that said delete, on the leader";
    events: Family<Labels<1>, Counter>, "Occurrences that deserve an Event, by whether it was written, folded, dropped or failed";
    dropped_log_lines: Counter, "Log lines that were dropped because standard error did not take them in time";
    leader: Gauge, "Whether this replica is the leader, which does the background work";
    ready: Gauge, "Whether this replica is ready";
    reachable: Gauge, "Whether the API server called the webhook for the last probe, on the leader";
    lease_renewed_timestamp_seconds: Gauge, "When the Lease was last renewed";
}

fn buckets() -> Histogram {
    Histogram::new([0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0])
}

impl Metrics {
    /// Resets what only the leader counts.
    pub fn stop_leading(&self) {
        self.findings.clear();
        for gauge in [
            &self.leader,
            &self.reachable,
            &self.unverified_ownerships,
            &self.retained_targets,
            &self.missing_retained_targets,
            &self.leaked_targets,
        ] {
            gauge.set(0);
        }
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
