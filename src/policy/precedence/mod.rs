//! Which policies a write must end up with. The mutator stamps them, and the validator checks that it did.

mod inheritance;
mod namespaces;
mod raising;

pub use inheritance::{Inheritance, Stamp, namespace_defaults};
pub use namespaces::{check_namespace_annotations, warn_of_new_policies};
pub use raising::{all_as_raised, as_raised, due_retain, raised_for_replacement};

use crate::model::{
    AUTO_DETACHED, Annotations, Applied, Code, Control, Deletion, Finalizer, Key, Mutation, Object, Policy,
    Quoted, Reconcile, Source, Sources,
};
use crate::policy::{Advice, Checked, Facts, Freshness, Verdict, Write, keeping};

/// `Ok(None)` leaves the annotation as it is: absent on an older object, or with a value that is not allowed.
type Wanted<P> = Checked<Option<Stamp<P>>>;

pub async fn mutate(facts: Facts<'_>, old: Option<&Object>, new: &Object, applied: Applied) -> Mutation {
    if let Some(source) = applied.raises {
        return raising::raise(new, source, applied);
    }
    // The future is boxed because it is much larger than the rest, and each caller would copy it.
    let mut hold = Box::pin(keeping::hold(facts, old, new)).await;
    if hold == Mutation::default() {
        return stamp_policies(facts, old, new, applied).await;
    }
    let mut held = new.clone();
    hold.apply(&mut held);
    let mut mutation = stamp_policies(facts, old, &held, applied).await;
    mutation.annotations.append(&mut hold.annotations);
    mutation.removed.append(&mut hold.removed);
    Mutation { resumes: hold.resumes, wait: hold.wait, ..mutation }
}

async fn stamp_policies(facts: Facts<'_>, old: Option<&Object>, new: &Object, applied: Applied) -> Mutation {
    let mut inheritance = Inheritance::new(facts, new, Freshness::Fresh);
    let is_auto_detached = |object: &Object| object.control() == Control::AutoDetached;
    let ends_auto_detach = applied.sets_detach && old.is_some_and(is_auto_detached) && is_auto_detached(new);
    let (old, annotations) = (old.map(|old| &old.annotations), &new.annotations);
    let (reconcile, deletion) = wanted_policies(&mut inheritance, old, annotations, applied).await;

    let mut mutation = Mutation { warnings: inheritance.warnings, ..Mutation::default() };
    if ends_auto_detach {
        mutation.removed.push(AUTO_DETACHED);
        let warning = format!("this counts as setting {}, so the object stays detached", Key::Detach);
        mutation.warnings.push(warning);
    }
    let sources = Sources {
        reconcile: stamp(facts, annotations, reconcile, &mut mutation),
        deletion: stamp(facts, annotations, deletion, &mut mutation),
    };
    // An object from before the installation gets no `policy-source` until a policy is stamped on it.
    let sets_a_policy = annotations.has(Key::Deletion) || annotations.has(Key::Reconcile);
    let has_policy_source = old.map_or(sets_a_policy, |old| old.has(Key::Source));
    let policy_source = sources.to_string();
    if (has_policy_source || annotations.has(Key::Source) || !mutation.annotations.is_empty())
        && annotations.get(Key::Source) != Some(&policy_source)
    {
        mutation.annotations.push((Key::Source, policy_source));
    }
    // The finalizer is stripped only by the write that detaches. Stripping it from every update would make the
    // controller loop, so the validator refuses its return instead.
    if annotations.has_detach() && old.is_none_or(|old| !old.has_detach()) {
        let is_controllers = |index: &usize| new.finalizers[*index] == Finalizer::Controller;
        mutation.finalizers.extend((0..new.finalizers.len()).filter(is_controllers));
    }
    mutation
}

/// Adds the wanted value to the mutation, and returns the source to put into `policy-source`.
fn stamp<P: Policy>(
    facts: Facts<'_>,
    annotations: &Annotations,
    wanted: Wanted<P>,
    mutation: &mut Mutation,
) -> Source {
    let Ok(Some(Stamp { value, source })) = wanted else {
        let unstamped = if annotations.has(P::KEY) { Source::Object } else { Source::Default };
        return annotations.source::<P>().unwrap_or(unstamped);
    };
    // An absent policy means the lax value anyway, and leaving it absent lets a later mutating webhook add its own.
    let stays_absent = !facts.config.stamp_defaults
        && (value, source) == (P::LAX, Source::Default)
        && !annotations.has(P::KEY);
    if annotations.policy() != Some(value) && !stays_absent {
        mutation.annotations.push((P::KEY, value.as_str().to_owned()));
    }
    source
}

