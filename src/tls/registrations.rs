//! The MutatingWebhookConfiguration and the ValidatingWebhookConfiguration, which we call registrations. Helm manages
//! them, and this module writes only their `caBundle`.

use std::fmt::Debug;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, RuleWithOperations, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::{ByteString, ClusterResourceScope};
use kube::Resource;
use kube::api::{Api, Patch};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::cluster::{Cluster, patch_parameters};
use crate::model::Answer;

/// The fields that mutating and validating webhooks have in common, as far as we read them.
pub struct Webhook {
    pub name: String,
    pub client_config: WebhookClientConfig,
    pub failure_policy: Option<String>,
    pub rules: Option<Vec<RuleWithOperations>>,
    /// Whether a `namespaceSelector` or an `objectSelector` narrows it. The chart sets neither.
    pub has_selector: bool,
}

impl Webhook {
    pub fn ca_bundle(&self) -> Option<&str> {
        std::str::from_utf8(&self.client_config.ca_bundle.as_ref()?.0).ok()
    }
}

pub trait Registration:
    Resource<DynamicType = (), Scope = ClusterResourceScope> + Clone + Debug + DeserializeOwned
{
    fn into_webhooks(self) -> Vec<Webhook>;
}

macro_rules! registration {
    ($configuration:ty) => {
        impl Registration for $configuration {
            fn into_webhooks(self) -> Vec<Webhook> {
                let webhooks = self.webhooks.into_iter().flatten().map(|it| Webhook {
                    name: it.name,
                    client_config: it.client_config,
                    failure_policy: it.failure_policy,
                    rules: it.rules,
                    has_selector: [it.namespace_selector, it.object_selector]
                        .into_iter()
                        .any(|selector| selector.unwrap_or_default() != LabelSelector::default()),
                });
                webhooks.collect()
            }
        }
    };
}
registration!(MutatingWebhookConfiguration);
registration!(ValidatingWebhookConfiguration);

/// Returns a registration's webhooks, or none if the registration does not exist, as happens during an installation.
pub async fn webhooks<R: Registration>(cluster: &Cluster, name: &str) -> Answer<Vec<Webhook>> {
    let api = Api::<R>::all(cluster.client.clone());
    let stored = cluster.with_default_timeout().call("read a registration", api.get_opt(name)).await?;
    Ok(stored.map(R::into_webhooks).unwrap_or_default())
}

/// Sets `caBundle` to `bundle` on each of a registration's webhooks where it differs.
pub async fn publish<R: Registration>(cluster: &Cluster, name: &str, bundle: &str) -> Answer<()> {
    let mut stale = webhooks::<R>(cluster, name).await?;
    stale.retain(|webhook| webhook.ca_bundle() != Some(bundle));
    if stale.is_empty() {
        return Ok(());
    }
    let entry =
        |it: &Webhook| json!({ "name": it.name, "clientConfig": { "caBundle": ByteString(bundle.into()) } });
    let patch = Patch::Strategic(json!({ "webhooks": stale.iter().map(entry).collect::<Vec<_>>() }));
    let parameters = patch_parameters();
    let api = Api::<R>::all(cluster.client.clone());
    cluster.with_default_timeout().write("write caBundle", api.patch(name, &parameters, &patch)).await?;
    tracing::info!(registration = api.resource_url(), "wrote caBundle");
    Ok(())
}
