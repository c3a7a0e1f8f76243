//! Finds the Kubernetes objects in one file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::{Lines, Node, parse};
use crate::model::{Code, Key, Kind, Lookalike, Namespace, Object, Place, Quoted};
use crate::reader::RawObject;
use crate::text::{Text, TextError};

pub struct File {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    pub text: Text,
    pub manifests: Vec<Manifest>,
    /// The error, if the file could not be read or parsed. It then has no manifests.
    pub problem: Option<Problem>,
    /// Whether `problem` is a failure to read the file, as opposed to an error in its content.
    pub is_unreadable: bool,
}

#[derive(Clone)]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub span: Option<Range<usize>>,
}

/// One Kubernetes object in a file.
pub struct Manifest {
    pub node: Rc<Node>,
    pub group: String,
    pub kind: String,
}

impl File {
    pub(super) fn new(path: Option<&Path>, text: Result<Text, TextError>) -> Self {
        let is_unreadable = matches!(text, Err(TextError::Unreadable(_)));
        let problem = |message, span| Some(Problem { code: Code::InvalidManifest, message, span });
        let mut manifests = Vec::new();
        let (problem, text) = match text.map(|text| (parse(&text.content), text)) {
            Ok((Ok(documents), text)) => {
                documents.iter().for_each(|document| gather(document, &mut manifests));
                (None, text)
            }
            Ok((Err(error), text)) => (problem(error.message, Some(error.span)), text),
            Err(error) => (problem(error.to_string(), None), Text::default()),
        };
        Self { path: path.map(Path::to_owned), text, manifests, problem, is_unreadable }
    }

    /// Returns `path:line:column`, or only the path if there is no span.
    pub fn locate(&self, span: Option<&Range<usize>>) -> String {
        let position = span.map(|span| Lines::new(&self.text.content).position(span.start));
        self.name() + &position.map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default()
    }

    /// Returns the path for display, with control characters replaced so that it stays on one line.
    pub fn name(&self) -> String {
        self.path
            .as_ref()
            .map_or("<stdin>".to_owned(), |path| path.display().to_string().replace(char::is_control, "?"))
    }
}

/// Collects the Kubernetes objects in a document, including those in lists. Anything else, such as a Helm values file,
/// is skipped.
fn gather(node: &Rc<Node>, manifests: &mut Vec<Manifest>) {
    let text = |key| node.get(key).and_then(Node::as_str);
    match (text("apiVersion"), text("kind"), node.get("items")) {
        (_, Some(kind), Some(list)) if kind.ends_with("List") => {
            list.items().iter().for_each(|it| gather(it, manifests))
        }
        (Some(version), Some(kind), _) => {
            let group = version.split_once('/').map_or("", |(group, _)| group).to_owned();
            manifests.push(Manifest { node: Rc::clone(node), group, kind: kind.to_owned() });
        }
        _ => node.items().iter().for_each(|item| gather(item, manifests)),
    }
}

impl Manifest {
    pub fn to_json(&self) -> serde_json::Value {
        self.node.to_json()
    }

    pub fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.kind == "Namespace"
    }

    pub fn name(&self) -> &str {
        self.metadata("name")
            .or_else(|| self.metadata("generateName"))
            .and_then(Node::as_str)
            .unwrap_or_default()
    }

    fn metadata(&self, field: &str) -> Option<&Node> {
        self.node.get("metadata")?.get(field)
    }

    pub fn namespace(&self) -> Result<Namespace, Vec<Problem>> {
        self.read(|raw| raw.as_namespace())
    }

    /// Whether any annotation key is a lifecycle key or looks like a misspelling of one.
    pub fn has_lifecycle_keys(&self) -> bool {
        let mut annotations = self.metadata("annotations").into_iter().flat_map(Node::entries);
        annotations.any(|it| {
            Key::exact(&it.key).is_some()
                || matches!(Lookalike::of(&it.key), Some(Lookalike::NearMiss(_) | Lookalike::Bare(_)))
        })
    }

    /// Returns the object as the validating webhook would see it on create: without status, and with a placeholder name
    /// if it only has `generateName`.
    pub fn object(&self, kind: &Arc<Kind>, default_namespace: &str) -> Result<Object, Vec<Problem>> {
        self.read(|raw| raw.reduce(kind, default_namespace))
    }

    fn read<T>(&self, reduce: impl FnOnce(&RawObject<'_>) -> T) -> Result<T, Vec<Problem>> {
        let problems = self.untyped_values();
        if !problems.is_empty() {
            return Err(problems);
        }
        let mut json = self.node.to_json();
        json["status"].take();
        if let Some(metadata) = json["metadata"].as_object_mut() {
            metadata.entry("name").or_insert_with(|| format!("{}xxxxx", self.name()).into());
        }
        let json = json.to_string();
        let parsed = RawObject::parse(&json).map_err(|error| error.to_string());
        let parsed = parsed
            .and_then(|raw| if self.name().is_empty() { Err("it has no name".into()) } else { Ok(raw) });
        parsed.map(|raw| reduce(&raw)).map_err(|cause| {
            let cause: String =
                cause.split(" at line ").next().unwrap_or_default().chars().take(200).collect();
            let span =
                self.node.entry("metadata").map_or(self.span(&Place::Object), |it| it.key_span.clone());
            vec![Problem {
                code: Code::InvalidManifest,
                message: format!("metadata is not valid: {cause}"),
                span: Some(span),
            }]
        })
    }

    /// Reports the annotations and labels whose value is not a string, such as an unquoted `true`. kubectl refuses
    /// them.
    fn untyped_values(&self) -> Vec<Problem> {
        let entries = ["annotations", "labels"]
            .into_iter()
            .filter_map(|field| self.metadata(field))
            .flat_map(Node::entries);
        let untyped = entries.filter(|entry| entry.value.as_str().is_none() && !entry.value.is_null());
        let problem = |entry: &super::yaml::Entry| {
            let value = entry.value.to_json();
            let advice = match &value {
                serde_json::Value::Bool(_) => format!("a boolean; quote it, as in \"{value}\""),
                serde_json::Value::Number(_) => "a number; quote it".to_owned(),
                _ => "a list or a map; write one quoted string".to_owned(),
            };
            Problem {
                code: if Key::exact(&entry.key).is_some() {
                    Code::InvalidValue
                } else {
                    Code::InvalidManifest
                },
                message: format!(
                    "{} must be a string, but YAML reads this value as {advice}",
                    Quoted(&entry.key)
                ),
                span: Some(entry.value.span.clone()),
            }
        };
        untyped.map(problem).collect()
    }

    /// Returns the byte range that a finding refers to. If that is not written in the manifest, as with an inherited
    /// policy, it returns the range of the object's name.
    pub fn span(&self, place: &Place) -> Range<usize> {
        let entry = |field: &str, key: &str| self.metadata(field)?.entry(key);
        let written = match place {
            Place::Object => None,
            Place::Value(key) => entry("annotations", key.as_str())
                .map(|it| if it.value.is_null() { it.key_span.clone() } else { it.value.span.clone() }),
            Place::AnnotationKey(key) => entry("annotations", key).map(|it| it.key_span.clone()),
            Place::LabelKey(key) => entry("labels", key).map(|it| it.key_span.clone()),
        };
        written.unwrap_or_else(|| {
            self.metadata("name").or(self.node.get("kind")).unwrap_or(&self.node).span.clone()
        })
    }
}
