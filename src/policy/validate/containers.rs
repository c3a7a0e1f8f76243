//! The DELETE of a Namespace or of a governed CRD, which deletes every governed object in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join;

use super::deletes;
use crate::model::aggregated::Served;
use crate::model::{Cascade, Code, Finding, Kind, Namespace, Object, Place, Quoted, count, first_few};
use crate::policy::consent::Consent;
use crate::policy::{Effect, Facts, Verdict, deletion, keeping, precedence};

pub async fn namespace_delete(facts: Facts<'_>, name: &str, namespace: &Namespace) -> Verdict {
    let contents = async {
        let objects = precedence::all_as_raised(facts, deletion::objects_in(facts, name).await).await;
        let mut verdicts = Vec::new();
        for object in &objects {
            let mut own = deletes::predict_delete(facts, object, Cascade::Namespace).await;
            // The object's own DELETE is still reviewed afterwards. But the Namespace may delete a Secret before that review.
            if own.has(Code::Unavailable) && object.kind.secret.is_none() {
                own.findings.clear();
            }
            verdicts.push((&**object, object.to_string(), own));
        }
        keeping::guard_kept_secrets(facts, name, &namespace.annotations, &objects)
            .await
            .and(sum_up(facts, verdicts))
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
    let consent = Consent::to_delete_naming(&namespace.annotations, "the Namespace", "workspaces");
    let serves = match facts.cluster.served(name).await {
        Err(cause) if !consent.is_given() => return Finding::from(cause).into(),
        Ok(Served::No) | Err(_) => return Verdict::default(),
        Ok(Served::Yes) => "serves",
        Ok(Served::Likely) => "could not be asked, but is likely to serve",
    };
    let harm = format!(
        "coder-k8s's aggregated API {serves} this Namespace, so deleting it deletes every template and every \
         user's workspace in that Coder deployment"
    );
    consent.decide(&harm, Some(harm.clone())).and(Effect::Delete)
}

/// The API server deletes a CRD's objects without a review of each.
pub async fn crd_delete(facts: Facts<'_>, kind: &Arc<Kind>) -> Verdict {
    let objects = match facts.cluster.objects(kind, None).await {
        Ok(objects) => precedence::all_as_raised(facts, objects).await,
        Err(cause) => return Finding::from(cause).into(),
    };
    let mut verdicts = Vec::new();
    for object in &objects {
        let own = deletes::predict_unreviewed_delete(facts, object).await;
        let name = format!("{object} in namespace {}", Quoted(&object.namespace));
        let unresumable = keeping::guard_unreviewed_delete(object).filter(|_| !own.has(Code::WouldDelete));
        verdicts.push((&**object, name, own.and(unresumable)));
    }
    sum_up(facts, verdicts)
}

/// Takes each object, its name for a message and the verdict of its own DELETE. Gives one finding for each code.
fn sum_up(facts: Facts<'_>, verdicts: Vec<(&Object, String, Verdict)>) -> Verdict {
    let (mut sum, mut deleted) = (Verdict::default(), Vec::new());
    let mut refusals = BTreeMap::<Code, (Finding, Vec<String>)>::new();
    for (object, name, own) in verdicts {
        sum.needs_steps |= own.needs_steps && !object.terminating;
        deleted.extend((own.effect == Some(Effect::Delete)).then(|| object.describe_target()));
        let is_unanswered = own.has(Code::Unavailable);
        for finding in own.findings {
            let code = match finding.code {
                Code::Unavailable | Code::Locked => finding.code,
                _ => Code::WouldDelete,
            };
            if code == Code::Unavailable || !is_unanswered {
                refusals.entry(code).or_insert((finding, Vec::new())).1.push(name.clone());
            }
        }
    }
    for (code, (first, names)) in refusals {
        let (total, names) = (count(names.len(), "object"), first_few(&names));
        let text =
            format!("it holds {total} that may not be deleted ({names}). For the first, {}", first.text);
        sum.findings.push(Finding { code, text, place: Place::Object, ..first });
    }
    if !deleted.is_empty() && !sum.denies(facts.mode) {
        let total = count(deleted.len(), "Coder object");
        sum.warnings.push(format!("this may delete {total}: {}", first_few(&deleted)));
    }
    sum
}
