//! The status guard: only a controller may write the fields by which it finds its target, and the name of its Secret.

use serde_json::Value;

use crate::model::{Answer, Code, Finding, Kind, Object, Pointer, Requester};
use crate::policy::{Access, Facts, Verdict, Write};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Controller,
    /// Nobody in `controllers` may write the kind's status, so whoever does counts as its controller. Refusing the real
    /// controller's ID would make it replace its target on every retry.
    StandIn,
    Other,
}

/// RBAC is asked only if the answer matters.
pub async fn writer(facts: Facts<'_>, write @ Write { new, .. }: Write<'_>) -> Answer<Writer> {
    if facts.config.is_controller(&write.requester.username) {
        return Ok(Writer::Controller);
    }
    let is_guarded =
        write.changes_id() || write.changes_attempt() || changed_recorded_fields(write).next().is_some();
    if is_guarded && !has_controller(facts, &new.kind, &new.namespace).await? {
        return Ok(Writer::StandIn);
    }
    Ok(Writer::Other)
}

pub fn check_status(write: Write<'_>, writer: Writer) -> Verdict {
    let resource = &write.new.kind.resource;
    match writer {
        Writer::Controller => Verdict::default(),
        Writer::StandIn => {
            let text = format!("nobody in `controllers` may update {resource}/status, so it is unguarded");
            Verdict { unguarded_status: true, ..Verdict::warning([text]) }
        }
        Writer::Other => forbidden_fields(write).into(),
    }
}

/// Whether anybody in `controllers` may write the kind's status in a namespace, or in all if that is empty.
pub async fn has_controller(facts: Facts<'_>, kind: &Kind, namespace: &str) -> Answer<bool> {
    for controller in &facts.config.controllers {
        if may_write_status(facts, &Requester::named(controller), kind, namespace).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub async fn may_write_status(facts: Facts<'_>, user: &Requester, kind: &Kind, place: &str) -> Answer<bool> {
    let may = |verb| {
        facts.cluster.allows(user, Access { subresource: Some("status"), ..Access::to(verb, kind, place) })
    };
    Ok(may("update").await? || may("patch").await?)
}

/// For a write that is not the controller's.
fn forbidden_fields(write: Write<'_>) -> Option<Finding> {
    let (kind, is_restoring) = (&write.new.kind, is_restoring(write));
    // A restore may name the Secret, and the adopt request checks what it puts into `mirrors`. Any other field it may only clear.
    let is_restorable = |change: &FieldChange<'_>| {
        let is_checked =
            kind.mirrors.contains_key(change.field) || kind.secret.as_ref() == Some(change.field);
        is_restoring && (change.after.is_none() || is_checked)
    };
    let changes =
        changed_recorded_fields(write).filter(|change| !change.is_pruning(kind) && !is_restorable(change));
    let mut fields: Vec<String> = changes.map(|change| change.field.to_string()).collect();
    if write.starts_attempt() && !is_restoring {
        fields.extend(kind.create_attempt.as_ref().map(ToString::to_string));
    }
    (!fields.is_empty()).then(|| {
        Code::StatusForbidden.because(format!(
            "only the controller may change {}, which decides what it does to {}; leave that \
             out of the write, or add a controller's username to `controllers`",
            fields.join(", "),
            write.new.describe_target()
        ))
    })
}

/// Whether the write gives a detached object a status with an ID, or changes what that status records.
pub fn is_restoring(write: Write<'_>) -> bool {
    let changes_a_field = || changed_recorded_fields(write).any(|change| !change.is_pruning(&write.new.kind));
    // No controller acts on it meanwhile.
    let stays_detached = write.new.is_detached() && write.old.is_some_and(Object::is_detached);
    stays_detached && write.new.recorded_id.is_some() && (write.changes_id() || changes_a_field())
}

/// Whether the write removes entries from a `prunable` list, which is a repair that an adopter may make.
pub fn prunes(write: Write<'_>) -> bool {
    changed_recorded_fields(write).any(|change| change.is_pruning(&write.new.kind))
}

struct FieldChange<'a> {
    field: &'a Pointer,
    before: Option<&'a str>,
    after: Option<&'a str>,
}

impl FieldChange<'_> {
    fn is_pruning(&self, kind: &Kind) -> bool {
        let entries = |json: Option<&str>| serde_json::from_str::<Vec<Value>>(json.unwrap_or("[]")).ok();
        kind.prunable.contains(self.field)
            && entries(self.before)
                .zip(entries(self.after))
                .is_some_and(|(before, after)| after.len() < before.len() && is_subsequence(&after, &before))
    }
}

fn is_subsequence(part: &[Value], whole: &[Value]) -> bool {
    let mut rest = whole.iter();
    part.iter().all(|entry| rest.any(|other| other == entry))
}

fn changed_recorded_fields(write: Write<'_>) -> impl Iterator<Item = FieldChange<'_>> {
    let changes = write.new.recorded().enumerate().map(move |(index, (field, after))| FieldChange {
        field,
        before: write.old.and_then(|old| old.recorded.get(index)?.as_deref()),
        after,
    });
    let secret = write.new.kind.secret_in_status().map(|field| FieldChange {
        field,
        before: write.old.and_then(|old| old.recorded_secret.as_deref()),
        after: write.new.recorded_secret.as_deref(),
    });
    changes.chain(secret).filter(|change| change.before != change.after)
}
