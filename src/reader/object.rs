//! A Kubernetes object as JSON, and its reduction to [`Object`]. Reviews, watches and manifests all come this way.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::lazy::{LAST_APPLIED, Members, Str, child, elements, text};
use crate::model::{
    AUTO_DETACHED, Annotations, Applied, AutoDetach, ControlPlane, DETACHED_AT, Finalizer, HELD, Hold,
    Identity, Key, Kind, LINGER_FINALIZER, Namespace, Object, OwnerRef, Pointer, RECORD_REMOVED, RESUMING,
    Secret, TargetId, Wait, fingerprint,
};

/// An object whose parts still point into its JSON text.
#[derive(Deserialize)]
pub struct RawObject<'a> {
    #[serde(borrow, default)]
    metadata: Metadata<'a>,
    #[serde(borrow, default, deserialize_with = "Members::if_any")]
    spec: Members<'a>,
    #[serde(borrow, default, deserialize_with = "Members::if_any")]
    status: Members<'a>,
    /// A Secret's values.
    #[serde(borrow, default, deserialize_with = "Members::if_any")]
    data: Members<'a>,
    #[serde(borrow)]
    immutable: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    #[serde(borrow)]
    resource_version: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<Members<'a>>,
    #[serde(borrow)]
    labels: Option<Members<'a>>,
    #[serde(borrow)]
    finalizers: Option<Vec<Str<'a>>>,
    owner_references: Option<Vec<OwnerRef>>,
    #[serde(borrow)]
    creation_timestamp: Option<&'a RawValue>,
    #[serde(borrow)]
    deletion_timestamp: Option<&'a RawValue>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl<'a> RawObject<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str::<Self>(json).map(|object| object.within(json))
    }

    /// Completes an object that was deserialized as a part of `input`.
    pub fn within(mut self, input: &'a str) -> Self {
        let maps = self.metadata.annotations.iter_mut().chain(&mut self.metadata.labels);
        maps.chain([&mut self.spec, &mut self.status, &mut self.data])
            .for_each(|members| members.input = input);
        self
    }
    /// Whether an UPDATE from `old` leaves everything that a writer can set as it is.
    pub fn repeats(&self, old: &Self) -> bool {
        let (ours, theirs) = (&self.metadata, &old.metadata);
        (&self.spec, &ours.annotations, &ours.labels, &ours.finalizers, &ours.owner_references)
            == (&old.spec, &theirs.annotations, &theirs.labels, &theirs.finalizers, &theirs.owner_references)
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

    pub fn annotations(&self) -> Annotations {
        let mut annotations = Annotations::default();
        for (key, value) in self.metadata.annotations.iter().flat_map(Members::iter) {
            annotations.read_annotation(key, || text(value()));
        }
        for (key, value) in self.metadata.labels.iter().flat_map(Members::iter) {
            annotations.read_label(key, || text(value()));
        }
        annotations
    }

    pub fn as_namespace(&self) -> Namespace {
        let labels = self.metadata.labels.iter().flat_map(Members::iter);
        Namespace {
            uid: self.metadata.uid.clone().unwrap_or_default(),
            annotations: Arc::new(self.annotations()),
            labels: Arc::new(labels.map(|(key, value)| (key.to_owned(), text(value()))).collect()),
            terminating: self.is_terminating(),
        }
    }

    pub fn as_secret(&self) -> Secret {
        let values = self.data.iter().map(|(key, value)| (key.to_owned(), text(value())));
        let values = values.filter(|(_, value)| !value.is_empty());
        let read = |members: &Option<Members<'_>>, key| members.as_ref()?.get(key).map(text);
        let has_opted_in = read(&self.metadata.labels, Secret::OPT_IN).as_deref() == Some("true");
        Secret {
            destinations: read(&self.metadata.annotations, Secret::DESTINATIONS)
                .filter(|_| has_opted_in)
                .unwrap_or_default(),
            namespace: self.metadata.namespace.clone().unwrap_or_default(),
            name: self.name().to_owned(),
            uid: self.metadata.uid.clone().unwrap_or_default(),
            version: self.metadata.resource_version.map(RawValue::get).map(text).unwrap_or_default(),
            annotations: self.annotations(),
            owners: self.metadata.owner_references.clone().unwrap_or_default(),
            values: values.map(|(key, value)| (key, fingerprint(value))).collect(),
            is_immutable: self.immutable.map(RawValue::get) == Some("true"),
        }
    }

    pub fn as_control_plane(&self) -> ControlPlane {
        let value = |part: &Members<'_>| -> Value {
            part.iter()
                .filter_map(|(key, json)| Some((key, serde_json::from_str::<Value>(json()).ok()?)))
                .collect()
        };
        let json = json!({ "spec": value(&self.spec), "status": value(&self.status) });
        ControlPlane { annotations: self.annotations(), ..ControlPlane::from_json(&json) }
    }

    fn metadata_only(&self, kind: &Arc<Kind>, default_namespace: &str) -> Object {
        let metadata = &self.metadata;
        let finalizer = |name: &Str<'_>| match &*name.0 {
            name if kind.finalizer.as_deref() == Some(name) => Finalizer::Controller,
            LINGER_FINALIZER => Finalizer::Linger,
            "foregroundDeletion" => Finalizer::Foreground,
            _ => Finalizer::Other,
        };
        let annotation = |key| metadata.annotations.as_ref()?.get(key);
        let times = [
            annotation(DETACHED_AT),
            annotation(RECORD_REMOVED),
            metadata.deletion_timestamp.map(RawValue::get),
        ];
        let namespace =
            metadata.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(default_namespace);
        Object {
            name: self.name().to_owned(),
            uid: metadata.uid.clone().unwrap_or_default(),
            annotations: self.annotations(),
            owners: metadata.owner_references.clone().unwrap_or_default(),
            finalizers: metadata.finalizers.iter().flatten().map(finalizer).collect(),
            auto_detach: annotation(AUTO_DETACHED).map(|removed| {
                match Some(text(removed)) == kind.finalizer {
                    true => AutoDetach::RemovedFinalizer,
                    false => AutoDetach::FoundNoFinalizer,
                }
            }),
            grace_from: times.into_iter().filter_map(|time| text(time?).parse().ok()).max(),
            resumes: annotation(RESUMING).and_then(|id| TargetId::parse(&text(id))),
            wait: annotation(HELD).and_then(|mark| Wait::parse(&text(mark))),
            created: metadata.creation_timestamp.and_then(|time| text(time.get()).parse().ok()),
            terminating: self.is_terminating(),
            ..Object::blank(Arc::clone(kind), namespace)
        }
    }

    pub fn reduce(&self, kind: &Arc<Kind>, default_namespace: &str) -> Object {
        let metadata_only = self.metadata_only(kind, default_namespace);
        let read = |pointer: &Pointer| -> Option<Box<str>> {
            let (members, path) = match pointer.segments() {
                [root, path @ ..] if root == "spec" => (&self.spec, path),
                [root, path @ ..] if root == "status" => (&self.status, path),
                [_, field, path @ ..] if field == "labels" => (self.metadata.labels.as_ref()?, path),
                [_, field, path @ ..] if field == "annotations" => {
                    (self.metadata.annotations.as_ref()?, path)
                }
                [_, field] if field == "namespace" => return Some(metadata_only.namespace.as_str().into()),
                _ => return Some(self.name().into()),
            };
            let (first, rest) = path.split_first()?;
            let value = rest.iter().try_fold(members.get(first)?, |value, segment| child(value, segment))?;
            // Controllers treat an empty map or list like an absent one.
            Some(text(value))
                .filter(|text| !text.is_empty() && !matches!(value, "{}" | "[]"))
                .map(String::into_boxed_str)
        };
        let optional = |pointer: &Option<Pointer>| pointer.as_ref().and_then(read);
        let mut object = Object {
            identity: Identity {
                name: kind.target_name.iter().find_map(read).unwrap_or_default(),
                organization: optional(&kind.organization)
                    .filter(|name| &**name != "default")
                    .unwrap_or_default(),
                owner: optional(&kind.owner).unwrap_or_default(),
                control_plane: optional(&kind.control_plane).unwrap_or_default(),
                url: optional(&kind.url).map(|url| url.trim_end_matches('/').into()).unwrap_or_default(),
            },
            recorded_id: optional(&kind.id),
            attempt: optional(&kind.create_attempt),
            recorded: kind.recorded.iter().map(read).collect(),
            replaced_by: kind.replaced_by.iter().map(|pointer| fingerprint(read(pointer))).collect(),
            tags_hash: kind.hashed_tags().map(|field| tags_hash(&read(field).unwrap_or_default())),
            recorded_secret: optional(&kind.secret),
            chosen_secret: optional(&kind.secret_name_field),
            chosen_secret_key: optional(&kind.needs.secret_key_field),
            ..metadata_only
        };
        object.hold = self.hold(&object);
        object
    }

    fn hold(&self, object: &Object) -> Option<Hold> {
        let has_mark = self.metadata.annotations.as_ref().is_some_and(|all| all.get(HELD).is_some());
        if !object.is_detached() {
            return None;
        }
        if has_mark && !object.is_waiting() {
            return Some(Hold::ByCommand);
        }
        let lacks_id = object.kind.id.is_some() && object.recorded_id.is_none();
        (object.created.is_some() && (object.is_held_by_webhook() || lacks_id)).then_some(Hold::SinceCreation)
    }

    /// Works out what the applied manifest says, from the field managers and the last-applied annotation. Our
    /// stamps appear in neither, unless the manifest is a dump of the object, which has `policy-source` too.
    ///
    /// `is_repeated` says that a person has written annotations that were there already, which no record shows.
    pub fn applied(&self, is_repeated: bool) -> Applied {
        let last_applied = self.metadata.annotations.as_ref().and_then(|all| all.get(LAST_APPLIED)).map(text);
        let last_applied = last_applied
            .and_then(|json| Some(RawObject::parse(&json).ok()?.annotations()))
            .unwrap_or_default();
        let managers = self.metadata.managed_fields.map(RawValue::get).and_then(elements).unwrap_or_default();
        let owns = |manager: &str, key: &str| {
            ["fieldsV1", "f:metadata", "f:annotations", &format!("f:{key}")]
                .into_iter()
                .try_fold(manager, child)
                .is_some()
        };
        let says =
            |manager: &str, field, value| child(manager, field).is_some_and(|found| text(found) == value);
        let sets =
            |key: Key| last_applied.has(key) || managers.iter().any(|manager| owns(manager, key.as_str()));
        // A write that changes a value becomes its only manager, so the managers of a changed key are this write's.
        let is_copied = |key: Key| {
            let is_in_dump =
                last_applied.has(Key::Source) && last_applied.get(key) == self.annotations().get(key);
            let mut writers = managers.iter().filter(|manager| owns(manager, key.as_str())).peekable();
            (writers.peek().is_none() && is_in_dump)
                || writers.any(|writer| {
                    owns(writer, Key::Source.as_str())
                        || (is_in_dump && owns(writer, LAST_APPLIED))
                        || says(writer, "manager", "kubectl-replace")
                })
        };
        let mut appliers = managers.iter().filter(|manager| says(manager, "operation", "Apply"));
        Applied {
            sets_detach: last_applied.has_detach()
                || appliers.any(|applier| owns(applier, Key::Detach.as_str()))
                || is_repeated,
            sets_deletion_policy: sets(Key::Deletion) && !sets(Key::Source),
            deletion_is_copied: is_copied(Key::Deletion),
            reconcile_is_copied: is_copied(Key::Reconcile),
            raises: None,
        }
    }
}

/// 32-bit FNV-1a over the sorted keys and values of a JSON object, each followed by a zero byte.
fn tags_hash(json: &str) -> u32 {
    let tags: BTreeMap<String, Value> = serde_json::from_str(json).unwrap_or_default();
    let words = tags.iter().flat_map(|(key, value)| [key, value.as_str().unwrap_or_default()]);
    let bytes = words.flat_map(|word| word.bytes().chain([0]));
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
