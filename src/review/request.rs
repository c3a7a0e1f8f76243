//! From a request body to what the rules check. The result owns its few fields, so the body can be freed
//! before any look-up.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;

use super::nesting;
use crate::config::Config;
use crate::model::{
    Annotations, Applied, Cascade, ControlPlane, Finalizer, GROUP, Kind, Namespace, Object, OwnerRef, Quoted,
    Requester, STRICT_MANAGER, Secret, Source,
};
use crate::reader::RawObject;

/// Stands for every kind that is not configured, so that a request cannot add labels to a metric.
const OTHER_KIND: &str = "other";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Mutate,
    Validate,
}

impl Hook {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
        }
    }
}

pub struct Review {
    pub hook: Hook,
    pub uid: String,
    pub operation: &'static str,
    /// For logs and metrics: a configured kind's name, or one of a fixed few.
    pub kind_label: String,
    /// The API version in which the object was sent, which may be another than the one that the client used.
    pub version: String,
    /// It came through the webhook that catches the versions which the API server might not convert.
    pub is_fallback: bool,
    pub namespace: String,
    pub name: String,
    pub requester: Requester,
    pub dry_run: bool,
    /// It comes from `restore` or `move`, which ask to be refused in warn mode too.
    pub is_strict: bool,
    /// The object is of one of the webhook's own kinds, which it reviews only to probe itself.
    pub is_probe: bool,
    pub subject: Subject,
}

pub enum Subject {
    Stamp {
        old: Option<Object>,
        new: Object,
        has_annotations: bool,
        applied: Applied,
    },
    Write {
        old: Option<Object>,
        new: Object,
        status_only: bool,
    },
    Delete(Object, Cascade),
    NamespaceWrite {
        old: Option<Namespace>,
        new: Namespace,
    },
    NamespaceDelete(Namespace),
    /// An UPDATE of a Secret, or with no new one its DELETE.
    Secret(Secret, Option<Secret>),
    /// The stored control plane and the one that replaces it.
    ControlPlane(Option<ControlPlane>, Option<ControlPlane>),
    CrdDelete(Arc<Kind>),
    /// The DELETE of a CoderOwnership that has these annotations.
    OwnershipDelete(Annotations),
    OwnershipsCrdDelete,
    /// A request that no rule covers.
    Other,
}

#[derive(Debug, thiserror::Error)]
#[error("the body is not an admission.k8s.io/v1 AdmissionReview: {0}")]
pub struct Malformed(String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    #[serde(borrow)]
    kind: GroupVersionKind<'a>,
    #[serde(borrow, default)]
    resource: GroupResource<'a>,
    sub_resource: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    operation: Operation,
    #[serde(default)]
    user_info: Requester,
    #[serde(borrow)]
    object: Option<RawObject<'a>>,
    #[serde(borrow)]
    old_object: Option<RawObject<'a>>,
    dry_run: Option<bool>,
    options: Option<Options>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    propagation_policy: Option<String>,
    orphan_dependents: Option<bool>,
    field_manager: Option<String>,
}

#[derive(Deserialize)]
struct GroupVersionKind<'a> {
    #[serde(borrow, default)]
    group: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow, default)]
    version: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
