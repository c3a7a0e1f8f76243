//! A governed object, reduced to the fields that a rule reads.

use std::fmt::{self, Display};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Annotations, AutoDetach, Declared, Finalizer, Hold, Honor, Key, Kind, Mirror, Pointer, Quoted, Reference,
    TargetId, Wait,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub name: Box<str>,
    /// Empty for the default organization, whether or not the object spells that out.
    pub organization: Box<str>,
    pub owner: Box<str>,
    pub control_plane: Box<str>,
    pub url: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
    pub block_owner_deletion: Option<bool>,
}

impl OwnerRef {
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl Display for OwnerRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind.escape_debug(), Quoted(&self.name))
    }
}

/// Where an object is stored. Keys sort by namespace first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub namespace: String,
    pub resource: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(kind: &Kind, namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), resource: kind.resource.clone(), name: name.to_owned() }
    }

    /// The keys of everything in one namespace.
    pub fn range_of(namespace: &str) -> std::ops::Range<Self> {
        let first = |namespace| Self { namespace, resource: String::new(), name: String::new() };
        first(namespace.to_owned())..first(format!("{namespace}\0"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub kind: Arc<Kind>,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub annotations: Annotations,
    pub owners: Vec<OwnerRef>,
    pub finalizers: Vec<Finalizer>,
    /// Present if it has the annotation that marks a detach as the webhook's own.
    pub auto_detach: Option<AutoDetach>,
    /// The latest of the times that a deletion has stored on it, including the `deletionTimestamp`.
    pub grace_from: Option<Timestamp>,
    /// The ID in the annotation by which the webhook marks an object that has come back.
    pub resumes: Option<TargetId>,
    pub wait: Option<Wait>,
    pub hold: Option<Hold>,
    pub created: Option<Timestamp>,
    pub terminating: bool,
    pub identity: Identity,
    pub recorded_id: Option<Box<str>>,
    pub attempt: Option<Box<str>>,
    /// The values of the kind's `recorded` fields, in order.
    pub recorded: Vec<Option<Box<str>>>,
    /// Hashes of the values of the kind's `replacedBy` fields, in order.
    pub replaced_by: Vec<u64>,
    /// coder-k8s's hash of the tags in its spec, if its kind has [`Kind::hashed_tags`].
    pub tags_hash: Option<u32>,
    /// The values of the kind's `secret` and `secretNameField`.
    pub recorded_secret: Option<Box<str>>,
    pub chosen_secret: Option<Box<str>>,
    /// The value of its `needs.secretKeyField`.
    pub chosen_secret_key: Option<Box<str>>,
}

impl Object {
    /// An object that has nothing but a kind and a namespace.
    pub fn blank(kind: Arc<Kind>, namespace: &str) -> Self {
        Self {
            kind,
            namespace: namespace.to_owned(),
            name: String::new(),
            uid: String::new(),
            annotations: Annotations::default(),
            owners: Vec::new(),
            finalizers: Vec::new(),
            auto_detach: None,
            grace_from: None,
            resumes: None,
            wait: None,
            hold: None,
            created: None,
            terminating: false,
            identity: Identity::default(),
            recorded_id: None,
            attempt: None,
            recorded: Vec::new(),
            replaced_by: Vec::new(),
            tags_hash: None,
            recorded_secret: None,
            chosen_secret: None,
            chosen_secret_key: None,
        }
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.kind, &self.namespace, &self.name)
    }

    pub fn has_same_key(&self, other: &Self) -> bool {
        (&self.name, &self.namespace, &self.kind.resource)
            == (&other.name, &other.namespace, &other.kind.resource)
    }

    /// Whether its status tells its controller which target it has, by an ID or by any `recorded` field, or is about to.
    pub fn has_recorded_target(&self) -> bool {
        self.recorded_id.is_some() || self.resumes.is_some() || self.recorded.iter().any(Option::is_some)
    }

    /// Whether its status shows that its controller has yet to make or take its target.
    pub fn has_had_no_target(&self) -> bool {
        self.kind.id.is_some() && self.recorded_id.is_none() && self.recorded_secret.is_none()
    }

    /// The values of the `recorded` fields that `mirrors` says repeat this property of the target.
    pub fn mirrored(&self, property: Mirror) -> impl Iterator<Item = &str> {
        self.recorded().filter_map(move |(field, value)| {
            value.filter(|_| self.kind.mirrors.get(field) == Some(&property))
        })
    }

    /// The object with the identity that its status repeats, if that is not the one that it declares, as in the middle of a
    /// rename. Its controller deletes by that identity.
    pub fn as_recorded(&self) -> Option<Self> {
        self.kind.mirrors.keys().next()?;
        let recorded = |property, declared: &str| self.mirrored(property).next().unwrap_or(declared).into();
        let is_declared = |spelling: &str| {
            Reference::organization(spelling) == Reference::organization(&self.identity.organization)
        };
        let Identity { name, organization, owner, control_plane, url } = &self.identity;
        let identity = Identity {
            name: recorded(Mirror::Name, name),
            // A status may repeat the organization both by its name and by its ID.
            organization: match self.mirrored(Mirror::Organization).any(is_declared) {
                true => organization.clone(),
                false => recorded(Mirror::Organization, organization),
            },
            owner: recorded(Mirror::Owner, owner),
            control_plane: recorded(Mirror::ControlPlane, control_plane),
            url: url.clone(),
        };
        (identity != self.identity).then(|| Self { identity, ..self.clone() })
    }

    /// The UID that its controller has recorded of its control plane.
    pub fn control_plane_uid(&self) -> Option<&str> {
        self.recorded().find(|(field, _)| self.kind.control_plane_uid.as_ref() == Some(field))?.1
    }

    /// Each of the kind's `recorded` fields, with its value.
    pub fn recorded(&self) -> impl Iterator<Item = (&Pointer, Option<&str>)> {
        self.kind.recorded.iter().zip(self.recorded.iter().map(Option::as_deref))
    }

    /// Whether it stands for something in Coder. That can be so even if the configuration gives its kind no `type`.
    pub fn has_target(&self) -> bool {
        self.kind.deletes_targets() || self.kind.id.is_some() || self.declared().is_some()
    }

    /// Names its target in a message.
    pub fn describe_target(&self) -> String {
        self.declared().map_or_else(|| format!("the Coder object of {self}"), |declared| declared.to_string())
    }

    /// Names another object in a message to this one's author, who may not be allowed to see other namespaces.
    pub fn name_for_author(&self, kind: &str, namespace: &str, name: &str) -> String {
        if namespace == self.namespace {
            format!("{kind} {}", Quoted(name))
        } else {
            "an object in another namespace".to_owned()
        }
    }

    pub fn describe_target_and_id(&self) -> String {
        self.describe_target()
            + &self.id().filter(|id| !id.is_placeholder()).map(|id| format!(" (ID {id})")).unwrap_or_default()
    }

    /// The stored object's ID. Keys rotate, so a recorded ID outranks `adopt`.
    pub fn id(&self) -> Option<TargetId> {
        match &self.recorded_id {
            Some(recorded) => TargetId::parse_any_form(recorded),
            None => self.resumes.or(self.annotations.adopt()),
        }
    }

    /// The ID that counts as owned even without a CoderOwnership.
    pub fn managed_id(&self) -> Option<TargetId> {
        self.id().filter(|_| self.holds_target() && self.recorded_id.is_some())
    }

    /// The name of the Secret that holds its target's credential, or that will.
    pub fn secret(&self) -> Option<String> {
        self.recorded_secret
            .as_deref()
            .map(str::to_owned)
            .filter(|_| self.has_target())
            .or_else(|| self.wanted_secret())
    }

    pub fn retains_credential(&self) -> bool {
        self.retains() && self.has_credential()
    }

    /// Like [`Self::retains_credential`], but a misspelt policy counts too. Such a Secret is guarded, but not kept.
    pub fn means_to_retain_credential(&self) -> bool {
        self.means_to_retain() && self.has_credential()
    }

    /// Whether its controller has put its target's credential into a Secret.
    fn has_credential(&self) -> bool {
        let has_secret = self.recorded_secret.is_some() && self.has_target();
        // A spec may name the Secret before the controller has made it.
        let is_made =
            self.kind.secret_in_status().is_some() || self.kind.id.is_none() || self.recorded_id.is_some();
        has_secret && is_made
    }

    /// The name of the Secret in which its controller will look for the credential next.
    pub fn wanted_secret(&self) -> Option<String> {
        self.kind.secret.as_ref().filter(|_| self.has_target())?;
        let by_default = || Some(format!("{}{}", self.name, self.kind.secret_suffix.as_ref()?));
        self.chosen_secret
            .as_deref()
            .map(str::to_owned)
            .or_else(by_default)
            .or(self.recorded_secret.as_deref().map(Into::into))
    }

    /// The key in that Secret, if its kind says which.
    pub fn secret_key(&self) -> Option<&str> {
        self.chosen_secret_key.as_deref().or(self.kind.needs.secret_key.as_deref())
    }

    /// Whether its controller writes to the Secret of this name, or will.
    pub fn has_secret_name(&self, name: &str) -> bool {
        self.holds_target() && [self.secret(), self.wanted_secret()].iter().flatten().any(|own| own == name)
    }

    /// The first of its `replacedBy` fields that has another value in `other`. If either observes, a change that will still
    /// show when the object manages again is left to that write.
    pub fn replaced_field(&self, other: &Self) -> Option<&Pointer> {
        let (kind, is_observed) = (&self.kind, self.observes() || other.observes());
        let tags = kind.hashed_tags().filter(|_| self.mirrored(Mirror::Tags).all(is_tags_hash));
        let shown = [tags, kind.secret_name_field.as_ref(), kind.needs.secret_key_field.as_ref()];
        let values = kind.replaced_by.iter().zip(self.replaced_by.iter().zip(&other.replaced_by));
        let mut changed = values.filter(|(_, (ours, theirs))| ours != theirs).map(|(field, _)| field);
        changed.find(|field| !(is_observed && shown.contains(&Some(field))))
    }

    /// Whether the spec of `other` has other tags than this one's status has recorded.
    pub fn has_other_tags(&self, other: &Self) -> bool {
        let mut recorded = self.mirrored(Mirror::Tags).filter(|recorded| is_tags_hash(recorded));
        other.tags_hash.is_some_and(|hash| recorded.any(|recorded| recorded != format!("{hash:08x}")))
    }

    /// The name of its cleanup record, if its kind has them.
    pub fn cleanup_record(&self) -> Option<String> {
        Some(format!("{}{}", self.kind.cleanup_record.as_ref()?, self.uid))
    }

    /// The fields that `mirrors` lists and its status lacks. A controller needs them all to resume a target.
    pub fn missing_mirrors(&self) -> impl Iterator<Item = &Pointer> {
        self.kind.mirrors.keys().filter(|field| self.recorded().any(|it| it == (field, None)))
    }

    /// Whether it has an ID, in status or in `adopt`.
    pub fn has_id(&self) -> bool {
        self.recorded_id.is_some() || self.annotations.has(Key::Adopt)
    }

    pub fn is_detached_with_id(&self) -> bool {
        self.is_detached() && self.recorded_id.is_some()
    }

    pub fn has_pending_adoption(&self) -> bool {
        self.annotations.has(Key::Adopt) && self.recorded_id.is_none()
    }

    /// Whether its controller has yet to record the target that it adopts, and will then use the Secret that it finds.
    pub fn adopts_secret(&self) -> bool {
        self.has_had_no_target()
            && self.has_pending_adoption()
            && self.manages()
            && self.kind.honors(Honor::Adopt)
    }

    /// Whether a create was attempted and may have happened without its ID being recorded.
    pub fn is_ambiguous(&self) -> bool {
        self.attempt.is_some() && self.recorded_id.is_none()
    }

    /// The target that it stands for, if it has one.
    pub fn declared(&self) -> Option<Declared> {
        let target_type = self.kind.target_type?;
        let Identity { name, organization, owner, url, .. } = &self.identity;
        if name.is_empty() || (self.kind.url.is_some() && url.is_empty()) {
            return None;
        }
        let names_owner = target_type.has_owner() && !matches!(&**owner, "" | "me");
        Some(Declared {
            target_type,
            name: name.to_string(),
            organization: target_type.has_organization().then(|| Reference::organization(organization)),
            owner: names_owner.then(|| Reference::user(owner)),
        })
    }
}

/// A hash of another length is from a controller that makes it in another way.
fn is_tags_hash(recorded: &str) -> bool {
    recorded.len() == 8
}

impl Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, Quoted(&self.name))
    }
}

/// Who is asking, as the API server authenticated them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requester {
    pub username: String,
    pub uid: Option<String>,
    pub groups: Option<Vec<String>>,
    pub extra: Option<std::collections::BTreeMap<String, Vec<String>>>,
}

impl Requester {
    /// A user known only by name, with the groups that the API server gives such a name.
    pub fn named(username: &str) -> Self {
        let mut groups = vec!["system:authenticated".to_owned()];
        if let Some(namespace) = account_namespace(username) {
            groups
                .extend(["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")]);
        }
        Self { username: username.to_owned(), groups: Some(groups), ..Self::default() }
    }
}

/// The namespace of the ServiceAccount with this username, if it is one.
pub fn account_namespace(username: &str) -> Option<&str> {
    Some(username.strip_prefix("system:serviceaccount:")?.split_once(':')?.0)
}
