//! JSON values that are borrowed from the input and parsed only when they are needed.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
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
    match Members::<true>::of(value) {
        Some(members) => members.get(segment),
        None => elements(value)?.get(segment.parse::<usize>().ok()?).copied(),
    }
}

/// A JSON string. It is borrowed from the input unless it contains escapes.
#[derive(Deserialize)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A value that can be large, such as `spec`. It is kept if `WHOLE` is true, and otherwise skipped, which is faster.
#[derive(Default)]
pub struct Skippable<'a, const WHOLE: bool>(pub Option<&'a RawValue>);

impl<'de: 'a, 'a, const WHOLE: bool> Deserialize<'de> for Skippable<'a, WHOLE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if WHOLE {
            Option::deserialize(deserializer)
        } else {
            IgnoredAny::deserialize(deserializer).map(|_| None)
        }
        .map(Self)
    }
}

/// A JSON object's members. The [`LAST_APPLIED`] annotation can be large, so it is skipped unless `WHOLE` is true.
pub struct Members<'a, const WHOLE: bool>(pub Vec<(Str<'a>, &'a RawValue)>);

impl<'a, const WHOLE: bool> Members<'a, WHOLE> {
    pub fn of(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    /// Returns a member's value. If the key is repeated, the last one wins.
    pub fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().rev().find(|(name, _)| name.0 == key).map(|(_, value)| *value)
    }
}

impl<'de: 'a, 'a, const WHOLE: bool> Deserialize<'de> for Members<'a, WHOLE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MembersVisitor)
    }
}

struct MembersVisitor<const WHOLE: bool>;

impl<'de, const WHOLE: bool> Visitor<'de> for MembersVisitor<WHOLE> {
    type Value = Members<'de, WHOLE>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(key) = map.next_key::<Str<'de>>()? {
            if WHOLE || key.0 != LAST_APPLIED {
                members.push((key, map.next_value()?));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Members(members))
    }
}
