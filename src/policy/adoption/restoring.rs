//! Restoring an object. It is created with `detach`, which holds its controller off, and an adopter then writes
//! its status. That write must not aim the controller at anything but the target that it was checked for.

use crate::model::{Code, ControlPlane, Mirror, Object, Principal, Quoted, Reference, Target};
use crate::policy::{Checked, Facts, Write};

/// Whether the object is detached before and after the write, so that no controller acts on it in between.
pub fn stays_detached(write: Write<'_>) -> bool {
    write.new.is_detached() && write.old.is_some_and(Object::is_detached)
}

/// Checks every `mirrors` field of a held object against the verified target.
pub async fn check_mirrors(facts: Facts<'_>, object: &Object, deployment: &str, target: &Target) -> Checked {
    let own_url = match ControlPlane::of_deployment(deployment) {
        Some((namespace, name)) => facts.cluster.control_plane(namespace, name).await?.map(|plane| plane.url),
        None => None,
    };
    let names = |reference: Reference, actual: &Option<Principal>| {
        actual.as_ref().is_some_and(|principal| reference.names(principal))
    };
    for (field, value) in object.recorded() {
        let (Some(mirror), Some(value)) = (object.kind.mirrors.get(field), value) else { continue };
        let (agrees, expected) = match mirror {
            Mirror::Name => (
                object.kind.target_type.is_some_and(|target_type| target_type.finds(value, &target.name)),
                "the target's name".into(),
            ),
            Mirror::Organization => (
                names(Reference::organization(value), &target.scope.organization),
                "the target's organization".into(),
            ),
            Mirror::Owner => {
                (names(Reference::user(value), &target.scope.owner), "the target's owner".into())
            }
            Mirror::Url if own_url.is_some() => {
                (own_url.as_deref() == Some(value), "its control plane's URL".into())
            }
            Mirror::Url => (
                facts.config.deployments.get(deployment).is_some_and(|configured| configured.is_at(value)),
                format!("deployments.{deployment}.url or one of its aliases"),
            ),
            Mirror::Tags | Mirror::Any => continue,
        };
        if !agrees {
            return Err(Code::StatusForbidden
                .because(format!("{field} is {}, but it must be {expected}", Quoted(value)))
                .into());
        }
    }
    Ok(())
}

/// The warning for lifting the hold of a restored object. It does not read the Secret, so it only says what must be in place.
pub fn release_warning(object: &Object) -> Option<String> {
    object.kind.secret.as_ref()?;
    let target = object.target_name();
    Some(match object.missing_mirrors().next() {
        Some(field) => format!("this may replace {target}, because its status lacks {field}"),
        None => format!(
            "this resumes {target} if its Secret and spec are as they were, and otherwise replaces it"
        ),
    })
}
