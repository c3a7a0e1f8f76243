//! Tenants: which namespaces may hold which Coder objects.

use std::collections::BTreeMap;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::file::is_dns_label;
use super::{Config, Deployment};
use crate::model::Reference;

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
}
