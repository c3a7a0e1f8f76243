//! Checks objects as they are stored, for `audit` and LifecycleStatus. Nothing here asks Coder.

use jiff::{SignedDuration, Timestamp};

use super::precedence::{Inheritance, Stamp};
use super::twins::{self, By};
use super::{
    Advice, Facts, Failure, Freshness, adoption, advice, annotations, plain_names, tenancy, validate,
};
use crate::config::Config;
use crate::model::{
    Annotations, Carrier, Code, Deletion, Finalizer, Finding, Hold, Key, Namespace, Object, Ownership, Place,
    Policy, Quoted, Reconcile, Secret, Source, Wait,
};

/// The result of looking for the CoderOwnership of an object's ID.
#[derive(Clone, Copy)]
pub enum OwnershipLookup<'a> {
    Found(&'a Ownership),
    Missing,
    /// The caller may not read it, or already knows that it is in order.
    Skipped,
}

impl<'a> From<Option<&'a Ownership>> for OwnershipLookup<'a> {
    fn from(ownership: Option<&'a Ownership>) -> Self {
        ownership.map_or(Self::Missing, Self::Found)
    }
}

/// A controller takes a moment to delete a target, so a leak is reported only once it has been seen in Coder.
pub fn leak_finding(ownership: &Ownership) -> Option<Finding> {
    let target = &ownership.spec.target;
    ownership.status.leaked_since.map(|_| {
        Code::Leaked.because(format!(
            "it was deleted with the policy \"delete\", but {target} is still in Coder; clear it out with `coder-lifecycle purge {}`",
            target.id
        ))
    })
}

/// Reports an ownership that keeps its target from being adopted and that the webhook cannot release: one that cannot
/// be decoded, or one whose holder's kind is no longer configured.
pub fn stuck_ownership(config: &Config, name: &str, ownership: Option<&Ownership>) -> Option<Finding> {
    let why = match ownership.map(|ownership| (ownership.is_released(), &ownership.spec.holder)) {
        None => "it cannot be decoded".to_owned(),
        Some((false, holder)) if config.kind_by_name(&holder.group, &holder.kind).is_none() => {
            format!("its holder's kind, {}, is no longer configured", Quoted(&holder.kind))
        }
        Some(_) => return None,
    };
    let free = advice::free_ownership(name);
    Some(Code::Unverified.because(format!("{why}, so its target stays owned; {free}")))
}

pub fn namespace_findings(namespace: &Annotations) -> Vec<Finding> {
    let mut findings = annotations::findings(Carrier::Namespace, namespace, Advice::for_namespace(namespace));
    findings.extend(standing_consent(namespace));
    findings
}

/// For a Namespace that has a retained credential in it. Its DELETE needed consent, unless that was not reviewed.
pub fn stuck_namespace(name: &str, namespace: &Namespace) -> Option<Finding> {
    (namespace.terminating && namespace.annotations.reason().is_none()).then(|| {
        Code::Stuck.because(format!(
            "it is being deleted, and stays because a retained credential would be lost. Run `coder-lifecycle backup -n \
             {name}`, and then set {} on the Namespace to your reason. Once it has gone, create it and its control plane \
             again, and run `coder-lifecycle restore`",
            Key::AllowLoss
        ))
    })
}

/// On a Namespace or a Secret, `allow-loss` consents for as long as it is there.
pub fn standing_consent(annotations: &Annotations) -> Option<Finding> {
    let text = format!(
        "it says {}, so deleting it is not refused; remove it unless that is still meant",
        Quoted(annotations.reason()?)
    );
    Some(Code::LessSafe.at(Key::AllowLoss, text))
}

/// A released ownership outlasts its target only if it keeps a Secret.
pub fn missing_finding(ownership: &Ownership) -> Option<Finding> {
    let (target, since) = (&ownership.spec.target, ownership.status.missing_since?);
    Some(Code::NotFound.because(format!(
        "Coder has not had the retained {target} since {since}. Its Secret stays for a week, in case Coder's database is restored. \
         To remove it now, run `coder-lifecycle purge {}`",
        target.id
    )))
}

