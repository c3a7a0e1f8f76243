//! Turns a review into a reply: sets the deadline, stores the claims that a verdict asks for, and applies `mode`.

mod claiming;
mod deleting;
mod diagnosis;
mod editing;
pub mod probe;
mod status_guard;
mod telemetry;
#[cfg(test)]
mod tests;
mod trail;

use std::sync::Arc;
use std::time::Duration;

pub use diagnosis::Diagnosis;
pub use status_guard::{report_status_guard, unguarded_namespace};
use tokio::time::Instant;

use crate::cluster::{Cluster, InMemoryCluster, Live};
use crate::coder::{Coder, TenantId};
use crate::config::{Config, Mode};
use crate::model::{Annotations, Bearer, Code, Finding};
use crate::policy::{
    ClusterFacts, Delete, Effect, Facts, Verdict, Write, consent, keeping, precedence, tenancy, validate,
};
use crate::review::{self, Hook, Reply, Review, Subject};

pub enum Backend {
    Cluster(Arc<Cluster>),
    Standalone(Box<InMemoryCluster>),
}

pub struct Admission {
    pub config: Arc<Config>,
    pub coder: Arc<Coder>,
    pub backend: Backend,
}

impl Admission {
    /// Only the validator asks Coder. The cached labels will do, because they choose no more than whose turn it is.
    fn tenant(&self, review: &Review) -> TenantId {
        if review.hook == Hook::Mutate || review.is_probe {
            return None;
        }
        let labels = match &self.backend {
            Backend::Cluster(cluster) => cluster.cache.labels(&review.namespace),
            Backend::Standalone(_) => Arc::default(),
        };
        self.config.tenant_positions(&review.namespace, &labels).first().copied()
    }

    /// `timeout` is what the API server said that it will wait, counted from `arrived`.
    pub async fn answer(&self, review: &Review, arrived: Instant, timeout: Duration) -> Reply {
        // The API server rounds its timeout up, so the real one can be almost a second less.
        let budget = timeout.saturating_sub(Duration::from_millis(1200)).max(timeout.mul_f32(0.4));
        // Coder gets less, which leaves time for the cluster's checks that follow.
        let coder = self.coder.session_for(self.tenant(review), arrived, arrived + budget.mul_f32(0.8));
        let live;
        let (cluster, live): (&dyn ClusterFacts, _) = match &self.backend {
            Backend::Standalone(memory) => (&**memory, None),
            Backend::Cluster(cluster) => {
                live = cluster.live_for(arrived, arrived + budget).remembering();
                (&live, Some(&live))
            }
        };
        let facts = Facts { coder: &coder, ..Facts::without_coder(&self.config, cluster) };
        let facts = Facts { mode: mode_of(facts, review).await, ..facts };
        if probe::asks_for_diagnosis(review) {
            return Box::pin(diagnosis::reply(facts, live, &coder)).await;
        }
        let decision = decide(facts, live, review).await;
        // The probe is denied on purpose every ten seconds, which would drown the real denials in the log.
        if !review.is_probe {
            telemetry::decision(&self.config, review, &decision, arrived.elapsed());
            if let Backend::Cluster(cluster) = &self.backend
                && let Some(occurrence) = trail::occurrence(&self.config, review, &decision)
            {
                cluster.events.record(occurrence);
            }
        }
        decision.reply
    }
}

async fn mode_of(facts: Facts<'_>, review: &Review) -> Mode {
    let config = facts.config;
    if review.is_strict {
        return Mode::Enforce;
    }
    // The Lease follows the top-level mode, even if a tenant entry matches the webhook's own namespace.
    if review.is_probe {
        return config.mode;
    }
    match &review.subject {
        Subject::NamespaceWrite { old, new } => {
            config.mode_of_namespace_write(&review.name, old.as_ref(), new)
        }
        Subject::NamespaceDelete(namespace) => config.mode_in(&review.name, Some(&namespace.labels)),
        Subject::CrdDelete(_) | Subject::OwnershipDelete(_) | Subject::OwnershipsCrdDelete => {
            config.strictest_mode()
        }
        _ => facts.in_mode_of(&review.namespace).await.mode,
    }
}

pub struct Decision {
    pub reply: Reply,
    /// What the request does to a target, if it has one and this is the validator.
    pub effect: Option<Effect>,
    /// The reason that `allow-loss` gives, if the request is admitted because of it.
    pub consent: Option<String>,
}

/// `live` is the cluster in which to take ownerships and steps. Without one, none is taken.
pub async fn decide(facts: Facts<'_>, live: Option<&Live<'_>>, review: &Review) -> Decision {
    if let Subject::Stamp { old, new, has_annotations, applied } = &review.subject {
        let mut mutation = precedence::mutate(facts, old.as_ref(), new, *applied).await;
        let warnings = std::mem::take(&mut mutation.warnings);
        let reply = Reply { warnings, patch: review::patch(mutation, *has_annotations), ..Reply::default() };
        return Decision { reply, effect: None, consent: None };
    }
    // The future is boxed so that the mutator's path does not carry the validator's much larger state.
    let verdict = Box::pin(async {
        let verdict = validate(facts, live, review).await;
        if let Some(live) = live.filter(|_| !review.dry_run && !verdict.denies(facts.mode))
            && let Some((bearer, digests)) = used_reasons(review, &verdict)
        {
            return verdict.and(live.use_up_reasons(facts.config, bearer, &digests).await);
        }
        verdict
    });
    apply_mode(facts.mode, review, verdict.await)
}

