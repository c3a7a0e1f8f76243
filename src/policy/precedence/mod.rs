//! Which policies a write must end up with. The mutator stamps them, and the validator checks that it did.

mod inheritance;
mod namespaces;
mod raising;

pub use inheritance::{Inheritable, Inheritance, Stamp, namespace_defaults};
pub use namespaces::{check_namespace_annotations, warn_of_new_policies};
pub use raising::{all_as_raised, as_raised, due_retain, may_be_raised, raised_for_replacement};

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
    let mut hold = keeping::hold(facts, old, new).await;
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
        mutation
            .warnings
            .push(format!("this counts as setting {}, so the object stays detached", Key::Detach));
    }
    let sources = Sources {
        reconcile: stamp(facts, annotations, reconcile, &mut mutation),
        deletion: stamp(facts, annotations, deletion, &mut mutation),
    };
    // An object from before the installation gets no `policy-source` until a policy is stamped on it.
    let has_policy_source = old
        .map_or(annotations.has(Key::Deletion) || annotations.has(Key::Reconcile), |old| {
            old.has(Key::Source)
        });
    let policy_source = sources.to_string();
    if (has_policy_source || annotations.has(Key::Source) || !mutation.annotations.is_empty())
        && annotations.get(Key::Source) != Some(&policy_source)
    {
        mutation.annotations.push((Key::Source, policy_source));
    }
    // The finalizer is stripped only by the write that detaches. Stripping it from every update would make the
    // controller loop, so the validator refuses its return instead.
    if annotations.has_detach() && old.is_none_or(|old| !old.has_detach()) {
        mutation.finalizers.extend(
            (0..new.finalizers.len()).filter(|index| new.finalizers[*index] == Finalizer::Controller),
        );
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
    precedence_outcomes(facts, write, Freshness::Fresh)
        .await
        .into_iter()
        .fold(Verdict::default(), Verdict::and)
}

