//! The lifecycle annotations of an object or a Namespace, and the annotations and labels that look like them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Deletion, Key, Locks, Lookalike, Policy, Reconcile, Source, TargetId};

/// What a set of annotations is written on: a governed object or a Namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Object,
    Namespace,
}

impl Carrier {
    /// Whether `key` has an effect on this carrier.
    pub fn takes(self, key: Key) -> bool {
        match key {
            Key::Deletion | Key::Reconcile | Key::AllowLoss => true,
            Key::Adopt | Key::Detach | Key::Source => self == Self::Object,
            Key::Locks => self == Self::Namespace,
        }
    }
}

/// An annotation or label whose key was probably meant to be one of our annotations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookalikeKey {
    pub key: String,
    pub value: String,
    pub is_label: bool,
    pub meaning: Lookalike,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations(Arc<Content>);

/// Most objects have one of a few sets of annotations, so copies share this.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Content {
    values: [Option<Box<str>>; Key::ALL.len()],
    lookalikes: Vec<LookalikeKey>,
}

/// The last few distinct sets of annotations, which further objects can share.
#[derive(Default)]
pub struct RecentAnnotations(VecDeque<Annotations>);

impl RecentAnnotations {
    pub fn share(&mut self, annotations: &mut Annotations) {
        const MAX_RECENT: usize = 16;
        match self.0.iter().find(|recent| *recent == annotations) {
            Some(equal) => annotations.clone_from(equal),
            None => {
                self.0.truncate(MAX_RECENT - 1);
                self.0.push_front(annotations.clone());
            }
        }
    }
}

impl Annotations {
    /// The most lookalikes that are kept for each meaning. More would make messages unreadably long, and comparing them
    /// takes quadratic time.
    const MAX_LOOKALIKES: usize = 32;

    /// Stores an annotation if its key is ours or a lookalike. `value` is called only if it is stored.
    pub fn read_annotation(&mut self, key: &str, value: impl FnOnce() -> String) {
        match Key::exact(key) {
            Some(ours) => self.set(ours, Some(&value())),
            None => self.read_lookalike(key, value, false, Lookalike::of(key)),
        }
    }

    /// Stores a label as a lookalike if its key is, or nearly is, one of our annotation keys.
    pub fn read_label(&mut self, key: &str, value: impl FnOnce() -> String) {
        let meaning = Key::exact(key).map(Lookalike::NearMiss).or_else(|| Lookalike::of(key));
        self.read_lookalike(key, value, true, meaning.filter(|meaning| *meaning != Lookalike::Foreign));
    }

    fn read_lookalike(
        &mut self,
        key: &str,
        value: impl FnOnce() -> String,
        is_label: bool,
        meaning: Option<Lookalike>,
    ) {
        let Some(meaning) = meaning else { return };
        if self.0.lookalikes.iter().filter(|lookalike| lookalike.meaning == meaning).count()
            < Self::MAX_LOOKALIKES
        {
            Arc::make_mut(&mut self.0).lookalikes.push(LookalikeKey {
                key: key.to_owned(),
                value: value(),
                is_label,
                meaning,
            });
        }
    }

    /// Whether `retain` stands in a label or under a misspelt key, and no `delete` of the object's own overrules it.
    pub fn has_misplaced_retain(&self) -> bool {
        let is_retain = |lookalike: &LookalikeKey| {
            lookalike.meaning == Lookalike::NearMiss(Key::Deletion)
                && lookalike.value.eq_ignore_ascii_case(Deletion::Retain.as_str())
        };
        self.0.lookalikes.iter().any(is_retain) && !self.says_delete()
    }

    pub fn get(&self, key: Key) -> Option<&str> {
        self.0.values[key as usize].as_deref()
    }

    pub fn has(&self, key: Key) -> bool {
        self.get(key).is_some()
    }

    pub fn set(&mut self, key: Key, value: Option<&str>) {
        Arc::make_mut(&mut self.0).values[key as usize] = value.map(Box::from);
    }

    pub fn lookalikes(&self) -> &[LookalikeKey] {
        &self.0.lookalikes
    }

    /// The policy, if it is present and valid.
    pub fn policy<P: Policy>(&self) -> Option<P> {
        self.get(P::KEY).and_then(P::parse)
    }

    /// The policy as a controller reads it: an absent or invalid value counts as `delete` or `manage`.
    pub fn effective<P: Policy>(&self) -> P {
        self.policy().unwrap_or(P::LAX)
    }

    pub fn is_invalid<P: Policy>(&self) -> bool {
        self.has(P::KEY) && self.policy::<P>().is_none()
    }

    pub fn retains(&self) -> bool {
        self.effective::<Deletion>() == Deletion::Retain
    }

    pub fn observes(&self) -> bool {
        self.effective::<Reconcile>() == Reconcile::Observe
    }

    pub fn has_detach(&self) -> bool {
        self.get(Key::Detach) == Some("true")
    }

    /// Whether a Namespace with these annotations locks the policy at its safe value.
    pub fn locks_safe<P: Policy>(&self) -> bool {
        self.locks_at(P::SAFE)
    }

    pub fn locks_at<P: Policy>(&self, value: P) -> bool {
        self.policy() == Some(value) && self.locks().is_some_and(|locks| locks.keys().contains(&P::KEY))
    }

    /// Whether the deletion policy is the object's own or implied, as opposed to inherited.
    pub fn has_chosen_deletion(&self) -> bool {
        matches!(self.source::<Deletion>(), Some(Source::Object | Source::Implied))
    }

    pub fn adopt(&self) -> Option<TargetId> {
        self.get(Key::Adopt).and_then(TargetId::parse)
    }

    /// The reason in `allow-loss`, unless that is blank.
    pub fn reason(&self) -> Option<&str> {
        self.get(Key::AllowLoss).filter(|reason| !reason.trim().is_empty())
    }

    pub fn locks(&self) -> Option<Locks> {
        self.get(Key::Locks).and_then(Locks::parse)
    }

    /// What `policy-source` says about a policy, whether or not the policy is there.
    pub fn stated_source<P: Policy>(&self) -> Option<Source> {
        Source::stated_in(self.get(Key::Source)?, P::KEY)
    }

    /// Where a present, valid policy came from.
    pub fn source<P: Policy>(&self) -> Option<Source> {
        Some(match (self.stated_source::<P>(), self.policy::<P>()?) {
            // Only `retain` can be implied, so a `delete` with that source is treated as a default.
            (Some(Source::Implied), value) if value == P::LAX => Source::Default,
            (stated, _) => stated.unwrap_or(Source::Object),
        })
    }

    /// Whether the object itself says `delete`, as opposed to inheriting it or saying nothing.
    pub fn says_delete(&self) -> bool {
        !self.retains() && self.source::<Deletion>() == Some(Source::Object)
    }
}
