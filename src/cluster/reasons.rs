//! Stores the digests of each bearer's used reasons in a Lease in the webhook's namespace. The bearer's Namespace owns that
//! Lease, so it outlasts the bearer and goes with the Namespace.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Api, ObjectMeta, ResourceExt};

use super::{Live, MAX_STEPS, WriteOutcome};
use crate::config::Config;
use crate::model::{Answer, Bearer, Unavailable};
use crate::policy::{ClusterFacts, Freshness};

/// Its value is the digests, oldest first, with commas between them.
const ANNOTATION: &str = "lifecycle.coder.com/used-reasons";
const MAX_REASONS: usize = 16;

impl Live<'_> {
    /// The Leases of the webhook's namespace.
    pub(super) fn leases(&self, config: &Config) -> Api<Lease> {
        let namespace = config.account.as_deref().and_then(crate::model::account_namespace);
        Api::namespaced(self.cluster.client.clone(), namespace.unwrap_or(super::DEFAULT_NAME))
    }

    /// The digests, and the `resourceVersion` that a write must replace.
    pub(super) async fn read_reasons(
        &self,
        config: &Config,
        bearer: Bearer<'_>,
    ) -> Answer<(Vec<String>, Option<String>)> {
        let (api, name) = (self.leases(config), lease_name(config, bearer));
        let lease = self.call("read its earlier reasons", api.get_opt(&name)).await?.unwrap_or_default();
        let digests = lease.annotations().get(ANNOTATION).into_iter().flat_map(|all| all.split(','));
        Ok((digests.map(str::to_owned).collect(), lease.resource_version()))
    }

    pub async fn use_up_reasons(
        &self,
        config: &Config,
        bearer: Bearer<'_>,
        digests: &[String],
    ) -> Answer<()> {
        if digests.is_empty() || self.is_terminating(bearer.namespace) {
            return Ok(());
        }
        let mut owners = Vec::new();
        if !bearer.namespace.is_empty() {
            owners.push(OwnerReference {
                api_version: "v1".into(),
                kind: "Namespace".into(),
                name: bearer.namespace.into(),
                uid: self.namespace(bearer.namespace, Freshness::Cached).await?.uid,
                ..OwnerReference::default()
            });
        }
        for _ in 0..MAX_STEPS {
            let (mut all, resource_version) = self.read_reasons(config, bearer).await?;
            all.retain(|earlier| !digests.contains(earlier));
            all.extend_from_slice(digests);
            let latest = all[all.len().saturating_sub(MAX_REASONS)..].join(",");
            let metadata = ObjectMeta {
                name: Some(lease_name(config, bearer)),
                annotations: Some([(ANNOTATION.to_owned(), latest)].into()),
                owner_references: Some(owners.clone()),
                resource_version,
                ..ObjectMeta::default()
            };
            let lease = Lease { metadata, spec: None };
            if self.put("store its earlier reasons", &self.leases(config), &lease).await?
                == WriteOutcome::Written
            {
                return Ok(());
            }
        }
        Err(Unavailable::Failed("other writes keep changing its reason".into()))
    }
}

fn lease_name(config: &Config, bearer: Bearer<'_>) -> String {
    format!("{}-reasons-{}", config.release, bearer.key())
}
