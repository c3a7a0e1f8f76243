//! The log line and the metrics of one decision.

use std::time::Duration;

use crate::config::Config;
use crate::metrics::{Decision, METRICS};
use crate::model::{Annotations, Code, Key, Object, Quoted};
use crate::policy::Effect;
use crate::review::{Reply, Review, Subject};

/// Whether this is a controller trying to put its finalizer back on a detached object. Refusing that is how a detach
/// works, and it repeats for as long as the object exists.
pub fn is_refused_finalizer(config: &Config, review: &Review, reply: &Reply) -> bool {
    reply.codes == [Code::Detached] && config.is_controller(&review.requester.username)
}

pub fn decision(config: &Config, review: &Review, decision: &super::Decision, elapsed: Duration) {
    let (hook, reply, effect) = (review.hook.as_str(), &decision.reply, decision.effect.as_ref());
    let outcome = match (reply.allowed(), &reply.codes[..], &reply.patch) {
        (false, ..) => "denied",
        (true, [_, ..], _) => "warned",
        (true, [], Some(_)) => "patched",
        (true, [], None) => "allowed",
    };
    let codes = reply.codes.iter().map(|code| code.as_str()).chain(reply.codes.is_empty().then_some("none"));
    for code in codes {
        METRICS
            .decisions
            .get_or_create(&Decision { hook, kind: review.kind_label.clone(), outcome, code })
            .inc();
    }
    METRICS.review_duration_seconds.get_or_create(&[("hook", hook)]).observe(elapsed.as_secs_f64());

    // A create that is refused never has a target.
    let subject = effect
        .filter(|effect| reply.allowed() || **effect != Effect::Create)
        .and_then(|effect| objects(review).map(|(old, new)| effect.subject(old, new)));
    let target = subject.and_then(Object::declared);
    // The level of a line has to be a constant.
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                hook,
                outcome,
                codes = (!reply.codes.is_empty()).then(|| reply.joined_codes()),
                operation = review.operation,
                kind = review.kind_label,
                namespace = cut(&review.namespace),
                name = cut(&review.name),
                effect = effect.map(Effect::as_str),
                target = target.as_ref().map(|target| cut(&target.name)),
                target_id = subject.and_then(Object::id).map(tracing::field::display),
                changes = changes(&review.subject),
                allow_loss = decision.consent.as_deref().map(cut),
                user = cut(&review.requester.username),
                dry_run = review.dry_run.then_some(true),
                uid = review.uid,
                micros = u64::try_from(elapsed.as_micros()).unwrap_or(u64::MAX),
                reason = (!reply.allowed()).then(|| reply.message()),
                "decision"
            )
        };
    }
    if is_refused_finalizer(config, review, reply) { log!(debug) } else { log!(info) }
}

/// The stored object of a request about a governed object, and the one that it writes or deletes.
pub fn objects(review: &Review) -> Option<(Option<&Object>, &Object)> {
    match &review.subject {
        Subject::Write { old, new, .. } => Some((old.as_ref(), new)),
        Subject::Delete(object, _) => Some((Some(object), object)),
        _ => None,
    }
}

/// Which of our annotations a write changes, such as `coder.com/deletion-policy: "retain" -> "delete"`.
fn changes(subject: &Subject) -> Option<String> {
    let (old, new): (Option<&Annotations>, _) = match subject {
        Subject::Write { old, new, .. } => (old.as_ref().map(|old| &old.annotations), &new.annotations),
        Subject::NamespaceWrite { old, new } => {
            (old.as_ref().map(|old| &*old.annotations), &*new.annotations)
        }
        _ => return None,
    };
    let show = |value: Option<&str>| value.map_or("absent".to_owned(), |value| Quoted(value).to_string());
    let changed = Key::ALL.into_iter().filter_map(|key| {
        let (before, after) = (old.and_then(|old| old.get(key)), new.get(key));
        (before != after).then(|| format!("{key}: {} -> {}", show(before), show(after)))
    });
    Some(changed.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

/// Shortens text to the length of the longest Kubernetes name. Both log formats quote and escape what is left.
fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(253)]
}