struct GroupResource<'a> {
    #[serde(borrow)]
    resource: Cow<'a, str>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Review {
    /// Names the reviewed object in a message.
    pub fn object_name(&self) -> String {
        let kind = if self.kind_label == OTHER_KIND { "the object" } else { &self.kind_label };
        let name = Quoted(&self.name);
        match &self.subject {
            Subject::Write { new: object, .. } | Subject::Delete(object, _)
                if !object.namespace.is_empty() =>
            {
                format!("{kind} {name} in namespace {}", Quoted(&object.namespace))
            }
            Subject::Secret(..) | Subject::ControlPlane(..) => {
                format!("{kind} {name} in namespace {}", Quoted(&self.namespace))
            }
            _ => format!("{kind} {name}"),
        }
    }

    pub fn parse(config: &Config, hook: Hook, body: &[u8]) -> Result<Self, Malformed> {
        if nesting::is_too_deep(body) {
            return Err(Malformed(format!("it is nested more than {} deep", nesting::MAX_DEPTH)));
        }
        let json = std::str::from_utf8(body).map_err(|error| Malformed(error.to_string()))?;
        let Envelope { api_version, kind, mut request } = serde_json::from_str(json).map_err(unreadable)?;
        if api_version != "admission.k8s.io/v1" || kind != "AdmissionReview" {
            return Err(Malformed(format!("it is a {} of {}", Quoted(&kind), Quoted(&api_version))));
        }
        if request.uid.is_empty() || request.uid.len() > 256 {
            return Err(Malformed("request.uid must have 1 to 256 bytes".into()));
        }
        request.object = request.object.map(|object| object.within(json));
        request.old_object = request.old_object.map(|object| object.within(json));
        let is_strict = request.field_manager() == Some(STRICT_MANAGER);
        let (kind_label, subject) = request.subject(config, hook)?;
        // `deletecollection` sends no name in the request.
        let stored_name = request.object.as_ref().or(request.old_object.as_ref()).map(RawObject::name);
        Ok(Self {
            hook,
            operation: match request.operation {
                Operation::Create => "CREATE",
                Operation::Update => "UPDATE",
                Operation::Delete => "DELETE",
                Operation::Connect => "CONNECT",
            },
            kind_label,
            version: request.kind.version.into_owned(),
            is_fallback: false,
            is_strict,
            is_probe: request.kind.group == GROUP,
            name: stored_name
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .or(request.name)
                .unwrap_or_default(),
            namespace: request.namespace.unwrap_or_default(),
            uid: request.uid,
            requester: request.user_info,
            dry_run: request.dry_run.unwrap_or_default(),
            subject,
        })
    }
}

/// serde quotes the value that it did not expect, which can be megabytes of somebody's object.
fn unreadable(error: serde_json::Error) -> Malformed {
    let text = crate::model::describe(&error);
    Malformed(match text.contains(" at line ") {
        true => text,
        false => format!("{text}... at line {} column {}", error.line(), error.column()),
    })
}

