//! Finds the Kubernetes objects in one file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::{Node, metadata, parse};
use crate::model::deployers::Directives;
use crate::model::{Code, Key, Kind, Lookalike, Namespace, Object, Place, cell};
use crate::reader::RawObject;
use crate::text::{Text, TextError};

pub struct File {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// The same path without links.
    pub real_path: Option<PathBuf>,
    pub text: Text,
    pub manifests: Vec<Manifest>,
    /// The first error. A file that could not be read or parsed has no manifests.
    pub problem: Option<Problem>,
    /// Whether `problem` is a failure to read the file, as opposed to an error in its content.
    pub is_unreadable: bool,
    pub(super) line_starts: OnceLock<Box<[usize]>>,
}

#[derive(Clone)]
pub struct Problem {
    pub code: Code,
    pub message: String,
    pub span: Option<Range<usize>>,
}

impl Problem {
    pub(super) fn at(span: &Range<usize>, message: impl Into<String>) -> Self {
        Self { code: Code::InvalidManifest, message: message.into(), span: Some(span.clone()) }
    }
}

/// One Kubernetes object in a file.
#[derive(Clone)]
pub struct Manifest {
    pub node: Arc<Node>,
    /// The position of its document among those of the file that are not empty.
    pub document: usize,
    pub api_version: String,
    pub group: String,
    pub kind: String,
}

impl File {
    pub(super) fn unparsed(path: Option<&Path>, text: Result<Text, TextError>) -> Self {
        let is_unreadable = matches!(text, Err(TextError::Unreadable(_)));
        let problem = text.as_ref().err().map(|it| Problem {
            code: Code::InvalidManifest,
            message: it.to_string(),
            span: None,
        });
        Self {
            path: path.map(Path::to_owned),
            real_path: path.and_then(|it| it.canonicalize().ok()),
            text: text.unwrap_or_default(),
            manifests: Vec::new(),
            problem,
            is_unreadable,
            line_starts: OnceLock::new(),
        }
    }

    pub fn parsed(mut self) -> Self {
        match parse(&self.text.content) {
            Ok(parsed) => {
                self.problem = self.problem.or(parsed.dropped);
                for (position, document) in parsed.documents.iter().enumerate() {
                    self.gather(position, &document.root, None);
                }
            }
            Err(problem) => self.problem = self.problem.or(Some(problem)),
        }
        self
    }

    /// This file as it would be after an edit.
    pub fn with_content(&self, content: String) -> Self {
        let mut text = self.text.clone();
        text.content = content;
        Self::unparsed(self.path.as_deref(), Ok(text)).parsed()
    }

    /// Collects the Kubernetes objects in a node, including those in lists, and passes over anything else, such as
    /// Helm values. `implied` is the API version and kind of an item in a typed list, which may leave out both.
    fn gather(&mut self, document: usize, node: &Arc<Node>, implied: Option<(&str, &str)>) {
        let text = |key| node.get(key).and_then(Node::as_str);
        let (version, kind) = match (text("apiVersion"), text("kind")) {
            (None, None) => implied.unzip(),
            written => written,
        };
        match (version, kind, node.get("items")) {
            // kubectl takes anything that has `items` for a list.
            (_, Some(kind), Some(list)) => {
                let implied =
                    version.zip(Some(kind.strip_suffix("List").unwrap_or(kind)).filter(|it| !it.is_empty()));
                list.items().iter().for_each(|item| self.gather(document, item, implied));
            }
            (Some(version), Some(kind), None) => self.manifests.push(Manifest {
                node: Arc::clone(node),
                document,
                api_version: version.to_owned(),
                group: version.split_once('/').map_or("", |(group, _)| group).to_owned(),
                kind: kind.to_owned(),
            }),
            (Some(_), None, _) | (None, Some(_), None)
                if node.get("metadata").is_some() && node.get("spec").is_some() =>
            {
                let missing = if kind.is_none() { "kind" } else { "apiVersion" };
                let message = format!("this object has no {missing}, so kubectl refuses it");
                self.problem.get_or_insert(Problem::at(&node.span, message));
            }
            _ => node.items().iter().for_each(|item| self.gather(document, item, None)),
        }
    }

    /// Returns `path:line:column`, or only the path if there is no span.
    pub fn locate(&self, span: Option<&Range<usize>>) -> String {
        let position = span.map(|span| self.position(span.start));
        self.name() + &position.map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default()
    }

    /// A problem's message, after the place where it is.
    pub fn describe(&self, problem: &Problem) -> String {
        format!("{}: {}", self.locate(problem.span.as_ref()), problem.message)
    }

    pub fn located_problem(&self) -> Option<String> {
        self.problem.as_ref().map(|problem| self.describe(problem))
    }

    /// The path, for a message.
    pub fn name(&self) -> String {
        self.path.as_ref().map_or("<stdin>".to_owned(), |path| cell(&path.to_string_lossy()))
    }

    /// The path as it is, for a format that escapes it in its own way.
    pub fn exact_name(&self) -> String {
        self.path.as_ref().map_or("<stdin>".to_owned(), |path| path.display().to_string())
    }
}

impl Manifest {
    pub fn to_json(&self) -> serde_json::Value {
        let mut json = self.node.to_json();
        (json["apiVersion"], json["kind"]) = (self.api_version.as_str().into(), self.kind.as_str().into());
        json
    }

    /// The annotations of its deployer's that change what happens to it.
    pub fn directives(&self) -> Directives {
        Directives::of(&self.node.get("metadata").map(Node::to_json).unwrap_or_default())
    }

    /// Whether it is meant for a cluster. A Kustomization and the settings of many other tools only look so.
    pub fn is_for_a_cluster(&self) -> bool {
        !self.name().is_empty()
            && !["kustomize.config.k8s.io", "builtin", "skaffold", "backstage.io"]
                .contains(&self.api_version.split('/').next().unwrap_or_default())
            && !self.is_local_config()
    }

    /// Whether kustomize leaves it out of its output, as it does for any value but `false`.
    pub fn is_local_config(&self) -> bool {
        let annotation =
            self.metadata("annotations").and_then(|it| it.get("config.kubernetes.io/local-config"));
        annotation.is_some_and(|value| value.as_str() != Some("false"))
    }

    pub fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.kind == "Namespace"
    }

    pub fn name(&self) -> &str {
        ["name", "generateName"]
            .into_iter()
            .filter_map(|it| self.metadata(it)?.as_str())
            .find(|it| !it.is_empty())
            .unwrap_or_default()
    }

    pub fn namespace_name(&self) -> Option<&str> {
        self.metadata("namespace")?.as_str().filter(|name| !name.is_empty())
    }

    pub(super) fn metadata(&self, field: &str) -> Option<&Node> {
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
        let problems = metadata::problems(self);
        if !problems.is_empty() {
            return Err(problems);
        }
        let mut json = self.to_json();
        json["status"].take();
        if json["metadata"]["name"].as_str().is_none_or(str::is_empty) {
            json["metadata"]["name"] = format!("{}xxxxx", self.name()).into();
        }
        RawObject::parse(&json.to_string()).map(|raw| reduce(&raw)).map_err(|error| {
            let message = format!("metadata is not valid: {}", crate::model::describe(&error));
            vec![Problem::at(&self.span(&Place::Object), message)]
        })
    }

    /// Returns the byte range that a finding refers to. If that is not written in the manifest, as with an inherited
    /// policy, it returns the range of the object's name.
    pub fn span(&self, place: &Place) -> Range<usize> {
        let entry = |field: &str, key: &str| self.metadata(field)?.entry(key);
        let written = match place {
            Place::Object | Place::Target(_) => None,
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
