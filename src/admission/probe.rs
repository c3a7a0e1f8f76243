//! Probes that test the webhook end to end, by sending the API server a dry-run create that only this webhook refuses.
//! They create a LifecycleStatus, one of the webhook's own kinds, so they work before any governed CRD is installed.

use kube::api::{Api, PostParams, ResourceExt};

use super::Diagnosis;
use crate::cluster::crds::{LifecycleStatus, LifecycleStatusSpec};
use crate::cluster::{Cluster, explain, findings_of};
use crate::config::Mode;
use crate::model::{Code, Finding, Key};
use crate::review::{Hook, Review};

/// The object names that the two dry runs use. The chart's `matchConditions` must list the same names.
const ENFORCEMENT: &str = "probe";
const DIAGNOSIS: &str = "doctor";
const NOT_STAMPED: &str = "the mutating webhook was not called";

/// Whether this review is the dry run that [`diagnosis`] sends.
pub(super) fn asks_for_diagnosis(review: &Review) -> bool {
    review.is_probe && review.hook == Hook::Validate && review.name == DIAGNOSIS
}

/// Succeeds only if the API server called the mutating webhook, and in enforce mode also enforced the other's denial.
pub async fn run(cluster: &Cluster, namespace: &str, mode: Mode) -> Result<(), String> {
    if mode == Mode::Warn {
        let created = dry_run(cluster, namespace, ENFORCEMENT, &[(Key::Reconcile, "observe")]).await;
        let is_stamped =
            created.map_err(|error| explain(&error))?.annotations().contains_key(Key::Deletion.as_str());
        return if is_stamped { Ok(()) } else { Err(NOT_STAMPED.into()) };
    }
    // The validating webhook refuses `detach` on a create with the code `conflict`. It also reports `unstamped` unless
    // the mutating webhook has added the `retain` that `observe` implies.
    let annotations = [(Key::Reconcile, "observe"), (Key::Detach, "true")];
    let findings = refusal(cluster, namespace, ENFORCEMENT, &annotations).await?;
    let has = |code| findings.iter().any(|finding| finding.code == code);
    match (has(Code::Conflict), has(Code::Unstamped)) {
        (true, false) => Ok(()),
        (true, true) => Err(NOT_STAMPED.into()),
        (false, _) => Err(findings[0].to_string()),
    }
}

/// Asks a replica, through the API server, for its [`Diagnosis`].
pub async fn diagnosis(cluster: &Cluster, namespace: &str) -> Result<Diagnosis, String> {
    let findings = refusal(cluster, namespace, DIAGNOSIS, &[]).await?;
    Diagnosis::from_finding(&findings[0]).ok_or_else(|| findings[0].to_string())
}

/// Sends a dry-run create and returns the denial's findings, of which there is at least one. Any other outcome is an error.
async fn refusal(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    annotations: &[(Key, &str)],
) -> Result<Vec<Finding>, String> {
    match dry_run(cluster, namespace, name, annotations).await {
        Ok(_) => Err("a dry run that should be refused was admitted".into()),
        Err(kube::Error::Api(status)) if !findings_of(&status).is_empty() => Ok(findings_of(&status)),
        Err(error) => Err(explain(&error)),
    }
}

async fn dry_run(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    annotations: &[(Key, &str)],
) -> kube::Result<LifecycleStatus> {
    let mut object = LifecycleStatus::new(name, LifecycleStatusSpec {});
    object.metadata.annotations =
        Some(annotations.iter().map(|(key, value)| (key.to_string(), (*value).into())).collect());
    let parameters = PostParams { dry_run: true, ..PostParams::default() };
    Api::namespaced(cluster.client.clone(), namespace).create(&parameters, &object).await
}
