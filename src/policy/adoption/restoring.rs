//! Restoring an object. It is created with `detach`, which holds its controller off, and an adopter then writes
//! its status. That write must not aim the controller at anything but the target that it was checked for.

use crate::model::{Code, ControlPlane, Mirror, Object, Principal, Quoted, Reference, Scope, Target};
use crate::policy::{Checked, Facts};

/// Checks every `mirrors` field of an object that is being restored against the verified target.
pub async fn check_mirrors(facts: Facts<'_>, object: &Object, deployment: &str, target: &Target) -> Checked {
    let own_url = match ControlPlane::of_deployment(deployment) {
        Some((namespace, name)) => facts.cluster.control_plane(namespace, name).await?.map(|plane| plane.url),
        None => None,
    };
    let configured = facts.config.deployments.get(deployment);
    let url = match own_url {
        Some(_) => "its control plane's URL".to_owned(),
        None => format!("deployments.{deployment}.url or one of its aliases"),
    };
    let (target_type, Scope { organization, owner }) = (object.kind.target_type, &target.scope);
    for (field, value) in object.recorded() {
        let (Some(mirror), Some(value)) = (object.kind.mirrors.get(field), value) else { continue };
        let is = |reference: Reference, actual: &Option<Principal>| {
            actual.iter().any(|actual| reference.names(actual))
        };
        let (agrees, expected) = match mirror {
            Mirror::Name => {
                (target_type.is_some_and(|of| of.finds(value, &target.name)), "the target's name")
            }
            Mirror::Organization => {
                (is(Reference::organization(value), organization), "the target's organization")
            }
            Mirror::Owner => (is(Reference::user(value), owner), "the target's owner"),
            Mirror::Url if own_url.is_some() => (own_url.as_deref() == Some(value), &*url),
            Mirror::Url => (configured.is_some_and(|configured| configured.is_at(value)), &*url),
            Mirror::ControlPlane | Mirror::Tags | Mirror::Any => continue,
        };
        if !agrees {
            let text = format!("{field} is {}, but it must be {expected}", Quoted(value));
            return Err(Code::StatusForbidden.because(text).into());
        }
    }
    Ok(())
}

/// The warning for lifting the hold of a restored object. It does not read the Secret, so it only says what must be in place.
pub fn warn_of_lifting(object: &Object) -> Option<String> {
    object.kind.secret.as_ref()?;
    let target = object.describe_target();
    Some(match object.missing_mirrors().next() {
        Some(field) => format!("this may replace {target}, because its status lacks {field}"),
        None => format!(
            "this resumes {target} if its Secret and spec are as they were, and otherwise replaces it"
        ),
    })
}
