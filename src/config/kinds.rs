//! The `kinds` section, merged field by field over the built-in kinds.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::file::{typed, yaml_value};
use crate::model::{Kind, Pointer, TargetType, is_dns_label};

const BUILT_IN: &str = include_str!("../../charts/coder-lifecycle/kinds.yaml");

pub fn merged(overrides: Map<String, Value>) -> Result<Vec<Arc<Kind>>, String> {
    let mut entries = yaml_value(BUILT_IN)?;
    for (resource, changes) in &overrides {
        if changes.get("secret").is_some_and(Value::is_null) && entries[resource]["secret"].is_string() {
            return Err(format!(
                "kinds.{resource}.secret: without it nothing would guard the only copy of a credential; remove this key, \
                 whatever the controller honours"
            ));
        }
    }
    json_patch::merge(&mut entries, &Value::Object(overrides));
    let mut kinds: Vec<Arc<Kind>> = Vec::new();
    for (resource, mut entry) in typed::<Map<String, Value>>("kinds", entries)? {
        let key = format!("kinds.{resource}");
        if let Some(name) = entry.get_mut("name").filter(|name| name.is_string()) {
            *name = Value::Array(vec![name.take()]);
        }
        let mut whole = json!({ "retainable": true, "namespaceDefaults": true, "configDefaults": true });
        json_patch::merge(&mut whole, &entry);
        let kind = typed::<Kind>(&key, whole)?.check(resource).map_err(|problem| key.clone() + &problem)?;
        if let Some(twin) =
            kinds.iter().find(|other| (&other.group, &other.name) == (&kind.group, &kind.name))
        {
            return Err(format!(
                "{key}.kind: {} is already the kind of {}; remove one",
                kind.name, twin.resource
            ));
        }
        kinds.push(Arc::new(kind));
    }
    Ok(kinds)
}

impl Kind {
    fn check(mut self, resource: String) -> Result<Self, String> {
        let (plural, group) = resource
            .split_once('.')
            .filter(|(_, group)| group.contains('.') && resource.split('.').all(is_dns_label))
            .ok_or(": the key must be the CRD's name, PLURAL.GROUP, such as templates.example.com")?;
        if [crate::model::aggregated::GROUP, crate::model::GROUP].contains(&group) {
            return Err(format!(": kinds of {group} cannot be governed; remove this entry"));
        }
        if self.name.is_empty() || !self.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(format!(".kind: {:?} is not a kind; write the CRD's spec.names.kind", self.name));
        }
        self.check_fields()?;
        // A controller that finds no Secret under the new name makes another credential.
        let names_secret = self.secret_name_field.clone().filter(|it| !self.replaced_by.contains(it));
        self.replaced_by.extend(names_secret);
        let finalizer = self.finalizer.filter(|finalizer| !finalizer.is_empty());
        Ok(Self { plural: plural.to_owned(), group: group.to_owned(), resource, finalizer, ..self })
    }

    fn check_fields(&self) -> Result<(), String> {
        let identity = [
            ("name", self.target_name.as_slice()),
            ("organization", self.organization.as_slice()),
            ("owner", self.owner.as_slice()),
            ("controlPlane", self.control_plane.as_slice()),
            ("url", self.url.as_slice()),
        ];
        let mirrored: Vec<Pointer> = self.mirrors.keys().cloned().collect();
        let status = [
            ("id", self.id.as_slice()),
            ("createAttempt", self.create_attempt.as_slice()),
            ("controlPlaneUID", self.control_plane_uid.as_slice()),
            ("recorded", &self.recorded),
            ("prunable", &self.prunable),
            ("mirrors", &mirrored),
        ];
        for (key, pointers) in identity {
            if let Some(bad) = pointers.iter().find(|pointer| !can_declare(pointer)) {
                return Err(format!(
                    ".{key}: {bad} cannot declare a target; point under /spec, or at the name, the namespace, \
                     a label or an annotation under /metadata"
                ));
            }
        }
        for (key, pointers) in status {
            if let Some(bad) = pointers.iter().find(|pointer| !pointer.is_under("status")) {
                return Err(format!(".{key}: {bad} is not a status field; point under /status"));
            }
        }
        if let Some(bad) = self.replaced_by.iter().find(|pointer| !pointer.is_under("spec")) {
            return Err(format!(".replacedBy: {bad} is not a field of the spec; point under /spec"));
        }
        let problem = if self.control_plane.is_some() && self.url.is_some() {
            ".url: a kind names its deployment by controlPlane or by url; remove one"
        } else if self.target_type.is_some() && self.target_name.is_empty() {
            ".name: a kind with a type needs it; write name: [/metadata/name] or point at the field"
        } else if self.target_type.is_some_and(TargetType::has_owner) && self.owner.is_none() {
            ".owner: a workspace is found by its owner; point at the field, such as /spec/owner"
        } else if self.create_attempt.is_some() && self.id.is_none() {
            ".id: createAttempt needs it; point at the status field that records the ID"
        } else if self.version.as_ref().is_some_and(|version| !is_dns_label(version)) {
            ".version: this is not an API version; write one of the CRD's, such as v1"
        } else if self.secret.as_ref().is_some_and(|it| !it.is_under("status") && !it.is_under("spec")) {
            ".secret: point at the field under /status or /spec that holds the Secret's name"
        } else if self.secret_name_field.as_ref().is_some_and(|it| !it.is_under("spec")) {
            ".secretNameField: point at the field under /spec that chooses the Secret's name"
        } else if self
            .cleanup_record
            .as_ref()
            .is_some_and(|it| !format!("{it}0").split('.').all(is_dns_label))
        {
            ".cleanupRecord: this cannot start a ConfigMap's name; write a prefix such as ck8s-cleanup-"
        } else {
            return Ok(());
        };
        Err(problem.to_owned())
    }
}

fn can_declare(pointer: &Pointer) -> bool {
    let segments: Vec<&str> = pointer.segments().iter().map(String::as_str).collect();
    pointer.is_under("spec")
        || matches!(
            segments[..],
            ["metadata", "name" | "namespace"] | ["metadata", "labels" | "annotations", _]
        )
}
