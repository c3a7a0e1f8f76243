//! A small API server: it sends reviews, applies patches, stores claims and stores what is admitted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::operator::is_terminating;
use super::*;
use crate::admission::{Decision, apply_mode, decide};
use crate::cluster::InMemoryCluster;
use crate::coder::fake::FakeCoder;
use crate::config::Config;
use crate::model::{NameClaim, Object, Ownership};
use crate::policy::name_claims::check_rival;
use crate::policy::{Facts, Write, validate};
use crate::reader::RawObject;
use crate::review::{Hook, Review, Subject};

const CONFIG: &str = include_str!("../../../examples/config.yaml");

pub struct Sim {
    pub config: Config,
    pub cluster: InMemoryCluster,
    pub coder: FakeCoder,
    /// By name, which is unique over kinds and namespaces here.
    pub stored: BTreeMap<String, Value>,
    pub user: &'static str,
    pub dry_run: bool,
    pub skips_mutator: bool,
    /// As if a later webhook refused each write that this one admits.
    pub loses_writes: bool,
    /// A deleted object stays until its finalizers are gone, as on a real API server.
    pub waits_for_finalizers: bool,
    /// The `propagationPolicy` of a DELETE.
    pub propagation: &'static str,
    pub field_manager: Option<String>,
    pub now: Timestamp,
    pub writes: usize,
    pub name_claims: BTreeMap<String, NameClaim>,
    /// How many requests of users have been refused with `would-delete`.
    pub refused_losses: usize,
}

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    pub codes: Vec<&'static str>,
    pub message: String,
    pub effect: &'static str,
    pub warnings: Vec<String>,
    pub object: Value,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.codes.is_empty(), "{}", self.message);
        self.object
    }

    #[track_caller]
    pub fn refused(&self, code: &str) -> &Self {
        assert_eq!(self.codes, [code], "{}", self.message);
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.message.contains(text), "no {text:?} in {}", self.message);
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.message.contains(text), "{text:?} in {}", self.message);
        self
    }

    #[track_caller]
    pub fn warned(self, text: &str) -> Value {
        assert!(self.warnings.iter().any(|it| it.contains(text)), "no {text:?} in {:?}", self.warnings);
        self.ok()
    }
}

pub fn has_finalizers(object: &Value) -> bool {
    object["metadata"]["finalizers"].as_array().is_some_and(|it| !it.is_empty())
}

impl Sim {
    pub fn new() -> Self {
        Self::configured(serde_json::json!({}))
    }

    /// The examples' configuration under a merge patch.
    pub fn configured(changes: Value) -> Self {
        let mut config: Value = serde_saphyr::from_str(CONFIG).unwrap();
        json_patch::merge(&mut config, &changes);
        Self {
            config: Config::parse("test", &config.to_string()).unwrap(),
            cluster: InMemoryCluster {
                privileged: Ok(vec![ADOPTER.into(), CONTROLLER.into()]),
                config_maps: Ok(BTreeSet::new()),
                ..InMemoryCluster::default()
            },
            coder: FakeCoder::default(),
            stored: BTreeMap::new(),
            user: ADOPTER,
            dry_run: false,
            skips_mutator: false,
            loses_writes: false,
            waits_for_finalizers: false,
            propagation: "Background",
            field_manager: None,
            now: Timestamp::constant(1_800_000_000, 0),
            writes: 0,
            name_claims: BTreeMap::new(),
            refused_losses: 0,
        }
    }

    /// Like [`Self::configured`], but team-a may also hold proxies and AI providers.
    pub fn deployment_wide(changes: Value) -> Self {
        let tenant = serde_json::json!({
            "namespaces": ["team-a"], "deployment": "prod", "organizations": ["acme", "default"], "deploymentWide": true,
        });
        Self::configured(changes.set("tenants", vec![tenant]))
    }

    pub fn by(&mut self, user: &'static str) -> &mut Self {
        self.user = user;
        self
    }

