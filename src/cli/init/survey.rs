//! Which Coder deployments a cluster has, and what each namespace holds in them.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use crate::config::is_principal;
use crate::model::{ControlPlanes, Object, base_url, is_dns_label};

pub struct Deployment {
    pub name: String,
    /// The one to call comes first.
    pub urls: Vec<Url>,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holdings {
    pub organizations: BTreeSet<String>,
    pub deployment_wide: bool,
}

#[derive(Default)]
pub struct Survey {
    pub deployments: Vec<Deployment>,
    /// The position in `deployments` of each control plane, by its namespace and name.
    control_planes: BTreeMap<(String, String), usize>,
    /// By namespace, and then by the control plane's name and the deployment's position.
    pub namespaces: BTreeMap<String, BTreeMap<(String, usize), Holdings>>,
    /// The namespaces with an object for which no tenant entry can be written.
    pub unplaced: BTreeSet<String>,
}

impl Survey {
    pub fn new(control_planes: ControlPlanes) -> Self {
        let mut survey = Self::default();
        for (key, it) in control_planes {
            let urls: Vec<Url> =
                it.access_url.iter().chain([&it.url]).filter_map(|url| base_url(url).ok()).collect();
            if !urls.is_empty() {
                let position = survey.deployment_at(urls, &[&key.1, &key.0]);
                survey.control_planes.insert(key, position);
            }
        }
        survey
    }

    pub fn add(&mut self, object: &Object) {
        let Some(declared) = object.declared() else { return };
        let (namespace, control_plane) =
            (object.namespace.clone(), object.identity.control_plane.to_string());
        let deployment = match base_url(&object.identity.url) {
            Ok(url) => Some(self.deployment_at(vec![url], &[])),
            // A kind that names neither a URL nor a control plane can only be placed if there is one Coder.
            Err(_) if control_plane.is_empty() => (self.deployments.len() == 1).then_some(0),
            Err(_) => self.control_planes.get(&(namespace.clone(), control_plane.clone())).copied(),
        };
        let organization = declared.organization.map(|it| it.text());
        let Some(deployment) = deployment.filter(|_| organization.as_deref().is_none_or(is_principal)) else {
            self.unplaced.insert(namespace);
            return;
        };
        let holdings =
            self.namespaces.entry(namespace).or_default().entry((control_plane, deployment)).or_default();
        holdings.deployment_wide |= organization.is_none();
        holdings.organizations.extend(organization);
    }

    /// Finds or adds the deployment that has any of these URLs. A new one gets the first of `names` that is free.
    fn deployment_at(&mut self, urls: Vec<Url>, names: &[&String]) -> usize {
        let is_there = |it: &Deployment| {
            it.urls.iter().any(|known| urls.iter().any(|url| address(url) == address(known)))
        };
        let position = self.deployments.iter().position(is_there).unwrap_or(self.deployments.len());
        if position == self.deployments.len() {
            let mut names = names.iter().map(ToString::to_string).chain((1..).map(|n| format!("coder-{n}")));
            let name =
                names.find(|name| is_dns_label(name) && self.deployments.iter().all(|it| it.name != *name));
            self.deployments.push(Deployment { name: name.unwrap_or_default(), urls: Vec::new() });
        }
        for url in urls {
            if !self.deployments[position].urls.contains(&url) {
                self.deployments[position].urls.push(url);
            }
        }
        position
    }
}

/// What is the same in all the ways to write one Service's address.
fn address(url: &Url) -> (&str, Option<u16>, &str) {
    let host = url.host_str().unwrap_or_default();
    (host.trim_end_matches(".cluster.local").trim_end_matches(".svc"), url.port(), url.path())
}
