//! Gives an object its target back, for `restore` and for the webhook alike. A controller that ignores `adopt` resumes a
//! target only if the status and the Secret are in place before it first looks, so the object is held until they are.
//!
//! ```text
//! create with detach ─▶ write the status ─▶ become the Secret's controller ─▶ remove detach
//! ```

use std::sync::Arc;

use json_patch::jsonptr;
use serde_json::{Value, json};

use crate::model::{Key, Kind, Mirror, Object, OwnerRef, Pointer, Secret, digest};
use crate::policy::steps::Step;
use crate::reader::RawObject;

/// The field of a last holder with the digest of the spec that was in force in Coder. A backup has none.
const APPLIED_SPEC: &str = "appliedSpec";

/// An object as it was when it last held its target, from a backup or from the target's ownership.
#[derive(Clone)]
pub struct Remains {
    pub json: Value,
    pub object: Object,
}

impl Remains {
    pub fn new(kind: &Arc<Kind>, json: Value, default_namespace: &str) -> serde_json::Result<Self> {
        let object = RawObject::parse(&json.to_string())?.reduce(kind, default_namespace);
        Ok(Self { json, object })
    }

    /// The part of an object's JSON that its ownership stores. The rest of a spec may hold what others must not read.
    /// Without `is_applied`, a controller that resumes the target applies the spec to it again.
    pub fn of(
        Object { kind, name, namespace, annotations, .. }: &Object,
        json: &Value,
        is_applied: bool,
    ) -> String {
        let keys = [Key::Deletion, Key::Adopt, Key::AllowLoss].into_iter();
        let annotations: Value = keys.filter_map(|key| Some((key.as_str(), annotations.get(key)?))).collect();
        let metadata = json!({ "name": name, "namespace": namespace, "generation": json["metadata"]["generation"], "annotations": annotations });
        let applied_spec = if is_applied { spec_digest(json) } else { String::new() };
        let mut part = json!({ "metadata": metadata, "status": json["status"], APPLIED_SPEC: applied_spec });
        let single = [&kind.organization, &kind.owner, &kind.control_plane, &kind.url, &kind.secret];
        for field in single.into_iter().flatten().chain(&kind.target_name).chain(&kind.replaced_by) {
            json.pointer(field.as_str())
                .into_iter()
                .for_each(|value| set_field(&mut part, field, value.clone()));
        }
        part.to_string()
    }

    /// The next step for `held`, whose JSON is `stored`. `secret` is the one to make it the controller of, and `url`
    /// replaces the recorded URL of Coder.
    pub fn step_to_resume(
        &self,
        held: &Object,
        stored: &Value,
        secret: Option<&Secret>,
        url: Option<&str>,
    ) -> Step {
        let has_another_url =
            url.is_some_and(|url| held.mirrored(Mirror::Url).any(|recorded| recorded != url));
        if self.object.recorded_id.is_some() && (held.recorded_id.is_none() || has_another_url) {
            return Step::WriteStatus(self.status(url, stored));
        }
        secret.and_then(|secret| step_to_own_secret(secret, held, stored)).unwrap_or(Step::Lift)
    }

    /// The status without the fields that only a controller may write.
    fn status(&self, url: Option<&str>, stored: &Value) -> Value {
        let (mut json, kind) = (json!({ "status": self.json["status"] }), &self.object.kind);
        for field in kind.recorded.iter().chain(&kind.create_attempt) {
            match (kind.mirrors.get(field), url) {
                (None, _) => {
                    drop(jsonptr::Pointer::parse(field.as_str()).map(|pointer| pointer.delete(&mut json)))
                }
                (Some(Mirror::Url), Some(url)) => set_field(&mut json, field, url),
                (Some(_), _) => {}
            }
        }
        // A controller leaves alone what was changed in Coder, such as a disabled provider, only while the generation that it
        // has applied is the object's. So each such field says of the new object what it said of the old one, if that had the same spec.
        let is_same_spec =
            self.json[APPLIED_SPEC].as_str().is_none_or(|applied| applied == spec_digest(stored));
        let fields = json["status"].as_object_mut().into_iter().flatten();
        for (_, applied) in fields.filter(|(name, value)| name.ends_with("Generation") && value.is_u64()) {
            let is_current = is_same_spec && *applied == self.json["metadata"]["generation"];
            *applied = if is_current { stored["metadata"]["generation"].clone() } else { 0.into() };
        }
        json["status"].take()
    }
}

fn spec_digest(json: &Value) -> String {
    let mut spec = json["spec"].clone();
    spec.sort_all_objects();
    digest(&spec.to_string())
}

/// The step that makes an object the controlling owner of its Secret, without which today's controllers refuse to use it.
pub fn step_to_own_secret(secret: &Secret, object: &Object, stored: &Value) -> Option<Step> {
    if secret.foreign_controller(object).is_some()
        || secret.controller().is_some_and(|owner| owner.uid == object.uid)
    {
        return None;
    }
    // An old object that still exists stays an owner, so that giving a move up does not take its Secret away.
    let others = secret.owners.iter().filter(|owner| owner.uid != object.uid);
    let own = OwnerRef {
        api_version: stored["apiVersion"].as_str().unwrap_or_default().to_owned(),
        kind: object.kind.name.clone(),
        name: object.name.clone(),
        uid: object.uid.clone(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    let owners = others.map(|owner| OwnerRef { controller: None, ..owner.clone() }).chain([own]).collect();
    Some(Step::SetOwners(secret.clone().into(), owners))
}

pub fn set_field(json: &mut Value, field: &Pointer, value: impl Into<Value>) {
    // This fails only where the object has a scalar in place of a map, and the API server then refuses the object.
    let _ = jsonptr::Pointer::parse(field.as_str()).map(|pointer| pointer.assign(json, value.into()));
}
