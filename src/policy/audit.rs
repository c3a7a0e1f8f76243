//! Judges objects as they are stored, for `audit` and LifecycleStatus. Nothing here asks Coder.

use super::inheritance::{Inheritable, Inheritance, Stamp};
use super::{Evaluator, Failure, Freshness, Tenancy, adoption, honors, syntax};
use crate::config::Config;
use crate::model::{
    Annotations, Carrier, Code, Deletion, Finding, Key, Object, Ownership, Reconcile, Reference, Source,
    fingerprint,
};

/// What is known of an object's target beyond the object itself.
pub struct Evidence<'a> {
    ownership: Option<Option<&'a Ownership>>,
    shares_id: bool,
    shares_name: bool,
}

impl<'a> Evidence<'a> {
    /// `ownership` is that of the object's ID, and its outer `None` means that records could not be read.
    /// `is_shared` says whether another object has one of its [`stakes`].
    pub fn new(
        ownership: Option<Option<&'a Ownership>>,
        stakes: [Option<u64>; 2],
        is_shared: impl Fn(u64) -> bool,
    ) -> Self {
        let [shares_id, shares_name] = stakes.map(|stake| stake.is_some_and(&is_shared));
        Self { ownership, shares_id, shares_name }
    }
}

/// Hashes of the ID and the name that a managing object lays claim to. Two objects with an equal one are at odds.
/// Hashes, so that a pass over a whole cluster keeps a few bytes an object.
pub fn stakes(config: &Config, object: &Object) -> [Option<u64>; 2] {
    let (Some(declared), Some(tenancy), true) =
        (object.declared(), Tenancy::of(config, object), object.manages())
    else {
        return [None, None];
    };
    let target_type = declared.target_type;
    let hash = |what: String| fingerprint((tenancy.deployment, target_type, what));
    let scope = if target_type.has_owner() { &declared.owner } else { &declared.organization };
    let scope = scope.as_ref().map(Reference::text).unwrap_or_default().to_lowercase();
    [
        object.id().map(|id| hash(id.to_string())),
        Some(hash(format!("{scope}/{}", target_type.unique_name(&declared.name)))),
    ]
}

pub fn namespace_findings(namespace: &Annotations) -> Vec<Finding> {
    syntax::findings(Carrier::Namespace, namespace)
}

impl Evaluator<'_> {
    pub async fn audit(self, object: &Object, evidence: Evidence<'_>) -> Vec<Finding> {
        let mut findings = syntax::findings(Carrier::Object, &object.annotations);
        findings.extend(honors::unsupported_observe(object));
        if object.annotations.has(Key::Adopt) && object.kind.target_type.is_none() {
            findings.push(adoption::unsupported(object));
        }

        let mut inheritance = Inheritance::new(self, object, Freshness::Cached);
        findings.extend(less_safe::<Reconcile>(&object.annotations, &mut inheritance).await);
        inheritance.implies_retain |= object.annotations.observes();
        findings.extend(less_safe::<Deletion>(&object.annotations, &mut inheritance).await);

        if let Some(declared) = object.declared().filter(|_| !self.config.tenants.is_empty())
            && !object.annotations.is_detached()
            && let Err(Failure::Denied(finding)) = self.check_tenant_offline(object, &declared)
        {
            findings.push(finding);
        }
        findings.extend(target_finding(object, &evidence));
        findings
    }
}

/// An object's own lax value is a decision, so it is reported only under a lock.
async fn less_safe<P: Inheritable>(
    annotations: &Annotations,
    inheritance: &mut Inheritance<'_>,
) -> Option<Finding> {
    if annotations.effective::<P>() == P::SAFE || annotations.is_invalid::<P>() {
        return None;
    }
    let (lax, safe) = (P::LAX.as_str(), P::SAFE.as_str());
    let why = if inheritance.floor::<P>().await.ok()? == P::SAFE {
        format!("its Namespace locks {safe:?}")
    } else {
        let Stamp { value, source } = inheritance.resolve::<P>().await.ok()?;
        if value == P::LAX || annotations.source::<P>() == Some(Source::Object) {
            return None;
        }
        format!("a new object would get {safe:?} (source: {})", source.as_str())
    };
    Some(Code::LessSafe.at(P::KEY, format!("it is {lax:?}, but {why}; write {safe:?} on the object")))
}

fn target_finding(object: &Object, evidence: &Evidence<'_>) -> Option<Finding> {
    if !object.manages() {
        return None;
    }
    let ownership = evidence.ownership.flatten();
    let is_anothers = ownership.is_some_and(|it| !it.is_released() && !it.spec.holder.has_name_of(object));
    if evidence.shares_id || is_anothers {
        return Some(
            Code::AlreadyOwned.because("another object has the same ID; detach or delete one of them"),
        );
    }
    if evidence.shares_name {
        return Some(
            Code::Exists.because("another managing object declares the same name; rename or detach one"),
        );
    }
    let text = match ownership.filter(|ownership| ownership.is_held_by(object)) {
        Some(ownership) => format!("its ownership is not verified ({}); look at the target in Coder", ownership.unverified_reason()?),
        None if object.has_pending_adoption() && evidence.ownership.is_some() => {
            "it has no ownership, so its adoption never passed the checks; remove the annotation and add it again".into()
        }
        None => return None,
    };
    Some(Code::Unverified.at(Key::Adopt, text))
}
