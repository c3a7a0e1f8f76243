//! Which tenant entries apply to an object, and which Coder objects they cover.

pub mod check;
pub mod control_plane;

use std::sync::Arc;

use crate::config::{Config, Tenant};
use crate::model::{Answer, Declared, Labels, Object, Ownership, Principal, Reference, Scope, TargetType};
use crate::policy::{Evaluator, Freshness};

/// The entries that apply to one object. They all name the same deployment.
pub struct Tenancy<'a> {
    pub deployment: &'a str,
    entries: Vec<&'a Tenant>,
}

impl<'a> Evaluator<'a> {
    /// The Namespace is read only if a tenant entry depends on its labels.
    pub async fn labels(self, namespace: &str, freshness: Freshness) -> Answer<Arc<Labels>> {
        match !namespace.is_empty() && self.config.reads_labels_of(namespace) {
            true => self.cluster.labels(namespace, freshness).await,
            false => Ok(Arc::default()),
        }
    }

    pub async fn tenancy(self, object: &Object, freshness: Freshness) -> Answer<Option<Tenancy<'a>>> {
        Ok(Tenancy::of(self.config, object, &*self.labels(&object.namespace, freshness).await?))
    }

    /// The deployment in which an object's target keys count.
    pub async fn deployment(self, object: &Object, freshness: Freshness) -> Answer<Option<&'a str>> {
        Ok(self.tenancy(object, freshness).await?.map(|tenancy| tenancy.deployment))
    }

    /// The CoderOwnership of the object's target, read fresh.
    pub async fn ownership(self, object: &Object) -> Answer<Option<Ownership>> {
        let Some(tenancy) = self.tenancy(object, Freshness::Fresh).await? else { return Ok(None) };
        let mut names = Vec::from_iter(tenancy.ownership_name(object));
        if object.kind.id.is_none() && object.kind.secret.is_some() {
            let named_after_it = self.cluster.ownerships_of(object).await?;
            names.extend(named_after_it.iter().filter(|it| it.is_bound_to(object)).map(|it| it.name()));
        }
        for name in names {
            if let Some(ownership) = self.cluster.ownership(&name).await? {
                return Ok(Some(ownership));
            }
        }
        Ok(None)
    }
}

impl<'a> Tenancy<'a> {
    /// Returns `None` if no entry matches the object, or if those that match name two deployments. `labels` are
    /// those of its Namespace.
    pub fn of(config: &'a Config, object: &Object, labels: &Labels) -> Option<Self> {
        let identity = &object.identity;
        let is_at_url = |tenant: &Tenant| {
            object.kind.url.is_none()
                || config.deployments.get(&tenant.deployment).is_some_and(|it| it.is_at(&identity.url))
        };
        let entries: Vec<&Tenant> = config
            .tenants_of(&object.namespace, labels)
            .filter(|tenant| {
                tenant.control_plane.as_ref().is_none_or(|name| **name == *identity.control_plane)
            })
            .filter(|tenant| is_at_url(tenant))
            .collect();
        let deployment = entries.first()?.deployment.as_str();
        entries.iter().all(|entry| entry.deployment == deployment).then_some(Self { deployment, entries })
    }

    /// The name of the CoderOwnership for the object's ID, whether or not one exists.
    pub fn ownership_name(&self, object: &Object) -> Option<String> {
        Some(Ownership::name_for(self.deployment, object.kind.target_type?, object.id()?))
    }

    /// Whether an entry covers what is declared, or `None` if that depends on what the names resolve to.
    pub fn covers_declared(&self, declared: &Declared) -> Option<bool> {
        let covers = |if_unsure: bool| {
            let is = |ours: &Option<Reference>, listed: &Reference| {
                ours.as_ref().is_some_and(|ours| ours.same_as(listed).unwrap_or(if_unsure))
            };
            self.covers_by(
                declared.target_type,
                |it| is(&declared.organization, it),
                |it| is(&declared.owner, it),
            )
        };
        let surely = covers(false);
        (surely == covers(true)).then_some(surely)
    }

    pub fn covers(&self, target_type: TargetType, scope: &Scope) -> bool {
        let is = |live: &Option<Principal>, listed: &Reference| {
            live.as_ref().is_some_and(|live| listed.names(live))
        };
        self.covers_by(target_type, |it| is(&scope.organization, it), |it| is(&scope.owner, it))
    }

    fn covers_by(
        &self,
        target_type: TargetType,
        is_organization: impl Fn(&Reference) -> bool,
        is_owner: impl Fn(&Reference) -> bool,
    ) -> bool {
        self.entries.iter().any(|entry| {
            if !target_type.has_organization() {
                return entry.deployment_wide;
            }
            let owners = entry.owners.as_ref().filter(|_| target_type.has_owner());
            entry.organizations.iter().any(&is_organization)
                && owners.is_none_or(|it| it.iter().any(&is_owner))
        })
    }

    pub fn organizations(&self) -> impl Iterator<Item = &Reference> {
        self.entries.iter().flat_map(|entry| &entry.organizations)
    }
}
