//! The log line and the metrics of one decision.

use std::time::Duration;

use crate::metrics::{Decision, METRICS};
use crate::model::Kind;
use crate::review::{Reply, Review};

pub fn decision(review: &Review, reply: &Reply, elapsed: Duration) {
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

/// Publishes whether anybody in `controllers` may write the kind's status, and logs an error if nobody may.
pub fn report_status_guard(kind: &Kind, is_guarded: bool) {
    METRICS.status_unguarded.get_or_create(&[("resource", kind.resource.clone())]).set((!is_guarded).into());
    if !is_guarded {
        tracing::error!(
            resource = kind.resource,
            "nobody in `controllers` may update this kind's status, so the status guard is off for it; \
             list its controller's exact username"
        );
    }
}
