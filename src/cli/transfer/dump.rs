//! A governed object as it was read from a cluster, and what of it may be written to another.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::cli::output::label;
use crate::cluster::{DEFAULT_NAME, is_name};
use crate::config::Config;
use crate::model::deployers::Deployer;
use crate::model::{
    Control, HELD, Hold, Key, Kind, Labels, MARKS, Namespace, Object, Quoted, RESUMING, STRICT_MANAGER,
};
use crate::policy::keeping::Remains;
use crate::reader::RawObject;

#[derive(Clone)]
pub struct Dump(pub Remains);

impl Deref for Dump {
    type Target = Remains;

    fn deref(&self) -> &Remains {
        &self.0
    }
}

impl Dump {
    pub fn new(kind: &Arc<Kind>, json: Value, default_namespace: &str) -> anyhow::Result<Self> {
        let dump = Self(Remains::new(kind, json, default_namespace).context("its metadata is not valid")?);
        let Object { namespace, name, uid, .. } = &dump.object;
        // Each of these goes into a URL.
        let optional = [namespace.as_str(), uid, dump.secret_name().unwrap_or_default()]
            .into_iter()
            .filter(|it| !it.is_empty());
        if let Some(bad) = optional.chain([name.as_str()]).find(|it| !is_name(it)) {
            anyhow::bail!("{} is not a Kubernetes name", Quoted(bad));
        }
        Ok(dump)
    }

    pub fn label(&self) -> String {
        label(&self.object)
    }

    /// The Secret that holds its target's credential.
    pub fn secret_name(&self) -> Option<&str> {
        self.object.recorded_secret.as_deref().filter(|_| self.object.has_target())
    }

    /// The field managers that the object is to have. `created` is the one that its create has left.
    pub fn managers(&self, created: &Value) -> Vec<Value> {
        let metadata = &self.json["metadata"];
        let is_ours = |it: &Value| [STRICT_MANAGER, DEFAULT_NAME].iter().any(|name| it["manager"] == *name);
        let mut managers = metadata["managedFields"].as_array().cloned().unwrap_or_default();
        managers.retain(|it| !is_ours(it) && it["subresource"].is_null());
        // kubectl hides them, and older backups lack them. The object's marks then say who deployed it.
        if !managers.iter().any(owns_spec) {
            let ((manager, operation), mut entry) = (Deployer::of(metadata).manager, created.clone());
            json_patch::merge(&mut entry, &json!({ "manager": manager, "operation": operation }));
            return vec![entry];
        }
        managers
    }

    /// Whether somebody had detached it on purpose, so that it should come back detached.
    pub fn was_detached(&self) -> bool {
        self.object.control() == Control::Detached && self.object.hold != Some(Hold::ByCommand)
    }

    /// The object without its status and without whatever belongs to its old cluster. That includes its owner
    /// references: the garbage collector would delete an object whose owners' UIDs are gone.
    pub fn manifest(&self) -> Value {
        let (mut manifest, metadata) = (self.json.clone(), &self.json["metadata"]);
        manifest["metadata"] = json!({
            "name": self.object.name, "namespace": self.object.namespace,
            "labels": metadata["labels"], "annotations": metadata["annotations"],
        });
        json_patch::merge(
            &mut manifest,
            &json!({ "status": null, "metadata": { "annotations": without(&MARKS) } }),
        );
        json_patch::merge(
            &mut manifest["metadata"]["annotations"],
            &without(&[Key::Detach.as_str(), RESUMING, HELD]),
        );
        manifest
    }
}

/// Whether an entry of `managedFields` owns any part of the spec.
pub fn owns_spec(manager: &Value) -> bool {
    manager["fieldsV1"]["f:spec"].is_object()
}

/// A Secret as the rules read it.
pub fn reduced(secret: &Secret) -> serde_json::Result<crate::model::Secret> {
    Ok(RawObject::parse(&serde_json::to_string(secret)?)?.as_secret())
}

/// A merge patch that removes these keys.
pub fn without(keys: &[&str]) -> Value {
    keys.iter().map(|key| (*key, Value::Null)).collect()
}

/// A copy of a Secret for a namespace, with no owner.
pub fn portable(secret: &Secret, namespace: &str) -> Secret {
    let ObjectMeta { name, labels, mut annotations, .. } = secret.metadata.clone();
    // Consent to losing the old Secret must not stand for the new one.
    annotations.iter_mut().for_each(|all| drop(all.remove(Key::AllowLoss.as_str())));
    let metadata = ObjectMeta {
        name,
        labels,
        annotations,
        namespace: Some(namespace.to_owned()),
        ..ObjectMeta::default()
    };
    Secret { metadata, ..secret.clone() }
}

/// A Namespace with its name, its lifecycle annotations and the labels that choose its tenant, and nothing else.
/// It also returns whether it has any of those.
pub fn portable_namespace(config: &Config, name: &str, namespace: &Namespace) -> (Value, bool) {
    let policies = [Key::Deletion, Key::Reconcile, Key::Locks].into_iter();
    let policies: Value =
        policies.filter_map(|key| Some((key.as_str(), namespace.annotations.get(key)?))).collect();
    let (labels, has_policies) = (config.tenant_labels(&namespace.labels), policies != json!({}));
    let is_selected = config.changes_tenants(name, &Labels::new(), &labels);
    let metadata = json!({ "name": name, "annotations": policies, "labels": labels });
    (json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }), has_policies || is_selected)
}
