//! Which tenant entries apply to an object, and which Coder objects they cover.

mod check;
mod control_plane;
mod verification;

use std::sync::Arc;

pub use check::{Lookup, check_assigner, check_declared_tenant, check_tenant};
pub use control_plane::{
    UNLESS_ALLOWED, check_control_plane, control_plane, guard_access_fields, why_no_token, with_actual_honors,
};
pub use verification::{after_check, has_namesake, verify, with_deployment_id};

use crate::config::{Config, Tenant};
use crate::model::{
    Answer, ControlPlane, Declared, Labels, Object, Ownership, Reference, Scope, TargetType, base_url,
    is_dns_label,
};
use crate::policy::{Facts, Freshness};

/// The entries that apply to one object. They all stand for the same deployment.
pub struct Tenancy<'a> {
    /// A configured deployment's name, or that of a control plane as a deployment.
    pub deployment: String,
    entries: Vec<&'a Tenant>,
}

/// The Namespace is read only if a tenant entry depends on its labels.
pub async fn labels(facts: Facts<'_>, namespace: &str, freshness: Freshness) -> Answer<Arc<Labels>> {
    match !namespace.is_empty() && facts.config.reads_labels_of(namespace) {
        true => facts.cluster.labels(namespace, freshness).await,
        false => Ok(Arc::default()),
    }
}

pub async fn tenancy<'a>(
    facts: Facts<'a>,
    object: &Object,
    freshness: Freshness,
) -> Answer<Option<Tenancy<'a>>> {
    let labels = labels(facts, &object.namespace, freshness).await?;
    let tenancy = Tenancy::of(facts.config, object, &labels);
    if tenancy.is_some() || object.identity.url.is_empty() {
        return Ok(tenancy);
    }
    let mut entries = facts.config.tenants_of(&object.namespace, &labels);
    if entries.all(|entry| entry.deployment.is_some() && entry.control_plane.is_none()) {
        return Ok(None);
    }
    let name = control_plane_at(facts, &object.namespace, &object.identity.url).await?;
    Ok(name.and_then(|name| Tenancy::under(facts.config, object, &labels, &name)))
}

/// Whether the object names its Coder by a URL, in a namespace that may use a control plane and has none yet.
pub async fn awaits_control_plane(facts: Facts<'_>, object: &Object) -> bool {
    let labels = labels(facts, &object.namespace, Freshness::Cached).await.unwrap_or_default();
    !object.identity.url.is_empty()
        && facts.config.tenants_of(&object.namespace, &labels).any(|entry| entry.deployment.is_none())
        && facts.cluster.control_planes_in(&object.namespace).await.is_ok_and(|all| all.is_empty())
}

/// The name of the control plane in a namespace to which a URL leads. The URL itself is never called.
async fn control_plane_at(facts: Facts<'_>, namespace: &str, url: &str) -> Answer<Option<String>> {
    let all = facts.cluster.control_planes_in(namespace).await?;
    if let Some(((_, name), _)) = all.iter().find(|((_, name), plane)| plane.is_at((namespace, name), url)) {
        return Ok(Some(name.clone()));
    }
    // The access URL may come from a Secret or a ConfigMap, and then only Coder knows it.
    let mut outcome = Ok(None);
    for ((_, name), plane) in &all {
        if plane.access_url.is_some() || control_plane::why_no_token(facts, namespace, plane).is_some() {
            continue;
        }
        match facts.coder.build_info(&ControlPlane::deployment(namespace, name), Freshness::Cached).await {
            Ok(info) if base_url(&info.access_url).is_ok_and(|own| base_url(url) == Ok(own)) => {
                return Ok(Some(name.clone()));
            }
            Ok(_) => {}
            Err(cause) => outcome = Err(cause),
        }
    }
    outcome
}

/// The deployment in which an object's target keys count.
pub async fn deployment(facts: Facts<'_>, object: &Object, freshness: Freshness) -> Answer<Option<String>> {
    Ok(tenancy(facts, object, freshness).await?.map(|tenancy| tenancy.deployment))
}

