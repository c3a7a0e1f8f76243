//! The CoderProvisioner controller. Coder shows a key's secret only once, so it answers most surprises by replacing the key.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::super::objects::{KEY_CLEANUP, Manifest};
use super::Generation::February;
use super::honoring::Outcome;
use super::{Operator, has_finalizer, is_terminating, new_credential, or};

/// If one of these is missing from status, the key is replaced.
const REQUIRED: [&str; 4] = ["organizationName", "tagsHash", "controlPlaneRefName", "controlPlaneURL"];

impl Operator<'_> {
    pub(super) fn reconcile_provisioner(&mut self, mut object: Value) -> Option<()> {
        if self.honor_policies(&object)? == Outcome::Finished {
            return Some(());
        }
        match (is_terminating(&object), has_finalizer(&object, KEY_CLEANUP)) {
            (true, true) => {
                self.ensure_may_write(&object)?;
                // It does its best, and lets the object go even if the control plane went first.
                if let Some(control_plane) = self.control_plane(&object) {
                    self.delete_pending_keys(&object);
                    self.delete_own_key(&object, &self.wanted_status(&object, &control_plane));
                }
                return self.set_finalizer(object, KEY_CLEANUP, false).map(drop);
            }
            (true, false) => return Some(()),
            (false, false) => return self.set_finalizer(object, KEY_CLEANUP, true).map(drop),
            (false, true) => {}
        }
        let (control_plane, before) = (self.control_plane(&object)?, object["status"].clone());
        let mut wanted = self.wanted_status(&object, &control_plane);

        let (default_name, spec) =
            (format!("{}-provisioner-key", object.text("metadata/name")), object["spec"].clone());
        let (secret_name, secret_key) =
            (or(spec.text("key/secretName"), &default_name), or(spec.text("key/secretKey"), "key"));
        if self.honor_adopt(&object, &wanted, (secret_name, secret_key))? == Outcome::Finished {
            return Some(());
        }
        if self.delete_pending_keys(&object) {
            object["status"].as_object_mut()?.remove("pendingKeys");
        }
        let has_secret = self
            .usable_secret(&object, secret_name)?
            .is_some_and(|it| !it["data"].text(secret_key).is_empty());
        let has_drifted = wanted
            .as_object()?
            .iter()
            .any(|(field, value)| !before.text(field).is_empty() && before[field] != *value);
        if has_drifted || !has_secret || REQUIRED.iter().any(|field| before.text(field).is_empty()) {
            self.ensure_may_write(&object)?;
            let key = self.replace_key(&object, &wanted, has_drifted)?;
            if self.generation != February {
                object = self.record_pending_key(object, &wanted, &key)?;
            }
            self.write_secret(&object, secret_name, json!({ secret_key: new_credential() }))?;
            wanted = wanted
                .set("provisionerKeyID", key.text("id"))
                .set("organizationID", key.text("organization"));
        }
        wanted["secretRef"] = json!({ "name": secret_name, "key": secret_key });
        json_patch::merge(&mut object["status"], &wanted);
        if object["status"] == before || self.environment.update_status(&object).is_some() {
            return Some(());
        }
        // Today's controller does not forget a key because of a conflict. February's does.
        let fresh = self
            .beside(&object, "CoderProvisioner", object.text("metadata/name"))
            .filter(|_| self.generation != February)?;
        (fresh["metadata"]["uid"] == object["metadata"]["uid"]).then_some(())?;
        self.environment.update_status(&fresh.set("status", object["status"].take())).map(drop)
    }

    /// Lists a new key as pending until the last write of the reconcile. If it cannot, it revokes the key.
    fn record_pending_key(&mut self, object: Value, wanted: &Value, key: &Value) -> Option<Value> {
        let entry = json!({ "coderURL": wanted["controlPlaneURL"], "organizationID": key["organization"], "keyID": key["id"] });
        let pending = object.set("status/pendingKeys", vec![entry]);
        let Some(mut stored) = self.environment.update_status(&pending) else {
            self.delete_pending_keys(&pending);
            return None;
        };
        stored["status"].as_object_mut()?.remove("pendingKeys");
        Some(stored)
    }

    /// The status fields that it compares with what it last applied.
    fn wanted_status(&self, object: &Value, control_plane: &Value) -> Value {
        let tags = BTreeMap::from_iter(object["spec"]["tags"].as_object().cloned().unwrap_or_default());
        let mut hash: u32 = 2_166_136_261;
        for byte in
            tags.iter().flat_map(|(key, value)| format!("{key}\0{}\0", value.as_str().unwrap()).into_bytes())
        {
            hash = (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
        }
        let status = json!({
            "provisionerKeyName": or(object.text("spec/key/name"), object.text("metadata/name")),
            "organizationName": or(object.text("spec/organizationName"), "default"),
            "tagsHash": format!("{hash:08x}"),
            "controlPlaneRefName": control_plane.text("metadata/name"),
            "controlPlaneURL": control_plane.text("status/url"),
        });
        if self.generation != February {
            status.set("controlPlaneUID", control_plane.text("metadata/uid"))
        } else {
            status
        }
    }

    fn replace_key(&mut self, object: &Value, wanted: &Value, has_drifted: bool) -> Option<Value> {
        let (url, name) = (wanted.text("controlPlaneURL"), wanted.text("provisionerKeyName"));
        let keys = format!("organizations/{}/provisionerkeys", wanted.text("organizationName"));
        let namesake = self.list_in_coder(url, &keys)?.into_iter().find(|key| key["name"] == name);
        if self.generation != February
            && namesake.as_ref().is_some_and(|key| key["id"] != object["status"]["provisionerKeyID"])
        {
            return None;
        }
        if self.generation != February || has_drifted {
            self.delete_own_key(object, wanted);
        }
        if self.generation == February && namesake.is_some() {
            self.coder("DELETE", url, &format!("{keys}/{name}"), Value::Null);
        }
        self.coder("POST", url, &keys, json!({ "name": name }))
    }

    fn delete_own_key(&mut self, object: &Value, wanted: &Value) {
        let status = &object["status"];
        let field = |name| or(status.text(name), wanted.text(name));
        if self.generation == February {
            let path = format!(
                "organizations/{}/provisionerkeys/{}",
                field("organizationName"),
                field("provisionerKeyName")
            );
            self.coder("DELETE", field("controlPlaneURL"), &path, Value::Null);
        } else {
            self.delete_key_by_id(
                field("controlPlaneURL"),
                status.text("organizationID"),
                status.text("provisionerKeyID"),
            );
        }
    }

    /// Returns whether there were any.
    fn delete_pending_keys(&mut self, object: &Value) -> bool {
        let entries = object["status"]["pendingKeys"].as_array().filter(|_| self.generation != February);
        for entry in entries.into_iter().flatten() {
            self.delete_key_by_id(entry.text("coderURL"), entry.text("organizationID"), entry.text("keyID"));
        }
        entries.is_some()
    }

    /// Coder has no route for that, so it finds the name in the list. Only here does it escape one.
    fn delete_key_by_id(&mut self, url: &str, organization: &str, id: &str) -> Option<Value> {
        let keys = format!("organizations/{organization}/provisionerkeys");
        let key = self.list_in_coder(url, &keys)?.into_iter().find(|key| key["id"] == id)?;
        let name: String = url::form_urlencoded::byte_serialize(key.text("name").as_bytes()).collect();
        self.coder("DELETE", url, &format!("{keys}/{name}"), Value::Null)
    }
}
