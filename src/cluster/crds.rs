//! The webhook's own kinds. The chart's CRDs are generated from these types.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Holder, OwnedTarget, Ownership, OwnershipSpec, OwnershipStatus};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lifecycle.coder.com",
    version = "v1alpha1",
    kind = "CoderOwnership",
    status = "OwnershipStatus",
    doc = "Proof that a Kubernetes object owns a Coder object. Only the webhook and its command line write it.",
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.target.name"}"#,
    printcolumn = r#"{"name": "Namespace", "type": "string", "jsonPath": ".spec.holder.namespace"}"#,
    printcolumn = r#"{"name": "Kind", "type": "string", "jsonPath": ".spec.holder.kind"}"#,
    printcolumn = r#"{"name": "Holder", "type": "string", "jsonPath": ".spec.holder.name"}"#,
    printcolumn = r#"{"name": "Origin", "type": "string", "jsonPath": ".spec.origin"}"#,
    printcolumn = r#"{"name": "Bound", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Bound\")].status"}"#,
    printcolumn = r#"{"name": "Verified", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Verified\")].status"}"#,
    printcolumn = r#"{"name": "Left", "type": "string", "jsonPath": ".status.left"}"#,
    printcolumn = r#"{"name": "Requested by", "type": "string", "jsonPath": ".spec.requestedBy", "priority": 1}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct CoderOwnershipSpec(pub OwnershipSpec);

/// The name of each namespace's one LifecycleStatus.
pub const STATUS_NAME: &str = "default";

/// Empty: nothing here is an input.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "lifecycle.coder.com",
    version = "v1alpha1",
    kind = "LifecycleStatus",
    plural = "lifecyclestatuses",
    namespaced,
    status = "Summary",
    doc = "What the lifecycle rules mean for one namespace. Only the webhook writes it.",
    printcolumn = r#"{"name": "Deletion", "type": "string", "jsonPath": ".status.defaults.deletionPolicy.value"}"#,
    printcolumn = r#"{"name": "Reconcile", "type": "string", "jsonPath": ".status.defaults.reconcilePolicy.value"}"#,
    printcolumn = r#"{"name": "Objects", "type": "integer", "jsonPath": ".status.objects.total"}"#,
    printcolumn = r#"{"name": "Retained", "type": "integer", "jsonPath": ".status.objects.retain"}"#,
    printcolumn = r#"{"name": "Observing", "type": "integer", "jsonPath": ".status.objects.observe"}"#,
    printcolumn = r#"{"name": "Findings", "type": "integer", "jsonPath": ".status.findingCount"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct LifecycleStatusSpec {}

#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    /// The mode that is in force here: enforce or warn.
    pub mode: String,
    /// What a new object gets if neither it nor an owner says anything: deletionPolicy and reconcilePolicy.
    pub defaults: BTreeMap<String, Effective>,
    /// The policies that no object may lower.
    pub locks: Vec<String>,
    /// The tenant entries that cover this namespace.
    pub tenants: Vec<TenantSummary>,
    /// How many governed objects there are: total, delete, retain, manage and observe.
    pub objects: BTreeMap<String, i64>,
    pub finding_count: i64,
    /// The first 100 audit findings.
    pub findings: Vec<Reported>,
    pub retained_count: i64,
    /// The first 500 retained targets that an object of this namespace has let go of.
    pub retained: Vec<RetainedTarget>,
    /// The part of the configuration that applies here, in JSON. The command line reads it for users who may not read the whole.
    pub config: String,
    /// Whether coder-k8s's aggregated API, when it last answered, served this namespace without a control plane in it.
    #[serde(rename = "aggregatedAPIPinned", skip_serializing_if = "std::ops::Not::not")]
    pub aggregated_api_pinned: bool,
}

#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Effective {
    pub value: String,
    pub source: String,
}

#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantSummary {
    /// Absent means the Coder of the control plane that each object names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<String>,
    /// Absent means all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organizations: Option<Vec<String>>,
    /// Whose workspaces. Absent means anybody's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owners: Option<Vec<String>>,
    pub deployment_wide: bool,
}

#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reported {
    pub kind: String,
    pub name: String,
    pub code: String,
    pub message: String,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetainedTarget {
    pub target: OwnedTarget,
    pub last_holder: Holder,
    /// When that object let go of it.
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    pub deleted_by: Option<String>,
}

impl RetainedTarget {
    pub fn of(ownership: &Ownership) -> Self {
        Self {
            target: ownership.spec.target.clone(),
            last_holder: ownership.spec.holder.clone(),
            since: ownership.abandoned_at(),
            deleted_by: ownership.deleter().map(Into::into),
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    use super::*;

    #[test]
    fn the_charts_crds_are_generated_from_the_types() {
        for mut crd in [CoderOwnership::crd(), LifecycleStatus::crd()] {
            // With no status subresource, one atomic write sets the holder and the conditions together.
            crd.spec.versions.iter_mut().for_each(|version| version.subresources = None);
            let header = "# Generated from src/cluster/crds.rs by `make crds`.\n";
            let generated = header.to_owned() + &serde_saphyr::to_string(&crd).unwrap();
            let path = format!(
                "{}/charts/coder-lifecycle/crd-sources/{}.yaml",
                env!("CARGO_MANIFEST_DIR"),
                crd.spec.names.plural
            );
            if std::env::var_os("UPDATE_CRDS").is_some() {
                std::fs::write(&path, &generated).unwrap();
            }
            assert_eq!(std::fs::read_to_string(&path).unwrap(), generated, "run `make crds`");
        }
    }
}
