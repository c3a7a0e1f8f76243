//! The status guard: only a controller may write the fields by which it finds its target.

use super::{Access, ClusterFacts, Evaluator, Verdict, Write};
use crate::config::Config;
use crate::model::{Answer, Code, Kind, Requester};

impl Evaluator<'_> {
    /// Whether the write counts as the controller's. RBAC is asked only if the answer matters.
    pub(super) async fn is_from_controller(self, write: Write<'_>, verdict: &mut Verdict) -> Answer<bool> {
        let controllers = &self.config.controllers;
        if controllers.is_empty() || controllers.contains(&write.requester.username) {
            return Ok(true);
        }
        if !write.changes_id() && !write.changes_attempt() && changed_recorded_fields(write).is_empty() {
            return Ok(false);
        }
        let new = write.new;
        if has_controller(self.config, self.cluster, &new.kind, &new.namespace).await? {
            return Ok(false);
        }
        // Refusing the real controller's ID would make it replace its target on every retry.
        let resource = &new.kind.resource;
        verdict
            .warnings
            .push(format!("nobody in `controllers` may update {resource}/status, so it is unguarded"));
        verdict.unguarded_status = true;
        Ok(true)
    }
}

/// Whether anybody in `controllers` may write the kind's status in a namespace, or in all if that is empty.
pub async fn has_controller(
    config: &Config,
    cluster: &dyn ClusterFacts,
    kind: &Kind,
    namespace: &str,
) -> Answer<bool> {
    for controller in config.controllers.iter().map(|username| Requester::named(username)) {
        for verb in ["update", "patch"] {
            let access = Access {
                verb,
                group: &kind.group,
                resource: &kind.plural,
                subresource: Some("status"),
                namespace,
                name: "",
            };
            if cluster.allows(&controller, access).await? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// For a write that is not the controller's.
pub fn guard(write: Write<'_>, verdict: &mut Verdict) {
    let mut fields = changed_recorded_fields(write);
    if write.starts_attempt() {
        fields.extend(write.new.kind.fields.create_attempt.as_ref().map(ToString::to_string));
    }
    if !fields.is_empty() {
        verdict.add(Code::StatusForbidden.because(format!(
            "only the controller may change {}, which decides what it creates and deletes in Coder; leave that \
             out of the write, or add a controller's username to `controllers`",
            fields.join(", ")
        )));
    }
}

fn changed_recorded_fields(write: Write<'_>) -> Vec<String> {
    let before = |index: usize| write.old.and_then(|old| old.recorded.get(index)?.as_ref());
    let fields = write.new.kind.fields.recorded.iter().zip(&write.new.recorded).enumerate();
    fields
        .filter(|(index, (_, after))| before(*index) != after.as_ref())
        .map(|(_, (at, _))| at.to_string())
        .collect()
}