/// The CoderOwnership of the object's target, read fresh. If the object's deployment has none for its ID, one that
/// names the object will do: it may have been written under other tenant entries, or for a kind that records no ID.
pub async fn ownership(facts: Facts<'_>, object: &Object) -> Answer<Option<Ownership>> {
    if object.kind.target_type.is_none() {
        return Ok(None);
    }
    let tenancy = tenancy(facts, object, Freshness::Fresh).await;
    let known = tenancy.as_ref().ok().and_then(Option::as_ref);
    if let Some(name) = known.and_then(|tenancy| tenancy.ownership_name(object))
        && let Some(ownership) = facts.cluster.ownership(&name).await?
    {
        return Ok(Some(ownership));
    }
    let mut own = facts.cluster.ownerships_of(object).await?;
    own.retain(|ownership| object.id() == Some(ownership.spec.target.id) || ownership.is_bound_to(object));
    own.sort_by_key(|ownership| {
        known.is_none_or(|tenancy| tenancy.deployment != ownership.spec.target.deployment)
    });
    for cached in own {
        if let Some(ownership) = facts.cluster.ownership(&cached.name()).await? {
            return Ok(Some(ownership));
        }
    }
    tenancy.map(|_| None)
}

/// The ownership that names this very object as its holder, even if it has been released.
pub async fn own_ownership(facts: Facts<'_>, object: &Object) -> Answer<Option<Ownership>> {
    Ok(ownership(facts, object).await?.filter(|ownership| ownership.spec.holder.uid == object.uid))
}

impl<'a> Tenancy<'a> {
    /// As much as the configuration decides, which leaves out an object that reaches a control plane by a URL. `labels`
    /// are those of its Namespace.
    pub fn of(config: &'a Config, object: &Object, labels: &Labels) -> Option<Self> {
        Self::under(config, object, labels, &object.identity.control_plane)
    }

    /// Returns `None` if no entry matches the object, or if those that match name two deployments.
    pub fn under(config: &'a Config, object: &Object, labels: &Labels, control_plane: &str) -> Option<Self> {
        let (mut entries, own): (Vec<&Tenant>, Vec<&Tenant>) = config
            .tenants_of(&object.namespace, labels)
            .filter(|tenant| tenant.control_plane.as_ref().is_none_or(|name| name == control_plane))
            .partition(|tenant| tenant.deployment.is_some());
        // An entry with a deployment wins over one without.
        if entries.is_empty() {
            // Both names go into an ownership's, and a control plane with any other name gets no Service.
            let is_possible =
                !own.is_empty() && is_dns_label(control_plane) && is_dns_label(&object.namespace);
            let deployment =
                is_possible.then(|| ControlPlane::deployment(&object.namespace, control_plane))?;
            return Some(Self { deployment, entries: own });
        }
        entries.retain(|tenant| {
            let deployment = tenant.deployment.as_ref().and_then(|name| config.deployments.get(name));
            object.kind.url.is_none()
                || deployment.is_some_and(|configured| configured.is_at(&object.identity.url))
        });
        let deployment = entries.first()?.deployment.clone()?;
        let agree = entries.iter().all(|entry| entry.deployment.as_ref() == Some(&deployment));
        agree.then_some(Self { deployment, entries })
    }

    /// The name of the CoderOwnership for the object's ID, whether or not one exists.
    pub fn ownership_name(&self, object: &Object) -> Option<String> {
        Some(Ownership::name_for(&self.deployment, object.kind.target_type?, object.id()?))
    }

    /// Whether an entry covers what is declared, or `None` if that depends on what the names resolve to.
    pub fn covers_declared(&self, declared: &Declared) -> Option<bool> {
        let covers = |if_unsure: bool| {
            let is = |ours: &Reference, listed: &Reference| ours.same_as(listed).unwrap_or(if_unsure);
            self.covers_by(declared.target_type, [&declared.organization, &declared.owner], is)
        };
        let surely = covers(false);
        (surely == covers(true)).then_some(surely)
    }

    pub fn covers(&self, target_type: TargetType, scope: &Scope) -> bool {
        self.covers_by(target_type, [&scope.organization, &scope.owner], |live, listed| listed.names(live))
    }

    fn covers_by<T>(
        &self,
        target_type: TargetType,
        [organization, owner]: [&Option<T>; 2],
        is: impl Fn(&T, &Reference) -> bool,
    ) -> bool {
        let is_in = |ours: &Option<T>, list: &Option<Vec<Reference>>| {
            list.as_ref()
                .is_none_or(|list| ours.iter().any(|ours| list.iter().any(|listed| is(ours, listed))))
        };
        self.entries.iter().any(|entry| match target_type.has_organization() {
            true => {
                is_in(organization, &entry.organizations)
                    && (!target_type.has_owner() || is_in(owner, &entry.owners))
            }
            false => entry.deployment_wide,
        })
    }

    pub fn organizations(&self) -> impl Iterator<Item = &Reference> {
        self.entries.iter().flat_map(|entry| entry.organizations.iter().flatten())
    }
}
