//! JSON values that are borrowed from the input and parsed only when they are needed.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Returns a value as text: the content of a string, an empty string for `null`, and the JSON of anything else.
pub fn text(json: &str) -> String {
    serde_json::from_str::<Option<String>>(json).map_or_else(|_| json.to_owned(), Option::unwrap_or_default)
}

pub fn elements(array: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(array).ok()?.into_iter().map(RawValue::get).collect())
}

/// Follows one segment of a JSON pointer, which is an object's key or an array's index.
pub fn child<'a>(json: &'a str, segment: &str) -> Option<&'a str> {
    match serde_json::from_str::<Members<'a>>(json) {
        Ok(members) => Members { input: json, ..members }.get(segment),
        Err(_) => elements(json)?.get(segment.parse::<usize>().ok()?).copied(),
    }
}

/// A JSON string. It is borrowed from the input unless it contains escapes.
#[derive(Deserialize, PartialEq)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A JSON object's members. Parsing skips their values, most of which are large and never read. A value is found later from
/// its key's place in the input, because serde_json scans a `RawValue` twice.
#[derive(Default)]
pub struct Members<'a> {
    /// The text that was parsed. Whoever parses it has to set this.
    pub input: &'a str,
    members: Vec<Member<'a>>,
}

enum Member<'a> {
    Borrowed(&'a str),
    /// A key with escapes is not a part of the input, so its value is taken at once.
    Escaped(String, &'a RawValue),
}

impl<'a> Members<'a> {
    /// Reads a value whose type only its CRD decides, such as `spec`. Anything but an object has no members.
    pub fn if_any<'de: 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MembersVisitor)
    }

    /// Returns the JSON of a member's value. If the key is repeated, the last one wins.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.iter().rev().find(|(name, _)| *name == key).map(|(_, value)| value())
    }

    /// Each key, with a function that gives the JSON of its value.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, impl Fn() -> &'a str)> {
        self.members.iter().map(move |member| {
            let value = move || match *member {
                Member::Borrowed(key) => value_after(self.input, key).unwrap_or_default(),
                Member::Escaped(_, value) => value.get(),
            };
            match member {
                Member::Borrowed(key) => (*key, value),
                Member::Escaped(key, _) => (key.as_str(), value),
            }
        })
    }
}

/// `key` is a slice of `input`.
fn value_after<'a>(input: &'a str, key: &str) -> Option<&'a str> {
    let end_of_key = key.as_ptr().addr().checked_sub(input.as_ptr().addr())? + key.len();
    let rest = input.get(end_of_key..)?.split_once(':')?.1.trim_start();
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    rest.get(..values.byte_offset())
}

impl PartialEq for Members<'_> {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other]
            .map(|members| members.iter().map(|(key, value)| (key, value())).collect::<Vec<_>>());
        ours == theirs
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
        let mut members = Vec::new();
        while let Some(Str(key)) = map.next_key()? {
            members.push(match key {
                Cow::Borrowed(key) => map.next_value::<IgnoredAny>().map(|_| Member::Borrowed(key))?,
                Cow::Owned(key) => Member::Escaped(key, map.next_value()?),
            });
        }
        Ok(Members { input: "", members })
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

#[cfg(test)]
mod tests {
    use super::child;

    #[test]
    fn a_value_is_found_whatever_its_key_and_the_spacing() {
        let json = r#"{ "a:b" :  [1, {"é": 2.5}] ,"":true,"c\u0064":null,"n":1,"n":"}"}"#;
        let found = ["a:b", "", "cd", "n", "é"].map(|key| child(json, key));
        assert_eq!(found, [Some(r#"[1, {"é": 2.5}]"#), Some("true"), Some("null"), Some(r#""}""#), None]);
        assert_eq!(["a:b", "1", "é"].into_iter().try_fold(json, child), Some("2.5"));
    }
}
