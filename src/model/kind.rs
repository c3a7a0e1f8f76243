//! A governed kind: where its objects declare and record their target, and what its controller implements.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use json_patch::jsonptr::PointerBuf;
use serde::Deserialize;

use super::TargetType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Honor {
    Retain,
    Observe,
    Adopt,
}

/// The property of a target that a status field repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mirror {
    Name,
    Organization,
    Owner,
    /// A URL of the target's deployment.
    Url,
    /// The name of its control plane.
    ControlPlane,
    /// coder-k8s's hash of `/spec/tags`.
    Tags,
    /// Nothing that could point the controller at another target.
    Any,
}

/// A JSON pointer, split into its unescaped segments.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Pointer {
    text: String,
    segments: Vec<String>,
}

impl Pointer {
    pub fn segments(&self) -> &[String] {
        &self.segments
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_under(&self, root: &str) -> bool {
        self.segments.len() > 1 && self.segments[0] == root
    }
}

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = PointerBuf::parse(text.as_str()).ok().filter(|pointer| !pointer.is_root());
        let parsed =
            parsed.ok_or_else(|| format!("{text:?} is not a JSON pointer; write one like /spec/name"))?;
        let segments = parsed.tokens().map(|token| token.decoded().into_owned()).collect();
        Ok(Self { text, segments })
    }
}

impl Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// An entry under `kinds` in the configuration, whose keys the chart's kinds.yaml explains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Kind {
    /// `<plural>.<group>`, which is the entry's key and the name of its CRD.
    #[serde(skip)]
    pub resource: String,
    #[serde(skip)]
    pub plural: String,
    #[serde(skip)]
    pub group: String,
    #[serde(rename = "kind")]
    pub name: String,
    /// The API version that the pointers describe.
    pub version: Option<String>,
    #[serde(rename = "type")]
    pub target_type: Option<TargetType>,
    /// The first that is not empty wins.
    #[serde(rename = "name")]
    pub target_name: Vec<Pointer>,
    pub organization: Option<Pointer>,
    pub owner: Option<Pointer>,
    pub control_plane: Option<Pointer>,
    /// The `recorded` field in which the controller notes that control plane's UID.
    #[serde(rename = "controlPlaneUID")]
    pub control_plane_uid: Option<Pointer>,
    pub url: Option<Pointer>,
    pub id: Option<Pointer>,
    pub create_attempt: Option<Pointer>,
    pub recorded: Vec<Pointer>,
    /// The `recorded` lists from which an adopter may remove entries.
    pub prunable: Vec<Pointer>,
    /// What each of these `recorded` fields says about the target.
    pub mirrors: BTreeMap<Pointer, Mirror>,
    pub replaced_by: Vec<Pointer>,
    /// The name of the Secret that holds the only copy of the target's credential.
    pub secret: Option<Pointer>,
    /// The field of the spec that chooses that name, which is otherwise the object's own and `secret_suffix`.
    pub secret_name_field: Option<Pointer>,
    pub secret_suffix: Option<String>,
    pub needs: Needs,
    pub finalizer: Option<String>,
    pub honors: Vec<Honor>,
    /// Its controller honours `retain` only where the object's CoderControlPlane allows it.
    pub needs_allow_retain: bool,
    /// A ConfigMap with this name followed by an object's UID makes the operator's sweeper delete the target.
    pub cleanup_record: Option<String>,
    /// If this is `false`, its controller deletes these objects itself, so a refused DELETE would stall it.
    pub retainable: bool,
    pub namespace_defaults: bool,
    pub config_defaults: bool,
}

/// What a kind's controller needs in order to resume a target, beyond its ID, its `mirrors` and its Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Needs {
    pub status: Vec<Pointer>,
    /// The key in its Secret that has the credential, unless `secret_key_field` names another.
    pub secret_key: Option<String>,
    pub secret_key_field: Option<Pointer>,
    /// The Secrets that its spec refers to have opted in to being used.
    pub opted_in_secrets: bool,
    /// The field with the URL that those Secrets must list.
    pub destination: Option<Pointer>,
    /// Its control plane lists its organization in `spec.mcpServers`.
    pub mcp_opt_in: bool,
}

impl Kind {
    /// A kind that is sent without being configured. Only the annotation and precedence rules apply to it.
    pub fn unconfigured(group: &str, plural: &str, name: &str) -> Self {
        Self {
            resource: format!("{plural}.{group}"),
            plural: plural.to_owned(),
            group: group.to_owned(),
            name: name.to_owned(),
            honors: vec![Honor::Retain, Honor::Observe],
            retainable: true,
            namespace_defaults: true,
            config_defaults: true,
            ..Self::default()
        }
    }

    pub fn has_status_fields(&self) -> bool {
        self.id.is_some() || !self.recorded.is_empty() || self.secret_in_status().is_some()
    }

    /// The field in which its controller says which Secret has the credential.
    pub fn secret_in_status(&self) -> Option<&Pointer> {
        self.secret.as_ref().filter(|field| field.is_under("status"))
    }

    /// The field with the tags, if another value there replaces the target and status repeats their hash.
    pub fn hashed_tags(&self) -> Option<&Pointer> {
        let is_mirrored = self.mirrors.values().any(|mirror| *mirror == Mirror::Tags);
        self.replaced_by.iter().find(|field| is_mirrored && field.as_str() == "/spec/tags")
    }

    /// Whether its controller ever deletes a target. One that has no finalizer and reads no policy most likely does not.
    pub fn deletes_targets(&self) -> bool {
        self.finalizer.is_some() || !self.honors.is_empty()
    }

    /// Whether its controller makes a new credential for a target that it finds under an object's name.
    pub fn replaces_what_it_finds(&self) -> bool {
        self.secret.is_some()
            || self.target_type.is_some_and(|target| target.descriptor().has_one_time_secret)
    }

    /// Whether its controller deletes the target of any terminating object, as that of coder-k8s's template tests does.
    pub fn cleans_up_without_finalizer(&self) -> bool {
        self.needs_allow_retain
    }

    pub fn honors(&self, honor: Honor) -> bool {
        self.honors.contains(&honor)
    }
}
