//! The DELETE of a Namespace or of a governed CRD, which deletes every governed object in it.

use std::sync::Arc;

use futures::future::join;

use super::deletes;
use crate::model::aggregated::Served;
use crate::model::{Cascade, Code, Finding, Key, Kind, Namespace, Object, Place, Quoted, count, first_few};
use crate::policy::{Effect, Facts, Verdict, deletion, keeping, precedence};

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Namespace,
    Crd,
}

pub async fn namespace_delete(facts: Facts<'_>, name: &str, namespace: &Namespace) -> Verdict {
    let contents = async {
        let objects = precedence::all_as_raised(facts, deletion::objects_in(facts, name).await).await;
        let secrets = keeping::guard_kept_secrets(facts, name, &namespace.annotations, &objects).await;
        secrets.and(check_contents(facts, &objects, Container::Namespace).await)
    };
    let (served, contents) = join(guard_served_namespace(facts, name, namespace), contents).await;
    contents.and(served)
}

/// Kubernetes deletes whatever it can list in a Namespace, and in one that the aggregated API serves, that is every
/// template and workspace of a deployment. None of those DELETEs is reviewed.
pub async fn guard_served_namespace(facts: Facts<'_>, name: &str, namespace: &Namespace) -> Verdict {
    if namespace.terminating {
        return Verdict::default();
    }
    let own = &namespace.annotations;
    let serves = match facts.cluster.served(name).await {
        Err(cause) if own.consent().is_none() => {
            return Finding::from(cause).into();
        }
        Ok(Served::No) | Err(_) => return Verdict::default(),
        Ok(Served::Yes) => "serves",
        Ok(Served::Likely) => "could not be asked, but is likely to serve",
    };
    let harm = format!(
        "coder-k8s's aggregated API {serves} this Namespace, so deleting it deletes every template and every \
         user's workspace in that Coder deployment"
    );
    let verdict = match own.consent() {
        Some(reason) => Verdict::consented(reason).and(Verdict::warning([harm])),
        None => {
            let fix =
                format!("To accept that, set {} on the Namespace first, to your reason", Key::AllowLoss);
            Code::WouldDelete.because(format!("{harm}. {fix}")).into()
        }
    };
    verdict.and(Effect::Delete)
}

/// This check fails closed, because the API server deletes a CRD's objects without admission.
pub async fn crd_delete(facts: Facts<'_>, kind: &Arc<Kind>) -> Verdict {
    match facts.cluster.objects(kind, None).await {
        Ok(objects) => {
            check_contents(facts, &precedence::all_as_raised(facts, objects).await, Container::Crd).await
        }
        Err(cause) => Finding::from(cause).into(),
    }
}

/// Sums up what each object's own DELETE would get, in one finding for each code.
async fn check_contents(facts: Facts<'_>, objects: &[Arc<Object>], container: Container) -> Verdict {
    let (mut refusals, mut deleted) = (Vec::<Refusal>::new(), Vec::new());
    let mut needs_steps = false;
    for object in objects {
        let (own, name) = match container {
            Container::Namespace => {
                (deletes::predict_delete(facts, object, Cascade::Namespace).await, object.to_string())
            }
            Container::Crd => (
                deletes::predict_unreviewed_delete(facts, object)
                    .await
                    .and(keeping::guard_unreviewed_delete(object)),
                format!("{object} in namespace {}", Quoted(&object.namespace)),
            ),
        };
        needs_steps |= own.needs_steps && !object.terminating;
        if own.effect == Some(Effect::Delete) {
            deleted.push(object.target_name());
        }
        let is_unanswered = own.has(Code::Unavailable);
        // In a Namespace the object's own DELETE is still reviewed afterwards. That is too late only for its Secret.
        if is_unanswered && container == Container::Namespace && object.kind.secret.is_none() {
            continue;
        }
        for finding in own.findings {
            if is_unanswered && finding.code != Code::Unavailable {
                continue;
            }
            let keeps_its_code = finding.is_soft || matches!(finding.code, Code::Unavailable | Code::Locked);
            let code = if keeps_its_code { finding.code } else { Code::WouldDelete };
            match refusals.iter_mut().find(|refusal| refusal.first.code == code) {
                Some(refusal) => refusal.objects.push(name.clone()),
                None => {
                    refusals.push(Refusal { first: Finding { code, ..finding }, objects: vec![name.clone()] })
                }
            }
        }
    }
    let mut verdict = Verdict { needs_steps, ..refusals.iter().map(Refusal::finding).collect() };
    if !deleted.is_empty() && !verdict.denies(facts.mode) {
        let total = count(deleted.len(), "Coder object");
        verdict.warnings.push(format!("this may delete {total}: {}", first_few(&deleted)));
    }
    verdict
}

/// The objects whose own DELETE would be refused with one code.
struct Refusal {
    first: Finding,
    objects: Vec<String>,
}

impl Refusal {
    fn finding(&self) -> Finding {
        let text = format!(
            "it holds {} that may not be deleted ({}), and `coder-lifecycle explain` says why for each. For the \
             first: {}",
            count(self.objects.len(), "object"),
            first_few(&self.objects),
            self.first.text
        );
        Finding { text, place: Place::Object, ..self.first }
    }
}
