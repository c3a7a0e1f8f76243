//! Tenants: which namespaces may hold which Coder objects.

use std::collections::BTreeMap;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::file::is_dns_label;
use super::{Config, Deployment};
use crate::model::{Declared, Named, Object, Ownership, Reference, Scope, TargetType};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TenantEntry {
    namespaces: Vec<String>,
    deployment: String,
    control_plane: Option<String>,
    #[serde(default)]
    organizations: Vec<String>,
    owners: Option<Vec<String>>,
    #[serde(default)]
    deployment_wide: bool,
}

#[derive(Clone, Debug)]
pub struct Tenant {
    namespaces: Vec<WildMatch>,
    pub deployment: String,
    pub control_plane: Option<String>,
    pub organizations: Vec<Reference>,
    /// Absent means anybody's.
    pub owners: Option<Vec<Reference>>,
    pub deployment_wide: bool,
}

/// The entries that apply to one object. They all name the same deployment.
pub struct Tenancy<'a> {
    pub deployment: &'a str,
    entries: Vec<&'a Tenant>,
}

impl TenantEntry {
    pub fn check(self, deployments: &BTreeMap<String, Deployment>) -> Result<Tenant, String> {
        if !deployments.contains_key(&self.deployment) {
            let known: Vec<_> = deployments.keys().collect();
            return Err(format!(
                ".deployment: {:?} is not under deployments; use one of {known:?}",
                self.deployment
            ));
        }
        if self.namespaces.is_empty() {
            return Err(
                ".namespaces: the list is empty; name a namespace, or a pattern such as team-a-*".into()
            );
        }
        if let Some(bad) = self.namespaces.iter().find(|pattern| !is_dns_label(&pattern.replace('*', "x"))) {
            return Err(format!(
                ".namespaces: {bad:?} matches no namespace; use lower case, digits, - and *"
            ));
        }
        if self.organizations.is_empty() && !self.deployment_wide {
            return Err(
                ".organizations: the entry covers nothing; list one, or set deploymentWide: true".into()
            );
        }
        let owners = self.owners.as_deref().unwrap_or_default();
        for (key, names) in [("organizations", self.organizations.as_slice()), ("owners", owners)] {
            if let Some(bad) =
                names.iter().find(|name| !names_one(name) || (key == "owners" && *name == "me"))
            {
                return Err(format!(
                    ".{key}: {bad:?} names nothing definite; write a name or a hyphenated UUID"
                ));
            }
        }
        Ok(Tenant {
            namespaces: self.namespaces.iter().map(|pattern| WildMatch::new(pattern)).collect(),
            deployment: self.deployment,
            control_plane: self.control_plane,
            organizations: self.organizations.iter().map(|name| Reference::organization(name)).collect(),
            owners: self.owners.map(|owners| owners.iter().map(|name| Reference::user(name)).collect()),
            deployment_wide: self.deployment_wide,
        })
    }
}

fn names_one(text: &str) -> bool {
    match Reference::user(text) {
        Reference::Name(name) => {
            is_dns_label(&name.to_ascii_lowercase()) && uuid::Uuid::try_parse(&name).is_err()
        }
        _ => true,
    }
}

impl Config {
    pub fn tenants_of<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Tenant> {
        self.tenants
            .iter()
            .filter(move |tenant| tenant.namespaces.iter().any(|pattern| pattern.matches(namespace)))
    }

    /// The name of the CoderOwnership for the object's ID, whether or not there is one.
    pub fn ownership_name(&self, object: &Object) -> Option<String> {
        Some(Ownership::name_for(self.tenancy(object)?.deployment, object.kind.target_type?, object.id()?))
    }

    /// `None` if no entry matches the object, or if those that match name two deployments.
    pub fn tenancy(&self, object: &Object) -> Option<Tenancy<'_>> {
        let identity = &object.identity;
        let url = object.kind.fields.url.as_ref().map(|_| crate::coder::base_url(&identity.url).ok());
        let is_at_url = |tenant: &Tenant| match (&url, self.deployments.get(&tenant.deployment)) {
            (None, _) => true,
            (Some(Some(url)), Some(deployment)) => deployment.url == *url || deployment.aliases.contains(url),
            _ => false,
        };
        let entries: Vec<&Tenant> = self
            .tenants_of(&object.namespace)
            .filter(|tenant| {
                tenant.control_plane.as_ref().is_none_or(|name| **name == *identity.control_plane)
            })
            .filter(|tenant| is_at_url(tenant))
            .collect();
        let deployment = entries.first()?.deployment.as_str();
        entries.iter().all(|entry| entry.deployment == deployment).then_some(Tenancy { deployment, entries })
    }
}

impl Tenancy<'_> {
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
        let is =
            |live: &Option<Named>, listed: &Reference| live.as_ref().is_some_and(|live| listed.names(live));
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