async fn precedence_outcomes(facts: Facts<'_>, write: Write<'_>, freshness: Freshness) -> [Checked; 2] {
    let mut inheritance = Inheritance::new(facts, write.new, freshness);
    inheritance.trust_stamped_defaults();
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
    let write_safe = || {
        Advice::unlocked(write.new)
            .offer(P::SAFE)
            .map(|value| format!("write {value}, or "))
            .unwrap_or_default()
    };
    if lowers && annotations.has(key) && inheritance.floor::<P>().await? == P::SAFE {
        let namespace = Quoted(&write.new.namespace);
        let text =
            format!("Namespace {namespace} locks it at {safe:?}; {}have the lock lifted", write_safe());
        return Err(Code::Locked.at(key, text).into());
    }
    match wanted {
        Some(Stamp { value, source }) if value == P::SAFE => {
            let text = format!(
                "it resolves to {safe:?} (source: {}) but was not stamped; {}try again. \
                 If this persists, the mutating webhook is not being called",
                source.as_str(),
                write_safe()
            );
            Err(Code::Unstamped.at(key, text).into())
        }
        _ => Ok(()),
    }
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

/// What a write does to one policy. "Precedence" in docs/annotations.md gives the rules.
enum Case<P> {
    /// Its value is not allowed. It is left as it is, for the validator to refuse.
    Invalid,
    /// A create that does not set it.
    CreatedWithout,
    /// A create with the object's own value.
    CreatedWithOwn(Stamp<P>),
    /// A create with a value that `policy-source` marks as inherited, as in a dump or the mutator's second pass.
    CreatedWithInherited(Stamp<P>),
    /// An update of an object from before the installation that still does not set it.
    StillAbsent,
    /// An update that leaves it out. `before` is `None` if the stored value was not allowed.
    Dropped { before: Option<Stamp<P>> },
    /// An update that keeps its value.
    Unchanged { before: Stamp<P>, after: Stamp<P> },
    /// An update to a value that `policy-source` marks as inherited.
    ChangedToInherited { before: Option<Stamp<P>>, after: Stamp<P> },
    /// An update in which somebody chose this value.
    Edited(P),
}

impl<P: Policy> Case<P> {
    fn of(old: Option<&Annotations>, new: &Annotations, is_copied: bool) -> Self {
        if new.is_invalid::<P>() {
            return Self::Invalid;
        }
        let Some(old) = old else {
            return match stored::<P>(new) {
                None => Self::CreatedWithout,
                Some(stamp) if stamp.source.is_inherited() => Self::CreatedWithInherited(stamp),
                Some(stamp) => Self::CreatedWithOwn(stamp),
            };
        };
        match (stored::<P>(old), stored::<P>(new)) {
            (_, None) if !old.has(P::KEY) => Self::StillAbsent,
            (before, None) => Self::Dropped { before },
            (Some(before), Some(after)) if before.value == after.value => Self::Unchanged { before, after },
            (before, Some(after))
                if after.source.is_inherited()
                    && (is_copied || !looks_edited(old, new.stated_source::<P>(), after.value)) =>
            {
                Self::ChangedToInherited { before, after }
            }
            (_, Some(after)) => Self::Edited(after.value),
        }
    }
}

async fn wanted<P: Inheritable>(
    inheritance: &mut Inheritance<'_>,
    old: Option<&Annotations>,
    new: &Annotations,
    applied: Applied,
) -> Wanted<P> {
    let is_copied = applied.is_copied(P::KEY);
    let stamp = match Case::<P>::of(old, new, is_copied) {
        Case::Invalid | Case::StillAbsent => return Ok(None),
        Case::CreatedWithout => inheritance.resolve().await?,
        Case::CreatedWithOwn(stamp) => stamp,
        Case::CreatedWithInherited(stamp)
            if stamp.source != Source::Implied && !inheritance.may_inherit::<P>() =>
        {
            inheritance.resolve().await?
        }
        Case::CreatedWithInherited(stamp) => safer_of(stamp, inheritance).await?,
        Case::Dropped { before } => dropped(before, inheritance).await?,
        Case::Unchanged { before, after } => unchanged(before, after, inheritance).await?,
        // Only an own value lowers a policy, so one that is marked as inherited counts as left out.
        Case::ChangedToInherited { before: Some(before), after } if after.value == P::LAX => {
            let stamp = dropped(Some(before), inheritance).await?;
            if stamp.value == P::SAFE {
                inheritance.warnings.push(format!(
                    "{} stays {:?}, because the manifest's {} marks its value as inherited; remove that to change it",
                    P::KEY, P::SAFE.as_str(), Key::Source
                ));
            }
            stamp
        }
        Case::ChangedToInherited { after, .. } => safer_of(after, inheritance).await?,
        Case::Edited(value) => Stamp { value, source: Source::Object },
    };
    // The API server may call the mutator a second time, with our patch applied, and that call must change nothing. It sees
    // a changed value under an unchanged `policy-source` as a person's edit, and would mark it `object`. So if this stamp
    // will look like that, it is marked `object` now.
    let is_still_copied = is_copied && new.policy() == Some(stamp.value);
    let is_own =
        !is_still_copied && old.is_some_and(|old| looks_edited(old, Some(stamp.source), stamp.value));
    Ok(Some(if is_own { Stamp { source: Source::Object, ..stamp } } else { stamp }))
}

/// An unchanged value keeps its stored source, whatever the write puts into `policy-source`.
async fn unchanged<P: Inheritable>(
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
async fn safer_of<P: Inheritable>(
    inherited: Stamp<P>,
    inheritance: &mut Inheritance<'_>,
) -> Checked<Stamp<P>> {
    if inherited.value == P::SAFE {
        return Ok(inherited);
    }
    let now = inheritance.resolve::<P>().await?;
    Ok(if now.value > inherited.value { now } else { inherited })
}

/// What takes the place of a policy that an update left out. `before` is `None` if it was not allowed.
async fn dropped<P: Inheritable>(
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
