//! The answer to a review, and the JSON patch in it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};

use crate::model::{Code, Finding, Key, Mutation};

#[derive(Debug, Default)]
pub struct Reply {
    /// Why the request is refused. Empty admits it.
    pub denials: Vec<Finding>,
    /// Names the object in a denial, because kubectl does not with server-side apply.
    pub object: Option<String>,
    pub warnings: Vec<String>,
    /// The distinct codes of the denials, and of the findings that `mode: warn` turned into warnings.
    pub codes: Vec<Code>,
    pub patch: Option<Patch>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    audit_annotations: Option<AuditAnnotations>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

#[derive(Serialize)]
struct AuditAnnotations {
    codes: String,
}

impl Reply {
    pub fn allowed(&self) -> bool {
        self.denials.is_empty()
    }

    pub fn message(&self) -> String {
        self.object.as_ref().map(|object| format!("{object}: ")).unwrap_or_default() + &self.findings()
    }

    /// The message without the object's name.
    pub fn findings(&self) -> String {
        self.denials.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    }

    pub fn joined_codes(&self) -> String {
        self.codes.iter().map(|code| code.as_str()).collect::<Vec<_>>().join(",")
    }

    pub fn encode(&self, uid: &str) -> serde_json::Result<Vec<u8>> {
        let status = (!self.allowed()).then(|| {
            // Never 422 or 409: on those, `kubectl apply --force` deletes the object, and with it the target.
            let may_pass_later = self.denials.iter().all(|denial| denial.code == Code::Unavailable);
            let (code, reason) =
                if may_pass_later { (503, "ServiceUnavailable") } else { (403, "Forbidden") };
            Status { code, reason, message: self.message() }
        });
        let response = Response {
            uid,
            allowed: self.allowed(),
            status,
            patch_type: self.patch.as_ref().map(|_| "JSONPatch"),
            patch: self.patch.as_ref().map(to_json).transpose()?.map(|json| STANDARD.encode(json)),
            warnings: &self.warnings,
            audit_annotations: (!self.codes.is_empty())
                .then(|| AuditAnnotations { codes: self.joined_codes() }),
        };
        to_json(&Envelope { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response })
    }
}

fn to_json(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(768);
    serde_json::to_writer(&mut json, value).map(|()| json)
}

/// A JSON patch. It is serialized straight from the mutation, because nearly every create gets one.
#[derive(Debug, PartialEq)]
pub struct Patch {
    annotations: Vec<(Key, String)>,
    finalizers: Vec<usize>,
    has_annotations: bool,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation<'a> {
    Add {
        path: String,
        value: &'a str,
    },
    #[serde(rename = "add")]
    AddMap {
        path: &'static str,
        value: BTreeMap<&'static str, &'a str>,
    },
    Remove {
        path: String,
    },
}

impl Serialize for Patch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let annotations = || self.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let each = annotations().filter(|_| self.has_annotations).map(|(key, value)| {
            // No key of ours has a `~`, or a second `/`.
            let (domain, name) = key.split_once('/').unwrap_or_default();
            Operation::Add { path: ["/metadata/annotations/", domain, "~1", name].concat(), value }
        });
        let map = (!self.has_annotations && !self.annotations.is_empty())
            .then(|| Operation::AddMap { path: "/metadata/annotations", value: annotations().collect() });
        // From the back, so that one removal does not move the next.
        let removals = self
            .finalizers
            .iter()
            .rev()
            .map(|position| Operation::Remove { path: format!("/metadata/finalizers/{position}") });
        serializer.collect_seq(each.chain(map).chain(removals))
    }
}

#[cfg(any(test, fuzzing))]
impl Patch {
    /// Applies it as the API server would.
    pub fn apply(&self, object: &mut serde_json::Value) {
        json_patch::patch(
            object,
            &serde_json::from_slice::<json_patch::Patch>(&to_json(self).unwrap()).unwrap(),
        )
        .unwrap();
    }
}

/// `None` if nothing changes.
pub fn patch(Mutation { annotations, finalizers, .. }: Mutation, has_annotations: bool) -> Option<Patch> {
    (!annotations.is_empty() || !finalizers.is_empty()).then_some(Patch {
        annotations,
        finalizers,
        has_annotations,
    })
}
