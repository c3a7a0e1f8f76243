//! The log line and the metrics of one decision.

use std::time::Duration;

use crate::cluster::probe;
use crate::metrics::{Decision, METRICS};
use crate::review::{Reply, Review};

pub fn decision(review: &Review, reply: &Reply, elapsed: Duration) {
    // The probe is denied by design, every ten seconds. It would drown the real denials.
    if review.kind_label == probe::KIND_LABEL {
        return;
    }
    let hook = review.hook.as_str();
    let outcome = match reply {
        _ if !reply.allowed() => "denied",
        _ if !reply.codes.is_empty() => "warned",
        Reply { patch: Some(_), .. } => "patched",
        _ => "allowed",
    };
    let codes = reply.codes.iter().map(|code| code.as_str()).chain(reply.codes.is_empty().then_some("none"));
    for code in codes {
        METRICS
            .decisions
            .get_or_create(&Decision { hook, kind: review.kind_label.clone(), outcome, code })
            .inc();
    }
    METRICS.duration.get_or_create(&[("hook", hook)]).observe(elapsed.as_secs_f64());

    tracing::info!(
        hook,
        outcome,
        codes = (!reply.codes.is_empty()).then(|| reply.joined_codes()),
        operation = review.operation,
        kind = review.kind_label,
        namespace = cut(&review.namespace),
        name = cut(&review.name),
        user = cut(&review.requester.username),
        dry_run = review.dry_run.then_some(true),
        uid = review.uid,
        micros = u64::try_from(elapsed.as_micros()).unwrap_or(u64::MAX),
        reason = (!reply.allowed()).then(|| reply.message()),
        "decision"
    );
}

/// To the length of the longest Kubernetes name. Both log formats quote and escape what is left.
fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(253)]
}
