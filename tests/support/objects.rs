//! Manifests for tests, as JSON.

use serde_json::{Value, json};

pub const DELETION: &str = "coder.com/deletion-policy";
pub const RECONCILE: &str = "coder.com/reconcile-policy";
pub const ADOPT: &str = "coder.com/adopt";
pub const DETACH: &str = "coder.com/detach";
pub const ALLOW_LOSS: &str = "coder.com/allow-loss";
pub const RESUMING: &str = "lifecycle.coder.com/resuming";
pub const LOCKS: &str = "coder.com/locked-policies";
pub const SOURCE: &str = "coder.com/policy-source";
/// The annotations of a Namespace that locks `retain`.
pub const LOCKED: &[(&str, &str)] = &[(DELETION, "retain"), (LOCKS, "deletion-policy")];
pub const CLEANUP: &str = "example.com/cleanup";
pub const KEY_CLEANUP: &str = "coder.com/provisioner-key-cleanup";
pub const NOBODYS_ID: &str = "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a00f";
pub const CONTROLLER: &str = "system:serviceaccount:coder-system:coder-k8s";
/// May edit governed objects, write their status and adopt.
pub const ADOPTER: &str = "adopter";
/// The same, but may not adopt.
pub const EDITOR: &str = "editor";

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = if kind.starts_with("Coder") { "coder.com/v1alpha1" } else { "example.com/v1" };
    json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

pub fn template(name: &str) -> Value {
    object("Template", name, json!({ "organization": "acme" }))
}

/// A Template that asks for the target with this name and ID.
pub fn adopter(name: &str, target: &str, id: &str) -> Value {
    template(name).set("spec/name", target).with(ADOPT, id)
}

pub fn workspace(name: &str, owner: &str) -> Value {
    object("Workspace", name, json!({ "organization": "acme", "owner": owner }))
}

pub fn provisioner(name: &str) -> Value {
    object(
        "CoderProvisioner",
        name,
        json!({ "organizationName": "acme", "controlPlaneRef": { "name": "coder" } }),
    )
}

/// A provisioner that carries its controller's finalizer.
pub fn finalized_provisioner(name: &str) -> Value {
    provisioner(name).set("metadata/finalizers", json!([KEY_CLEANUP]))
}

pub fn proxy(name: &str, coder_url: &str) -> Value {
    object("CoderWorkspaceProxy", name, json!({ "bootstrap": { "coderURL": coder_url } }))
}

/// An object of one of coder-k8s's kinds that needs nothing but a control plane.
pub fn on_control_plane(kind: &str, name: &str) -> Value {
    object(kind, name, json!({ "controlPlaneRef": { "name": "coder" } }))
}

pub fn mcp_server(name: &str) -> Value {
    on_control_plane("CoderMCPServer", name).set("spec/slug", name).set("spec/organization", "acme")
}

pub fn namespace(name: &str, annotations: &[(&str, &str)]) -> Value {
    let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
    annotations.iter().fold(namespace, |namespace, (key, value)| namespace.with(key, value))
}

pub fn plural(kind: &str) -> String {
    match kind.to_lowercase() {
        kind if kind.ends_with("xy") => kind.replace("xy", "xies"),
        kind if kind.ends_with('s') => kind + "es",
        kind => kind + "s",
    }
}

pub trait Manifest: Sized {
    /// Sets the field at a path of plain segments, such as `spec/name`.
    fn set(self, path: &str, value: impl Into<Value>) -> Self;
    fn with(self, annotation: &str, value: &str) -> Self;
    fn without(self, annotation: &str) -> Self;
    fn owned_by(self, owners: &[&Self]) -> Self;
    fn annotation(&self, key: &str) -> &str;
    fn text(&self, path: &str) -> &str;
    /// Such as `retain/namespace manage/default`. An absent part is `-`.
    fn stamps(&self) -> String;
}

impl Manifest for Value {
    fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('/').fold(&mut self, |at, segment| &mut at[segment]) = value.into();
        self
    }

    fn with(mut self, annotation: &str, value: &str) -> Self {
        self["metadata"]["annotations"][annotation] = value.into();
        self
    }

    fn without(mut self, annotation: &str) -> Self {
        self["metadata"]["annotations"].as_object_mut().map(|annotations| annotations.remove(annotation));
        self
    }

    fn owned_by(self, owners: &[&Self]) -> Self {
        let reference = |it: &&Self| json!({ "apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["metadata"]["name"], "uid": it["metadata"]["uid"] });
        self.set("metadata/ownerReferences", owners.iter().map(reference).collect::<Vec<_>>())
    }

    fn annotation(&self, key: &str) -> &str {
        self["metadata"]["annotations"][key].as_str().unwrap_or("-")
    }

    fn text(&self, path: &str) -> &str {
        self.pointer(&format!("/{path}")).and_then(Value::as_str).unwrap_or_default()
    }

    fn stamps(&self) -> String {
        let source =
            |name| self.annotation(SOURCE).split(',').find_map(|it| it.strip_prefix(name)).unwrap_or("-");
        let (deletion, reconcile) = (self.annotation(DELETION), self.annotation(RECONCILE));
        format!("{deletion}/{} {reconcile}/{}", source("deletion-policy="), source("reconcile-policy="))
    }
}

/// A review as the API server sends it. The operation follows from which objects there are.
pub fn review(old: Option<&Value>, new: Option<&Value>, user: &str) -> Value {
    let object = new.or(old).unwrap();
    let (group, version) = object.text("apiVersion").split_once('/').unwrap_or(("", "v1"));
    let operation = match (old, new) {
        (None, _) => "CREATE",
        (_, None) => "DELETE",
        _ => "UPDATE",
    };
    json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "5f0c1a9e-3b77-4d02-8e41-6a9d20c4b713",
            "kind": { "group": group, "version": version, "kind": object["kind"] },
            "resource": { "group": group, "version": version, "resource": plural(object.text("kind")) },
            "name": object["metadata"]["name"],
            "namespace": object["metadata"]["namespace"],
            "operation": operation,
            "userInfo": { "username": user, "groups": ["system:authenticated"] },
            "object": new,
            "oldObject": old,
            "dryRun": false,
        },
    })
}

/// The ID in the status of a provisioner, an MCP server, a Template or an AI provider, or nothing.
pub fn recorded_id(object: &Value) -> &str {
    object.text(match object.text("kind") {
        "CoderProvisioner" => "status/provisionerKeyID",
        "CoderMCPServer" => "status/configID",
        "Template" => "status/id",
        _ => "status/providerID",
    })
}
