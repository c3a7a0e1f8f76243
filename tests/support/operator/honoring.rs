//! What docs/controllers.md adds to the provisioner controller, and nothing more.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::super::objects::{ADOPT, DELETION, DETACH, KEY_CLEANUP, Manifest, RECONCILE};
use super::{Operator, dependent, has_finalizer, is_terminating, or};

const WEBHOOK: &str = "coder-lifecycle";

#[derive(PartialEq)]
pub enum Outcome {
    Finished,
    /// The controller goes on as it always has.
    Continues,
}

impl Operator<'_> {
    fn honors(&self, honor: &str) -> bool {
        self.generation.honors().contains(&honor)
    }

    /// `retain` and `observe`.
    pub(super) fn honor_policies(&mut self, object: &Value) -> Option<Outcome> {
        let retains = self.honors("retain") && object.annotation(DELETION) == "retain";
        let observes = self.honors("observe") && object.annotation(RECONCILE) == "observe";
        let is_detached = !self.generation.honors().is_empty() && object.annotation(DETACH) == "true";
        if is_terminating(object) && has_finalizer(object, KEY_CLEANUP) && (retains || observes) {
            return self.set_finalizer(object.clone(), KEY_CLEANUP, false).map(|_| Outcome::Finished);
        }
        Some(if observes || is_detached { Outcome::Finished } else { Outcome::Continues })
    }

    /// Takes the Secret that is there, and records the adopted key as if it had made it. `wanted` is the status of such a key.
    pub(super) fn honor_adopt(
        &mut self,
        object: &Value,
        wanted: &Value,
        (secret_name, secret_key): (&str, &str),
    ) -> Option<Outcome> {
        if !self.adopts(object) || !object.text("status/provisionerKeyID").is_empty() {
            return Some(Outcome::Continues);
        }
        self.ensure_may_write(object)?;
        let keys = format!("organizations/{}/provisionerkeys", wanted.text("organizationName"));
        let keys = self.list_in_coder(wanted.text("controlPlaneURL"), &keys)?;
        let key = keys.into_iter().find(|key| key["id"] == object.annotation(ADOPT))?;
        if let Some(secret) = self.beside(object, "Secret", secret_name) {
            self.take_secret(object, secret)?;
        }
        let status = wanted
            .clone()
            .set("provisionerKeyID", key.text("id"))
            .set("organizationID", key.text("organization"))
            .set("secretRef", json!({ "name": secret_name, "key": secret_key }));
        let recorded = self.environment.update_status(&object.clone().set("status", status))?;
        self.reconcile(recorded).map(|()| Outcome::Finished)
    }

    fn adopts(&self, object: &Value) -> bool {
        self.honors("adopt") && object.annotation(ADOPT) != "-"
    }

    /// It replaces the reference to an earlier object of its kind, and leaves every other.
    fn take_secret(&mut self, object: &Value, secret: Value) -> Option<Value> {
        let mut owners = secret["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        owners.retain(|owner| owner["kind"] != object["kind"]);
        owners.iter().all(|owner| owner["controller"] != true).then_some(())?;
        owners.push(dependent(object, "v1", "Secret", "")["metadata"]["ownerReferences"][0].take());
        self.environment.update(&secret.set("metadata/ownerReferences", owners))
    }

    /// The two conditions for writing to an adopted target.
    pub(super) fn ensure_may_write(&mut self, object: &Value) -> Option<()> {
        if !self.adopts(object) {
            return Some(());
        }
        let id = or(object.text("status/provisionerKeyID"), object.annotation(ADOPT));
        let ownerships = self.environment.ownerships(object.text("metadata/uid"));
        let ownership = ownerships.iter().find(|ownership| ownership.text("spec/target/id") == id)?;
        let mut conditions = ownership["status"]["conditions"].as_array()?.iter();
        conditions.find(|condition| condition["type"] == "Verified" && condition["status"] == "True")?;
        let lease = self.environment.get("Lease", WEBHOOK, WEBHOOK)?;
        let age = Timestamp::now().duration_since(lease.text("spec/renewTime").parse().ok()?);
        (age < SignedDuration::from_secs(lease["spec"]["leaseDurationSeconds"].as_i64()?)).then_some(())
    }
}
