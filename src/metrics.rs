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

pub struct Metrics {
    registry: Registry,
    pub decisions: Family<Decision, Counter>,
    pub duration: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub refusals: Family<Labels<1>, Counter>,
    pub coder_requests: Family<ConfiguredLabels<2>, Counter>,
    pub certificate_expiry: Gauge,
    pub watch_healthy: Family<ConfiguredLabels<1>, Gauge>,
    pub status_unguarded: Family<ConfiguredLabels<1>, Gauge>,
    pub unverified_ownerships: Gauge,
    pub findings: Family<Labels<1>, Gauge>,
    pub retained_targets: Gauge,
    pub leaked_targets: Gauge,
    pub events: Family<Labels<1>, Counter>,
    pub leader: Gauge,
    pub ready: Gauge,
    pub reachable: Gauge,
    pub lease_renewed: Gauge,
}

impl Metrics {
    fn new() -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            to: &mut Registry,
            name: &str,
            help: &str,
            it: M,
        ) -> M {
            to.register(name, help, it.clone());
            it
        }
        let buckets: fn() -> Histogram =
            || Histogram::new([0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0]);
        let mut registry = Registry::with_prefix("coder_lifecycle");
        let to = &mut registry;
        Self {
            decisions: add(to, "decisions", "Reviews answered, once for each code", Family::default()),
            duration: add(
                to,
                "review_duration_seconds",
                "Time to decide",
                Family::new_with_constructor(buckets),
            ),
            refusals: add(to, "refusals", "Calls refused before any decision", Family::default()),
            coder_requests: add(to, "coder_requests", "Calls to Coder", Family::default()),
            certificate_expiry: add(
                to,
                "certificate_expiry_timestamp_seconds",
                "When the serving certificate expires",
                Gauge::default(),
            ),
            watch_healthy: add(to, "watch_healthy", "Whether a watch is synced", Family::default()),
            status_unguarded: add(
                to,
                "status_unguarded",
                "Whether nobody in controllers may write a kind's status",
                Family::default(),
            ),
            unverified_ownerships: add(
                to,
                "unverified_ownerships",
                "Held ownerships that are not Verified, on the leader",
                Gauge::default(),
            ),
            findings: add(
                to,
                "findings",
                "Audit findings of stored objects, on the leader",
                Family::default(),
            ),
            retained_targets: add(
                to,
                "retained_targets",
                "Targets that were kept when their object went, on the leader",
                Gauge::default(),
            ),
            leaked_targets: add(
                to,
                "leaked_targets",
                "Targets that outlived an object that said delete, on the leader",
                Gauge::default(),
            ),
            events: add(
                to,
                "events",
                "What became of each occurrence that deserves an Event",
                Family::default(),
            ),
            leader: add(
                to,
                "leader",
                "Whether this replica is the leader, which does the background work",
                Gauge::default(),
            ),
            ready: add(to, "ready", "Whether this replica is ready", Gauge::default()),
            reachable: add(
                to,
                "reachable",
                "Whether the API server called the webhook for the last probe, on the leader",
                Gauge::default(),
            ),
            lease_renewed: add(
                to,
                "lease_renewed_timestamp_seconds",
                "When the Lease was last renewed",
                Gauge::default(),
            ),
            registry,
        }
    }

    /// Resets what only the leader counts.
    pub fn stop_leading(&self) {
        self.findings.clear();
        for gauge in [
            &self.leader,
            &self.reachable,
            &self.unverified_ownerships,
            &self.retained_targets,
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