/// Refuses a write that is less safe than the mutator would have left it, or than a lock allows.
pub async fn check_precedence(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    let annotations = &write.new.annotations;
    // The mutator has just read the Namespace fresh for every inherited value. If the cache agrees with it,
    // there is no need to read again.
    if write.old.is_none() && is_settled::<Deletion>(annotations) && is_settled::<Reconcile>(annotations) {
        let outcomes = precedence_outcomes(facts, write, Freshness::Cached).await;
        if outcomes.iter().all(Result::is_ok) {
            return Verdict::default();
        }
    }
    let [reconcile, deletion] = precedence_outcomes(facts, write, Freshness::Fresh).await;
    Verdict::from(reconcile).and(deletion)
}

async fn precedence_outcomes(facts: Facts<'_>, write: Write<'_>, freshness: Freshness) -> [Checked; 2] {
    let mut inheritance = Inheritance::new(facts, write.new, freshness);
    inheritance.trusts_stamped_defaults = true;
    let old = write.old.map(|old| &old.annotations);
    // The mutator has already looked at the applied manifest, and `policy-source` holds what it found.
    let annotations = &write.new.annotations;
    let applied = Applied { sets_deletion_policy: annotations.says_delete(), ..Applied::default() };
    let (reconcile, deletion) = wanted_policies(&mut inheritance, old, annotations, applied).await;
    [check(&mut inheritance, write, reconcile).await, check(&mut inheritance, write, deletion).await]
}

fn is_settled<P: Policy>(annotations: &Annotations) -> bool {
    annotations.effective::<P>() == P::SAFE || annotations.source::<P>().is_some_and(Source::is_inherited)
}

async fn check<P: Policy>(inheritance: &mut Inheritance<'_>, write: Write<'_>, wanted: Wanted<P>) -> Checked {
    let (key, safe, annotations) = (P::KEY, P::SAFE.as_str(), &write.new.annotations);
    if annotations.effective::<P>() == P::SAFE || annotations.is_invalid::<P>() {
        return Ok(());
    }
    let wanted = wanted?;
    let lowers = write.old.is_none_or(|old| old.annotations.effective::<P>() == P::SAFE);
    let offer = Advice::unlocked(write.new).offer(P::SAFE);
    let write_safe = offer.map(|value| format!("write {value}, or ")).unwrap_or_default();
    if lowers && annotations.has(key) && inheritance.floor::<P>().await? == P::SAFE {
        let namespace = Quoted(&write.new.namespace);
        let text = format!("Namespace {namespace} locks it at {safe:?}; {write_safe}have the lock lifted");
        return Err(Code::Locked.at(key, text).into());
    }
    let Some(Stamp { source, .. }) = wanted.filter(|stamp| stamp.value == P::SAFE) else { return Ok(()) };
    let text = format!(
        "it resolves to {safe:?} (source: {}) but was not stamped; {write_safe}try again. If this persists, the mutating \
         webhook is not being called",
        source.as_str()
    );
    Err(Code::Unstamped.at(key, text).into())
}

/// Resolves both policies. The reconcile policy comes first, because `observe` implies `retain`.
async fn wanted_policies(
    inheritance: &mut Inheritance<'_>,
    old: Option<&Annotations>,
    new: &Annotations,
    applied: Applied,
) -> (Wanted<Reconcile>, Wanted<Deletion>) {
    let reconcile = wanted::<Reconcile>(inheritance, old, new, applied).await;
    let observes = matches!(reconcile, Ok(Some(Stamp { value: Reconcile::Observe, .. })));
    inheritance.implies_retain |= observes;
    let mut deletion = wanted::<Deletion>(inheritance, old, new, applied).await;

    let inherits_delete = match &deletion {
        Ok(Some(stamp)) => stamp.value == Deletion::Delete && stamp.source.is_inherited(),
        Ok(None) => !new.has(Key::Deletion),
        Err(_) => false,
    };
    let newly_implied = old.is_some_and(|old| {
        (observes && !old.observes()) || (new.has(Key::Adopt) && new.get(Key::Adopt) != old.get(Key::Adopt))
    });
    if inherits_delete && newly_implied {
        deletion = Ok(Some(match applied.sets_deletion_policy && new.has(Key::Deletion) {
            true => Stamp { value: Deletion::Delete, source: Source::Object },
            false => Stamp { value: Deletion::Retain, source: Source::Implied },
        }));
    } else if let (true, None, Err(unresolved)) = (inherits_delete, old, &reconcile) {
        // The unknown reconcile policy might have implied `retain`.
        deletion = Err(unresolved.clone());
    }
    (reconcile, deletion)
}

