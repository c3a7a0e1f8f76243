//! The answer to a review, and the JSON patch in it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use json_patch::jsonptr::Pointer;
use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{Code, Finding, GROUP, HELD, Mutation, Place, RESUMING};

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
    status: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    audit_annotations: Option<Value>,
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
            let details = json!({ "group": GROUP, "causes": Vec::from_iter(self.denials.iter().map(cause)) });
            json!({ "code": code, "reason": reason, "message": self.message(), "details": details })
        });
        let response = Response {
            uid,
            allowed: self.allowed(),
            status,
            patch_type: self.patch.as_ref().map(|_| "JSONPatch"),
            patch: self.patch.as_ref().map(serde_json::to_vec).transpose()?.map(|json| STANDARD.encode(json)),
            warnings: &self.warnings,
            audit_annotations: (!self.codes.is_empty()).then(|| json!({ "codes": self.joined_codes() })),
        };
        serde_json::to_vec(&Envelope {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response,
        })
    }
}

/// A finding as programs read it. The cause of an `exists` whose target could be adopted has the target's ID as its `field`.
fn cause(finding: &Finding) -> Value {
    let mut cause = json!({ "reason": finding.code, "message": finding.text });
    if let Place::Target(id) = finding.place {
        cause["field"] = json!(id);
    }
    cause
}

/// `None` if nothing changes.
pub fn patch(
    Mutation { annotations, finalizers, removed, resumes, wait, .. }: Mutation,
    has_annotations: bool,
) -> Option<Patch> {
    const ANNOTATIONS: &Pointer = Pointer::from_static("/metadata/annotations");
    const FINALIZERS: &Pointer = Pointer::from_static("/metadata/finalizers");
    let add = |path, value| PatchOperation::Add(AddOperation { path, value });
    let annotations = annotations.into_iter().map(|(key, value)| (key.as_str(), value));
    let marks =
        [resumes.map(|id| (RESUMING, id.to_string())), wait.map(|wait| (HELD, wait.as_str().to_owned()))];
    let mut annotations = annotations.chain(marks.into_iter().flatten()).peekable();
    let mut operations = Vec::new();
    if has_annotations {
        operations
            .extend(annotations.map(|(key, value)| add(ANNOTATIONS.with_trailing_token(key), value.into())));
    } else if annotations.peek().is_some() {
        operations.push(add(ANNOTATIONS.to_buf(), annotations.collect()));
    }
    // From the back, so that one removal does not move the next.
    let removals = finalizers.iter().rev().map(|position| FINALIZERS.with_trailing_token(*position));
    let removals = removals.chain(removed.into_iter().map(|key| ANNOTATIONS.with_trailing_token(key)));
    operations.extend(removals.map(|path| PatchOperation::Remove(RemoveOperation { path })));
    (!operations.is_empty()).then_some(Patch(operations))
}
