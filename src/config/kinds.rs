//! The `kinds` section, merged field by field over the built-in kinds.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::file::{typed, yaml_value};
use crate::model::{Fields, Honor, Kind, Mirror, Pointer, TargetType, is_dns_label};

const BUILT_IN: &str = include_str!("../../charts/coder-lifecycle/kinds.yaml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct KindEntry {
    kind: String,
    version: Option<String>,
    #[serde(rename = "type")]
    target_type: Option<TargetType>,
    #[serde(default)]
    name: Vec<Pointer>,
    organization: Option<Pointer>,
    owner: Option<Pointer>,
    control_plane: Option<Pointer>,
    url: Option<Pointer>,
    id: Option<Pointer>,
    create_attempt: Option<Pointer>,
    #[serde(default)]
    recorded: Vec<Pointer>,
    #[serde(default)]
    replaced_by: Vec<Pointer>,
    finalizer: Option<String>,
    #[serde(default)]
    honors: Vec<Honor>,
    #[serde(default)]
    prunable: Vec<Pointer>,
    #[serde(default)]
    mirrors: BTreeMap<Pointer, Mirror>,
    secret: Option<Pointer>,
    secret_name_field: Option<Pointer>,
    cleanup_record: Option<String>,
    #[serde(default)]
    needs_allow_retain: bool,
    retainable: Option<bool>,
    namespace_defaults: Option<bool>,
    config_defaults: Option<bool>,
}

pub fn merged(overrides: Map<String, Value>) -> Result<Vec<Arc<Kind>>, String> {
    let mut entries = yaml_value(BUILT_IN)?;
    json_patch::merge(&mut entries, &Value::Object(overrides));
    let mut kinds: Vec<Arc<Kind>> = Vec::new();
    for (resource, mut entry) in typed::<Map<String, Value>>("kinds", entries)? {
        let key = format!("kinds.{resource}");
        if let Some(name) = entry.get_mut("name").filter(|name| name.is_string()) {
            *name = Value::Array(vec![name.take()]);
        }
        let kind =
            typed::<KindEntry>(&key, entry)?.check(resource).map_err(|problem| key.clone() + &problem)?;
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

impl KindEntry {
    fn check(self, resource: String) -> Result<Kind, String> {
        let (plural, group) = resource
            .split_once('.')
            .filter(|(_, group)| group.contains('.') && resource.split('.').all(is_dns_label))
            .ok_or(": the key must be the CRD's name, PLURAL.GROUP, such as templates.example.com")?;
        if ["aggregation.coder.com", crate::model::GROUP].contains(&group) {
            return Err(format!(": kinds of {group} cannot be governed; remove this entry"));
        }
        if self.kind.is_empty() || !self.kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(format!(".kind: {:?} is not a kind; write the CRD's spec.names.kind", self.kind));
        }
        self.check_fields()?;
        Ok(Kind {
            plural: plural.to_owned(),
            group: group.to_owned(),
            resource,
            name: self.kind,
            target_type: self.target_type,
            fields: Fields {
                name: self.name,
                organization: self.organization,
                owner: self.owner,
                control_plane: self.control_plane,
                url: self.url,
                id: self.id,
                create_attempt: self.create_attempt,
                recorded: self.recorded,
                replaced_by: self.replaced_by,
                prunable: self.prunable,
                mirrors: self.mirrors,
                secret: self.secret,
                secret_name_field: self.secret_name_field,
            },
            finalizer: self.finalizer.filter(|finalizer| !finalizer.is_empty()),
            honored: self.honors,
            version: self.version,
            cleanup_record: self.cleanup_record,
            needs_allow_retain: self.needs_allow_retain,
            retainable: self.retainable.unwrap_or(true),
            config_defaults: self.config_defaults.unwrap_or(true),
            namespace_defaults: self.namespace_defaults.unwrap_or(true),
        })
    }

    fn check_fields(&self) -> Result<(), String> {
        let identity = [
            ("name", self.name.as_slice()),
            ("organization", self.organization.as_slice()),
            ("owner", self.owner.as_slice()),
            ("controlPlane", self.control_plane.as_slice()),
            ("url", self.url.as_slice()),
        ];
        let mirrored: Vec<Pointer> = self.mirrors.keys().cloned().collect();
        let status = [
            ("id", self.id.as_slice()),
            ("createAttempt", self.create_attempt.as_slice()),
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
        } else if self.target_type.is_some() && self.name.is_empty() {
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
