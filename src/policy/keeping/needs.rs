//! The one list of what a controller needs in order to resume a target. `restore`, its dry run, `move` and the webhook all
//! check it before they lift a hold. Each obstacle says what the controller would do, and how to mend it.

use serde_json::Value;
use url::Url;

use super::remains::Remains;
use crate::model::{Answer, ControlPlane, Key, Mirror, Object, Quoted, Reference, Secret, is_dns_subdomain};
use crate::policy::{Facts, Freshness, Write, tenancy};

/// coder-k8s shortens the name of the Secret of an object with a longer name than this in a way of its own.
const MAX_UNHASHED_NAME: usize = 47;

/// An object that is about to be handed to its controller.
#[derive(Clone, Copy)]
pub struct Handover<'a> {
    /// It has the status that the controller will find.
    pub last: &'a Remains,
    /// It has the spec.
    pub held: &'a Remains,
    /// The Secret with the credential, as the controller will find it.
    pub secret: Option<&'a Secret>,
    /// A restore reads Secrets with its user's rights, which `secretNamespaces` does not narrow.
    pub is_restore: bool,
}

pub async fn obstacle(facts: Facts<'_>, handover: Handover<'_>) -> Answer<Option<String>> {
    let Handover { last, held, secret, .. } = handover;
    // A controller makes a new target for an object that never had one, and none for an observer.
    if held.object.observes() || last.object.has_had_no_target() {
        return Ok(None);
    }
    let first = status_obstacle(last)
        .or_else(|| drift(&last.object, &held.object))
        .or_else(|| secret_obstacle(&last.object, held.object.secret_key(), secret));
    if first.is_some() {
        return Ok(first);
    }
    match control_plane_obstacle(facts, handover).await? {
        None if handover.is_restore || facts.config.may_read_secrets_in(&held.object.namespace) => {
            reference_obstacle(facts, &held.object, &held.json).await
        }
        obstacle => Ok(obstacle),
    }
}

/// The same for a write that hands a target to a controller: an adoption, or the end of `observe` or `detach`.
pub async fn obstacle_to_managing(
    facts: Facts<'_>,
    write @ Write { old, new, .. }: Write<'_>,
) -> Answer<Option<String>> {
    if let Some(why) = write.ends_observing().then(|| drift(new, new)).flatten() {
        return Ok(Some(why));
    }
    let undoes_own_detach = old.is_some_and(|old| old.auto_detach.is_some()) && !write.ends_observing();
    let Some(name) = new.wanted_secret().filter(|_| !undoes_own_detach) else { return Ok(None) };
    if !facts.config.may_read_secrets_in(&new.namespace) {
        return Ok(new.has_had_no_target().then(|| "its namespace is not in secretNamespaces".to_owned()));
    }
    let secret = facts.cluster.secret(&new.namespace, &name).await?;
    let has_moved = tenancy::control_plane(facts, new).await?.is_some_and(|plane| {
        new.mirrored(Mirror::Url).any(|was| !plane.url.is_empty() && was != plane.url)
            || new.control_plane_uid().is_some_and(|was| was != plane.uid)
    });
    Ok(match new.missing_mirrors().next().filter(|_| new.recorded_id.is_some()) {
        _ if has_moved => {
            Some("its control plane has changed; delete the object and create it again".to_owned())
        }
        Some(field) => Some(format!("its status lacks {field}")),
        None if supplants_kept_secret(facts, new, secret.as_ref()).await? => {
            Some(format!("its Secret {} does not have the credential that was kept", Quoted(&name)))
        }
        None => secret_obstacle(new, new.secret_key(), secret.as_ref()),
    })
}

/// An adopter's Secret takes the place of the one that was kept for its target, so it must have the same value.
async fn supplants_kept_secret(facts: Facts<'_>, adopter: &Object, secret: Option<&Secret>) -> Answer<bool> {
    let value = secret.and_then(|secret| secret.value(adopter.secret_key()));
    let Some(value) = value.filter(|_| adopter.has_pending_adoption()) else { return Ok(false) };
    let ownership = tenancy::ownership(facts, adopter).await?;
    let Some(kept) = ownership.and_then(|ownership| ownership.status.kept_secret) else { return Ok(false) };
    let kept = facts.cluster.secret(&kept.namespace, &kept.name).await?;
    Ok(kept.is_some_and(|kept| !kept.values.values().any(|kept| *kept == value)))
}

async fn control_plane_obstacle(facts: Facts<'_>, handover: Handover<'_>) -> Answer<Option<String>> {
    let Handover { last, held, is_restore, .. } = handover;
    let (object, recorded) = (&held.object, last.object.mirrored(Mirror::Url).next());
    if recorded.is_none() && !object.kind.needs.mcp_opt_in {
        return Ok(None);
    }
    let (name, plane) = (
        Quoted(&object.identity.control_plane),
        tenancy::control_plane(facts, object).await?.unwrap_or_default(),
    );
    if recorded.is_none() {
        // Only Coder knows which organization "default" stands for.
        let may_be_its = |listed: &String| {
            Reference::organization(listed).same_as(&Reference::organization(&object.identity.organization))
                != Some(false)
        };
        let text = format!(
            "its control plane {name} does not list its organization in spec.mcpServers, so the controller would disable \
             the target; list it there"
        );
        return Ok((!plane.mcp_organizations.iter().any(may_be_its)).then_some(text));
    }
    if plane.url.is_empty() {
        return Ok(Some(format!("its control plane {name} has no URL yet; bring the control plane up")));
    }
    if ControlPlane::is_service_url((&object.namespace, &object.identity.control_plane), &plane.url)
        && !plane.has_url_of_spec()
    {
        return Ok(Some(format!(
            "its control plane {name} has yet to publish the URL that its spec asks for; wait for its controller"
        )));
    }
    // The status is given the control plane's present URL, so any URL at which the target has been found will do.
    let deployment = tenancy::deployment(facts, object, Freshness::Fresh).await?;
    let configured = deployment.and_then(|name| facts.config.deployments.get(&name));
    let is_known = (!is_restore && recorded == Some(&plane.url))
        || configured.is_none_or(|configured| configured.is_at(&plane.url));
    Ok((!is_known).then(|| {
        format!(
            "its control plane {name} is at {}, which is not its deployment's URL; if it is the same Coder, add it to that deployment's aliases",
            Quoted(&plane.url)
        )
    }))
}

