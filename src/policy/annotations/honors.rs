//! Keeps a policy from being a false promise where the kind's controller does not implement it.

use crate::config::Config;
use crate::model::{
    Code, Deletion, Finding, Honor, Key, Object, Quoted, Reconcile, Source, UNKNOWN_NAMESPACE,
};
use crate::policy::{Advice, Verdict, Write};

pub fn unsupported_observe(object: &Object, advice: Advice<'_>) -> Option<Finding> {
    let kind = &object.kind;
    (object.annotations.observes() && !kind.honors(Honor::Observe)).then(|| {
        let inherited = object.annotations.source::<Reconcile>().filter(|source| source.is_inherited());
        let from = inherited.map(|source| format!(" (from the {})", source.as_str())).unwrap_or_default();
        let fix = advice.offer(Reconcile::Manage).map_or("have its Namespace's lock lifted".into(), |value| format!("write {value}"));
        let text = format!(
            "the {} controller ignores \"observe\"{from} and would go on writing; {fix}, or, if your controller \
             does honour it, add observe to kinds.{}.honors in the configuration",
            kind.name, kind.resource
        );
        Code::Unsupported.at(Key::Reconcile, text)
    })
}

/// A detached object may say `retain` in any case, since its DELETE passes and so stalls nothing.
fn retains_while_attached(object: &Object) -> bool {
    object.annotations.retains() && !object.annotations.has_detach()
}

pub fn check_retainable(object: &Object) -> Option<Finding> {
    let is_own = object.annotations.source::<Deletion>() == Some(Source::Object);
    (retains_while_attached(object) && is_own && !object.kind.retainable).then(|| {
        let text = format!(
            "a {} cannot be retained, because its controller deletes it or its dependents as part of its work; write \"delete\"",
            object.kind.name
        );
        Code::Unsupported.at(Key::Deletion, text)
    })
}

pub fn check_secret_in_reach(config: &Config, object: &Object) -> Option<Finding> {
    (retains_while_attached(object) && is_secret_out_of_reach(config, object)).then(|| {
        let text = format!(
            "the webhook may not read Secrets in namespace {}, so it could not keep this object's credential; ask an \
             administrator to add the namespace to `secretNamespaces`",
            Quoted(&object.namespace)
        );
        Code::Unsupported.at(Key::Deletion, text)
    })
}

/// Whether the object's credential is in a Secret that the webhook has no right to.
pub fn is_secret_out_of_reach(config: &Config, object: &Object) -> bool {
    object.kind.secret.is_some()
        && object.namespace != UNKNOWN_NAMESPACE
        && !config.may_read_secrets_in(&object.namespace)
}

/// Says what the controller may do to a target that this write takes over.
pub fn warn_of_adoption(write: Write<'_>) -> Vec<String> {
    let (new, mut warnings) = (write.new, Vec::new());
    // Undoing a detach hands the controller nothing that it did not have.
    let is_handed_back = write.old.is_some_and(Object::is_detached_with_id);
    if !new.kind.honors(Honor::Adopt) && !is_handed_back {
        let (kind, target) = (&new.kind.name, new.describe_target());
        warnings
            .push(format!("the {kind} controller ignores {}: it may refuse or rewrite {target}", Key::Adopt));
    }
    if write.changes(Key::Adopt) && new.annotations.source::<Reconcile>().is_none_or(Source::is_inherited) {
        let observe = Advice::unlocked(new).offer(Reconcile::Observe);
        let fix = observe
            .map(|value| format!("; to only read it, set {}: {value}", Key::Reconcile))
            .unwrap_or_default();
        warnings.push(format!("the controller will write to the adopted target{fix}"));
    }
    warnings
}

pub fn warn_of_nothing_to_observe(write: Write<'_>) -> Option<String> {
    let is_pointless = write.new.annotations.observes()
        && !write.new.has_id()
        && (write.changes(Key::Reconcile) || write.changes(Key::Adopt));
    is_pointless.then(|| format!("there is nothing to observe: set {} to the Coder object's ID", Key::Adopt))
}

pub fn check_ungoverned(group: &str, kind: &str) -> Verdict {
    let kind = Quoted(kind);
    if group != crate::model::aggregated::GROUP {
        let text = format!("{kind} is not a configured kind, so it was not checked; is --config missing?");
        return Verdict::warning([text]);
    }
    let text = format!(
        "lifecycle annotations have no effect on a {kind}: its API server runs no admission and drops them, so \
         deleting it always deletes the Coder object; remove them"
    );
    Code::Unsupported.because(text).into()
}
