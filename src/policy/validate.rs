//! The order in which the rules judge a CREATE or an UPDATE.

use super::{Evaluator, Failure, Freshness, Verdict, Write, adoption, attempts, honors, status, syntax};
use crate::config::Mode;
use crate::model::{Carrier, Key, Object, Unavailable};

impl Evaluator<'_> {
    pub async fn validate(self, write: Write<'_>) -> Verdict {
        let mut verdict = Verdict::default();
        if !write.status_only {
            self.check_metadata(write, &mut verdict).await;
        }
        attempts::check(write, &mut verdict);
        let from_controller = self.is_from_controller(write, &mut verdict).await.unwrap_or_else(|cause| {
            verdict.note(Err(cause.into()));
            false
        });
        if !from_controller {
            status::guard(write, &mut verdict);
        }
        if verdict.denies(self.config.mode) {
            return verdict;
        }

        let before_look_ups = verdict.findings.len();
        self.check_target(write, from_controller, &mut verdict).await;
        let stands_in_the_way = verdict.claim.is_some() || verdict.findings.len() > before_look_ups;
        if write.old.is_none() && stands_in_the_way {
            self.yield_to_already_exists(write.new, before_look_ups, &mut verdict).await;
        }
        verdict
    }

    async fn check_metadata(self, write: Write<'_>, verdict: &mut Verdict) {
        let Write { old, new, .. } = write;
        syntax::check(Carrier::Object, old.map(|old| &old.annotations), &new.annotations, verdict);
        honors::check(write, verdict);
        if write.changes(Key::Adopt) && new.annotations.has(Key::Adopt) && new.kind.target_type.is_none() {
            verdict.add(adoption::unsupported(new));
        }
        self.check_precedence(write, verdict).await;
        let has_id = new.recorded_id.is_some() || new.annotations.has(Key::Adopt);
        if new.annotations.observes()
            && !has_id
            && (write.changes(Key::Reconcile) || write.changes(Key::Adopt))
        {
            verdict
                .warnings
                .push(format!("there is nothing to observe: set {} to the Coder object's ID", Key::Adopt));
        }
    }

    /// The checks that ask RBAC, Coder or other objects.
    async fn check_target(self, write: Write<'_>, from_controller: bool, verdict: &mut Verdict) {
        let is_adopting = match self.is_adopt_request(write, from_controller).await {
            Ok(is_adopting) => is_adopting,
            Err(stop) => {
                verdict.note(Err(stop));
                return;
            }
        };
        if is_adopting {
            let mut outcome = self.adopt(write, verdict).await;
            if outcome.is_ok() {
                outcome = self.check_ambiguous_create(write).await;
            }
            // In warn mode a failed check admits the write, so what it would destroy still has to be judged.
            if verdict.note(outcome) || self.config.mode == Mode::Warn {
                honors::check_adoption(write, verdict);
            }
            return;
        }
        if !verdict.note(self.check_undoing(write, from_controller).await)
            || !verdict.note(self.check_ambiguous_create(write).await)
        {
            return;
        }
        match self.check_name(write).await {
            // Flux applies a deployment together with its objects, and dry-runs them all first.
            Err(Failure::Unknown(Unavailable::Failed(cause))) if write.dry_run => {
                verdict.warnings.push(format!("not checked on this dry run: {cause}"));
            }
            outcome => {
                if verdict.note(outcome) && write.records_id() {
                    self.record_id(write, verdict).await;
                }
            }
        }
    }

    /// A create of a name that exists is reviewed before it fails. It must take nothing from the stored object,
    /// and a copy of that object must get AlreadyExists rather than be called its rival.
    async fn yield_to_already_exists(self, new: &Object, own_findings: usize, verdict: &mut Verdict) {
        match self.cluster.object(&new.kind, &new.namespace, &new.name, Freshness::Fresh).await {
            Ok(None) => {}
            Ok(Some(stored)) => {
                verdict.claim = None;
                // The stored object could be deleted before this one is written. So only a copy, which asks for
                // no more than the stored one has, goes through unchecked.
                let adopts_the_same = new
                    .annotations
                    .adopt()
                    .is_none_or(|id| [stored.id(), stored.annotations.adopt()].contains(&Some(id)));
                let is_leaving_target = stored.terminating && stored.annotations.retains();
                let manages_no_more = stored.manages() || !new.manages();
                if stored.identity == new.identity && adopts_the_same && manages_no_more && !is_leaving_target
                {
                    verdict.findings.truncate(own_findings);
                }
            }
            Err(cause) => {
                if verdict.claim.take().is_some() {
                    verdict.note(Err(cause.into()));
                }
            }
        }
    }
}
