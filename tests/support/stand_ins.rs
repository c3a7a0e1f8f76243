//! Stand-ins for what coder-k8s installs: its CRDs, and a control plane that is ready.

use serde_json::{Value, json};

use super::api::Api;
use super::coder::Coder;
use super::objects::{CONTROLLER, Manifest, object, plural};

pub const OPERATOR_SECRET: &str = "coder-operator-token";

/// A CRD that takes any fields.
pub fn crd(kind: &str) -> Value {
    let (group, version) =
        if kind.starts_with("Coder") { ("coder.com", "v1alpha1") } else { ("example.com", "v1") };
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let subresources = json!({ "status": {}, "scale": { "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas" } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{}.{group}", plural(kind)) },
        "spec": {
            "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural(kind) },
            "versions": [{ "name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources }],
        },
    })
}

pub fn control_plane() -> Value {
    object("CoderControlPlane", "coder", json!({ "mcpServers": { "organizations": ["acme"] } }))
}

pub fn add_control_plane(team: &Api, coder: &Coder) {
    team.create(&control_plane()).ok();
    bring_up_control_plane(team, coder);
}

/// Does what the control plane's controller does once Coder runs. The token that it leaves is the one to which the
/// double's faults and its rate limit apply, so that they hit the webhook and not the operator double.
pub fn bring_up_control_plane(team: &Api, coder: &Coder) {
    let (controller, plane) = (team.by(CONTROLLER), team.get("CoderControlPlane", "coder"));
    let mut secret = json!({ "kind": "Secret", "metadata": { "name": OPERATOR_SECRET } })
        .set("stringData/token", coder.state().webhook_token.as_str())
        .owned_by(&[&plane]);
    secret["metadata"]["ownerReferences"][0]["controller"] = true.into();
    // The garbage collector may not have taken an earlier control plane's yet.
    let _ = controller.delete("Secret", OPERATOR_SECRET);
    controller.create(&secret).ok();
    let status = json!({
        "url": coder.url, "phase": "Ready", "operatorAccessReady": true,
        "operatorTokenSecretRef": { "name": OPERATOR_SECRET, "key": "token" },
    });
    controller.set_status("CoderControlPlane", "coder", status).ok();
}
