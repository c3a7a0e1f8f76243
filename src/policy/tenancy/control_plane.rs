//! The rules that depend on an object's CoderControlPlane.

use std::borrow::Cow;
use std::sync::Arc;

use super::check;
use crate::model::{Answer, Bearer, Code, ControlPlane, Finding, Honor, Kind, Object, Quoted, Requester};
use crate::policy::adoption::{has_controller, may_write_status};
use crate::policy::{Checked, Facts};

pub async fn control_plane(facts: Facts<'_>, object: &Object) -> Answer<Option<ControlPlane>> {
    match &*object.identity.control_plane {
        "" => Ok(None),
        name => facts.cluster.control_plane(&object.namespace, name).await,
    }
}

/// Checks that the controller will call the deployment in which we check names. The URL is never called.
/// One that belongs to no deployment cannot be decided, so its finding is returned for the caller to report.
pub async fn check_control_plane(
    facts: Facts<'_>,
    object: &Object,
    deployment: &str,
) -> Checked<Option<Finding>> {
    if let Some((namespace, name)) = ControlPlane::of_deployment(deployment) {
        let plane = facts.cluster.control_plane(namespace, name).await?.unwrap_or_default();
        let Some(why) = why_no_token(facts, namespace, &plane) else { return Ok(None) };
        let url = if object.identity.url.is_empty() { &*plane.url } else { &object.identity.url };
        let text = format!(
            "the webhook cannot check names in the Coder of control plane {}, because {why}. Change that, or {}",
            Quoted(name),
            check::values_that_cover(facts, object, url, name)
        );
        return Err(Code::Tenant.because(text).into());
    }
    let url = control_plane(facts, object).await?.unwrap_or_default().url;
    let deployments = facts.config.deployments.iter();
    let at_url: Vec<&str> =
        deployments.filter(|(_, configured)| configured.is_at(&url)).map(|(name, _)| name.as_str()).collect();
    let start = format!("control plane {} is at {}", Quoted(&object.identity.control_plane), Quoted(&url));
    if url.is_empty() || at_url.contains(&deployment) {
        Ok(None)
    } else if at_url.is_empty() {
        let fix = format!("if it is {deployment}'s, add it to deployments.{deployment}.aliases");
        Ok(Some(Code::Tenant.because(format!("{start}, which is no configured deployment's URL; {fix}"))))
    } else {
        let text = format!(
            "{start}, which is not its tenant's deployment, {deployment}, so its names would be checked in the \
             wrong Coder; ask an administrator to correct `tenants`"
        );
        Err(Code::Tenant.because(text).into())
    }
}

/// Why the webhook will not have the operator's token for a control plane, however long it waits.
pub fn why_no_token(facts: Facts<'_>, namespace: &str, plane: &ControlPlane) -> Option<&'static str> {
    if !facts.config.may_read_secrets_in(namespace) {
        return Some("its namespace is not in `secretNamespaces`");
    }
    if facts.config.kind_by_name(ControlPlane::GROUP, ControlPlane::KIND).is_some() {
        return Some("control planes are under `kinds`, which leaves their status unguarded");
    }
    plane.is_access_disabled.then_some("it has spec.operatorAccess disabled")
}

/// The webhook calls the URL in a control plane's status with the token that the status names, so only a controller
/// may write either. While `controllers` is wrong, whoever may write that status counts as one. But without that
/// right in every namespace, the only URL that they may write is that of the control plane's own Service.
pub async fn guard_access_fields(
    facts: Facts<'_>,
    Bearer { namespace, name, .. }: Bearer<'_>,
    (old, new): (Option<&ControlPlane>, Option<&ControlPlane>),
    requester: &Requester,
) -> Checked {
    let none = ControlPlane::default();
    let (Some(new), old) = (new, old.unwrap_or(&none)) else { return Ok(()) };
    if (&old.url, &old.token) == (&new.url, &new.token) || facts.config.is_controller(&requester.username) {
        return Ok(());
    }
    let kind = Kind::unconfigured(ControlPlane::GROUP, ControlPlane::PLURAL, ControlPlane::KIND);
    if !has_controller(facts, &kind, namespace).await?
        && (old.url == new.url
            || ControlPlane::is_service_url((namespace, name), &new.url)
            || may_write_status(facts, requester, &kind, "").await?)
    {
        return Ok(());
    }
    let text = "only the controller may change /status/url and /status/operatorTokenSecretRef, which decide where a \
                Coder token is sent; leave them out of the write, or add a controller's username to `controllers`";
    Err(Code::StatusForbidden.because(text).into())
}

/// The object, with a kind that says whether its controller really honours `retain` under its control plane.
pub async fn with_actual_honors<'a>(facts: Facts<'_>, object: &'a Object) -> Answer<Cow<'a, Object>> {
    if !(object.kind.needs_allow_retain && object.kind.honors(Honor::Retain) && object.retains()) {
        return Ok(Cow::Borrowed(object));
    }
    let is_allowed = match control_plane(facts, object).await? {
        Some(control_plane) => control_plane.allows_retain,
        // Without a control plane the controller deletes nothing, and none can be created here any more.
        None => facts.cluster.is_terminating(&object.namespace),
    };
    if is_allowed {
        return Ok(Cow::Borrowed(object));
    }
    let honors = object.kind.honors.iter().copied().filter(|honor| *honor != Honor::Retain).collect();
    let kind = Arc::new(Kind { honors, ..Kind::clone(&object.kind) });
    Ok(Cow::Owned(Object { kind, ..object.clone() }))
}

pub const UNLESS_ALLOWED: &str = "unless its control plane sets spec.templateTests.allowRetain";
