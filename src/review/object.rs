//! A Kubernetes object as JSON, and its reduction to [`Object`]. Reviews, watches and manifests all come this way.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::model::{Identity, Key, Kind, Marks, Object, OwnerRef, Pointer};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawObject<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    #[serde(borrow)]
    annotations: Option<Members<'a>>,
    #[serde(borrow)]
    labels: Option<Members<'a>>,
    #[serde(borrow)]
    finalizers: Option<Vec<Str<'a>>>,
    owner_references: Option<Vec<OwnerRef>>,
    #[serde(borrow)]
    deletion_timestamp: Option<&'a RawValue>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl<'a> RawObject<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_annotations(&self) -> bool {
        self.metadata.annotations.is_some()
    }

    pub fn marks(&self) -> Marks {
        let mut marks = Marks::default();
        for (key, value) in self.metadata.annotations.iter().flat_map(|members| &members.0) {
            marks.read_annotation(&key.0, || text(value));
        }
        for (key, value) in self.metadata.labels.iter().flat_map(|members| &members.0) {
            marks.read_label(&key.0, || text(value));
        }
        marks
    }

    /// The object without its identity and status fields, which is all that the mutator reads.
    pub fn outline(&self, kind: &Arc<Kind>, default_namespace: &str) -> Object {
        let metadata = &self.metadata;
        let finalizers = metadata.finalizers.iter().flatten().enumerate();
        let namespace =
            metadata.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or(default_namespace);
        Object {
            kind: Arc::clone(kind),
            namespace: namespace.to_owned(),
            name: self.name().to_owned(),
            uid: metadata.uid.clone().unwrap_or_default(),
            marks: self.marks(),
            owners: metadata.owner_references.clone().unwrap_or_default(),
            finalizer_positions: finalizers
                .filter(|(_, finalizer)| kind.finalizer.as_deref() == Some(&finalizer.0))
                .map(|(position, _)| position)
                .collect(),
            terminating: self.is_terminating(),
            identity: Identity::default(),
            recorded_id: None,
            attempt: None,
            recorded: Vec::new(),
        }
    }

    pub fn reduce(&self, kind: &Arc<Kind>, default_namespace: &str) -> Object {
        let outline = self.outline(kind, default_namespace);
        let (spec, status) = (self.spec.and_then(Members::of), self.status.and_then(Members::of));
        let read = |pointer: &Pointer| -> Option<Box<str>> {
            let (members, path) = match pointer.segments() {
                [root, path @ ..] if root == "spec" => (&spec, path),
                [root, path @ ..] if root == "status" => (&status, path),
                [_, field, path @ ..] if field == "labels" => (&self.metadata.labels, path),
                [_, field, path @ ..] if field == "annotations" => (&self.metadata.annotations, path),
                [_, field] if field == "namespace" => return Some(outline.namespace.as_str().into()),
                _ => return Some(self.name().into()),
            };
            let (first, rest) = path.split_first()?;
            let value = rest
                .iter()
                .try_fold(members.as_ref()?.get(first)?, |value, segment| child(value, segment))?;
            Some(text(value)).filter(|text| !text.is_empty()).map(String::into_boxed_str)
        };
        let optional = |pointer: &Option<Pointer>| pointer.as_ref().and_then(read);
        let fields = &kind.fields;
        Object {
            identity: Identity {
                name: fields.name.iter().find_map(read).unwrap_or_default(),
                organization: optional(&fields.organization).unwrap_or_default(),
                owner: optional(&fields.owner).unwrap_or_default(),
                control_plane: optional(&fields.control_plane).unwrap_or_default(),
                url: optional(&fields.url).unwrap_or_default(),
            },
            recorded_id: optional(&fields.id),
            attempt: optional(&fields.create_attempt),
            recorded: fields.recorded.iter().map(read).collect(),
            ..outline
        }
    }

    /// Whether the manifest behind this write has a `deletion-policy` of its own. Stamps have no field manager
    /// and are in no last-applied record, unless the manifest is a dump, and then `policy-source` is there too.
    pub fn applier_sets_deletion_policy(&self) -> bool {
        let annotations = self.metadata.annotations.as_ref();
        let applied =
            annotations.and_then(|it| it.get("kubectl.kubernetes.io/last-applied-configuration")).map(text);
        let applied =
            applied.and_then(|json| Some(RawObject::parse(&json).ok()?.marks())).unwrap_or_default();
        let managers = self.metadata.managed_fields.and_then(elements).unwrap_or_default();
        let sets = |key: Key| {
            let path = ["fieldsV1", "f:metadata", "f:annotations", &format!("f:{key}")];
            applied.has(key)
                || managers.iter().any(|manager| path.into_iter().try_fold(*manager, child).is_some())
        };
        sets(Key::Deletion) && !sets(Key::Source)
    }
}

/// A string's content, nothing for `null`, and the JSON of anything else, such as a counter.
fn text(value: &RawValue) -> String {
    serde_json::from_str::<Option<String>>(value.get())
        .map_or_else(|_| value.get().to_owned(), Option::unwrap_or_default)
}

fn elements(array: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(array.get()).ok()
}

fn child<'a>(value: &'a RawValue, segment: &str) -> Option<&'a RawValue> {
    match Members::of(value) {
        Some(members) => members.get(segment),
        None => elements(value)?.get(segment.parse::<usize>().ok()?).copied(),
    }
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

/// A JSON object whose values are left unparsed.
struct Members<'a>(Vec<(Str<'a>, &'a RawValue)>);

impl<'a> Members<'a> {
    fn of(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().rev().find(|(name, _)| name.0 == key).map(|(_, value)| *value)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Gather;

        impl<'de> Visitor<'de> for Gather {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }

        deserializer.deserialize_map(Gather)
    }
}