impl<'a> Request<'a> {
    fn subject(&self, config: &Config, hook: Hook) -> Result<(String, Subject), Malformed> {
        let (group, name, plural) = (&*self.kind.group, &*self.kind.kind, &*self.resource.resource);
        let validates = hook == Hook::Validate;
        let subject = match (group, name, self.operation) {
            (.., Operation::Connect) => return Ok((OTHER_KIND.into(), Subject::Other)),
            ("", "Namespace", _) if !validates => Subject::Other,
            ("", "Namespace", Operation::Delete) => Subject::NamespaceDelete(self.old()?.as_namespace()),
            ("", "Namespace", _) => {
                let old = self.old_if_updating()?.map(RawObject::as_namespace);
                Subject::NamespaceWrite { old, new: self.new_object()?.as_namespace() }
            }
            ("", "Secret", Operation::Update | Operation::Delete) if validates => {
                Subject::Secret(self.old()?.as_secret(), self.object.as_ref().map(RawObject::as_secret))
            }
            ("", "Secret", _) => Subject::Other,
            (GROUP, OwnerRef::OWNERSHIP, Operation::Delete) if validates => {
                Subject::OwnershipDelete(self.old()?.annotations())
            }
            (ControlPlane::GROUP, ControlPlane::KIND, _)
                if validates && config.kind_by_name(group, name).is_none() =>
            {
                let [old, new] =
                    [&self.old_object, &self.object].map(|raw| raw.as_ref().map(RawObject::as_control_plane));
                Subject::ControlPlane(old, new)
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition", Operation::Delete) if validates => {
                let name = self.old()?.name();
                let governed = config.kinds.iter().find(|kind| kind.resource == name);
                let other = if name == OwnerRef::OWNERSHIPS_CRD {
                    Subject::OwnershipsCrdDelete
                } else {
                    Subject::Other
                };
                governed.map_or(other, |kind| Subject::CrdDelete(Arc::clone(kind)))
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition", _) => Subject::Other,
            _ => {
                if let Some(kind) =
                    config.kind_by_resource(group, plural).or_else(|| config.kind_by_name(group, name))
                {
                    return Ok((kind.name.clone(), self.object_subject(config, kind, hook)?));
                }
                let kind = Arc::new(Kind::unconfigured(group, plural, name));
                return Ok((OTHER_KIND.into(), self.object_subject(config, &kind, hook)?));
            }
        };
        Ok((name.to_owned(), subject))
    }

    fn object_subject(&self, config: &Config, kind: &Arc<Kind>, hook: Hook) -> Result<Subject, Malformed> {
        let namespace = self.namespace.as_deref().unwrap_or_default();
        Ok(match (hook, self.operation, self.sub_resource.as_deref().unwrap_or_default()) {
            (Hook::Mutate, Operation::Create | Operation::Update, "") => {
                self.stamp(config, kind, namespace)?
            }
            (Hook::Validate, Operation::Delete, "") => {
                let object = self.old()?.reduce(kind, namespace);
                let cascade = self.cascade(&object);
                Subject::Delete(object, cascade)
            }
            (Hook::Validate, Operation::Create | Operation::Update, subresource @ ("" | "status")) => {
                Subject::Write {
                    old: self.old_if_updating()?.map(|old| old.reduce(kind, namespace)),
                    new: self.new_object()?.reduce(kind, namespace),
                    status_only: !subresource.is_empty(),
                }
            }
            _ => Subject::Other,
        })
    }

    fn stamp(&self, config: &Config, kind: &Arc<Kind>, namespace: &str) -> Result<Subject, Malformed> {
        let (stored, written) = (self.old_if_updating()?, self.new_object()?);
        let is_persons_edit = matches!(self.field_manager(), Some("kubectl-annotate" | "kubectl-patch"));
        let mut applied = stored
            .map(|stored| written.applied(is_persons_edit && written.repeats(stored)))
            .unwrap_or_default();
        if stored.is_some() && config.is_webhook(&self.user_info.username) {
            applied.raises = self.field_manager().and_then(Source::of_raising_manager);
            // The webhook's other steps leave the policies as they are.
            if applied.raises.is_none() {
                return Ok(Subject::Other);
            }
        }
        Ok(Subject::Stamp {
            old: stored.map(|stored| stored.reduce(kind, namespace)),
            new: written.reduce(kind, namespace),
            has_annotations: written.has_annotations(),
            applied,
        })
    }

    fn field_manager(&self) -> Option<&str> {
        self.options.as_ref()?.field_manager.as_deref()
    }

    fn cascade(&self, object: &Object) -> Cascade {
        match self
            .options
            .as_ref()
            .map(|options| (options.propagation_policy.as_deref(), options.orphan_dependents))
        {
            Some((Some("Foreground"), _)) => Cascade::Foreground,
            Some((Some("Orphan"), _) | (_, Some(true))) => Cascade::Orphan,
            None | Some((None, None)) if object.has(Finalizer::Foreground) => Cascade::Foreground,
            _ => Cascade::Background,
        }
    }

    fn new_object(&self) -> Result<&RawObject<'a>, Malformed> {
        self.object.as_ref().ok_or_else(|| Malformed("this operation needs request.object".into()))
    }

    fn old(&self) -> Result<&RawObject<'a>, Malformed> {
        self.old_object.as_ref().ok_or_else(|| Malformed("this operation needs request.oldObject".into()))
    }

    fn old_if_updating(&self) -> Result<Option<&RawObject<'a>>, Malformed> {
        (self.operation == Operation::Update).then(|| self.old()).transpose()
    }
}
