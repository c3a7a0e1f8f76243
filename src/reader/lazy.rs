//! JSON values that are borrowed from the input and parsed only when they are needed.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Returns a value as text: the content of a string, an empty string for `null`, and the JSON of anything else.
pub fn text(value: &RawValue) -> String {
    serde_json::from_str::<Option<String>>(value.get())
        .map_or_else(|_| value.get().to_owned(), Option::unwrap_or_default)
}

pub fn elements(array: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(array.get()).ok()
}

/// Follows one segment of a JSON pointer, which is an object's key or an array's index.
pub fn child<'a>(value: &'a RawValue, segment: &str) -> Option<&'a RawValue> {
    match Members::of(value) {
        Some(members) => members.get(segment),
        None => elements(value)?.get(segment.parse::<usize>().ok()?).copied(),
    }
}

/// A JSON string. It is borrowed from the input unless it contains escapes.
#[derive(Deserialize, PartialEq)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A JSON object's members, whose values are not parsed yet.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(Str<'a>, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn of(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    /// Reads a value whose type only its CRD decides, such as `spec`. Anything but an object has no members.
    pub fn if_any<'de: 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MembersVisitor)
    }

    /// Returns a member's value. If the key is repeated, the last one wins.
    pub fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().rev().find(|(name, _)| name.0 == key).map(|(_, value)| *value)
    }

    /// Each key with the JSON of its value.
    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&*key.0, value.get()))
    }
}

impl PartialEq for Members<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.texts().eq(other.texts())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MembersVisitor)
    }
}

struct MembersVisitor;

macro_rules! no_members_in {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self::Value, E> {
            Ok(Members::default())
        })*
    };
}

impl<'de> Visitor<'de> for MembersVisitor {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(elements).map(|_| Members::default())
    }

    no_members_in!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}
