//! `caBundle` in the two webhook configurations. Helm owns them, and nothing else in them is touched.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};

use crate::cluster::{Cluster, DEFAULT_NAME};
use crate::model::Answer;

pub struct Registration<'a> {
    cluster: &'a Cluster,
    pub api: Api<DynamicObject>,
    name: &'a str,
}

impl<'a> Registration<'a> {
    pub fn both(cluster: &'a Cluster, name: &'a str) -> [Self; 2] {
        ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map(|kind| {
            let resource =
                ApiResource::from_gvk(&GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind));
            Self { cluster, api: Api::all_with(cluster.client.clone(), &resource), name }
        })
    }

    /// Its entries. None while it does not exist, as during an installation.
    pub async fn hooks(&self) -> Answer<Vec<Value>> {
        let stored = self
            .cluster
            .with_default_timeout()
            .call("read a registration", self.api.get_opt(self.name))
            .await?;
        Ok(stored.and_then(|stored| stored.data["webhooks"].as_array().cloned()).unwrap_or_default())
    }

    pub async fn publish(&self, bundle: &str) -> Answer<()> {
        let mut hooks = self.hooks().await?;
        hooks.retain(|hook| bundle_of(hook).as_deref() != Some(bundle));
        if hooks.is_empty() {
            return Ok(());
        }
        let entry = |hook: &Value| json!({ "name": hook["name"], "clientConfig": { "caBundle": STANDARD.encode(bundle) } });
        let patch = Patch::Strategic(json!({ "webhooks": hooks.iter().map(entry).collect::<Vec<_>>() }));
        let parameters = PatchParams { field_manager: Some(DEFAULT_NAME.into()), ..PatchParams::default() };
        self.cluster
            .with_default_timeout()
            .write("write caBundle", self.api.patch(self.name, &parameters, &patch))
            .await?;
        tracing::info!(registration = self.api.resource_url(), "wrote caBundle");
        Ok(())
    }
}

pub fn bundle_of(hook: &Value) -> Option<String> {
    String::from_utf8(STANDARD.decode(hook["clientConfig"]["caBundle"].as_str()?).ok()?).ok()
}
