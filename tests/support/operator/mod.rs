//! A double of coder-k8s's controllers that is as careless as they are. We wrote it from their behaviour, and it
//! knows nothing of the webhook's rules: what it does to the Coder double decides whether a target was lost.
//!
//! It puts names into URLs as they are. Only its third generation reads the annotations, except for a template test's `retain`.

mod honoring;
mod pool;
mod provisioner;
mod proxy;
mod remote;

use serde_json::{Value, json};

use super::objects::Manifest;

pub const OPERATOR_NAMESPACE: &str = "coder-system";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    /// coder-k8s of February 2026, which has only provisioners and proxies.
    February,
    Today,
    /// Today's, with a provisioner controller that honours these parts of docs/controllers.md.
    Honoring(&'static [&'static str]),
}

impl Generation {
    pub const BOTH: [Self; 2] = [Self::February, Self::Today];

    pub const HONORING: Self = Self::Honoring(&["retain", "observe", "adopt"]);

    pub fn honors(self) -> &'static [&'static str] {
        if let Self::Honoring(honors) = self { honors } else { &[] }
    }

    /// All that the webhook's configuration has to say about it, under `kinds`.
    pub fn declaration(self) -> Value {
        json!({ "coderprovisioners.coder.com": { "honors": self.honors() } })
    }

    /// The kinds that it reconciles.
    pub fn kinds(self) -> &'static [&'static str] {
        const ALL: &[&str] = &[
            "CoderProvisioner",
            "CoderWorkspaceProxy",
            "CoderAIProvider",
            "CoderMCPServer",
            "CoderAIGatewayKey",
            "CoderTemplateTest",
            "CoderWorkspacePool",
            "CoderWorkspacePoolMember",
        ];
        if self == Self::February { &ALL[..2] } else { ALL }
    }
}

/// The API server and Coder, as the operator reaches them. A write gives `None` if it is refused or conflicts.
pub trait Environment {
    fn list(&mut self, kind: &str, namespace: &str) -> Vec<Value>;
    fn get(&mut self, kind: &str, namespace: &str, name: &str) -> Option<Value>;
    /// The CoderOwnerships that have this UID in their label `lifecycle.coder.com/holder-uid`.
    fn ownerships(&mut self, uid: &str) -> Vec<Value>;
    fn create(&mut self, object: &Value) -> Option<Value>;
    fn update(&mut self, object: &Value) -> Option<Value>;
    fn update_status(&mut self, object: &Value) -> Option<Value>;
    fn delete(&mut self, object: &Value) -> Option<()>;
    /// The body of a successful reply. The URL is parsed as any HTTP client would parse it.
    fn call_coder(&mut self, method: &str, url: &str, body: Value) -> Option<Value>;
}

pub struct Operator<'a> {
    pub generation: Generation,
    pub environment: &'a mut dyn Environment,
}

impl Operator<'_> {
    /// `object` may be out of date, as one from an informer's cache is. `None` asks for a retry.
    pub fn reconcile(&mut self, object: Value) -> Option<()> {
        match object.text("kind") {
            kind if !self.generation.kinds().contains(&kind) => Some(()),
            "CoderProvisioner" => self.reconcile_provisioner(object),
            "CoderWorkspaceProxy" => self.reconcile_proxy(object),
            "CoderWorkspacePool" => self.reconcile_pool(&object),
            _ => self.reconcile_remote(object),
        }
    }

    fn control_plane(&mut self, object: &Value) -> Option<Value> {
        self.beside(object, "CoderControlPlane", object.text("spec/controlPlaneRef/name"))
    }

    /// Another object in this one's namespace.
    fn beside(&mut self, object: &Value, kind: &str, name: &str) -> Option<Value> {
        self.environment.get(kind, object.text("metadata/namespace"), name)
    }

    fn coder(&mut self, method: &str, base: &str, path: &str, body: Value) -> Option<Value> {
        self.environment.call_coder(method, &format!("{base}/api/v2/{path}"), body)
    }

    fn list_in_coder(&mut self, base: &str, path: &str) -> Option<Vec<Value>> {
        Some(self.coder("GET", base, path, Value::Null)?.as_array().cloned().unwrap_or_default())
    }

    fn set_finalizer(&mut self, object: Value, finalizer: &str, is_wanted: bool) -> Option<Value> {
        let mut finalizers = object["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        finalizers.retain(|it| it != finalizer);
        finalizers.extend(is_wanted.then(|| finalizer.into()));
        self.environment.update(&object.set("metadata/finalizers", finalizers))
    }

    /// Today's controllers stall on a Secret that the object does not control. February's use any.
    fn usable_secret(&mut self, object: &Value, name: &str) -> Option<Option<Value>> {
        let secret = self.beside(object, "Secret", name);
        let is_foreign = secret.as_ref().is_some_and(|it| !is_controlled_by(it, object));
        (self.generation == Generation::February || !is_foreign).then_some(secret)
    }

    fn write_secret(&mut self, owner: &Value, name: &str, data: Value) -> Option<Value> {
        match self.beside(owner, "Secret", name) {
            Some(secret) if has_another_controller(&secret, owner) => None,
            Some(mut secret) => {
                json_patch::merge(&mut secret["data"], &data);
                self.environment.update(&secret)
            }
            None => self.environment.create(&dependent(owner, "v1", "Secret", name).set("data", data)),
        }
    }
}

pub fn cleanup_record_name(object: &Value) -> String {
    format!("ck8s-cleanup-{}", object.text("metadata/uid"))
}

pub fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|all| all.iter().any(|it| it == finalizer))
}

pub fn is_controlled_by(object: &Value, owner: &Value) -> bool {
    let mut references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    references.any(|it| it["uid"] == owner["metadata"]["uid"] && it["controller"] == true)
}

/// controller-runtime refuses to give such an object a second controlling owner.
fn has_another_controller(object: &Value, owner: &Value) -> bool {
    let mut references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    references.any(|it| it["uid"] != owner["metadata"]["uid"] && it["controller"] == true)
}

fn dependent(owner: &Value, api_version: &str, kind: &str, name: &str) -> Value {
    let metadata = json!({ "name": name, "namespace": owner["metadata"]["namespace"] });
    let mut object =
        json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata }).owned_by(&[owner]);
    object["metadata"]["ownerReferences"][0]["controller"] = true.into();
    object
}

fn or<'a>(value: &'a str, default: &'a str) -> &'a str {
    if value.is_empty() { default } else { value }
}

/// A credential that differs each time. Its 32 hexadecimal digits are valid Base64, as a Secret's data must be.
fn new_credential() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
