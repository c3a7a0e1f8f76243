//! The reviews that the load is made of.

use serde_json::{Value, json};

use crate::support::objects::{ADOPTER, Manifest, provisioner, review};

/// A CoderProvisioner as `kubectl apply` creates it, grown by environment variables until its review has about
/// `bytes`. About half of that is the last-applied annotation, and half is many small values.
pub fn of_size(bytes: usize) -> Value {
    let with = |variables: usize| {
        let variable = |n| json!({ "name": format!("TF_VAR_setting_{n}"), "value": format!("a value for setting number {n}") });
        let manifest = provisioner("builder")
            .set("metadata/namespace", "team-a")
            .set(
                "metadata/labels",
                json!({ "app.kubernetes.io/name": "builder", "app.kubernetes.io/part-of": "coder" }),
            )
            .set("spec/extraEnv", (0..variables).map(variable).collect::<Vec<_>>());
        let fields = json!({
            "f:metadata": { "f:annotations": { ".": {}, "f:kubectl.kubernetes.io/last-applied-configuration": {} }, "f:labels": { ".": {} } },
            "f:spec": { ".": {}, "f:controlPlaneRef": {}, "f:extraEnv": {}, "f:organizationName": {} },
        });
        let manager = json!({
            "manager": "kubectl-client-side-apply", "operation": "Update", "apiVersion": "coder.com/v1alpha1",
            "time": "2026-01-01T00:00:00Z", "fieldsType": "FieldsV1", "fieldsV1": fields,
        });
        let applied = manifest.to_string();
        let object = manifest
            .with("kubectl.kubernetes.io/last-applied-configuration", &applied)
            .set("metadata/managedFields", json!([manager]));
        let review = review(None, Some(&object), ADOPTER);
        let (kind, resource) = (review["request"]["kind"].clone(), review["request"]["resource"].clone());
        let options = json!({ "kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1", "fieldManager": "kubectl-client-side-apply" });
        review
            .set("request/requestKind", kind)
            .set("request/requestResource", resource)
            .set("request/options", options)
    };
    (0..).map(with).find(|review| review.to_string().len() >= bytes).unwrap()
}
