//! A governed kind: where its objects declare and record their target, and what its controller implements.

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

/// A JSON pointer, split into its unescaped segments.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pointer {
    text: String,
    segments: Vec<String>,
}

impl Pointer {
    pub fn segments(&self) -> &[String] {
        &self.segments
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields {
    /// The first that is not empty wins.
    pub name: Vec<Pointer>,
    pub organization: Option<Pointer>,
    pub owner: Option<Pointer>,
    pub control_plane: Option<Pointer>,
    pub url: Option<Pointer>,
    pub id: Option<Pointer>,
    pub create_attempt: Option<Pointer>,
    pub recorded: Vec<Pointer>,
    pub replaced_by: Vec<Pointer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    /// `<plural>.<group>`, which is also the name of its CRD.
    pub resource: String,
    pub plural: String,
    pub group: String,
    pub name: String,
    pub target_type: Option<TargetType>,
    pub fields: Fields,
    pub finalizer: Option<String>,
    pub honored: Vec<Honor>,
    pub namespace_defaults: bool,
}

impl Kind {
    /// A kind that is sent without being configured. Only the annotation and precedence rules apply to it.
    pub fn unconfigured(group: &str, plural: &str, name: &str) -> Self {
        Self {
            resource: format!("{plural}.{group}"),
            plural: plural.to_owned(),
            group: group.to_owned(),
            name: name.to_owned(),
            target_type: None,
            fields: Fields::default(),
            finalizer: None,
            honored: vec![Honor::Retain, Honor::Observe],
            namespace_defaults: true,
        }
    }

    pub fn has_status_fields(&self) -> bool {
        self.fields.id.is_some() || !self.fields.recorded.is_empty()
    }

    /// Whether its controller ever deletes a target. One that has no finalizer and reads no policy most likely does not.
    pub fn deletes_targets(&self) -> bool {
        self.finalizer.is_some() || !self.honored.is_empty()
    }

    pub fn honors(&self, honor: Honor) -> bool {
        self.honored.contains(&honor)
    }
}
