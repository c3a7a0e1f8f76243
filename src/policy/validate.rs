//! The order in which the rules check a CREATE or an UPDATE.

use super::adoption::{self, attempts, plain_names};
use super::annotations::{self, honors};
use super::deletion::underway;
use super::{Advice, Effect, Evaluator, Freshness, Replacement, Verdict, Write};
use crate::model::{Applied, Carrier, Finding, Key, Object, Requester};

impl Evaluator<'_> {
    pub async fn validate(self, write: Write<'_>) -> Verdict {
        // The webhook's own steps follow from a CREATE that was checked, and the chart's policy limits them.
        if write.old.is_some_and(Object::is_held_by_webhook)
            && self.config.is_webhook(&write.requester.username)
        {
            return Effect::None.into();
        }
        let raised = self.raised_for_replacement(write).await;
        let write = raised.as_ref().map_or(write, |[old, new]| Write { old: Some(old), new, ..write });
        // If the control plane cannot be read, the object's DELETE is still guarded.
        let actual = if write.status_only { None } else { self.with_actual_honors(write.new).await.ok() };
        let verdict = self.run_checks(Write { new: actual.as_deref().unwrap_or(write.new), ..write }).await;
        let verdict = self.protect_retained(write, verdict).await;
        self.record_rescue(write).await.and(verdict).and(self.warn_if_retain_is_not_allowed(write).await)
    }

    /// Mutates `new` and validates it, as the API server would have both hooks do for an unknown user.
    pub async fn predict_write(self, old: Option<&Object>, new: &mut Object, applied: Applied) -> Verdict {
        let (mutation, requester) = (self.mutate(old, new, applied).await, &Requester::default());
        mutation.apply(new);
        let write = Write { old, new, requester, dry_run: false, status_only: false };
        Verdict::warning(mutation.warnings).and(self.validate(write).await)
    }

    /// The effect that [`Self::validate`] would find, without its checks.
    pub async fn effect_of(self, write: Write<'_>) -> Effect {
        let actual = self.with_actual_honors(write.new).await.ok();
        let write = Write { new: actual.as_deref().unwrap_or(write.new), ..write };
        if write.comes_back() {
            let field =
                self.last_holder(write.new).await.and_then(|it| it.replaced_field(write.new).cloned());
            return field.map_or(Effect::Resume, |it| Effect::Replace(Replacement::Field(it)));
        }
        self.effect(write, self.is_adopt_request(write, true).await.unwrap_or(true)).await.0
    }

    /// The effect of an adoption depends on whether it has its credential, and asking for that may fail.
    async fn effect(self, write: Write<'_>, is_adoption: bool) -> (Effect, Verdict) {
        match Effect::of_write(write, is_adoption) {
            Effect::Adopt => match self.lacks_credential(write).await {
                Ok(true) => (Effect::Replace(Replacement::Adoption), Verdict::default()),
                answer => (Effect::Adopt, Verdict::from(answer.map(drop)).firm()),
            },
            effect => (effect, Verdict::default()),
        }
    }

    async fn run_checks(self, write: Write<'_>) -> Verdict {
        let Write { old, new, .. } = write;
        if let Some(finding) = self.check_lingering(write).filter(|_| !write.status_only) {
            return Verdict::from(finding).and(Effect::None);
        }
        let metadata = if write.status_only { Verdict::default() } else { self.check_metadata(write).await };
        let (status, from_controller) = self.guard_status(write).await;
        let is_adoption = self.is_adopt_request(write, from_controller).await;
        let mut verdict = metadata.and(attempts::check(write)).and(status).and(is_adoption.clone().map(drop));
        let is_adoption = is_adoption.unwrap_or(true) && !write.comes_back();
        let (effect, unanswered) = self.effect(write, is_adoption).await;
        verdict = verdict.and(unanswered);
        // What an adoption would destroy matters only once the adoption has passed its own checks.
        let guards_last = effect == Effect::Replace(Replacement::Adoption);
        if !guards_last {
            verdict = verdict.and(self.guard_write(&effect, write).await);
        }
        if self.refuses(&verdict) {
            return verdict.and(effect);
        }

        let mut look_ups = Verdict::from(effect.clone()).and(match is_adoption {
            _ if write.comes_back() => write.forgive_on_dry_run(self.check_comeback(write).await).firm(),
            true => self.check_adoption(write).await,
            false => self.check_target(write, from_controller).await,
        });
        if !self.refuses(&look_ups) {
            look_ups = look_ups.and(Verdict::from(self.guard_secret_name(write).await).firm());
        }
        if guards_last && !self.refuses(&look_ups) {
            look_ups = look_ups.and(self.guard_write(&effect, write).await);
        }
        verdict = verdict.and(self.yield_to_already_exists(write, look_ups).await);
        if self.refuses(&verdict) {
            return verdict;
        }
        let effect = verdict.effect.clone().unwrap_or(Effect::None);
        if is_adoption && effect != Effect::None {
            verdict = verdict.and(honors::warn_of_adoption(write));
            // A rename that adopts can replace two targets: the object's own, and the one that it adopts.
            if effect == Effect::Replace(Replacement::Identity) && new.manages() {
                verdict = verdict.and(self.announce(&Effect::of_adoption(old, new), new, write.requester));
            }
        }
        verdict.and(self.announce(&effect, effect.subject(old, new), write.requester))
    }

    /// The checks that need nothing but the object, its Namespace and its owners.
    async fn check_metadata(self, write: Write<'_>) -> Verdict {
        let Write { old, new, .. } = write;
        let check_annotations = |advice: Advice<'_>| {
            let starts_to_observe = old.is_none_or(|old| !old.annotations.observes());
            annotations::check(Carrier::Object, old.map(|old| &old.annotations), &new.annotations, advice)
                .and(honors::unsupported_observe(new, advice).filter(|_| starts_to_observe))
        };
        // Most writes are in order, so the Namespace's locks are read only when there is a fix to word.
        let mut verdict = check_annotations(Advice::unlocked(new));
        if !verdict.findings.is_empty() {
            verdict = check_annotations(self.advice(new).await);
        }
        verdict = verdict
            .and(honors::check_detached(write))
            .and(old.filter(|_| new.is_detached()).and_then(underway::check_detachable));
        if write.changes(Key::Deletion) || write.starts_to_manage() {
            verdict = verdict.and(honors::unsupported_retain(self.config, new));
        }
        verdict = verdict.and(plain_names::check(write));
        if write.takes_a_name() || write.changes(Key::Adopt) {
            verdict = verdict.and(self.unsupported_scope(new).await);
        }
        if write.changes(Key::Adopt) && new.annotations.has(Key::Adopt) && new.kind.target_type.is_none() {
            verdict = verdict.and(adoption::unsupported(new));
        }
        verdict.and(self.check_precedence(write).await).and(honors::warn_of_nothing_to_observe(write))
    }

    async fn check_adoption(self, write: Write<'_>) -> Verdict {
        let verdict = self.adopt(write).await;
        if verdict.findings.is_empty() {
            verdict.and(self.check_ambiguous_create(write).await)
        } else {
            verdict
        }
    }

    /// The checks that ask RBAC, Coder or other objects about a write that is no adopt request. They end at the first
    /// finding.
    async fn check_target(self, write: Write<'_>, from_controller: bool) -> Verdict {
        let mut verdict = Verdict::from(self.check_undoing(write, from_controller).await);
        if verdict.findings.is_empty() {
            verdict = verdict.and(self.check_ambiguous_create(write).await);
        }
        if verdict.findings.is_empty() {
            verdict = verdict.and(self.check_name(write).await);
        }
        if verdict.findings.is_empty() && write.records_id() {
            verdict = verdict.and(self.record_id(write).await);
        }
        verdict
    }

    /// The API server reviews a create before it finds that the name is taken. Such a create must take nothing from
    /// the stored object, and a copy of that object must get AlreadyExists rather than be called its twin.
    async fn yield_to_already_exists(
        self,
        Write { old, new, .. }: Write<'_>,
        mut look_ups: Verdict,
    ) -> Verdict {
        let destroys = look_ups.effect.as_ref().is_some_and(Effect::destroys);
        if old.is_some() || (look_ups.claim.is_none() && look_ups.findings.is_empty() && !destroys) {
            return look_ups;
        }
        let stored = match self.cluster.object(&new.kind, &new.namespace, &new.name, Freshness::Fresh).await {
            Ok(Some(stored)) => stored,
            Err(cause) if look_ups.claim.take().is_some() => return look_ups.and(Finding::from(cause)),
            _ => return look_ups,
        };
        // The stored object could be deleted before this one is written. So only a copy, which asks for no more than
        // the stored one has, goes through unchecked.
        let adopts_the_same = new
            .annotations
            .adopt()
            .is_none_or(|id| [stored.id(), stored.annotations.adopt()].contains(&Some(id)));
        let is_leaving_target = stored.terminating && stored.annotations.retains();
        let manages_no_more = stored.manages() || !new.manages();
        match stored.identity == new.identity && adopts_the_same && manages_no_more && !is_leaving_target {
            true => Verdict::warning(look_ups.warnings).and(Effect::None),
            false => Verdict { claim: None, ..look_ups },
        }
    }
}
