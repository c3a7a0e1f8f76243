//! Works out the merge patch that applying a manifest amounts to. Removing a field can replace a key, so it matters
//! which of the stored fields came from the last manifest.

use serde_json::{Map, Value, json};

use crate::reader::LAST_APPLIED;

/// A tree whose keys are the fields of the manifest that was last applied, or `None` if no tool has applied one.
/// Client-side apply keeps that manifest in an annotation. Server-side apply and Helm show as field managers.
pub fn applied_fields(stored: &Value) -> Option<Value> {
    let metadata = &stored["metadata"];
    if let Some(json) = metadata["annotations"][LAST_APPLIED].as_str() {
        return serde_json::from_str(json).ok();
    }
    let managers = metadata["managedFields"].as_array()?.iter();
    let appliers = managers
        .filter(|it| (it["operation"] == "Apply" || it["manager"] == "helm") && it["subresource"].is_null());
    appliers.map(|it| field_tree(&it["fieldsV1"])).max_by_key(|tree| tree["spec"].to_string().len())
}

fn field_tree(fields: &Value) -> Value {
    let members = fields.as_object().into_iter().flatten();
    members.filter_map(|(key, value)| Some((key.strip_prefix("f:")?, field_tree(value)))).collect()
}

pub fn of_apply(stored: &Value, manifest: &Value) -> Value {
    let mut patch = manifest.clone();
    add_removals(&mut patch, &applied_fields(stored).unwrap_or_default());
    // A dump has these, but an apply changes none of them.
    if let Some(metadata) = patch["metadata"].as_object_mut() {
        metadata.retain(|key, _| {
            ["annotations", "labels", "finalizers", "ownerReferences"].contains(&key.as_str())
        });
    }
    patch.as_object_mut().map(|it| it.remove("status"));
    patch
}

/// Sets to null each field of `applied` that `patch` lacks.
fn add_removals(patch: &mut Value, applied: &Value) {
    let Some(patch) = patch.as_object_mut() else { return };
    for (key, before) in applied.as_object().into_iter().flatten() {
        // Annotations and labels have other writers too, so they are removed one by one.
        let is_shared = matches!(key.as_str(), "annotations" | "labels");
        let field = patch.entry(key).or_insert(Value::Null);
        if is_shared && field.is_null() {
            *field = Map::new().into();
        }
        add_removals(field, before);
    }
}

/// Adds the record that a client-side apply leaves, from which the webhook learns what the manifest itself says.
pub fn with_last_applied(mut patch: Value, stored: &Value, manifest: &Value) -> Value {
    if stored["metadata"]["annotations"][LAST_APPLIED].is_string() {
        json_patch::merge(
            &mut patch,
            &json!({ "metadata": { "annotations": { LAST_APPLIED: manifest.to_string() } } }),
        );
    }
    patch
}