/// The value that a write must end up with for one policy. "Defaults and locks" in docs/annotations.md gives the rules.
async fn wanted<P: Policy>(
    inheritance: &mut Inheritance<'_>,
    old: Option<&Annotations>,
    new: &Annotations,
    applied: Applied,
) -> Wanted<P> {
    // A value that is not allowed stays for the validator to refuse, and an object from before the installation may have none.
    if new.is_invalid::<P>() || (!new.has(P::KEY) && old.is_some_and(|old| !old.has(P::KEY))) {
        return Ok(None);
    }
    let Some(old) = old else {
        return Ok(Some(match stored::<P>(new) {
            Some(own) if !own.source.is_inherited() => own,
            // It is marked as inherited in a dump, and in the mutator's second call.
            Some(stamp) if stamp.source == Source::Implied || inheritance.may_inherit::<P>() => {
                safer_of(stamp, inheritance).await?
            }
            _ => inheritance.resolve().await?,
        }));
    };
    let is_copied = applied.is_copied(P::KEY);
    let is_chosen = |after: Stamp<P>| {
        !after.source.is_inherited()
            || (!is_copied && looks_edited(old, new.stated_source::<P>(), after.value))
    };
    let stamp = match (stored::<P>(old), stored::<P>(new)) {
        (before, None) => dropped(before, inheritance).await?,
        (Some(before), Some(after)) if before.value == after.value => {
            unchanged(before, after, inheritance).await?
        }
        (_, Some(after)) if is_chosen(after) => Stamp { source: Source::Object, ..after },
        // Only an own value lowers a policy, so one that is marked as inherited counts as left out.
        (Some(before), Some(after)) if after.value == P::LAX => {
            let stamp = dropped(Some(before), inheritance).await?;
            if stamp.value == P::SAFE {
                inheritance.warnings.push(format!(
                    "{} stays {:?}, because the manifest's {} marks its value as inherited; remove that to change it",
                    P::KEY, P::SAFE.as_str(), Key::Source
                ));
            }
            stamp
        }
        (_, Some(after)) => safer_of(after, inheritance).await?,
    };
    // The API server may call the mutator a second time, with our patch applied, and that call must change nothing. It sees
    // a changed value under an unchanged `policy-source` as a person's edit, and would mark it `object`. So if this stamp
    // will look like that, it is marked `object` now.
    let is_still_copied = is_copied && new.policy() == Some(stamp.value);
    let is_own = !is_still_copied && looks_edited(old, Some(stamp.source), stamp.value);
    Ok(Some(if is_own { Stamp { source: Source::Object, ..stamp } } else { stamp }))
}

/// An unchanged value keeps its stored source, whatever the write puts into `policy-source`.
async fn unchanged<P: Policy>(
    before: Stamp<P>,
    after: Stamp<P>,
    inheritance: &mut Inheritance<'_>,
) -> Checked<Stamp<P>> {
    // There is one exception. A manifest drops its own `delete`, and the mutator stamps the `delete` that it inherits. If the
    // mutator is then called a second time, it sees the same value with a new source, and must not put the old source back.
    // An own `retain` stays when it is dropped, so this never happens to one.
    let was_resolved_again = before.source == Source::Object
        && after.source.is_inherited()
        && (P::KEY == Key::Reconcile || after.value == P::LAX)
        && inheritance.resolve::<P>().await? == after;
    Ok(if was_resolved_again { after } else { before })
}

/// Whether a value looks like a person's edit. A person changes the value and leaves `policy-source` as it was,
/// whereas the mutator changes both. An implied `retain` is always the mutator's.
fn looks_edited<P: Policy>(old: &Annotations, source: Option<Source>, value: P) -> bool {
    let is_implied = source == Some(Source::Implied) && value == P::SAFE;
    old.policy() != Some(value) && old.stated_source::<P>() == source && !is_implied
}

fn stored<P: Policy>(annotations: &Annotations) -> Option<Stamp<P>> {
    Some(Stamp { value: annotations.policy()?, source: annotations.source::<P>()? })
}

/// An inherited value against what resolves now. It keeps its source on a tie.
async fn safer_of<P: Policy>(inherited: Stamp<P>, inheritance: &mut Inheritance<'_>) -> Checked<Stamp<P>> {
    if inherited.value == P::SAFE {
        return Ok(inherited);
    }
    let now = inheritance.resolve::<P>().await?;
    Ok(if now.value > inherited.value { now } else { inherited })
}

/// What takes the place of a policy that an update left out. `before` is `None` if it was not allowed.
async fn dropped<P: Policy>(
    before: Option<Stamp<P>>,
    inheritance: &mut Inheritance<'_>,
) -> Checked<Stamp<P>> {
    match before {
        Some(inherited) if inherited.source.is_inherited() => Ok(inherited),
        Some(own) if P::KEY == Key::Deletion => {
            let stamp = if own.value == P::SAFE { own } else { inheritance.resolve().await? };
            let (key, value) = (P::KEY, stamp.value.as_str());
            let how = if stamp.value == P::SAFE { "; only writing \"delete\" ends that" } else { "" };
            inheritance.warnings.push(format!("{key} was removed and is {value:?} now{how}"));
            Ok(stamp)
        }
        _ => inheritance.resolve().await,
    }
}