    /// Sets the annotations of team-a, unchecked.
    pub fn in_namespace(&mut self, annotations: &[(&str, &str)]) -> &mut Self {
        let json = namespace("team-a", annotations).to_string();
        self.cluster.namespaces.insert("team-a".into(), RawObject::parse(&json).unwrap().as_namespace());
        self
    }

    pub fn create(&mut self, object: Value) -> Outcome {
        let object = self.born(object);
        self.send(None, Some(object))
    }

    /// Stores an object as if it were from before the installation.
    pub fn preexisting(&mut self, object: Value) -> Value {
        let object = self.born(object);
        self.store(&object);
        object
    }

    pub fn edit(&mut self, name: &str, change: impl FnOnce(Value) -> Value) -> Outcome {
        let old = self.stored[name].clone();
        self.send(Some(old.clone()), Some(change(old)))
    }

    /// As the controller.
    pub fn record(&mut self, name: &str, field: &str, value: impl Into<Value>) -> Outcome {
        let user = std::mem::replace(&mut self.user, CONTROLLER);
        let outcome = self.edit(name, |it| it.set(&format!("status/{field}"), value));
        self.user = user;
        outcome
    }

    pub fn delete(&mut self, name: &str) -> Outcome {
        self.send(Some(self.stored[name].clone()), None)
    }

