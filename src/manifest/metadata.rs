//! Finds what kubectl or the API server would refuse in a manifest's metadata.

use std::ops::Range;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::yaml::Entry;
use super::{Manifest, Node, Problem};
use crate::model::{
    Code, Key, Place, Quoted, is_dns_label, is_dns_subdomain, is_label_value, is_qualified_name,
};

const FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const NAME_RULE: &str = "use lower-case letters, digits and -";
const LABEL_RULE: &str = "use up to 63 letters, digits, -, _ and ., with a letter or digit at each end";

pub fn problems(manifest: &Manifest) -> Vec<Problem> {
    let mut problems: Vec<Problem> = misplaced_keys(manifest).chain(untyped_values(manifest)).collect();
    if problems.is_empty() {
        problems.extend(wrong_shape(manifest));
    }
    if problems.is_empty() {
        problems.extend(invalid_texts(manifest));
    }
    problems
}

fn entries<'a>(manifest: &'a Manifest, field: &str) -> &'a [Entry] {
    manifest.metadata(field).map(Node::entries).unwrap_or_default()
}

/// One level of indentation too few puts an annotation beside `annotations`, or those beside `metadata`.
fn misplaced_keys(manifest: &Manifest) -> impl Iterator<Item = Problem> {
    let in_metadata = manifest.node.get("metadata").into_iter().flat_map(Node::entries);
    let at_top =
        manifest.node.entries().iter().filter(|it| it.key == "annotations" || Key::exact(&it.key).is_some());
    in_metadata.filter(|it| !FIELDS.contains(&it.key.as_str())).chain(at_top).map(
        |Entry { key, key_span, .. }| {
            let fix = match FIELDS.into_iter().find(|field| strsim::osa_distance(field, key) <= 2) {
                Some(field) => format!("write it as metadata.{field}"),
                None => "if it is an annotation, indent it under metadata.annotations".to_owned(),
            };
            Problem::at(
                key_span,
                format!("Kubernetes has no field {} here, so it is refused or dropped; {fix}", Quoted(key)),
            )
        },
    )
}

/// The annotations and labels whose value is not a string, such as an unquoted `true`.
fn untyped_values(manifest: &Manifest) -> impl Iterator<Item = Problem> {
    let both = entries(manifest, "annotations").iter().chain(entries(manifest, "labels"));
    both.filter(|entry| entry.value.as_str().is_none() && !entry.value.is_null()).map(|entry| {
        let advice = match entry.value.to_json() {
            Value::Bool(value) => format!("a boolean; quote it, as in \"{value}\""),
            Value::Number(_) => "a number; quote it".to_owned(),
            _ => "a list or a map; write one quoted string".to_owned(),
        };
        let message =
            format!("{} must be a string, but YAML reads this value as {advice}", Quoted(&entry.key));
        let code = if Key::exact(&entry.key).is_some() { Code::InvalidValue } else { Code::InvalidManifest };
        Problem { code, ..Problem::at(&entry.value.span, message) }
    })
}

fn wrong_shape(manifest: &Manifest) -> Option<Problem> {
    let metadata = manifest.node.entry("metadata");
    // Go reads a null as an absent or empty value, and a merge patch onto nothing removes every null.
    let mut json = Value::Null;
    json_patch::merge(&mut json, &metadata.map(|it| it.value.to_json()).unwrap_or_default());
    let cause = match serde_path_to_error::deserialize::<_, Option<ObjectMeta>>(json) {
        Err(error) => error.to_string().escape_debug().take(200).collect(),
        Ok(_) if manifest.name().is_empty() => "it has no name".to_owned(),
        Ok(_) => return None,
    };
    let span = metadata.map_or(manifest.span(&Place::Object), |it| it.key_span.clone());
    Some(Problem::at(&span, format!("metadata is not valid: {cause}")))
}

fn invalid_texts(manifest: &Manifest) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut require =
        |is_valid: fn(&str) -> bool, what: &str, text: &str, span: &Range<usize>, rule: &str| {
            // A placeholder, such as Flux's `${CLUSTER}`, is filled in before the API server sees it.
            if !is_valid(text) && !text.contains(['$', '{']) {
                problems.push(Problem::at(
                    span,
                    format!("Kubernetes does not allow the {what} {}; {rule}", Quoted(text)),
                ));
            }
        };
    let is_name = if manifest.is_namespace() { is_dns_label } else { is_dns_subdomain };
    for (field, is_valid) in [("name", is_name), ("namespace", is_dns_label)] {
        if let Some((node, text)) = manifest.metadata(field).and_then(|it| Some((it, it.as_str()?)))
            && !text.is_empty()
        {
            require(is_valid, field, text, &node.span, NAME_RULE);
        }
    }
    for Entry { key, key_span, value, .. } in entries(manifest, "labels") {
        require(is_qualified_name, "label", key, key_span, LABEL_RULE);
        require(is_label_value, "label value", value.as_str().unwrap_or_default(), &value.span, LABEL_RULE);
    }
    let annotations = entries(manifest, "annotations");
    for Entry { key, key_span, .. } in annotations {
        require(|key| is_qualified_name(&key.to_lowercase()), "annotation", key, key_span, LABEL_RULE);
    }
    for finalizer in manifest.metadata("finalizers").into_iter().flat_map(Node::items) {
        require(
            is_qualified_name,
            "finalizer",
            finalizer.as_str().unwrap_or_default(),
            &finalizer.span,
            LABEL_RULE,
        );
    }
    let bytes: usize =
        annotations.iter().map(|it| it.key.len() + it.value.as_str().map_or(0, str::len)).sum();
    if bytes > MAX_ANNOTATION_BYTES {
        let text = "its annotations are larger than the 256 KiB that Kubernetes allows";
        problems.push(Problem::at(&manifest.span(&Place::Object), text));
    }
    problems
}