/// What is wrong with the object itself. [`audit_target`] looks at what it shares with others.
pub async fn audit(facts: Facts<'_>, object: &Object) -> Vec<Finding> {
    let advice = advice::advice(facts, object).await;
    let mut findings = annotations::findings(Carrier::Object, &object.annotations, advice);
    findings.extend(annotations::unsupported_observe(object, advice));
    findings.extend(annotations::check_retainable(object));
    findings.extend(annotations::check_secret_in_reach(facts.config, object));
    findings.extend(stuck(object, facts.now));
    findings.extend(plain_names::offenders(object).last().map(plain_names::finding));
    if let Some(finding) = validate::check_scope(facts, object).await {
        findings.push(finding);
        return findings;
    }
    if object.annotations.has(Key::Adopt) {
        findings.extend(adoption::check_adoptable(object));
    }

    let mut inheritance = Inheritance::new(facts, object, Freshness::Cached);
    findings.extend(less_safe::<Reconcile>(&object.annotations, &mut inheritance, advice).await);
    inheritance.implies_retain |= object.annotations.observes();
    findings.extend(less_safe::<Deletion>(&object.annotations, &mut inheritance, advice).await);

    if let Some(declared) = object.declared().filter(|_| facts.config.checks_names_of(&object.kind))
        && !object.is_detached()
    {
        let outcome = async {
            let (tenancy, _) = tenancy::check_declared_tenant(facts, object, &declared).await?;
            tenancy::check_control_plane(facts, object, &tenancy.deployment).await
        };
        if let Ok(Some(finding)) | Err(Failure::Denied(finding)) = outcome.await {
            findings.push(finding);
        }
    }
    findings
}

pub async fn audit_target(facts: Facts<'_>, object: &Object, lookup: OwnershipLookup<'_>) -> Option<Finding> {
    if !object.holds_target() || object.namespace.is_empty() {
        return None;
    }
    let ownership = if let OwnershipLookup::Found(ownership) = lookup { Some(ownership) } else { None };
    let is_anothers = ownership
        .is_some_and(|ownership| !ownership.is_released() && !ownership.spec.holder.has_name_of(object));
    let let_go = advice::how_to_let_go(&object.kind);
    if is_anothers || (object.managed_id().is_some() && twins::has_twin(facts, object, By::Id).await) {
        let text = format!("another object has the same ID; {let_go} one of them");
        return Some(Code::AlreadyOwned.because(text));
    }
    if twins::has_twin(facts, object, By::Name).await {
        let fix = format!("{let_go} the one that should not have it, and leave the other as it is");
        return Some(Code::Exists.because(format!("another managing object declares the same name; {fix}")));
    }
    let text = match ownership.filter(|ownership| ownership.is_bound_to(object)) {
        Some(ownership) => match ownership.unverified_reason() {
            Some(why) => format!("its ownership is not verified ({why}); look at the target in Coder"),
            None => return missing_target(object, ownership),
        },
        None if object.has_pending_adoption() && !matches!(lookup, OwnershipLookup::Skipped) => {
            let fix = "remove the annotation and add it again";
            format!("it has no ownership, so its adoption never passed the checks; {fix}")
        }
        None => return None,
    };
    Some(Code::Unverified.at(Key::Adopt, text))
}

/// Whether only Coder can tell if the object is inside its tenant, as when it names the organization `default`.
pub async fn is_tenant_undecided(facts: Facts<'_>, object: &Object) -> bool {
    let Some(declared) = object.declared().filter(|_| !object.is_detached()) else { return false };
    matches!(tenancy::check_declared_tenant(facts, object, &declared).await, Ok((_, false)))
}

/// The annotations that mend an object's `less-safe` findings, as far as they would be admitted. Each value is a
/// safe one, so writing them can lower nothing.
pub async fn safer_values(
    facts: Facts<'_>,
    object: &Object,
    findings: &[Finding],
) -> Vec<(Key, &'static str)> {
    let less_safe = findings.iter().filter(|finding| finding.code == Code::LessSafe);
    let is_found = |key| less_safe.clone().any(|finding| finding.place == Place::Value(key));
    let advice = advice::advice(facts, object).await;
    let observes = is_found(Key::Reconcile) && advice.obstacle(Reconcile::Observe).is_none();
    let retains = (observes || is_found(Key::Deletion)) && advice.obstacle(Deletion::Retain).is_none();
    let retain = retains.then(|| (Key::Deletion, Deletion::Retain.as_str()));
    retain.into_iter().chain(observes.then(|| (Key::Reconcile, Reconcile::Observe.as_str()))).collect()
}