    fn born(&mut self, object: Value) -> Value {
        self.writes += 1;
        let is_placed = object["kind"] == "Namespace" || !object.text("metadata/namespace").is_empty();
        if is_placed { object } else { object.set("metadata/namespace", "team-a") }
            .set("metadata/uid", format!("uid-{}", self.writes))
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            config: &self.config,
            cluster: &self.cluster,
            coder: &self.coder,
            now: self.now,
            mode: self.config.mode,
        }
    }

    fn review(&self, hook: Hook, old: Option<&Value>, new: Option<&Value>) -> Review {
        let review = review(old, new, self.user)
            .set("request/dryRun", self.dry_run)
            .set("request/options/fieldManager", self.field_manager.clone())
            .set("request/options/propagationPolicy", self.propagation);
        Review::parse(&self.config, hook, review.to_string().as_bytes()).unwrap()
    }

    /// The patched object, and the mutator's warnings. Every patch must apply, and a second pass must be empty.
    fn mutated(&self, old: Option<&Value>, mut new: Value) -> (Value, Vec<String>) {
        let pass = |new: &Value| {
            decide(self.facts(), None, &self.review(Hook::Mutate, old, Some(new)))
                .now_or_never()
                .unwrap()
                .reply
        };
        let first = pass(&new);
        assert!(first.allowed());
        first.patch.iter().for_each(|patch| json_patch::patch(&mut new, patch).unwrap());
        assert_eq!(pass(&new).patch, None, "the second pass over {new}, from {old:?}");
        (new, first.warnings)
    }

    pub fn send(&mut self, old: Option<Value>, new: Option<Value>) -> Outcome {
        let (new, mut warnings) = match new {
            Some(new) if !self.skips_mutator => {
                let (new, warnings) = self.mutated(old.as_ref(), new);
                (Some(new), warnings)
            }
            new => (new, Vec::new()),
        };
        let review = self.review(Hook::Validate, old.as_ref(), new.as_ref());
        let (Decision { reply, effect, consent }, wanted) = match &review.subject {
            Subject::Write { old, new, .. } => {
                let write = Write {
                    old: old.as_ref(),
                    new,
                    requester: &review.requester,
                    dry_run: self.dry_run,
                    status_only: false,
                };
                let mut verdict =
                    validate::write_in(self.facts(), &review.version, write).now_or_never().unwrap();
                for wanted in std::mem::take(&mut verdict.names) {
                    if let Some(rival) = self.name_claims.get(&wanted.claim.key).filter(|_| !self.dry_run)
                        && !verdict.denies(self.config.mode)
                    {
                        verdict = verdict
                            .and(check_rival(self.facts(), new, &wanted, rival).now_or_never().unwrap());
                    }
                    if !self.dry_run && !verdict.denies(self.config.mode) {
                        self.name_claims.insert(wanted.claim.key.clone(), wanted.claim);
                    }
                }
                let wanted = verdict.ownership.take();
                (apply_mode(self.config.mode, &review, verdict), wanted)
            }
            _ => (decide(self.facts(), None, &review).now_or_never().unwrap(), None),
        };
        let is_duplicate = old.is_none() && self.stored.contains_key(&review.name);
        let is_governed = !["Namespace", "Secret", "CoderControlPlane"].contains(&&*review.kind_label);
        if reply.allowed() && !self.dry_run {
            wanted.into_iter().for_each(|wanted| self.store_ownership(wanted.ownership));
            if let Some((bearer, digests)) = crate::admission::used_reasons(
                &review,
                &crate::policy::Verdict { consent, ..Default::default() },
            ) {
                self.cluster.used_reasons.entry(bearer.key()).or_default().extend(digests);
            }
            match &new {
                _ if self.loses_writes || is_duplicate || !is_governed => {}
                Some(new) if self.waits_for_finalizers && is_terminating(new) && !has_finalizers(new) => {
                    self.remove(&review.name)
                }
                Some(new) => self.store(new),
                None => match old.clone().filter(|old| self.waits_for_finalizers && has_finalizers(old)) {
                    Some(old) => self.store(&old.set("metadata/deletionTimestamp", self.now.to_string())),
                    None => self.remove(&review.name),
                },
            }
            self.settle();
        }
        warnings.extend(reply.warnings.iter().cloned());
        let codes = reply.codes.iter().filter(|code| reply.denials.iter().any(|it| it.code == **code));
        let codes = Vec::from_iter(codes.map(|code| code.as_str()));
        self.refused_losses +=
            usize::from([ADOPTER, EDITOR].contains(&self.user) && codes.contains(&"would-delete"));
        Outcome {
            codes,
            message: reply.message(),
            effect: effect.map_or("-", |it| it.as_str()),
            warnings,
            object: new.unwrap_or_default(),
        }
    }

    pub fn remove(&mut self, name: &str) {
        let removed = self.stored.remove(name).unwrap_or_default();
        self.name_claims.retain(|_, claim| claim.claimant.uid != removed.text("metadata/uid"));
        self.cluster.objects.retain(|key, _| key.name != name);
    }

    pub fn store(&mut self, json: &Value) {
        self.writes += 1;
        self.stored.insert(
            json.text("metadata/name").to_owned(),
            json.clone().set("metadata/resourceVersion", self.writes.to_string()),
        );
        let group = json.text("apiVersion").split('/').next().unwrap();
        if let Some(kind) = self.config.kind_by_name(group, json.text("kind")) {
            self.cluster.store(RawObject::parse(&json.to_string()).unwrap().reduce(kind, ""));
        }
    }

    pub fn store_ownership(&mut self, mut ownership: Ownership) {
        self.writes += 1;
        let stored = self.cluster.ownerships.get(&ownership.name());
        ownership.uid = stored.map_or(uuid::Uuid::from_u128(self.writes as u128), |it| it.uid);
        self.cluster.ownerships.insert(ownership.name(), ownership);
    }

    pub fn object(&self, name: &str) -> Option<&Arc<Object>> {
        self.cluster.objects.values().find(|object| object.name == name)
    }

    /// What the reconciler does.
    pub fn settle(&mut self) {
        let settle = |(name, record): (String, Ownership)| {
            let holder = self.object(&record.spec.holder.name).map(|it| &**it);
            Some((name, record.settled(holder, false, self.now)?))
        };
        self.cluster.ownerships = self.cluster.ownerships.clone().into_iter().filter_map(settle).collect();
    }

    pub fn two_minutes_pass(&mut self) {
        self.now += SignedDuration::from_secs(120);
        self.settle();
    }

    pub fn ownership(&self, id: &str) -> Option<&Ownership> {
        self.cluster.ownerships.values().find(|record| record.spec.target.id.to_string() == id)
    }
}
