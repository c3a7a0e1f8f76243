//! Which decisions leave a Kubernetes Event, and what it says.

use super::Decision;
use super::telemetry::{self, is_refused_finalizer};
use crate::cluster::{Events, Occurrence};
use crate::config::Config;
use crate::model::{ControlPlane, Object, Quoted};
use crate::policy::Effect;
use crate::review::{Review, Subject};

pub fn occurrence(config: &Config, review: &Review, decision: &Decision) -> Option<Occurrence> {
    let (reply, effect) = (&decision.reply, decision.effect.as_ref());
    if review.dry_run || is_refused_finalizer(config, review, reply) {
        return None;
    }
    let objects = telemetry::objects(review);
    // Whatever led to it, a controller's write of another ID shows that the target has been replaced.
    let replaced_id = objects.and_then(|(old, new)| {
        let (before, after) = (old?.recorded_id.as_deref()?, new.recorded_id.as_deref()?);
        (before != after).then_some(before)
    });
    let is_lowered = objects.is_some_and(|(old, new)| old.is_some_and(|old| new.ends_retain_of(old)));
    let (reason, verb) = match (reply.allowed(), effect) {
        (false, _) => (Events::DENIED, "was refused"),
        (true, Some(Effect::None)) if replaced_id.is_some() => ("Replace", "records"),
        (true, Some(Effect::Resume)) => ("Adopt", "resumes"),
        (true, Some(Effect::Adopt)) => ("Adopt", "adopts"),
        (true, Some(Effect::Replace(_))) => ("Replace", "replaces"),
        (true, Some(Effect::Delete)) => ("Delete", "deletes"),
        (true, Some(Effect::Keep)) => ("Keep", "keeps"),
        (true, _) if is_lowered => ("Lowered", "no longer retains"),
        (true, _) => return None,
    };
    let subject = objects
        .map(|(old, new)| effect.map_or(new, |effect| effect.subject(old, new)))
        .filter(|object| object.has_target());
    let (target, user) = (subject.map(Object::describe_target_and_id), Quoted(&review.requester.username));
    let mut rest = match (reply.allowed(), target) {
        (true, Some(target)) => format!("{verb} {target}"),
        (true, None) => format!("was admitted: {}", reply.warnings.join("; ")),
        (false, target) => format!(
            "{verb}{}: {}",
            target.map(|target| format!(" for {target}")).unwrap_or_default(),
            reply.findings()
        ),
    };
    rest.extend(
        replaced_id.filter(|_| reply.allowed()).map(|id| format!(" in place of the ID {}", Quoted(id))),
    );
    let consent = decision
        .consent
        .as_deref()
        .map(|reason| format!(", whose reason is {:?},", reason.chars().take(300).collect::<String>()));
    let (group, kind, namespace) = match (objects, &review.subject) {
        (Some((_, new)), _) => (new.kind.group.as_str(), &new.kind.name, &new.namespace),
        (_, Subject::OwnershipDelete(_)) => (crate::model::GROUP, &review.kind_label, &review.namespace),
        (_, Subject::CrdDelete(_) | Subject::OwnershipsCrdDelete) => {
            ("apiextensions.k8s.io", &review.kind_label, &review.namespace)
        }
        (_, Subject::ControlPlane(..)) => (ControlPlane::GROUP, &review.kind_label, &review.namespace),
        (_, Subject::Secret(..)) => ("", &review.kind_label, &review.namespace),
        _ => ("", &review.kind_label, &review.name),
    };
    Some(Occurrence {
        api_version: format!("{group}/{}", review.version).trim_start_matches('/').to_owned(),
        kind: kind.clone(),
        namespace: namespace.clone(),
        name: review.name.clone(),
        // Each try of a create has a new UID, so with that a refused create would never be folded.
        uid: objects.filter(|(old, _)| old.is_some() || reply.allowed()).map(|(_, new)| new.uid.clone()),
        action: review.operation,
        reason,
        is_warning: !reply.allowed()
            || matches!(reason, "Replace" | "Delete" | "Lowered")
            || objects.is_none(),
        note: format!("{} by {user}{} {rest}", review.operation, consent.unwrap_or_default()),
    })
}
