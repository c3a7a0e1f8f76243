//! The fixes that a message may offer. A fix is offered only if the object would be admitted with it.

use super::annotations::is_secret_out_of_reach;
use super::precedence::Inheritance;
use super::{Facts, Freshness};
use crate::model::{Annotations, Deletion, Honor, Key, Kind, Object, Policy, Reconcile, ShellWord};

/// Knows which policy values one object or Namespace may be given.
#[derive(Clone, Copy)]
pub struct Advice<'a> {
    annotations: &'a Annotations,
    /// `None` for a Namespace.
    kind: Option<&'a Kind>,
    locks_retain: bool,
    locks_observe: bool,
    is_secret_out_of_reach: bool,
}

/// Reads the object's Namespace fresh, so call it only once there is something to advise on.
pub async fn advice<'a>(facts: Facts<'_>, object: &'a Object) -> Advice<'a> {
    let mut inheritance = Inheritance::new(facts, object, Freshness::Fresh);
    // Lowering a policy is refused while the lock is unreadable or invalid, so that counts as a lock here.
    Advice {
        locks_retain: !matches!(inheritance.floor().await, Ok(Deletion::Delete)),
        locks_observe: !matches!(inheritance.floor().await, Ok(Reconcile::Manage)),
        is_secret_out_of_reach: is_secret_out_of_reach(facts.config, object),
        ..Advice::unlocked(object)
    }
}

impl<'a> Advice<'a> {
    /// For advice that no lock can affect.
    pub fn unlocked(object: &'a Object) -> Self {
        Self { kind: Some(&object.kind), ..Self::for_namespace(&object.annotations) }
    }

    pub fn for_namespace(annotations: &'a Annotations) -> Self {
        Self {
            annotations,
            kind: None,
            locks_retain: false,
            locks_observe: false,
            is_secret_out_of_reach: false,
        }
    }

    /// Why writing this value would be refused, if it would.
    pub fn obstacle<P: Policy>(self, value: P) -> Option<&'static str> {
        const LOCKED: &str = "its Namespace locks this policy";
        match (P::KEY, value == P::SAFE) {
            (Key::Deletion, false) if self.locks_retain => Some(LOCKED),
            (Key::Deletion, false) if self.annotations.observes() => Some("it only observes"),
            (Key::Deletion, false) if self.annotations.has_detach() => Some("it is detached"),
            (Key::Deletion, true)
                if self.kind.is_some_and(|kind| !kind.retainable) && !self.annotations.has_detach() =>
            {
                Some("its kind cannot be retained")
            }
            (Key::Deletion, true) if self.is_secret_out_of_reach && !self.annotations.has_detach() => {
                Some("its namespace is not in secretNamespaces")
            }
            (Key::Reconcile, false) if self.locks_observe => Some(LOCKED),
            (Key::Reconcile, true) if self.kind.is_some_and(|kind| !kind.honors(Honor::Observe)) => {
                Some("nothing can keep its controller from writing")
            }
            _ => None,
        }
    }

    /// The value in quotes, with whatever has to be written beside it, or `None` if it would be refused.
    pub fn offer<P: Policy>(self, value: P) -> Option<String> {
        let needs_retain = P::KEY == Key::Reconcile && value == P::SAFE && self.annotations.says_delete();
        let beside = if needs_retain {
            format!(" together with {}: \"retain\"", Key::Deletion)
        } else {
            String::new()
        };
        self.obstacle(value).is_none().then(|| format!("{:?}{beside}", value.as_str()))
    }

    /// What to set so that deleting the object keeps its target. It is `None` if that is set already.
    pub fn keep(self, must_detach: bool) -> Option<String> {
        let needs_detach = must_detach && !self.annotations.has_detach();
        let mut settings = Vec::from_iter(needs_detach.then(|| format!("{}: \"true\"", Key::Detach)));
        if !self.annotations.retains() {
            settings.push(format!("{}: \"retain\"", Key::Deletion));
        }
        (!settings.is_empty()).then(|| format!("set {}", settings.join(" and ")))
    }
}

/// How to make another object of this kind give up its target without harming the target.
pub fn how_to_let_go(kind: &Kind) -> &'static str {
    if kind.finalizer.is_some() { "retain and detach" } else { "retain and delete" }
}

/// How to free a target whose ownership the webhook can no longer release by itself.
pub fn free_ownership(name: &str) -> String {
    format!(
        "if no object manages that target any more, have an administrator run `kubectl delete coderownership {}`",
        ShellWord(name)
    )
}