/// An object that has stayed in a state which should pass within moments.
pub fn stuck(object: &Object, now: Timestamp) -> Option<Finding> {
    let is_long_ago = |time: Timestamp| now.duration_since(time) > SignedDuration::from_mins(2);
    let is_old = object.created.is_some_and(is_long_ago);
    let is_being_deleted = object.auto_detach.is_some() || object.has(Finalizer::Linger);
    if object.is_waiting() && object.wait == Some(Wait::NameTaken) {
        let text = format!(
            "it is held, because {} is taken; choose another name, or bring the target back with `coder-lifecycle restore`",
            object.describe_target()
        );
        return Some(Code::Exists.because(text));
    }
    if is_being_deleted {
        let text = "the webhook has neither finished nor undone its deletion; run `coder-lifecycle doctor`, and read the webhook's log";
        return object.grace_from.is_none_or(is_long_ago).then(|| Code::Stuck.because(text));
    }
    Some(Code::Stuck.because(match object.hold.filter(|_| !object.terminating) {
        Some(Hold::ByCommand) => "`restore` or `move` has left it held, so no controller manages it; run that again to see why",
        Some(Hold::SinceCreation) if is_old && object.resumes.is_some() => {
            "it is held until it can be resumed; `kubectl describe` shows why"
        }
        Some(Hold::SinceCreation) if is_old && object.is_waiting() => {
            "it is held until its control plane is ready, its organization exists and its name has been checked; \
             `kubectl describe` shows which is missing"
        }
        Some(Hold::SinceCreation) if is_old => {
            "it is held and has no status, so no controller manages it; run `coder-lifecycle restore`, or delete it"
        }
        None if is_old && lacks_credential(object) => {
            "its controller has recorded no credential for it, and may be making one after another in Coder; read the \
             controller's log, and see that no ResourceQuota refuses the Secret"
        }
        _ => return None,
    }))
}

fn lacks_credential(object: &Object) -> bool {
    let should_have_one = object.kind.secret.is_some() && object.declared().is_some() && object.manages();
    should_have_one && !object.terminating && object.recorded_secret.is_none()
}

/// The name of the Secret that has to be guarded for the object, if there is one.
pub fn secret_to_guard<'a>(config: &Config, object: &'a Object) -> Option<&'a str> {
    let is_due = object.retains_credential() && object.manages() && !object.terminating;
    object.recorded_secret.as_deref().filter(|_| is_due && config.may_read_secrets_in(&object.namespace))
}

/// The webhook is asked about a Secret only if an ownership or a governed object owns it. `secret` is [`secret_to_guard`].
pub fn unguarded(object: &Object, secret: Option<&Secret>) -> Option<Finding> {
    if secret.is_some_and(|secret| secret.is_owned_by(object) || secret.keepers().next().is_some()) {
        return None;
    }
    let why = match secret.map(Secret::controller) {
        None => "it is missing; put it back with `coder-lifecycle restore`, or its controller makes another credential".to_owned(),
        Some(Some(tool)) => format!(
            "{tool} controls it; remove that owner reference, and have that tool leave the Secret alone"
        ),
        Some(None) => "it has no owner, and no ownership keeps it yet; see that a tenant entry or a control plane covers the \
                       object, and run `coder-lifecycle doctor`"
            .to_owned(),
    };
    let name = Quoted(object.recorded_secret.as_deref()?);
    Some(Code::Stuck.because(format!("it is retained, but its Secret {name} is not guarded, because {why}")))
}

fn missing_target(object: &Object, ownership: &Ownership) -> Option<Finding> {
    let (target, since) = (object.describe_target_and_id(), ownership.status.missing_since?);
    let fix =
        "find out who deleted it there, and then have the controller make another or delete this object";
    Some(Code::NotFound.because(format!("Coder has not had {target} since {since}; {fix}")))
}

/// An object's own lax value is a decision, so it is reported only under a lock.
async fn less_safe<P: Policy>(
    annotations: &Annotations,
    inheritance: &mut Inheritance<'_>,
    advice: Advice<'_>,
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
    let fix = advice.offer(P::SAFE).map(|value| format!("; write {value} on the object")).unwrap_or_default();
    Some(Code::LessSafe.at(P::KEY, format!("it is {lax:?}, but {why}{fix}")))
}
