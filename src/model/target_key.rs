//! When two objects stand for the same target. The admission checks, the cache and the audit all compare these keys.

use std::ops::RangeInclusive;

use super::{Declared, Object, Principal, Reference, Scope, TargetId, TargetType, fingerprint};

/// A target within one deployment, identified by its ID or by its name. It holds only hashes, so that a pass over
/// a whole cluster keeps a few bytes for each object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TargetKey {
    /// The type with the ID or the name.
    target: u64,
    /// The organization or owner within which a name is unique. The two highest bits say how it is spelt, so that
    /// the keys of one spelling sort together.
    scope: u64,
}

const SPELLING_SHIFT: u32 = 62;

/// The keys of one object's target.
#[derive(Clone, Copy, Debug, Default)]
pub struct TargetKeys {
    /// By the ID that is recorded in its status.
    pub id: Option<TargetKey>,
    /// By the name that it declares.
    pub name: Option<TargetKey>,
    /// By the name in its status, if that is another.
    recorded_name: Option<TargetKey>,
}

impl TargetKey {
    pub fn of_id(target_type: TargetType, id: TargetId) -> Self {
        Self { target: fingerprint((target_type, id)), scope: 0 }
    }

    pub fn of_name(declared: &Declared) -> Self {
        Self::within(declared, declared.unique_within())
    }

    /// The keys of a name under every spelling of its organization or owner. `scope` is what Coder resolved those to.
    pub fn spellings(declared: &Declared, scope: &Scope) -> Vec<Self> {
        let resolved = if declared.target_type.has_owner() { &scope.owner } else { &scope.organization };
        let Some(Principal { id, name, is_default }) = resolved else { return vec![Self::of_name(declared)] };
        [Reference::Id(*id), Reference::Name(name.clone())]
            .into_iter()
            .chain(is_default.then_some(Reference::DefaultOrganization))
            .map(|spelling| Self::within(declared, Some(&spelling)))
            .collect()
    }

    /// The keys that may stand for the same target as this one: itself, and those that spell the organization or owner
    /// in another way. Two different names, or two different UUIDs, never stand for the same one.
    pub fn possible_aliases(self) -> impl Iterator<Item = RangeInclusive<Self>> {
        (0..4_u64).map(move |spelling| match spelling << SPELLING_SHIFT {
            _ if spelling == self.scope >> SPELLING_SHIFT => self..=self,
            first => Self { scope: first, ..self }..=Self { scope: first | u64::MAX >> 2, ..self },
        })
    }

    fn within(Declared { target_type, name, .. }: &Declared, scope: Option<&Reference>) -> Self {
        let (spelling, hash) = match scope {
            None => (0_u64, 0),
            Some(Reference::DefaultOrganization) => (1, 0),
            Some(Reference::Id(id)) => (2, fingerprint(id)),
            Some(Reference::Name(name)) => (3, fingerprint(name.to_ascii_lowercase())),
        };
        Self {
            target: fingerprint((target_type, target_type.unique_name(name))),
            scope: spelling << SPELLING_SHIFT | hash >> 2,
        }
    }
}

impl TargetKeys {
    /// An object that does not hold its target has no keys, so it is nobody's twin.
    pub fn of(object: &Object) -> Self {
        let name =
            |view: &Object| view.declared().filter(|_| view.holds_target()).as_ref().map(TargetKey::of_name);
        Self {
            id: object.kind.target_type.zip(object.managed_id()).map(|(it, id)| TargetKey::of_id(it, id)),
            name: name(object),
            recorded_name: object.as_recorded().as_ref().and_then(name),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = TargetKey> {
        self.id.into_iter().chain(self.name).chain(self.recorded_name)
    }
}