/// Whose reasons a request uses up if it is admitted, and their digests.
pub fn used_reasons<'a>(review: &'a Review, verdict: &Verdict) -> Option<(Bearer<'a>, Vec<String>)> {
    let (bearer, before, after) = match &review.subject {
        Subject::Write { old, new, .. } => {
            (Bearer::object(new), old.as_ref().map(|old| &old.annotations), Some(&new.annotations))
        }
        Subject::Delete(object, _) => (Bearer::object(object), Some(&object.annotations), None),
        Subject::Secret(old, new) => {
            (Bearer::secret(old), Some(&old.annotations), new.as_ref().map(|new| &new.annotations))
        }
        Subject::ControlPlane(old, new) => {
            let [before, after] = [old, new].map(|plane| plane.as_ref().map(|plane| &plane.annotations));
            let bearer = Bearer::control_plane(&review.namespace, &review.name);
            // A reason that stays through another change of the port or of TLS must not cover the URL that follows that.
            let moves = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.endpoint != new.endpoint);
            let stays = before.and_then(Annotations::reason) == after.and_then(Annotations::reason);
            (bearer, before, after.filter(|_| !(moves && stays)))
        }
        _ => return None,
    };
    Some((bearer, consent::used_up(before, after, verdict)))
}

async fn validate(facts: Facts<'_>, live: Option<&Live<'_>>, review: &Review) -> Verdict {
    match &review.subject {
        Subject::Write { new: object, .. } | Subject::Delete(object, _)
            if review.is_fallback && validate::is_converted(facts, &object.kind).await =>
        {
            Verdict::default()
        }
        Subject::Write { old, new, status_only } => {
            let (requester, dry_run) = (&review.requester, review.dry_run);
            let write = Write { old: old.as_ref(), new, requester, dry_run, status_only: *status_only };
            let verdict = match live.filter(|_| !dry_run) {
                Some(live) => claiming::validate_and_claim(facts, live, &review.version, write).await,
                None => validate::write_in(facts, &review.version, write).await,
            };
            if let Some(live) = live.filter(|_| !dry_run && !verdict.denies(facts.mode)) {
                editing::let_controller_finish(facts, live, write).await;
            }
            if verdict.unguarded_status {
                report_status_guard(&new.kind, &new.namespace, false);
            }
            verdict
        }
        Subject::Delete(object, cascade) => {
            let request = Delete { object, cascade: *cascade, requester: &review.requester };
            let verdict = validate::delete_in(facts, &review.version, request).await;
            let Some(live) = live.filter(|_| !review.dry_run && !verdict.denies(facts.mode)) else {
                return verdict;
            };
            let prepared = deleting::prepare(facts, live, request, verdict.needs_steps).await;
            verdict.and(prepared.err().map(Finding::from))
        }
        Subject::NamespaceWrite { old, new } => {
            validate::namespace_write(facts, &review.name, old.as_ref(), new, &review.requester).await
        }
        Subject::Secret(old, Some(new)) => {
            keeping::guard_secret_update(facts, old, new, &review.requester).await.into()
        }
        Subject::Secret(old, None) => keeping::guard_secret_delete(facts, old).await.into(),
        Subject::ControlPlane(old, new) => {
            let (old, new) = (old.as_ref(), new.as_ref());
            let bearer = Bearer::control_plane(&review.namespace, &review.name);
            match tenancy::guard_access_fields(facts, bearer, (old, new), &review.requester).await {
                Ok(()) => keeping::validate_control_plane(facts, bearer, old, new).await.into(),
                refused => refused.into(),
            }
        }
        Subject::NamespaceDelete(namespace) => {
            let verdict = validate::namespace_delete(facts, &review.name, namespace).await;
            let Some(live) = live.filter(|_| !verdict.denies(facts.mode)) else { return verdict };
            let refusal =
                if verdict.needs_steps { deleting::try_detaches(live, &review.name).await } else { None };
            if refusal.is_none() && !review.dry_run && !namespace.terminating {
                deleting::note_deleter(facts, live, &review.name, &review.requester).await;
            }
            verdict.and(refusal)
        }
        Subject::CrdDelete(kind) => validate::crd_delete(facts, kind).await,
        Subject::OwnershipDelete(annotations) => {
            keeping::guard_ownership_delete(facts, &review.name, annotations).await.into()
        }
        Subject::OwnershipsCrdDelete => keeping::guard_ownerships_crd(facts).await.into(),
        Subject::Stamp { .. } | Subject::Other => Verdict::default(),
    }
}

pub fn apply_mode(mode: Mode, review: &Review, verdict: Verdict) -> Decision {
    let mut codes: Vec<Code> = Vec::new();
    let mut reply = Reply { warnings: verdict.warnings, ..Reply::default() };
    for finding in verdict.findings {
        if !codes.contains(&finding.code) {
            codes.push(finding.code);
        }
        if mode.denies(&finding) {
            reply.denials.push(finding);
        } else {
            reply.warnings.push(finding.to_string());
        }
    }
    let object = (!reply.allowed()).then(|| review.object_name());
    let consent = verdict.consent.filter(|_| reply.allowed());
    Decision { reply: Reply { codes, object, ..reply }, effect: verdict.effect, consent }
}