/// The user's own Secrets, which the spec names in fields such as `apiKeySecretRef`.
pub(super) async fn reference_obstacle(
    facts: Facts<'_>,
    object: &Object,
    json: &Value,
) -> Answer<Option<String>> {
    let needs = &object.kind.needs;
    let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
    let wanted = needs.destination.as_ref().and_then(|field| origin(json.pointer(field.as_str())?.as_str()?));
    for (name, key) in secret_references(&json["spec"]) {
        let is_listed = |secret: &Secret| {
            let mut listed = secret.destinations.split([',', ' ', '\n']).filter_map(origin);
            listed.any(|origin| wanted.as_ref().is_none_or(|wanted| origin == *wanted))
        };
        let fix = match facts.cluster.secret(&object.namespace, name).await? {
            None => format!("create it in namespace {}", object.namespace),
            Some(secret) if secret.value(key).is_none() => "give it a value".to_owned(),
            Some(secret) if needs.opted_in_secrets && !is_listed(&secret) => format!(
                "give it the label {}=true, and list the target's URL in its annotation {}",
                Secret::OPT_IN,
                Secret::DESTINATIONS
            ),
            Some(_) => continue,
        };
        let name = Quoted(name);
        return Ok(Some(format!(
            "the controller cannot use the Secret {name} of its spec, and may disable the target; {fix}"
        )));
    }
    Ok(None)
}

fn status_obstacle(Remains { json, object }: &Remains) -> Option<String> {
    let kind = &object.kind;
    if kind.id.is_some() && kind.target_type.is_none() {
        let (name, detach) = (&kind.name, Key::Detach);
        return Some(format!(
            "a {name} has no target type, so its ID cannot be checked or restored; remove {detach} to have a new target made"
        ));
    }
    let secret = kind.secret.iter().filter(|_| object.has_target() && object.recorded_secret.is_none());
    let others =
        kind.needs.status.iter().filter(|field| json.pointer(field.as_str()).is_none_or(Value::is_null));
    let id = kind.id.iter().filter(|_| object.recorded_id.is_none());
    let field = id
        .chain(object.missing_mirrors().filter(|_| kind.secret.is_some()))
        .chain(secret)
        .chain(others)
        .next()?;
    Some(format!(
        "its status lacks {field}, without which the controller cannot resume the target; use a backup that has its whole status"
    ))
}

/// Whether the spec of `object` was edited since a controller wrote the status of `recorded`.
pub(super) fn drift(recorded: &Object, object: &Object) -> Option<String> {
    let declared = object.declared()?;
    let ours = declared.organization.as_ref();
    let is_another =
        |name| ours.is_some_and(|ours| ours.same_as(&Reference::organization(name)) == Some(false));
    let what = if recorded.mirrored(Mirror::Name).any(|name| name != declared.name) {
        "name"
    } else if recorded.mirrored(Mirror::Organization).any(is_another) {
        "organization"
    } else if recorded.has_other_tags(object) {
        "tags"
    } else if recorded.secret() != object.wanted_secret()
        && (object.chosen_secret.is_some() || object.name.len() < MAX_UNHASHED_NAME)
    {
        "Secret's name"
    } else {
        return None;
    };
    Some(format!(
        "its spec and its status disagree on its {what}, so the controller would replace the target; change the spec back"
    ))
}

/// `key` is where the controller will look in the Secret. Without one, any value will do.
pub fn secret_obstacle(object: &Object, key: Option<&str>, secret: Option<&Secret>) -> Option<String> {
    let name = object.secret()?;
    let fault = match secret.filter(|secret| secret.value(key).is_some()) {
        Some(secret) => {
            let tool = secret.foreign_controller(object)?;
            format!(
                "is controlled by {tool}, so the controller would refuse to use it; remove that owner reference"
            )
        }
        None => {
            let lack = if secret.is_none() {
                "is missing"
            } else {
                "has no value under the key that the spec asks for"
            };
            format!("{lack}, so the controller would replace the credential; put it back from a backup")
        }
    };
    Some(format!("its Secret {} {fault}", Quoted(&name)))
}

/// The name of each Secret that a field whose name ends in `SecretRef` refers to, and the key if it gives one.
fn secret_references(spec: &Value) -> Vec<(&str, Option<&str>)> {
    let (mut references, mut pending) = (Vec::new(), vec![spec]);
    while let Some(value) = pending.pop() {
        pending.extend(value.as_array().into_iter().flatten());
        for (field, value) in value.as_object().into_iter().flatten() {
            let name = value["name"]
                .as_str()
                .filter(|name| field.to_lowercase().ends_with("secretref") && is_dns_subdomain(name));
            references.extend(name.map(|name| (name, value["key"].as_str())));
            pending.push(value);
        }
    }
    references
}
