//! The annotations and labels of an object or a Namespace that the contract cares about.

use super::{Deletion, Key, Locks, Lookalike, Policy, Reconcile, Source, TargetId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Object,
    Namespace,
}

impl Carrier {
    pub fn takes(self, key: Key) -> bool {
        match key {
            Key::Deletion | Key::Reconcile => true,
            Key::Adopt | Key::Detach | Key::Source => self == Self::Object,
            Key::Locks => self == Self::Namespace,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookalikeKey {
    pub key: String,
    pub value: String,
    pub is_label: bool,
    pub meaning: Lookalike,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    values: [Option<Box<str>>; Key::ALL.len()],
    lookalikes: Vec<LookalikeKey>,
}

impl Annotations {
    /// More would only make a message that nobody reads, and comparing them is quadratic.
    const MAX_LOOKALIKES: usize = 32;

    /// Takes note of an annotation. `value` is called only if the key matters.
    pub fn read_annotation(&mut self, key: &str, value: impl FnOnce() -> String) {
        match Key::exact(key) {
            Some(ours) => self.set(ours, Some(&value())),
            None => self.read_lookalike(key, value, false, Lookalike::of(key)),
        }
    }

    pub fn read_label(&mut self, key: &str, value: impl FnOnce() -> String) {
        let meaning = Key::exact(key).map(Lookalike::NearMiss).or_else(|| Lookalike::of(key));
        self.read_lookalike(key, value, true, meaning.filter(|meaning| *meaning != Lookalike::Foreign));
    }

    fn read_lookalike(
        &mut self,
        key: &str,
        value: impl FnOnce() -> String,
        is_label: bool,
        target_type: Option<Lookalike>,
    ) {
        let Some(meaning) = target_type else { return };
        if self.lookalikes.iter().filter(|lookalike| lookalike.meaning == meaning).count()
            < Self::MAX_LOOKALIKES
        {
            self.lookalikes.push(LookalikeKey { key: key.to_owned(), value: value(), is_label, meaning });
        }
    }

    pub fn get(&self, key: Key) -> Option<&str> {
        self.values[key as usize].as_deref()
    }

    pub fn has(&self, key: Key) -> bool {
        self.get(key).is_some()
    }

    pub fn set(&mut self, key: Key, value: Option<&str>) {
        self.values[key as usize] = value.map(Box::from);
    }

    pub fn lookalikes(&self) -> &[LookalikeKey] {
        &self.lookalikes
    }

    /// The policy, if it is present and valid.
    pub fn policy<P: Policy>(&self) -> Option<P> {
        self.get(P::KEY).and_then(P::parse)
    }

    /// The policy as a controller reads it: anything but the safe value is the lax one.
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

    pub fn adopt(&self) -> Option<TargetId> {
        self.get(Key::Adopt).and_then(TargetId::parse)
    }

    pub fn locks(&self) -> Option<Locks> {
        self.get(Key::Locks).and_then(Locks::parse)
    }

    /// What `policy-source` says about a policy, whether or not the policy is there.
    pub fn stated_source<P: Policy>(&self) -> Option<Source> {
        Source::recorded(self.get(Key::Source)?, P::KEY)
    }

    /// Where a present, valid policy came from.
    pub fn source<P: Policy>(&self) -> Option<Source> {
        Some(match (self.stated_source::<P>(), self.policy::<P>()?) {
            // Nothing implies the lax value.
            (Some(Source::Implied), value) if value == P::LAX => Source::Default,
            (claimed, _) => claimed.unwrap_or(Source::Object),
        })
    }

    /// Whether the object itself says `delete`, as opposed to inheriting it or saying nothing.
    pub fn says_delete(&self) -> bool {
        !self.retains() && self.source::<Deletion>() == Some(Source::Object)
    }
}
