//! Deletions as the API server, the garbage collector and the webhook's replicas carry them out, and the clock.

use futures::FutureExt;
use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::super::operator::{cleanup_record_name, has_finalizer, is_terminating};
use super::super::sim::has_finalizers;
use super::super::*;
use super::Model;
use super::stage::WEBHOOK;
use crate::model::{Key, Requester};
use crate::policy::keeping;
use crate::policy::steps::{self, Occasion, Step};

const FOREGROUND: &str = "foregroundDeletion";
/// A paused reconcile goes on after this long at the latest. The grace promises nothing beyond it.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(3);
/// How long a review may wait.
const BUDGET_SECONDS: u64 = 8;

impl Model<'_> {
    /// Returns whether the DELETE went through.
    pub(super) fn delete(&mut self, name: &str, propagation: &'static str, is_lost: bool) -> bool {
        let Some(first) = self.stage.sim.stored.get(name).cloned() else { return false };
        let (user, is_foreground) = (self.stage.sim.user, propagation == "Foreground");
        // The API server drops the answer of a review during which the object has changed, and asks again.
        for _ in 0..8 {
            self.stage.refresh();
            let sim = self.stage.sim.by(user);
            let Some(seen) = sim.stored.get(name).cloned() else { return false };
            (sim.dry_run, sim.propagation) = (true, propagation);
            let outcome = sim.delete(name);
            (sim.dry_run, sim.propagation) = (false, "Background");
            let is_admitted = outcome.codes.is_empty() && self.take_steps(name, Occasion::Delete);
            if self.stage.sim.stored.get(name) != Some(&seen) {
                continue;
            }
            if is_admitted {
                self.note_departure(name);
            }
            if !is_admitted || is_lost {
                return false;
            }
            self.admitted(Some(&seen), &seen, &outcome.warnings);
            // It has decided from its first copy whether to wait for finalizers.
            self.carry_out(seen, has_finalizers(&first), is_foreground);
            return true;
        }
        panic!("the reviews of a DELETE never end");
    }

    fn note_departure(&mut self, name: &str) {
        let (sim, requester) = (&mut self.stage.sim, Requester::default());
        let noted = keeping::record_of_departure(sim.facts(), sim.object(name).unwrap(), &requester)
            .now_or_never()
            .unwrap();
        noted.into_iter().flatten().for_each(|ownership| sim.store_ownership(ownership));
    }

    fn carry_out(&mut self, mut object: Value, waits: bool, is_foreground: bool) {
        let uid = object["metadata"]["uid"].clone();
        if is_foreground && !has_finalizer(&object, FOREGROUND) {
            let others = object["metadata"]["finalizers"].as_array().into_iter().flatten().cloned();
            object["metadata"]["finalizers"] = others.chain([FOREGROUND.into()]).collect();
            self.stage.collect_garbage(|owner| uid != owner);
        }
        let sim = &mut self.stage.sim;
        if !is_foreground && (!waits || !has_finalizers(&object)) {
            sim.remove(object.text("metadata/name"));
        } else if is_terminating(&object) {
            sim.store(&object);
        } else {
            sim.store(&object.set("metadata/deletionTimestamp", sim.now.to_string()));
        }
        sim.settle();
        self.forget_unreachable_reconciles();
    }

    /// Takes the webhook's steps for one object, and returns whether it got to the end. Only a review waits.
    fn take_steps(&mut self, name: &str, occasion: Occasion) -> bool {
        let mut waited = 0;
        for _ in 0..40 {
            self.stage.refresh();
            let sim = &mut self.stage.sim;
            let Some(object) = sim.object(name).cloned() else { return true };
            let (step, now) = (steps::next_step(sim.facts(), &object, &sim.stored[name], occasion), sim.now);
            let Ok(step) = step.now_or_never().unwrap() else { return false };
            let mut take = |step: &Step| {
                if let Step::Raise(source) = step {
                    sim.field_manager = Some(source.raising_manager());
                }
                let outcome = sim.by(WEBHOOK).edit(name, |mut stored| {
                    let patch = match step {
                        Step::WriteStatus(status) => json!({ "status": status }),
                        _ => step.patch(&object, &stored, now),
                    };
                    json_patch::merge(&mut stored, &patch);
                    stored
                });
                sim.field_manager = None;
                outcome
            };
            match step {
                Step::Done => return true,
                Step::Blocked(_) => return false,
                Step::Remove(ownership) => drop(sim.cluster.ownerships.remove(&ownership.name())),
                Step::Store(ownership) => sim.store_ownership(*ownership),
                Step::SetOwners(secret, owners) => {
                    let secret = self.stage.others.get_mut(&("Secret".into(), secret.name)).unwrap();
                    secret["metadata"]["ownerReferences"] = json!(owners);
                }
                Step::Wait(_) if matches!(occasion, Occasion::Stored { .. }) || waited == BUDGET_SECONDS => {
                    return false;
                }
                Step::Wait(_) => {
                    waited += 1;
                    self.pass_time(1);
                }
                Step::RemoveRecord { restarts_grace } => {
                    if (restarts_grace && !take(&step).codes.is_empty()) || self.has_stuck_records {
                        return false;
                    }
                    let record = cleanup_record_name(&self.stage.sim.stored[name]);
                    self.stage.others.remove(&("ConfigMap".into(), record));
                }
                step => match take(&step).codes[..] {
                    [] => {}
                    ["already-owned" | "exists" | "tenant"] if step == Step::Undo => {
                        drop(take(&Step::Unmark).ok())
                    }
                    _ => return false,
                },
            }
        }
        panic!("the steps of {name} never end");
    }

    /// What the replicas and the garbage collector do without being asked.
    pub(super) fn work_in_background(&mut self) {
        let occasion = Occasion::Stored { namespace_is_terminating: self.stage.is_namespace_terminating() };
        for name in self.names() {
            self.take_steps(&name, occasion);
            let Some(object) = self.stage.sim.stored.get(&name).filter(|it| has_finalizer(it, FOREGROUND))
            else {
                continue;
            };
            let others =
                object["metadata"]["finalizers"].as_array().unwrap().iter().filter(|it| *it != FOREGROUND);
            let finalizers: Value = others.cloned().collect();
            let _ = self
                .stage
                .sim
                .by("garbage-collector")
                .edit(&name, |it| it.set("metadata/finalizers", finalizers));
        }
        self.forget_unreachable_reconciles();
    }

    pub(super) fn pass_time(&mut self, seconds: u32) {
        // Nothing waits for longer than half a minute, but for a claim.
        for second in 0..seconds.min(26) {
            self.stage.sim.now +=
                SignedDuration::from_secs(if second == 25 { seconds - 25 } else { 1 }.into());
            let is_due = |read_at| {
                !self.outlasts_any_pause() && self.stage.sim.now.duration_since(read_at) >= LONGEST_PAUSE
            };
            let due =
                self.paused.iter().filter(|(_, (_, read_at))| is_due(*read_at)).map(|(name, _)| name.clone());
            due.collect::<Vec<_>>().iter().for_each(|name| _ = self.reconcile(name));
            if second < 6 || second % 5 == 0 {
                self.work_in_background();
            }
        }
        self.stage.sim.settle();
    }

    /// The Secrets go first, which is the worst order, and the operator sees that before the objects are deleted.
    pub(super) fn delete_namespace(&mut self, consents: bool) {
        let annotations = Vec::from_iter(consents.then_some((ALLOW_LOSS, "the team has left")));
        let outcome = self.stage.sim.send(Some(namespace("team-a", &annotations)), None);
        if !outcome.codes.is_empty() {
            return;
        }
        for object in self.stage.sim.stored.clone().values() {
            self.admitted(Some(object), object, &outcome.warnings);
        }
        let stored = self.stage.sim.cluster.namespaces.entry("team-a".into()).or_default();
        stored.terminating = true;
        Arc::make_mut(&mut stored.annotations)
            .set(Key::AllowLoss, annotations.first().map(|(_, reason)| *reason));
        self.work_in_background();
        self.pass_time(5);
        // No reconcile stays paused for that long.
        self.paused.clone().keys().for_each(|name| _ = self.reconcile(name));
        // Such a reconcile has not used the warnings up, because the Secrets go only now.
        for object in self.stage.sim.stored.clone().values() {
            self.admitted(Some(object), object, &outcome.warnings);
        }
        if consents {
            self.credentials.clear();
            self.oracle.excuse(&self.stage.sim.stored);
        }
        self.stage.others.retain(|(kind, _), _| kind != "Secret");
        self.settle();
        for name in self.names() {
            self.stage.sim.user = "namespace-controller";
            self.delete(&name, "Background", false);
        }
    }
}
