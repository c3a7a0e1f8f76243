//! The promise that a retained credential keeps working unless a request gave consent or wrote `delete`, and
//! the same object can come back to it. Like the oracle, this reads only the stored JSON and Coder, and calls no rule.

use serde_json::Value;

use super::super::operator::{Environment, is_controlled_by, is_terminating};
use super::super::*;
use super::Model;
use super::histories::{Edit, Tampering};
use super::stage::CODER_URL;

pub struct Credential {
    /// The object that has it, or had it last.
    holder: Value,
    regenerated: usize,
    /// The Secret's `data`.
    value: Value,
}

impl Credential {
    pub fn is_of(&self, object: &Value) -> bool {
        self.holder["metadata"]["uid"] == object["metadata"]["uid"]
    }
}

fn secret_name(object: &Value) -> &str {
    object.text(if object["kind"] == "CoderProvisioner" {
        "status/secretRef/name"
    } else {
        "status/proxyTokenSecretRef/name"
    })
}

impl Model<'_> {
    /// A kept Secret needs no grace, so nothing limits how long a reconcile of its object may be paused.
    pub(super) fn outlasts_any_pause(&self) -> bool {
        self.paused.values().all(|(it, _)| self.credentials.values().any(|kept| kept.is_of(it)))
    }

    /// The promise begins once a retained object has its credential, and the operator and the webhook have caught up.
    pub(super) fn note_credentials(&mut self) {
        if self.stage.is_namespace_terminating() || self.stage.sim.coder.is_down {
            return;
        }
        for holder in self.stage.sim.stored.clone().into_values() {
            let is_retained =
                [DELETION, DETACH, RECONCILE].map(|it| holder.annotation(it)) == ["retain", "-", "manage"];
            let secret = self.stage.get("Secret", "", secret_name(&holder));
            let Some(secret) = secret.filter(|it| is_controlled_by(it, &holder) && it["data"].is_object())
            else {
                continue;
            };
            if !is_retained
                || is_terminating(&holder)
                || self.oracle.is_excepted(&holder)
                || self.reconcile(holder.text("metadata/name"))
            {
                continue;
            }
            let is_target = |it: &&coder_api::Item| match holder.text("kind") {
                "CoderProvisioner" => it.id == recorded_id(&holder),
                _ => it.name == holder.text("spec/bootstrap/proxyName") && it.of == "workspace-proxy",
            };
            if let Some(target) = self.stage.coder.items.iter().filter(|it| !it.deleted).find(is_target) {
                let (regenerated, value) = (target.regenerated, secret["data"].clone());
                let new = Credential { holder: holder.clone(), regenerated, value };
                self.credentials.entry(target.id.clone()).or_insert(new).holder = holder;
            }
        }
    }

    /// The promise ends for the credentials that an admitted write reaches, if it says `delete` or gives a new reason.
    pub(super) fn note_consent(&mut self, old: Option<&Value>, new: &Value) {
        self.credentials.retain(|id, Credential { holder, .. }| {
            let is_same = holder["metadata"]["name"] == new["metadata"]["name"];
            let adopts = new.annotation(ADOPT) == id || recorded_id(new) == id;
            let before =
                old.or(Some(&*holder).filter(|_| is_same)).map_or("-", |it| it.annotation(ALLOW_LOSS));
            let is_new_adoption = adopts && old.is_none_or(|it| it.annotation(ADOPT) != id);
            let consents = new.annotation(ALLOW_LOSS) != "-"
                && (new.annotation(ALLOW_LOSS) != before || is_new_adoption);
            let reaches = adopts || new.annotation(RESUMING) == id || (is_same && old.is_some());
            !(reaches && (consents || new.annotation(DELETION) != "retain"))
        });
    }

    pub(super) fn assert_credentials_work(&mut self) {
        self.stage.refresh();
        let secrets = self.stage.list("Secret", "");
        for (id, Credential { holder, regenerated, value }) in &self.credentials {
            let target = self.stage.coder.items.iter().find(|it| it.id == *id).unwrap();
            assert!(
                !target.deleted && target.regenerated == *regenerated,
                "the credential of {holder} was replaced"
            );
            assert!(secrets.iter().any(|it| it["data"] == *value), "the Secret of {holder} was lost");
        }
    }

    pub(super) fn come_back(&mut self, old: &Value, propagation: &'static str, edits: &[Edit]) {
        let (name, user) = (old.text("metadata/name"), self.stage.sim.user);
        let has_credential = self.credentials.values().any(|it| it.holder == *old);
        let is_plain = has_credential && edits.is_empty() && !self.stage.sim.coder.is_down;
        if !self.delete(name, propagation, false) {
            return;
        }
        // A controller that honours `retain` is not detached, and removes its finalizer itself.
        if self.history.generation.honors().contains(&"retain") {
            self.reconcile(name);
            self.reconcile(name);
        }
        self.work_in_background();
        self.stage.sim.user = user;
        let manifest = object(self.history.kind, name, old["spec"].clone()).with(DELETION, "retain");
        let is_back = self.send(None, edits.iter().fold(manifest, |it, edit| self.edited(it, edit)));
        if is_plain {
            assert!(is_back, "{old} could not come back");
            self.settle();
            self.settle();
            let new = &self.stage.sim.stored[name];
            assert_eq!(
                (recorded_id(new), new.annotation(RESUMING)),
                (recorded_id(old), "-"),
                "{new} was not resumed"
            );
        }
    }

    /// The promise goes on, because the webhook mends this by itself.
    pub(super) fn lose_reference(&mut self, object: &Value, is_ownership: bool) {
        let key = ("Secret".to_owned(), secret_name(object).to_owned());
        let is_promised = self.credentials.values().any(|kept| kept.holder == *object);
        let Some(secret) =
            self.stage.others.get_mut(&key).filter(|secret| is_promised && is_controlled_by(secret, object))
        else {
            return;
        };
        if is_ownership {
            self.stage
                .sim
                .cluster
                .ownerships
                .retain(|_, ownership| ownership.spec.holder.uid != object.text("metadata/uid"));
        } else {
            secret["metadata"]["ownerReferences"] = Value::Null;
        }
        self.work_in_background();
    }

    pub(super) fn tamper(&mut self, object: &Value, how: Tampering, consents: bool) {
        let key = match how {
            Tampering::MoveControlPlane => ("CoderControlPlane".to_owned(), "coder".to_owned()),
            _ => ("Secret".to_owned(), secret_name(object).to_owned()),
        };
        let Some(old) = self.stage.others.get(&key).cloned() else { return };
        let reason = self.stage.sim.writes.to_string();
        let consented = if consents { old.clone().with(ALLOW_LOSS, &reason) } else { old.clone() };
        let (old, new) = match how {
            Tampering::DeleteSecret => (consented, None),
            Tampering::EmptySecret => (old, Some(consented.set("data", Value::Null))),
            Tampering::DisownSecret => {
                let mut owners = old["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
                owners.retain(|it| it["kind"] != "CoderOwnership");
                (old, Some(consented.set("metadata/ownerReferences", owners)))
            }
            Tampering::MoveControlPlane => {
                let url = format!("{CODER_URL}:{}", self.stage.sim.writes + 1000);
                (old, Some(consented.set("status/url", url)))
            }
        };
        // The API server sends the webhook no Secret that has no owner.
        let is_reviewed = old["kind"] != "Secret" || old["metadata"]["ownerReferences"][0].is_object();
        if is_reviewed && !self.stage.sim.send(Some(old.clone()), new.clone()).codes.is_empty() {
            return;
        }
        let is_hit = |it: &Credential| how == Tampering::MoveControlPlane || it.value == old["data"];
        self.credentials.retain(|_, it| !(consents && is_hit(it)));
        // The webhook's warning went to whoever made this write, and is about no object's own request.
        self.paused.clear();
        self.oracle.excuse(&self.stage.sim.stored);
        match new.map(|it| it.without(ALLOW_LOSS)) {
            Some(new) => {
                let control_plane = self.stage.sim.cluster.control_planes.values_mut().next().unwrap();
                if let Some(url) = new["status"]["url"].as_str() {
                    control_plane.url = url.into();
                }
                self.stage.others.insert(key, new)
            }
            None => self.stage.others.remove(&key),
        };
    }
}
