//! DELETE: of a governed object, and of a Namespace or a CRD that holds some.

use std::sync::Arc;

use futures::future::try_join_all;

use super::{Checked, Evaluator, Verdict, adoption, honors};
use crate::config::Mode;
use crate::model::{Code, Key, Kind, Object, Quoted, count};

/// What deleting an object does to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Deleted,
    Kept,
    /// The controller would delete a target that is meant to stay, so the DELETE is refused.
    Refused,
    /// Meant to stay, by a controller that ignores the policy and has not added its finalizer.
    KeptWithoutFinalizer,
    /// The kind has no finalizer and honours nothing. Most likely its controller deletes nothing.
    Unguarded,
}

impl Fate {
    pub fn of(object: &Object) -> Self {
        match (honors::is_false_promise(object), object.has_finalizer()) {
            (true, true) => Self::Refused,
            _ if object.is_detached() => Self::Kept,
            _ if object.kind.finalizer.is_none() && object.kind.honored.is_empty() => Self::Unguarded,
            (true, false) => Self::KeptWithoutFinalizer,
            (false, _) if object.annotations.retains() || object.annotations.observes() => Self::Kept,
            (false, _) => Self::Deleted,
        }
    }
}

fn deletes_adopted_target(object: &Object) -> bool {
    object.annotations.has(Key::Adopt) && object.manages() && !object.annotations.retains()
}

impl Evaluator<'_> {
    pub async fn validate_delete(self, object: &Object) -> Verdict {
        let mut verdict = Verdict::default();
        if Fate::of(object) == Fate::Refused {
            verdict.add(honors::would_delete(object, "deleting the object would delete"));
        } else if deletes_adopted_target(object) && !verdict.note(self.check_adopted_target(object).await) {
            let way_out = format!(
                ". To delete the object and keep the target, first set {}: \"retain\"",
                Key::Deletion
            );
            verdict.findings.iter_mut().for_each(|finding| finding.text += &way_out);
        }
        verdict
    }

    /// The verdict that let it adopt was a snapshot. The target may since have become somebody else's.
    async fn check_adopted_target(self, object: &Object) -> Checked {
        let (Some(declared), Some(id)) = (object.declared(), object.id()) else { return Ok(()) };
        let tenancy = self.check_tenant(object, &declared).await?;
        let Some(target) = self.find(&tenancy, &declared, id).await? else { return Ok(()) };
        if !tenancy.covers(declared.target_type, &target.scope) {
            let text = format!("{} {id} is no longer inside this namespace's tenant", declared.target_type);
            return Err(Code::Tenant.because(text).into());
        }
        Ok(adoption::check_identity(&declared, &target)?)
    }

    /// Fails open, since each object's own DELETE is still checked.
    pub async fn validate_namespace_delete(self, namespace: &str) -> Verdict {
        let lists = self.config.kinds.iter().map(|kind| self.cluster.objects(kind, Some(namespace)));
        // This hook has under a second, which a large namespace or a busy API server can use up.
        let objects = try_join_all(lists)
            .await
            .map_or_else(|_| self.cluster.cached_objects(namespace), |lists| lists.concat());
        self.check_container(&objects, |refused| {
            let names: Vec<String> = refused.iter().take(5).map(ToString::to_string).collect();
            let more = if refused.len() > names.len() { ", ..." } else { "" };
            format!("Namespace {} ({}{more})", Quoted(namespace), names.join(", "))
        })
    }

    /// Fails closed, since the API server deletes a CRD's objects without admission.
    pub async fn validate_crd_delete(self, kind: &Arc<Kind>) -> Verdict {
        match self.cluster.objects(kind, None).await {
            Ok(objects) => self.check_container(&objects, |_| {
                format!("the CRD {} (`coder-lifecycle doctor` lists them)", kind.resource)
            }),
            Err(cause) => {
                // Not knowing must not become a warning in warn mode: nothing else stands guard here.
                let mut verdict = Verdict::default();
                if self.config.mode == Mode::Warn {
                    verdict.add(Code::WouldDelete.because("its objects may include retained ones"));
                }
                verdict.add(cause.into());
                verdict
            }
        }
    }

    fn check_container(self, objects: &[Arc<Object>], name: impl Fn(&[&Arc<Object>]) -> String) -> Verdict {
        let mut verdict = Verdict::default();
        let has_left_tenant = |object: &Object| {
            deletes_adopted_target(object)
                && object
                    .declared()
                    .is_some_and(|declared| self.check_tenant_offline(object, &declared).is_err())
        };
        let refused: Vec<_> =
            objects.iter().filter(|it| Fate::of(it) == Fate::Refused || has_left_tenant(it)).collect();
        let doomed = objects.iter().filter(|object| Fate::of(object) == Fate::Deleted).count();
        if !refused.is_empty() {
            verdict.add(Code::WouldDelete.because(format!(
                "{} in {} would lose a Coder object that is meant to stay. On each, first set {}: \"true\" beside \
                 \"retain\" to keep it, or {}: \"delete\" to let it go",
                count(refused.len(), "object"),
                name(&refused),
                Key::Detach,
                Key::Deletion
            )));
        } else if doomed > 0 {
            verdict.warnings.push(format!("this may delete {}", count(doomed, "Coder object")));
        }
        verdict
    }
}
