//! The part of the configuration that one namespace's users may see.

use serde_json::{Value, json};

use super::Config;
use crate::model::{Labels, Reference};

impl Config {
    /// The `kinds` section as it was written, if there is one.
    pub fn written_kinds(&self) -> Option<&Value> {
        self.public_settings.get("kinds")
    }

    /// A whole configuration, in JSON, under which this namespace gets the same verdicts. It names no other tenant.
    pub fn excerpt(&self, namespace: &str, labels: &Labels) -> String {
        let texts = |references: &Vec<Reference>| references.iter().map(Reference::text).collect::<Value>();
        let (mut json, mut tenants) = (self.public_settings.clone(), Vec::new());
        for tenant in self.tenants_of(namespace, labels) {
            if let Some((name, deployment)) =
                tenant.deployment.as_ref().and_then(|name| self.deployments.get_key_value(name))
            {
                json["deployments"][name] = json!({ "url": deployment.url, "aliases": deployment.aliases });
            }
            tenants.push(json!({
                "namespaces": [namespace], "deployment": tenant.deployment, "controlPlane": tenant.control_plane,
                "organizations": tenant.organizations.as_ref().map(texts), "owners": tenant.owners.as_ref().map(texts),
                "deploymentWide": tenant.deployment_wide,
            }));
        }
        // Neither list may be empty, and their real entries are other tenants' business.
        let elsewhere = json!([if namespace == "other" { "another" } else { "other" }]);
        if tenants.is_empty() {
            tenants.push(json!({ "namespaces": elsewhere }));
        }
        if !self.may_read_secrets_in(namespace) {
            json["secretNamespaces"] = elsewhere;
        }
        json["tenants"] = tenants.into();
        json["mode"] = self.mode_in(namespace, Some(labels)).as_str().into();
        json.to_string()
    }
}
